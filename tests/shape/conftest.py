import warnings
from types import SimpleNamespace

import numpy as np
import pytest

import mrflearn
from mrflearn.tasks.shape import TASK, graphs
from mrflearn.tasks.shape.samples import ShapeSample
from mrflearn.tasks.shape.synthetic import SyntheticShapes, draw_shape
from mrflearn.tasks.shape.task import ShapeOptions


@pytest.fixture(scope="session")
def scans():
    """A model with default settings, trained on nine faint grey scans, and four more scans.

    The scans differ in size. Their outlines are open, have 12 points and run anticlockwise.
    The `quick` task refines with fewer candidates and rounds.
    """
    samples = []
    for i in range(13):
        size = (110, 128, 150)[i % 3]
        settings = SyntheticShapes(form="bean", size=size, landmarks=13, contrast=-30, occlusion=0)
        image, outline = draw_shape(settings, np.random.default_rng(i))
        samples.append(ShapeSample(f"scan-{i:02}", image[:, 8:], outline[:0:-1] - 8))
    train = samples[:9]
    task = TASK.prepare(ShapeOptions(kind="shape"), train)
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(action="ignore"):
        patch.setattr(graphs, "_VIEWS", 18)  # They weigh 18 in place of 60, and μ follows.
        examples = [example for sample in train for example in task.examples(sample)]
        w = mrflearn.train(examples, task.blocks(), regularizer="l1", mu=660, epochs=90).w
    quick = TASK(ShapeOptions(kind="shape", candidates=12, rounds=2), task.statistics)
    return SimpleNamespace(task=task, quick=quick, w=w, train=train, test=samples[9:])
