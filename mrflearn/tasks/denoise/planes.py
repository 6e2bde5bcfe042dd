"""From an image to the graphs' labels and back: colour planes, the guide, bands of levels, and read-outs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mrflearn.graph import Graph
from mrflearn.inference.marginals import min_marginals
from mrflearn.inference.options import InferOptions
from mrflearn.tasks.base import Prediction
from mrflearn.tasks.calibration import fit_temperature, probabilities
from mrflearn.tasks.grid import Grid
from mrflearn.tasks.solving import solve

# Brightness, red against blue, and green against both. The rows are orthonormal, so independent noise is as
# strong in each plane as in a grey image, and one model serves both.
_OPPONENT = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])
OPPONENT_RANGE = np.sqrt(3)  # That of brightness, the widest plane, where a channel's is 1.

# The Gaussians, in pixels, that smooth the guide and that pool its squared differences.
_GUIDE_SIGMA, _POOLING_SIGMA = 0.7, 2.0
_MOST_PASSES = 6  # More do not move the mean of the min-marginals.
_TEMPERATURE_NODES = 20_000


def to_opponent(image: np.ndarray, white: int) -> np.ndarray:
    """RGB [H, W, 3] in 0..white as planes [H, W, 3] in 0..OPPONENT_RANGE·white."""
    return (image - white / 2) @ _OPPONENT.T + OPPONENT_RANGE * white / 2


def from_opponent(planes: np.ndarray, white: int) -> np.ndarray:
    return (planes - OPPONENT_RANGE * white / 2) @ _OPPONENT + white / 2


def guide_gradients(image: np.ndarray, grid: Grid) -> np.ndarray:
    """The root mean square slope of the smoothed brightness around each edge and along it, [E].

    An edge's own difference is mostly noise. Pooled with its neighbours', it tells outlines and texture
    from flat regions.
    """
    from scipy.ndimage import gaussian_filter

    channels = np.atleast_3d(image)
    brightness = channels.sum(axis=2, dtype=np.float32) / np.sqrt(channels.shape[2])
    squares = grid.differences(gaussian_filter(brightness, _GUIDE_SIGMA)) ** 2
    by_direction = zip(np.split(squares, np.cumsum(grid.counts)[:-1]), grid.offsets, strict=True)
    pooled = [
        gaussian_filter(s.reshape(grid.shape - np.abs(step)), _POOLING_SIGMA) for s, step in by_direction
    ]
    return np.sqrt(np.concatenate(pooled, axis=None)) / grid.lengths[grid.directions()]


class LabelRanges(NamedTuple):
    """For each node of a graph, the value of its label 0, and whether this graph `decides` it. Both [N]."""

    first: np.ndarray
    decides: np.ndarray


def label_ranges(observed: np.ndarray, labels: int, bounded: bool) -> list[LabelRanges]:
    """The graphs of a plane [N], which unless it is `bounded` may span more values than there are labels.

    The energy sees only differences, so any run of labels serves. The values are cut into such bands twice,
    half a band apart, and a node is decided where it lies nearer the middle. Nodes in different bands are
    much further apart than the noise, so they lose their edge.
    """
    low, high, width = np.floor(observed.min()), np.ceil(observed.max()), labels - 1
    if bounded or high - low <= width:
        first = 0 if bounded else (low + high - width) // 2
        return [LabelRanges(np.full(len(observed), first), np.ones(len(observed), bool))]
    one, other = (start + (observed - start) // width * width for start in (low, low - width // 2))
    is_central = np.abs(observed - one - width / 2) <= width / 4
    return [LabelRanges(one, is_central), LabelRanges(other, ~is_central)]


class BestLabel:
    """The paper's read-out, where each grey level is a label: the labelling of least energy."""

    # A flat region takes one level however far it reaches. So a tile's margin holds the results of the tiles
    # before it in place of their noise, and it carries their levels on.
    margin, follows_neighbours = 24, True
    # Every free value of V wants differences of its own to learn from.
    enough_nodes: int | None = None
    window = 128

    def evidence(self, graph: Graph, w: np.ndarray, options: InferOptions) -> Prediction:
        return solve(graph, w, options)

    def labels(self, evidence: np.ndarray, temperature: float | None) -> np.ndarray:
        return evidence

    def temperature(self, evidence: Sequence[np.ndarray], truths: Sequence[np.ndarray]) -> float | None:
        return None


class MeanLabel(BestLabel):
    """The read-out between few labels: their mean under the weights exp(−min-marginal / temperature)."""

    # The guide, and in effect a few passes of messages, look no farther than this.
    margin, follows_neighbours = 12, False
    # Many small windows show more kinds of texture than a few large ones.
    enough_nodes, window = 21_000, 24

    def evidence(self, graph: Graph, w: np.ndarray, options: InferOptions) -> Prediction:
        """Beliefs [N, L]. The other solvers have none, so they are sure of their labels."""
        if options.method == "dual-decomposition":
            return Prediction(min_marginals(graph, w, passes=min(options.iterations, _MOST_PASSES)))
        is_chosen = np.arange(graph.n_labels) == solve(graph, w, options).values[:, None]
        return Prediction(np.where(is_chosen, np.float32(0), np.float32(np.inf)))

    def labels(self, evidence: np.ndarray, temperature: float | None) -> np.ndarray:
        shares = probabilities(evidence, temperature or 1)
        return np.einsum("nl,l->n", shares, np.arange(shares.shape[1], dtype=np.float32))

    def temperature(self, evidence: Sequence[np.ndarray], truths: Sequence[np.ndarray]) -> float:
        """The one of least squared error. Grey images have fewer labels than colour ones."""
        every, width = -(-sum(map(len, truths)) // _TEMPERATURE_NODES), max(own.shape[1] for own in evidence)
        padded = [
            np.pad(own[::every], ((0, 0), (0, width - own.shape[1])), constant_values=np.inf)
            for own in evidence
        ]
        return fit_temperature(
            np.concatenate(padded),
            np.concatenate([truth[::every] for truth in truths]),
            lambda beliefs, truth, temperature: np.square(self.labels(beliefs, temperature) - truth).sum(),
        )
