"""What a pair says of itself before it is matched: its disparities, and how far its rows are apart.

Small copies of the images are compared in blocks, each with every place along its row of the other image.
"""

import math
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mrflearn.kernels.jit import hot_kernel
from mrflearn.kernels.simd import LANES16, distance, load, padded, splat, store
from mrflearn.runtime import threads
from mrflearn.tasks.stereo.costs import around, box_sums
from mrflearn.tasks.stereo.rig import fit_rows, row_offsets

# The copies have at most this many pixels, in which about this many blocks of this side are matched.
_PIXELS, _BLOCKS, _SIDE = 160_000, 3000, 8
# So many of the blocks are also looked for this many rows up and down.
_PROBES, _ROWS = 120, 6
# For the offset between the rows, so many matches are refined to a fraction, on patches of this side.
_POLISHED, _PATCH = 500, 13
# A block has texture if its mean change along the rows is this, where 32 is the contrast of any texture.
_TEXTURE = 4
# A match is clear, or sure, if it costs less than this share of the best one elsewhere.
_CLEAR, _SURE = 0.85, 0.6
# A block has its like if its best cost is below this share of its mean cost.
_ALIKE = 0.35
# Fewer blocks with texture than this are too few to judge a pair by.
_FEWEST, _FEWEST_PROBES = 32, 12
# If a smaller share of the blocks is found, smaller copies are tried.
PLENTY = 0.15
# A range reaches this much beyond the matches, which miss thin and plain things.
_HEADROOM = 1.25
# On a second look, this share of the blocks is looked for, up to so many labels beyond the range. A match
# must be this sure both ways, since among so many there are always some that chance makes clear.
_SUSPECTS, _FURTHER, _CERTAIN = 0.015, 1024, 0.55


class Matches(NamedTuple):
    """The centres of some blocks of the left image, and where the right one has them: (y + dy, x − d)."""

    y: np.ndarray
    x: np.ndarray
    d: np.ndarray
    dy: np.ndarray

    def where(self, chosen: np.ndarray | slice) -> "Matches":
        return Matches(*(values[chosen] for values in self))

    def surface(self, shape: tuple[int, ...]) -> np.ndarray:
        return fit_rows(self.dy, self.y, self.x - self.d, shape)


class PairSurvey(NamedTuple):
    """In pixels of the pair itself.

    matches: the blocks whose match is clear, and borne out by those beside them.
    found:   their share of the blocks that have texture. It is NaN if the pair gives nothing to judge by.
    step:    the side of a pixel of the copies, which is how closely `matches` are known.
    probes:  a few matches that were looked for in other rows too, to a fraction of a pixel.
    offset:  the surface through their `dy`, for `row_offsets`.
    nearest: the largest disparity that is sure, even of a thing too small for `matches`; or 0.
    """

    matches: Matches = Matches(*np.zeros((4, 0)))
    found: float = math.nan
    step: int = 1
    probes: Matches = matches
    offset: np.ndarray = np.zeros(6)
    nearest: int = 0

    def ranges(self) -> tuple[range, range]:
        """The disparities that the pair surely has, and a range with room for the rest. Both may be empty."""
        if len(d := np.sort(self.matches.d)) < 5:
            return range(0), range(0)
        # A few matches at either end are there by chance. Small things are near more often than far.
        low, high = int(d[2 + len(d) // 100]), int(d[-3])
        least = 0 if low >= -self.step else int(_HEADROOM * low) - 4 * self.step
        count = padded(max(int(_HEADROOM * high), self.nearest) + 4 * self.step - least, LANES16)
        return range(low + self.step, high - self.step + 1), range(least, least + count)

    def rows_apart(self, shape: tuple[int, ...]) -> float:
        """The root of the offset's mean square, over images of this shape."""
        y, x = np.meshgrid(*(np.linspace(0, side, 8) for side in shape))
        return float(np.sqrt(np.mean(row_offsets(self.offset, y, x, shape) ** 2)))


def survey(left: np.ndarray, right: np.ndarray) -> PairSurvey:
    """Of two images [H, W, channels]. Smaller copies see through noise and blur, and further up and down."""
    if min(shape := left.shape[:2]) < 2 * _SIDE:
        return PairSurvey()
    (left, right), largest = threads.each(_grey, (left, right)), max(min(shape) // (4 * _SIDE), 1)
    best = _survey(left, right, step := min(math.ceil(math.sqrt(math.prod(shape) / _PIXELS)), largest))
    while best.found < PLENTY and (step := 2 * step) <= largest:
        if (other := _survey(left, right, step)).found > best.found:
            best = other
    return best


def _survey(left: np.ndarray, right: np.ndarray, step: int) -> PairSurvey:
    ours, theirs = threads.each(lambda grey: _contrast(shrunk(grey, step)), (left, right))
    stride = max(round(math.sqrt(ours.size / _BLOCKS)), _SIDE // 2)
    corners = np.mgrid[: len(ours) - _SIDE + 1 : stride, : ours.shape[1] - _SIDE + 1 : stride]

    def texture(image: np.ndarray, axis: int) -> np.ndarray:
        changes = np.diff(image, axis=axis, append=image.take([-1], axis))
        return box_sums(np.abs(changes), _SIDE)[*corners].ravel()

    across, down, their_across = threads.each(lambda job: texture(*job), [(ours, 1), (ours, 0), (theirs, 1)])
    textured = across > _TEXTURE * _SIDE**2
    if max(textured.sum(), np.sum(their_across > _TEXTURE * _SIDE**2)) < _FEWEST:
        return PairSurvey()
    y, x = corners.reshape(2, -1)

    # The best corner of each run of blocks, so that the probes lie all over the image.
    run = -(-len(y) // _PROBES)
    runs = np.minimum(across, down)[: len(y) // run * run].reshape(-1, run)
    chosen = run * np.arange(len(runs)) + runs.argmax(axis=1)
    probes, doubt, _ = _search(ours, theirs, y[chosen], x[chosen], y[chosen], _ROWS)
    probes = _polished(left, right, _enlarged(probes.where(doubt < _CLEAR), step), step)
    probes = probes.where(slice(None if len(probes.y) >= _FEWEST_PROBES else 0))
    offset = probes.surface(left.shape)

    rows = y + np.rint(row_offsets(offset, step * y, step * x, left.shape) / step).astype(int)
    blocks, doubt, likeness = _search(ours, theirs, y, x, rows, 0)
    d = np.where((doubt < _CLEAR) & textured, blocks.d, np.nan).reshape(corners.shape[1:])
    matches = _mutual(ours, theirs, blocks.where(_agreeing(d, -(-_SIDE // stride)) >= 2))
    sure = blocks.where((doubt < _SURE) & (_agreeing(d, 1) >= 1))
    nearest = step * int(_confirmed(ours, theirs, sure, _CLEAR).max(initial=0))
    found = len(matches.y) / max(textured.sum(), _FEWEST)
    # In a pattern that repeats, every block has its like, and none is clear.
    repeats = found < PLENTY and np.sum(likeness[textured] < _ALIKE) > textured.sum() / 3
    if len((matches := _enlarged(matches, step)).y) > len(probes.y) > 0:
        # These are more than the probes, and lie in plainer places too.
        some = matches.where(slice(None, None, -(-len(matches.y) // _POLISHED)))
        dy = np.rint(row_offsets(offset, some.y, some.x - some.d, left.shape)).astype(int)
        offset = _polished(left, right, some._replace(dy=dy), step).surface(left.shape)
    return PairSurvey(matches, math.nan if repeats else found, step, probes, offset, nearest)


def lacking_labels(ours: np.ndarray, theirs: np.ndarray, costs: np.ndarray, disparities: range) -> int:
    """A second look, at full size, for near things that were too small for the copies.

    The blocks whose matches cost most are looked for along their whole rows, in int16 images of contrast.
    Returns how many labels the range lacks to hold what is found. All arrays are [H, W].
    """
    start, stride = max(disparities.stop, 0), _SIDE // 2  # Further left, such a match is out of sight.
    if min(costs[:, start:].shape) < _SIDE:
        return 0
    misfit = box_sums(shrunk(costs[:, start:], stride), 2)
    count = min(int(_SUSPECTS * misfit.size) + _FEWEST, misfit.size)
    y, x = np.divmod(np.argpartition(-misfit, count - 1, None)[:count], misfit.shape[1])
    y, x = stride * y, start + stride * x
    ours, theirs = map(np.ascontiguousarray, (ours, theirs))
    blocks, doubt, _ = _search(ours, theirs, y, x, y, 0)
    beyond = (doubt < _CERTAIN) & (blocks.d >= disparities.stop) & (blocks.d < disparities.stop + _FURTHER)
    found = _confirmed(ours, theirs, blocks.where(beyond), _CERTAIN)
    return padded(int(found.max()) + _SIDE - disparities.stop, LANES16) if len(found) else 0


def _grey(image: np.ndarray) -> np.ndarray:
    return image[..., 0] if image.shape[2] == 1 else (image[..., 0] + image[..., 1] + image[..., 2]) / 3


def shrunk(image: np.ndarray, step: int) -> np.ndarray:
    """The means of square blocks of an image of floats."""
    height, width = (size // step * step for size in image.shape[:2])
    rows = reduce(np.add, (image[i:height:step] for i in range(step)))
    return reduce(np.add, (rows[:, i:width:step] for i in range(step))) / step**2


def _contrast(grey: np.ndarray) -> np.ndarray:
    """int16: each pixel against those around it, in a unit that exposure does not change."""
    grey = box_sums(np.pad(grey, (1, 0), "edge"), 2) / 4  # Or blocks would not match halfway between pixels.
    change = grey - around(np.add, grey, 2) / 25
    contrast = 32 * change / (around(np.add, np.abs(change), 2) / 25 + 0.25)
    return contrast.clip(-96, 96).astype(np.int16)


def _search(
    ours: np.ndarray, theirs: np.ndarray, y: np.ndarray, x: np.ndarray, rows: np.ndarray, reach: int
) -> tuple[Matches, np.ndarray, np.ndarray]:
    """The best place within `reach` of `rows` for the blocks at y, x.

    With it come its cost over that of the best place elsewhere, and over that of a typical place.
    """
    places, theirs = ours.shape[1] - _SIDE + 1, np.pad(theirs, ((0, 0), (0, LANES16)))
    tops = np.clip(rows[:, None] + np.arange(-reach, reach + 1), 0, len(ours) - _SIDE)
    blocks = np.stack(np.broadcast_arrays(y[:, None], x[:, None], tops), axis=-1)
    (top, column), (best, rival, typical) = np.empty((2, len(y)), int), np.empty((3, len(y)))

    def search(lo: int, hi: int) -> None:
        own, each = slice(lo, hi), np.arange(hi - lo)
        costs = np.empty((tops[own].size, padded(places, LANES16)), np.int16)
        _compare(ours, theirs, blocks[own].reshape(-1, 3), costs)
        costs = costs.reshape(hi - lo, tops.shape[1], -1)[..., :places]
        by_column = costs.min(axis=1) if reach else costs[:, 0]
        column[own] = at = by_column.argmin(axis=1)
        top[own] = tops[own][each, costs[each, :, at].argmin(axis=1)]
        best[own], typical[own] = by_column[each, at], by_column[:, ::_SIDE].mean(axis=1)
        by_column[each[:, None], np.clip(at[:, None] + np.arange(-2, 3), 0, places - 1)] = 2**15 - 1
        rival[own] = by_column.min(axis=1)

    threads.split(search, len(y), tops.size * places)
    return Matches(y, x, x - column, top - y), (best + 1e-3) / (rival + 1e-3), best / (typical + 1)


@hot_kernel
def _compare(ours: np.ndarray, theirs: np.ndarray, blocks: np.ndarray, costs: np.ndarray) -> None:
    """For `blocks` [n, 3], each a corner y, x and a row of theirs, the summed distances at every column."""
    for i in range(len(blocks)):
        y, x, top = blocks[i, 0], blocks[i, 1], blocks[i, 2]
        for j in range(0, costs.shape[1], LANES16):
            store(costs, i, j, splat(0))
        for v in range(_SIDE):
            own = ours[y + v, x:]
            a, b, c, d = splat(own[0]), splat(own[1]), splat(own[2]), splat(own[3])
            e, f, g, h = splat(own[4]), splat(own[5]), splat(own[6]), splat(own[7])
            for j in range(0, costs.shape[1], LANES16):
                total = load(costs, i, j)
                for u, value in enumerate((a, b, c, d, e, f, g, h)):
                    total = total + distance(value, load(theirs, top + v, j + u))
                store(costs, i, j, total)


def _enlarged(blocks: Matches, step: int) -> Matches:
    """From corners in the copies to centres in the pair."""
    y, x, d, dy = (step * values for values in blocks)
    return Matches(y + step * _SIDE // 2, x + step * _SIDE // 2, d, dy)


def _agreeing(d: np.ndarray, apart: int) -> np.ndarray:
    """For each block of a grid, flattened, how many of the eight that lie `apart` from it agree with it."""
    framed = np.pad(d, apart, constant_values=np.nan)
    others = (framed[apart * i :, apart * j :][: len(d), : d.shape[1]] for i, j in np.ndindex(3, 3))
    return np.sum([np.abs(other - d) <= 1 for other in others], axis=0).ravel() - 1


def _mutual(ours: np.ndarray, theirs: np.ndarray, blocks: Matches) -> Matches:
    """Without those of the extreme matches that lead elsewhere when they are followed back."""
    order, kept = np.argsort(blocks.d, kind="stable"), np.ones(len(blocks.d), bool)
    if len(extreme := np.union1d(order[:_PROBES], order[-_PROBES:])):
        y, x, d, dy = blocks.where(extreme)
        kept[extreme] = np.abs(_search(theirs, ours, y + dy, x - d, y, 0)[0].d + d) <= 1
    return blocks.where(kept)


def _confirmed(ours: np.ndarray, theirs: np.ndarray, blocks: Matches, most_doubt: float) -> np.ndarray:
    """The disparities of those of the nearest blocks that lead back to where they came from."""
    if not len(blocks.d):
        return blocks.d
    y, x, d, dy = blocks.where(np.argsort(blocks.d, kind="stable")[-_FEWEST:])
    back, doubt, _ = _search(theirs, ours, y + dy, x - d, y, 0)
    return d[(np.abs(back.d + d) <= 1) & (doubt < most_doubt)]


def _polished(left: np.ndarray, right: np.ndarray, matches: Matches, step: int) -> Matches:
    """To a fraction of a pixel, by steps of Lucas and Kanade's on patches of the full images."""
    y, x, d, dy = matches
    last = np.subtract(left.shape, _PATCH)

    def patches(image: np.ndarray, y: np.ndarray, x: np.ndarray) -> np.ndarray:
        """[rows, columns, n], with a mean of 0 and a deviation of 1."""
        corners = (
            np.clip(centres - _PATCH // 2, 0, most) for centres, most in zip((y, x), last, strict=True)
        )
        values = np.moveaxis(sliding_window_view(image, (_PATCH, _PATCH))[*corners], 0, -1).copy()
        values = box_sums(values, 2)  # A little blur widens the reach of a step.
        values -= values.mean(axis=(0, 1))
        return values / (np.sqrt(np.mean(values * values, axis=(0, 1))) + 1e-3)

    ours, down, along = patches(left, y, x), 0 * y, 0 * y
    for _ in range((step + 3) // 2):
        dy, d = dy + np.rint(down).astype(int), d - np.rint(along).astype(int)
        theirs = patches(right, y + dy, x - d)
        both, change = (ours + theirs) / 4, (ours - theirs)[1:-1, 1:-1]
        v, u = both[2:, 1:-1] - both[:-2, 1:-1], both[1:-1, 2:] - both[1:-1, :-2]
        vv, vu, uu, vc, uc = (
            np.einsum("ijn,ijn->n", *f) for f in ((v, v), (v, u), (u, u), (v, change), (u, change))
        )
        move = np.array([uu * vc - vu * uc, vv * uc - vu * vc]) / (vv * uu - vu * vu + 1e-3)
        down, along = move.clip(-1, 1)
    corners = np.array([(y, x), (y + dy, x - d)]) - _PATCH // 2
    inside = ((corners >= 0) & (corners <= last[:, None])).all(axis=(0, 1))
    return Matches(y, x, d - along, dy + down).where(inside)
