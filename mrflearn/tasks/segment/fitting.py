"""What the model takes from the training set before any weight is learned."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mrflearn.learning.losses import UNKNOWN
from mrflearn.runtime import threads
from mrflearn.runtime.errors import warn
from mrflearn.tasks.segment import holes, scores
from mrflearn.tasks.segment.cells import cell_grid
from mrflearn.tasks.segment.masks import distinct_values
from mrflearn.tasks.segment.options import SegmentOptions
from mrflearn.tasks.segment.scene import Scene

# One number is fitted to the scores, for which this many samples and pixels are plenty.
_SAMPLES, _PIXELS = 16, 30_000
# The nodes that are enough to learn from.
MOST_NODES = 300_000
# The pixels of one image are so alike that they say as much about a class as this many independent ones.
_INDEPENDENT = 25
_WIDTHS = (1, 3, 9, 27, 81)


class _Facts(NamedTuple):
    labels: int
    favourites: set[int]  # The classes that the scores put first somewhere.
    probabilities: bool
    is_picture: bool
    form: tuple[int, int]  # Dimensions and channels.
    cells: tuple[int, ...]
    has_ignored: bool
    colours: dict[int, list[int]]


def fit_facts(options: SegmentOptions, samples: Sequence[Scene]) -> dict[str, np.ndarray]:
    def facts(i: int) -> _Facts:
        s = samples[i]
        return _Facts(
            s.labels_needed(),
            set() if s.scores is None else set(distinct_values(s.scores.argmax(axis=-1)).tolist()),
            s.coding not in ("logits", "costs"),
            s.white is not None,
            (len(s.shape), s.image.shape[-1]),
            cell_grid(s.shape, options.max_size),
            bool(np.any(s.truth == UNKNOWN)),
            s.colours,
        )

    found = threads.each(facts, range(len(samples)))
    dimensions, channels = Counter(f.form for f in found).most_common(1)[0][0]
    is_colour = options.intensity == "colour" if options.intensity else all(f.is_picture for f in found)
    fitted: dict[str, Any] = {
        "labels": options.stated_labels or max(f.labels for f in found),
        "scores": any(f.favourites for f in found),
        "has_ignored": any(f.has_ignored for f in found),
        "dimensions": dimensions,
        "channels": 3 if is_colour else channels,
        "colour": is_colour,
    }
    if colours := {label: colour for f in found for label, colour in f.colours.items()}:
        fitted["palette"] = [colours.get(label, [-1] * 3) for label in range(fitted["labels"])]
    if fitted["scores"]:
        fitted["probabilities"] = probabilities = all(f.probabilities for f in found)
        scored = [i for i, f in enumerate(found) if f.favourites]
        if len({label for f in found for label in f.favourites}) == 1:
            warn(
                f"{samples[scored[0]].origin['scores']}: these and all other training scores favour the same "
                "class everywhere. Check how they were saved: in a picture, a probability of 1 is white."
            )
        if options.filters == []:
            fitted["scale"] = _scale(samples, scored, probabilities)
        else:
            side = np.median([max(f.cells) for f in found])
            fitted["widths"] = options.filters or [w for w in _WIDTHS if w <= max(side / 10, 1)][-3:]
            nodes = min(float(np.mean([np.prod(f.cells) for f in found])), MOST_NODES / len(found))
            fitted["caution"] = min(1.0, float(np.sqrt(_INDEPENDENT / nodes)))
            fitting = [i for i in scored if found[i].labels == fitted["labels"]]
            fitted["softness"] = _softness(samples, evenly(fitting, _SAMPLES), probabilities)
            if fitted["has_ignored"]:
                fitted["hiding"] = holes.fit_hiding(samples, evenly(fitting, 2 * _SAMPLES), fitted)
    return {name: np.array(value) for name, value in fitted.items()}


def evenly(items: Sequence[int], count: int) -> list[int]:
    """At most `count` of the items, spread over them all."""
    return [items[i] for i in np.linspace(0, len(items) - 1, min(count, len(items))).astype(int)]


def _scale(samples: Sequence[Scene], chosen: Sequence[int], probabilities: bool) -> float:
    def mean_cost(i: int) -> float:
        costs = scores.gaps(samples[i].full_scores(), probabilities, scores.MIN_PROBABILITY)
        return float(costs.mean(dtype=float))

    return float(np.median(threads.each(mean_cost, chosen))) or 1.0


def _softness(samples: Sequence[Scene], chosen: Sequence[int], probabilities: bool) -> float:
    def pixels(i: int) -> tuple[np.ndarray, np.ndarray]:
        sample = samples[i]
        assert sample.truth is not None
        known = np.flatnonzero(sample.truth != UNKNOWN)
        known = np.random.default_rng(i).choice(known, min(len(known), _PIXELS // len(chosen)), replace=False)
        values = sample.full_scores().reshape(sample.truth.size, -1)[known]
        return scores.gaps(values, probabilities), sample.truth.ravel()[known]

    parts = threads.each(pixels, chosen)
    return scores.fit_softness(*map(np.concatenate, zip(*parts, strict=True))) if parts else 1.0
