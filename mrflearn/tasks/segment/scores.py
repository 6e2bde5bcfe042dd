"""A classifier's scores as costs, whether they are probabilities or logits."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from mrflearn.tasks.calibration import fit_temperature
from mrflearn.tasks.segment.cells import resized
from mrflearn.tasks.segment.filters import in_lanes
from mrflearn.tasks.segment.guide import Guide
from mrflearn.tasks.segment.scene import Scene

# A classifier that says 0 is still sometimes wrong.
MIN_PROBABILITY = 1e-4
MAX_COST = float(-np.log(MIN_PROBABILITY))
# What is added to a filtered probability before its logarithm is taken.
FLOOR = 0.01
# Costs are divided by this, to be about as large as probabilities.
UNIT = 3


def gaps(scores: np.ndarray, probabilities: bool, least: float = MIN_PROBABILITY**3) -> np.ndarray:
    """How far each label's logit is below the best. No probability is below `least` times the best."""
    best = np.take_along_axis(scores, scores.argmax(axis=-1)[..., None], -1)  # Quicker than `max`.
    if not probabilities:
        return best - scores
    return -np.log(np.maximum(scores / np.where(best > 0, best, 1), least))


def fit_softness(costs: np.ndarray, truth: np.ndarray) -> float:
    """The temperature under which `gaps` [N, L] give the probabilities of the `truth` [N].

    Pixels whose truth costs more than `MAX_COST` are left out, or saturated scores would decide the matter.
    """
    runners_up = np.sort(costs, axis=1)[:, 1]
    softness = float(np.median(runners_up[runners_up > 0])) / UNIT if runners_up.any() else 1.0
    for _ in range(3):
        believed = costs[np.arange(len(truth)), truth] < softness * MAX_COST
        softness = fit_temperature(np.minimum(costs[believed], softness * MAX_COST), truth[believed])
    return softness


def plain_costs(sample: Scene, cells: Sequence[int], fitted: Mapping[str, np.ndarray]) -> np.ndarray:
    """float32 [N, L], about 1 on average, so that μ means the same for any classifier."""
    costs = gaps(sample.full_scores(), bool(fitted["probabilities"]), MIN_PROBABILITY)
    return resized(costs / np.float32(fitted["scale"]), cells).reshape(-1, costs.shape[-1])


def evidence_names(widths: Sequence[float]) -> list[str]:
    return ["scores", "probability", *(f"{how}, {w:g}" for w in widths for how in ("edge-aware", "blurred"))]


def softened_costs(sample: Scene, cells: Sequence[int], fitted: Mapping[str, np.ndarray]) -> np.ndarray:
    """float32 [N, L]: −log of each label's probability over the best one's, at the fitted temperature."""
    assert sample.scores is not None
    is_finer = sample.scores[..., 0].size > np.prod(cells)
    costs = gaps(
        sample.stored_scores() if is_finer else resized(sample.stored_scores(), cells),
        bool(fitted["probabilities"]),
    )
    costs /= np.float32(fitted["softness"])
    return resized(np.minimum(costs, MAX_COST, out=costs), cells).reshape(-1, costs.shape[-1])


def filtered_costs(
    sample: Scene, guide: Guide, widths: Sequence[float], fitted: Mapping[str, np.ndarray]
) -> Iterator[np.ndarray]:
    """float32 [N, L] for each of `evidence_names`, one at a time, since together they are large.

    What an edge-aware filter adds to a blur of the same width says which class has this colour around here.
    """
    costs = softened_costs(sample, guide.shape, fitted)
    labels = costs.shape[1]
    yield costs / UNIT
    shares = np.exp(-costs)
    shares /= np.einsum("nl->n", shares)[:, None]
    yield 1 - shares
    shares = in_lanes(shares)
    for width in widths:
        for edge_aware in (True, False):
            costs = guide.smoothed(shares, width, edge_aware)
            costs += FLOOR
            np.log(costs, out=costs)
            costs *= -1 / UNIT
            yield costs[:, :labels]
