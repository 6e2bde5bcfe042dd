"""From a training set to a trainer: whole samples or windows, and the memory that they take."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mrflearn.experiment import diagnosis
from mrflearn.experiment.model import Budget, require_prediction_memory
from mrflearn.experiment.spec import Crops, TrainSettings
from mrflearn.inference.options import InferOptions
from mrflearn.inference.predict import check_cliques
from mrflearn.io.entries import Samples
from mrflearn.learning.loop import Trainer, training_bytes
from mrflearn.learning.losses import Example
from mrflearn.learning.weighting import class_counts
from mrflearn.runtime import memory, threads
from mrflearn.runtime.errors import InputError
from mrflearn.runtime.progress import Progress, counting, note
from mrflearn.runtime.ranks import Communicator, on_this_machine
from mrflearn.tasks.base import AnyTask, Size
from mrflearn.tasks.grid import GridTask, place_windows

# Windows that stand in for samples too large for the memory get this much of it, and at most half.
_WINDOW_BYTES = 3 * 2**29


class Plan(NamedTuple):
    """A task that is prepared for the `whole` training set, and this rank's `samples` of that.

    sizes, numbers: the size of each one's graphs, and its number in the whole set.
    """

    task: AnyTask
    whole: Samples
    samples: Samples
    sizes: list[Size]
    numbers: range
    all_nodes: list[int]  # Of each sample of the whole set.
    settings: TrainSettings
    infer: InferOptions
    comm: Communicator

    @classmethod
    def of(
        cls, task: AnyTask, samples: Samples, settings: TrainSettings, infer: InferOptions, comm: Communicator
    ) -> "Plan":
        """Check each sample. Every rank prepares the task on all, so their number cannot change it."""
        if not task.is_prepared:
            with Progress("reading the training set", 1, "pass", patient=True):
                task = task.prepare(task.options, samples)
        own = samples.divide(comm.size)[comm.rank]

        def survey(i: int) -> Size:
            task.validate(sample := own[i])
            return task.size(sample)

        sizes = counting("checking", survey, range(len(own)), patient=True)
        parts = comm.gather([size.nodes for size in sizes])
        # Samples on grids are dealt out in turn.
        all_nodes = [part[i] for i in range(len(samples)) for part in parts if i < len(part)]
        numbers = range(comm.rank, comm.size * len(own), comm.size)
        return cls(task, samples, own, sizes, numbers, all_nodes, settings, infer, comm)

    def check_held_out(self, samples: Samples) -> int:
        """Check other samples, and return the bytes that predicting them side by side needs."""

        def survey(i: int) -> int:
            self.task.validate(sample := samples[i])
            return require_prediction_memory(self.task, sample)

        needs = sorted(counting("checking", survey, range(len(samples)), patient=True))
        return max(needs[-1], min(sum(needs[-threads.count() :]), Budget().limit))

    def work(self) -> int:
        """Roughly the arithmetic of an epoch on whole samples."""
        return sum(
            self.comm.gather(sum((s.graph_bytes + s.places * s.labels) * s.labels for s in self.sizes))
        )

    def samples_used(self, crops: Crops | None) -> int:
        return int(np.count_nonzero(window_counts(crops, self.all_nodes))) if crops else len(self.whole)

    def choose_crops(self) -> Crops | None:
        """The windows that were asked for, or that the set's size calls for."""
        task, crops, nodes = self.task, self.settings.crops, sum(self.all_nodes)
        if not isinstance(task, GridTask):
            if crops:
                raise InputError(
                    f"train.crops needs samples on a grid, and a {task.options.kind} model has none. "
                    "Remove it."
                )
            return None
        if crops:
            return crops
        enough, reason = task.windows.most_nodes, "are more than this model needs"
        needed, free = self._bytes(None), memory.available()
        kept = sum(self.comm.gather(self._kept_bytes(None)))
        room = math.inf if needed <= free else nodes * min(_WINDOW_BYTES, free // 2) / kept
        if (fitting := min(self.comm.gather(room))) < enough:
            enough, reason = fitting, f"would need {memory.format_bytes(needed)} of memory"
        if nodes <= enough:
            return None
        size = task.windows.size(task.hard_examples(self.whole[0]).ndim)
        crops = Crops(size=size, total=max(1, int(enough / math.prod(size))))
        note(
            f"note: whole samples {reason}, so training takes {sum(window_counts(crops, self.all_nodes))} "
            f"windows of {'×'.join(map(str, size))}. Set train.crops to choose others."
        )
        return crops

    def require_memory(self, crops: Crops | None) -> int:
        """The bytes of training, which is refused unless it fits beside this machine's other ranks."""
        needed, labels = self._bytes(crops), max((size.labels for size in self.sizes), default=0)
        nodes = sum(self._nodes(crops))
        memory.require(
            needed,
            f"training {self._n_weights:,} weights on {nodes:,} nodes with {labels:,} labels",
            "Use fewer labels or smaller samples, ask for more memory, or use more machines with MPI.",
        )
        return needed

    def trainer(self, crops: Crops | None, mu: float) -> Trainer:
        examples, names = self._examples(crops), self.task.class_names()
        is_checked = names and self.task.needs_every_class
        if is_checked and (counts := self.comm.sum(class_counts(examples, len(names)))).any():
            diagnosis.warn_of_absent_classes(names, counts, bool(crops))
        if names and isinstance(weights := self.settings.class_weights, list) and len(weights) != len(names):
            raise InputError(f"train.class_weights has {len(weights)} values for {len(names)} labels")
        # The trainer copies some examples, and letting go of each at once keeps the peak of memory down.
        examples.reverse()
        handed_over = (examples.pop() for _ in range(len(examples)))
        trainer = Trainer(handed_over, self.task.blocks(), self.settings.options(mu), self.comm)
        for batch in trainer.problem.batches:
            check_cliques(batch.graph, self.infer)
        memory.give_back()
        return trainer

    def _examples(self, crops: Crops | None) -> list[Example]:
        """This rank's examples. Only as many samples as there are threads are in memory at once."""
        task, counts = self.task, self._counts(crops)

        def build(i: int) -> list[Example]:
            sample = self.samples[i]
            if not (crops and isinstance(task, GridTask)):
                return list(task.examples(sample))
            seed = self.settings.seed, self.numbers[i]
            regions = place_windows(task.hard_examples(sample), crops.size, counts[i], seed)
            return list(task.examples(sample, regions))

        built = counting("building graphs", build, np.flatnonzero(counts).tolist(), patient=True)
        return [example for examples in built for example in examples]

    @property
    def _n_weights(self) -> int:
        return sum(block.size for block in self.task.blocks())

    def _counts(self, crops: Crops | None) -> Sequence[int]:
        if not crops:
            return [1] * len(self.sizes)
        return window_counts(crops, self.all_nodes)[self.comm.rank :: self.comm.size]

    def _nodes(self, crops: Crops | None) -> list[int]:
        """At most how many nodes each sample gives."""
        most = math.prod(crops.size) if crops else max(self.all_nodes)
        return [
            count * min(size.nodes, most) for count, size in zip(self._counts(crops), self.sizes, strict=True)
        ]

    def _kept_bytes(self, crops: Crops | None) -> int:
        """Those of this rank's graphs and duals, which do not depend on the number of threads."""
        # Methods keep about a dozen float64 vectors as long as w.
        needed = 12 * 8 * self._n_weights
        for nodes, s in zip(self._nodes(crops), self.sizes, strict=True):
            whole = s.graph_bytes + training_bytes(
                s.nodes, s.labels, s.places, self.settings.options(0), s.grid_places
            )
            needed += whole * nodes // max(s.nodes, 1)
        return needed

    def _bytes(self, crops: Crops | None) -> int:
        """Those of all ranks on this machine, while each thread builds a sample's graphs."""
        passing = sorted(s.building_bytes or s.graph_bytes * bool(crops) for s in self.sizes)
        return sum(on_this_machine(self.comm, self._kept_bytes(crops) + sum(passing[-threads.count() :])))


def window_counts(crops: Crops, nodes: Sequence[int]) -> list[int]:
    """How many windows to take from each of some samples, which have this many nodes."""
    n, each = len(nodes), crops.count or (math.inf if crops.total else 1)
    total = int(min(each * n, crops.total or math.inf))
    counts = [(i + 1) * total // n - i * total // n for i in range(n)]
    if crops.count:
        return counts
    # Unless they were asked for, no more than would cover the sample.
    return [min(count, -(-size // math.prod(crops.size))) for count, size in zip(counts, nodes, strict=True)]
