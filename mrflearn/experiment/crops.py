"""Learning from windows of the samples, when whole ones are more than is needed or more than fits."""

import math
from collections.abc import Sequence

from mrflearn.experiment.spec.sections import Crops


def window_counts(crops: Crops, nodes: Sequence[int]) -> list[int]:
    """How many windows to take from each of some samples, which have this many nodes."""
    n, each = len(nodes), crops.count or (math.inf if crops.total else 1)
    total = int(min(each * n, crops.total or math.inf))
    counts = [(i + 1) * total // n - i * total // n for i in range(n)]
    if crops.count:
        return counts
    # Unless they were asked for, no more than would cover the sample.
    return [min(count, -(-size // math.prod(crops.size))) for count, size in zip(counts, nodes, strict=True)]
