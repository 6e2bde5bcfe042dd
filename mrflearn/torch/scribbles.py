"""Labelling the pixels between scribbles, by a field with fixed, contrast-sensitive edges.

The idea of training on such a field's labels is from Tang et al. (ECCV 2018) and Marin et al. (CVPR 2019).
The field's costs are those of interactive segmentation: geodesic distances, and histograms of colour.
"""

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from mrflearn.graph import grid_edges
from mrflearn.inference.options import InferOptions
from mrflearn.learning.losses import UNKNOWN
from mrflearn.torch.grid import GridCosts, completed

# These were chosen on the training images of the Weizmann horses.
_FLAT_STEP = 0.01  # The length of a step between equal colours, where the mean step is 1.
_COLOUR_WEIGHT = 0.7
_DEAREST_CUT = 1.5
_NETWORK_WEIGHT = 0.5
_BINS, _BINS_PER_DEVIATION = 24, 4


def filled(
    grid: GridCosts, truth: np.ndarray, colours: np.ndarray | None, edges: np.ndarray | None
) -> np.ndarray:
    """`truth` [N], with one of its classes for each unknown pixel.

    colours: [N, C], in any units.
    edges:   [E], the costs of cuts, at least 0 and in any units. Default: from the contrast of `colours`.
    """
    known = truth != UNKNOWN
    if known.all() or not known.any():
        return truth
    classes, pairs = np.unique(truth[known]), grid_edges(grid.height, grid.width)
    seeds = [np.flatnonzero(truth == label) for label in classes]
    if edges is None:
        assert colours is not None
        jumps = colours[pairs[:, 0]] - colours[pairs[:, 1]]
        contrast = _relative((jumps**2).sum(axis=1))
        cuts = np.exp(-contrast)
    else:
        cuts = edges / (edges.max() or 1)
        contrast = _relative(-np.log(np.maximum(cuts, 1e-12)))

    steps = csr_array((contrast + _FLAT_STEP, tuple(pairs.T)), (len(truth),) * 2)
    distances = np.column_stack([dijkstra(steps, False, own, min_only=True) for own in seeds])
    costs = np.log(np.maximum(distances, _FLAT_STEP))
    if colours is not None:
        costs += _COLOUR_WEIGHT * _colour_costs(colours, seeds)
    # The network has a say, but a bounded one: otherwise it would confirm its own early mistakes.
    own = grid.unary[:, classes]
    forbidden = np.isinf(own)
    possible = ~forbidden.all(axis=1)
    gaps = np.where(forbidden, 0, own) - np.where(possible, own.min(axis=1), 0)[:, None]
    costs += 2 * _NETWORK_WEIGHT * np.tanh(gaps / 2)
    costs[forbidden & possible[:, None]] = np.inf

    field = grid._replace(unary=costs, edges=_DEAREST_CUT * cuts)
    places = np.where(known, np.searchsorted(classes, truth), UNKNOWN)
    places = completed(field, places, InferOptions(method="expansion"))
    return np.where(possible, classes[places], UNKNOWN)


def _relative(values: np.ndarray) -> np.ndarray:
    return values / (values.mean() or 1)


def _colour_costs(colours: np.ndarray, seeds: list[np.ndarray]) -> np.ndarray:
    """[N, classes], from the histograms of each class's pixels along the three main axes of colour."""
    centred = colours - colours.mean(axis=0)
    # einsum, since the order of BLAS's sums depends on its threads.
    covariance = np.einsum("ni,nj->ij", centred, centred) / len(centred)
    variances, axes = np.linalg.eigh(covariance)
    # An axis along which colours hardly differ must not be stretched until its noise counts.
    deviations = np.sqrt(variances[-3:] + 0.02 * (variances.sum() or 1))
    whitened: np.ndarray = np.einsum("ni,ij->jn", centred, axes[:, -3:] / deviations)
    places = whitened * _BINS_PER_DEVIATION + _BINS / 2
    shape = (_BINS,) * len(places)
    bins = np.ravel_multi_index(tuple(places.astype(int)), shape, mode="clip")

    def density(own: np.ndarray) -> np.ndarray:
        histogram = np.bincount(bins[own], minlength=_BINS ** len(shape)) / len(own)
        return gaussian_filter(histogram.reshape(shape), 1).ravel()[bins] + 1e-9

    densities = np.column_stack([density(own) for own in seeds])
    shares: np.ndarray = densities / densities.sum(axis=1, keepdims=True)
    return -np.log(shares + 0.02)
