"""Learning problems whose optimum is known, and random ones."""

import functools
import json
from pathlib import Path

import numpy as np
import yaml

from mrflearn import Example
from mrflearn.learning.loop import Trainer
from mrflearn.learning.options import TrainOptions
from support import model_data
from support.random_graphs import random_graph

REFERENCE = Path(__file__).parents[1] / "reference"


@functools.cache
def _problem(case):
    spec = yaml.safe_load((REFERENCE / case / "spec.yaml").read_text())
    kind = model_data.Kind(**spec["model"])
    samples = model_data.load(kind, spec["data"]["train"], REFERENCE / case)
    task = kind.fit(samples)
    return [example for sample in samples for example in task.examples(sample)], task.blocks(), spec["train"]


def reference(case, **changes):
    """A trainer for a reference problem, and the range that its optimum lies in."""
    examples, blocks, settings = _problem(case)
    known = json.loads((REFERENCE / case / "optimum.json").read_text())
    optimum = [known.get(key, known.get("objective")) for key in ("at_least", "at_most")]
    return Trainer(examples, blocks, TrainOptions(**settings | changes)), *optimum


def assert_reaches(trainer, least, most, within, to_the_end=False):
    for record in trainer:
        assert record.objective >= least * (1 - 1e-5)
        assert not record.lower_bound > most * (1 + 1e-5)
        if record.best_objective <= most * (1 + within) and not to_the_end:
            break
    assert trainer.history[-1].best_objective <= most * (1 + within)


def random_examples(seed, kind, count=3, **sizes):
    rng = np.random.default_rng(seed)
    graphs = [random_graph(rng, kind, **sizes) for _ in range(count)]
    return [
        Example(graph, (graph.costs + rng.normal(size=graph.costs.shape)).argmin(axis=1)) for graph in graphs
    ]
