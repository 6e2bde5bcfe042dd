"""What is compared of two images: nine 16-bit words for each pixel, from supports of 1×1 to 11×11."""

from functools import reduce

import numpy as np

from mrflearn.kernels.jit import hot_kernel
from mrflearn.kernels.simd import LANES16, exceeds, load, padded, splat, store

# Words of the census are compared by the bits in which they differ, and the others as numbers.
NAMES = (
    "census, inner 16",
    "census, middle 16",
    "census, outer 16",
    "brightness, 1×1",
    "faint gradient across, 3×3",
    "gradient across, 3×3",
    "gradient down, 3×3",
    "gradient across, 7×7",
    "contrast, 11×11",
)
WORDS, CENSUS_WORDS = len(NAMES), 3
# Distances are cut off here, where two pixels are no more alike than any two.
CENSUS_CAP, NUMBER_CAP = 8, 32

# Grey levels are taken in eighths, since plain walls show little more than such fractions.
_STEPS = 8
_MARGIN = 5
# The census has a bit for each other pixel of a 7×7 window, nearest first.
_NEIGHBOURS: np.ndarray = (
    np.array(sorted(np.ndindex(7, 7), key=lambda p: (p[0] - 3) ** 2 + (p[1] - 3) ** 2)[1:]) - 3
)
# Compressed, two contrasts differ by how unlike they are in proportion. The unit is 1/32 of a grey level.
_STRONGEST = 2**13
_COMPRESSED = np.rint(32 * np.arcsinh(np.arange(-_STRONGEST, _STRONGEST) / 32)).astype(np.int16)


def describe(image: np.ndarray) -> np.ndarray:
    """int16 [H, WORDS, W] from an image [H, W, channels], whose border pixels repeat beyond its edges."""
    height, width = image.shape[:2]
    grey = np.rint(sum(np.moveaxis(image, 2, 0)) * (_STEPS / image.shape[2])).astype(np.int16)
    grey = np.pad(grey, ((_MARGIN, _MARGIN), (_MARGIN, _MARGIN + padded(width, LANES16) - width)), "edge")
    words = np.empty((height, WORDS, padded(width, LANES16)), np.int16)
    _census(grey, _NEIGHBOURS, words.reshape(height * WORDS, -1))

    # With a border of 2, for the wider support. Compressing comes first, so that no one edge rules it.
    across, own = _sobel(grey[2:-2, 2:-2]), grey[5:-5, 5:-5]
    compressed = _compress(across)
    numbers = (
        3 * own >> 4,
        across[2:-2, 2:-2] >> 1,
        compressed[2:-2, 2:-2],
        _compress(_sobel(grey[4:-4, 4:-4].T).T),
        2 * _box_sums(compressed, 5) // 25,
        _compress(4 * own - 4 * _box_sums(grey, 11) // 121),
    )
    for k, number in enumerate(numbers, CENSUS_WORDS):
        words[:, k] = number
    return words[..., :width]


def _compress(response: np.ndarray) -> np.ndarray:
    return _COMPRESSED.take(np.add(response, _STRONGEST, dtype=np.intp))


def _sobel(image: np.ndarray) -> np.ndarray:
    """The response to changes along the rows, without the border of 1."""
    change = image[:, 2:] - image[:, :-2]
    return change[:-2] + 2 * change[1:-1] + change[2:]


def _box_sums(image: np.ndarray, side: int) -> np.ndarray:
    """int32, for each square that lies within the image. A column of one still fits in 16 bits."""
    columns = reduce(np.add, (image[i : len(image) - side + 1 + i] for i in range(side)))
    sums = np.zeros((len(columns), image.shape[1] - side + 1), np.int32)
    for i in range(side):
        sums += columns[:, i : i + sums.shape[1]]
    return sums


@hot_kernel
def _census(grey: np.ndarray, neighbours: np.ndarray, words: np.ndarray) -> None:
    for row in range(len(words) // WORDS):
        for j in range(0, words.shape[1], LANES16):
            y, x = row + _MARGIN, j + _MARGIN
            centre = load(grey, y, x)
            for k in range(CENSUS_WORDS):
                bits = splat(0)
                for i in range(16 * k, 16 * k + 16):
                    bits = (
                        bits + bits - exceeds(centre, load(grey, y + neighbours[i, 0], x + neighbours[i, 1]))
                    )
                store(words, row * WORDS + k, j, bits)
