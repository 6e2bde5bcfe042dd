"""Training in one call, for Python programs."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mrflearn.graph import Graph
from mrflearn.learning.loop import Record, Trainer
from mrflearn.learning.losses import Example
from mrflearn.learning.options import TrainOptions
from mrflearn.learning.regularizers import Block
from mrflearn.runtime import arguments
from mrflearn.runtime.errors import InputError
from mrflearn.slaves.decompose import Decomposition


class Result(NamedTuple):
    """The best weights, their objective, and one record for each epoch."""

    w: np.ndarray
    objective: float
    history: list[Record]


def train(
    examples: Iterable[Example],
    blocks: Sequence[Block],
    decomposition: str | Decomposition = "auto",
    **options: Any,
) -> Result:
    """Learn the weights laid out by `blocks`. `options` are the keys of a spec's `train` section.

    `decomposition` is a name, or a function that cuts a graph into a list of slaves.
    """
    if not np.iterable(examples) or not np.iterable(blocks):
        raise InputError("train takes a list of Example and a list of Block, even if there is only one")
    blocks = list(blocks)
    for block in blocks:
        arguments.instance("each block", block, Block)
    examples = map(_an_example, examples)
    if callable(decomposition):
        trainer = Trainer(examples, blocks, TrainOptions(**options), decomposition=decomposition)
    else:
        trainer = Trainer(
            examples, blocks, TrainOptions.model_validate({**options, "decomposition": decomposition})
        )
    history = list(trainer)
    trainer.warn_of_failure()
    return Result(trainer.w, history[-1].best_objective, history)


def _an_example(example: Example) -> Example:
    arguments.instance("each example", example, Example)
    arguments.instance("an example's graph", example.graph, Graph)
    return example
