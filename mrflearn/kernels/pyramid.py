"""Between a grid and the one of half its size, in which blocks of 2×2 pixels share a label.

Energies on the smaller grid are a quarter of the larger one's, so that they stay within the same range.
A last row or column that has no partner counts twice. Kernels fill the rows `top` to `bottom`.
"""

import numpy as np

from mrflearn.kernels.bands import Bands
from mrflearn.kernels.jit import hot_kernel
from mrflearn.kernels.simd import LANES16, load, minimum, splat, store

# A band leaves about this much room around its own block's label.
_ROOM = 4
# Bands start at multiples of this, so that most neighbours have the same and their messages are quick.
_ALIGNMENT = 4


@hot_kernel
def halve_costs(fine: Bands, coarse: Bands, top: int, bottom: int) -> None:
    """Fill the costs of the blocks. Both grids have bands of all labels."""
    width, costs = fine.width, fine.costs
    for y in range(top, bottom):
        upper, lower = 2 * y * width, min((2 * y + 1) * width, len(costs) - width)
        for x in range(coarse.width):
            a, b, block = 2 * x, min(2 * x + 1, width - 1), y * coarse.width + x
            for j in range(0, costs.shape[1], LANES16):
                total = load(costs, upper + a, j) + load(costs, upper + b, j) + splat(2)
                total = total + load(costs, lower + a, j) + load(costs, lower + b, j)
                store(coarse.costs, block, j, total >> splat(2))


@hot_kernel
def halve_jumps(jumps: np.ndarray, coarse: np.ndarray) -> None:
    """Fill the jumps of all blocks from those of the pixels. Both are [1 + rows, columns, 2, 4]."""
    height, width = jumps.shape[0] - 1, jumps.shape[1]
    for y in range(1, len(coarse)):
        upper, lower = 2 * y - 1, min(2 * y, height)
        for x in range(coarse.shape[1]):
            a, b = 2 * x, min(2 * x + 1, width - 1)
            for k in range(1, 4):
                coarse[y, x, 0, k] = (jumps[upper, b, 0, k] + jumps[lower, b, 0, k] + 2) >> 2
                coarse[y, x, 1, k] = (jumps[lower, a, 1, k] + jumps[lower, b, 1, k] + 2) >> 2


@hot_kernel
def place_bands(coarse: Bands, low: np.ndarray, own: np.ndarray, high: np.ndarray, fine: Bands) -> None:
    """Place each pixel's band within its block's, from the blocks' labels and the extremes around them."""
    band, slack = fine.costs.shape[1], coarse.costs.shape[1] - fine.costs.shape[1]
    for y in range(len(fine.first) // fine.width):
        for x in range(fine.width):
            block = np.uintp((y >> 1) * coarse.width + (x >> 1))
            first, least = (low[block] + high[block] + 1 - band) >> 1, coarse.first[block]
            first = min(max(first, own[block] + _ROOM + 1 - band), own[block] - _ROOM)
            first = (first + _ALIGNMENT // 2) & -_ALIGNMENT
            fine.first[np.uintp(y * fine.width + x)] = min(max(first, least), least + slack)


@hot_kernel
def cut_bands(costs: np.ndarray, bands: Bands, top: int, bottom: int) -> None:
    """Copy each band out of the `costs` of all labels."""
    for p in range(top * bands.width, bottom * bands.width):
        for j in range(0, bands.costs.shape[1], LANES16):
            store(bands.costs, p, j, load(costs, p, bands.first[p] + j))


@hot_kernel
def inherit_messages(coarse: Bands, fine: Bands, top: int, bottom: int) -> None:
    """After a backward sweep of the blocks, give each pixel the messages into its block."""
    for y in range(top, bottom):
        for x in range(fine.width):
            p, block = y * fine.width + x, y // 2 * coarse.width + x // 2
            shift = fine.first[np.uintp(p)] - coarse.first[np.uintp(block)]
            for down in range(2):
                e, source = 2 * (fine.width + p) + down, 2 * (coarse.width + block) + down
                most = splat(fine.jumps[np.uintp(e), 3])
                for j in range(0, fine.messages.shape[1], LANES16):
                    message = load(coarse.messages, source, shift + j)
                    store(fine.messages, e, j, minimum(message + message, most))
