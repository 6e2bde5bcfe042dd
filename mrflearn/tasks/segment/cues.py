"""Evidence from the image alone. Each cue describes a cell by a few numbers, and a histogram of the training
set turns them into a cost for each class. How far to trust each cue is then learned with the other weights.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial

import numpy as np

BINS = 20
# Histograms are blurred by this many bins, and each bin starts with this many cells in the overall shares.
BIN_BLUR = 1.0
PRIOR_CELLS = 1.0
# Colours closer than this, in CIELAB units, count as alike.
COLOUR_STEP = 5.0


def _colour(lab: np.ndarray, first: int = 0) -> np.ndarray:
    return lab[..., first : first + 3]


def _texture(lab: np.ndarray) -> np.ndarray:
    """How much the lightness varies nearby and further out, and whether more across than down."""
    from scipy.ndimage import gaussian_filter

    *others, across = (
        np.abs(np.diff(lab[..., 0], axis=axis, prepend=lab[..., 0].take([0], axis))) + 0.1
        for axis in range(lab.ndim - 1)
    )
    down = np.mean(others, axis=0)
    near, far = (np.log(gaussian_filter(down + across, width)) for width in (1, 4))
    return np.stack([near, far, np.log(gaussian_filter(across, 2) / gaussian_filter(down, 2))], axis=-1)


def _position(lab: np.ndarray) -> np.ndarray:
    """Along each axis, from −1 to 1."""
    return np.moveaxis(np.indices(lab.shape[:-1]) * 2 + 1, 0, -1) / lab.shape[:-1] - 1


def _colour_layout(lab: np.ndarray) -> np.ndarray:
    """Where this image has the cell's colour: how far from the centre, how low, and how much on the rim."""
    from scipy.ndimage import gaussian_filter

    axes = tuple(range(lab.ndim - 1))
    steps = ((_colour(lab) - _colour(lab).min(axis=axes)) / COLOUR_STEP).astype(int)
    shape = steps.max(axis=axes) + 1
    bins = np.ravel_multi_index(tuple(np.moveaxis(steps, -1, 0)), shape)

    def among_alike(values: np.ndarray) -> np.ndarray:
        sums = np.bincount(bins.ravel(), values.ravel(), shape.prod()).reshape(shape)
        return gaussian_filter(sums, 0.7, mode="constant").ravel()[bins]

    position, counts = _position(lab), among_alike(np.ones(bins.shape))
    radius, rim = np.linalg.norm(position, axis=-1), np.abs(position).max(axis=-1) > 0.85
    radius, height, rim = (among_alike(values) / counts for values in (radius, position[..., 0], rim))
    return np.stack([radius, height, np.sqrt(rim)], axis=-1)


def cues_for(channels: int) -> dict[str, Callable[[np.ndarray], np.ndarray]]:
    """Each takes a guide [*cells, C] to at most three numbers a cell."""
    further = {f"channels from {c + 1}": partial(_colour, first=c) for c in range(3, channels, 3)}
    return {
        "colour": _colour,
        **further,
        "texture": _texture,
        "position": _position,
        "colour layout": _colour_layout,
    }


def fit_cues(
    pairs: Callable[[], Iterable[tuple[np.ndarray, np.ndarray]]], channels: int, labels: int
) -> dict[str, np.ndarray]:
    """For each cue its `range` [2, D] and its `costs` [BINS, ..., BINS, L].

    `pairs` gives guides and their truth. It is called twice, so that no image need be kept.
    """
    from scipy.ndimage import gaussian_filter

    cues, spans, counts = cues_for(channels), dict[str, np.ndarray](), dict[str, np.ndarray]()
    for image, truth in pairs():
        for name, cue in cues.items():
            values = np.vstack([cue(image).reshape(truth.size, -1), *spans.get(name, ())])
            spans[name] = np.stack([values.min(axis=0), values.max(axis=0)])
    for image, truth in pairs():
        for name, cue in cues.items():
            bins = np.rint(_in_bins(cue(image)[truth >= 0], spans[name])).astype(int)
            own = counts.setdefault(name, np.zeros((*[BINS] * bins.shape[1], labels), np.int64))
            np.add.at(own, (*bins.T, truth[truth >= 0]), 1)
    fitted: dict[str, np.ndarray] = {}
    for name, own in counts.items():
        totals = own.reshape(-1, labels).sum(axis=0) + 1
        blurred = gaussian_filter(own.astype(float), [BIN_BLUR] * (own.ndim - 1) + [0])
        blurred += PRIOR_CELLS * totals / totals.sum()
        # The ratio of each class's density to the overall one. The classes' shares are left to the bias.
        costs = -np.log(blurred / blurred.sum(axis=-1, keepdims=True) * (totals.sum() / totals))
        fitted |= {f"{name} range": spans[name], f"{name} costs": costs.astype(np.float32)}
    return fitted


def cue_costs(lab: np.ndarray, fitted: Mapping[str, np.ndarray]) -> Iterator[np.ndarray]:
    """float32 [N, L] for each cue, interpolated between bins."""
    from scipy.ndimage import map_coordinates

    for name, cue in cues_for(lab.shape[-1]).items():
        values, tables = cue(lab), np.moveaxis(fitted[f"{name} costs"], -1, 0)
        bins = _in_bins(values.reshape(-1, values.shape[-1]), fitted[f"{name} range"]).T
        yield np.column_stack([map_coordinates(table, bins, order=1) for table in tables])


def _in_bins(values: np.ndarray, span: np.ndarray) -> np.ndarray:
    """Values [N, D] in bins. A range that is only rounding noise, like a grey image's hue, is one bin."""
    return np.clip((values - span[0]) / np.maximum(span[1] - span[0], 0.5), 0, 1) * (BINS - 1)
