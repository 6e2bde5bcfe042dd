from types import SimpleNamespace

import numpy as np
import pytest

from mrflearn.learning.loop import Trainer
from mrflearn.learning.options import TrainOptions
from mrflearn.tasks.shape import TASK
from mrflearn.tasks.shape.options import ShapeOptions
from mrflearn.tasks.shape.sample import Sample
from mrflearn.tasks.shape.synthetic import SyntheticShapes, draw_shape


@pytest.fixture(scope="session")
def scans():
    """A model with default settings, trained on nine faint grey scans, and four more scans.

    The scans differ in size. Their outlines are open, have 12 points and run anticlockwise.
    """
    samples = []
    for i in range(13):
        size = (110, 128, 150)[i % 3]
        settings = SyntheticShapes(form="bean", size=size, landmarks=13, contrast=-30, occlusion=0)
        image, outline = draw_shape(settings, np.random.default_rng(i))
        samples.append(Sample(f"scan-{i:02}", image[:, 8:], outline[:0:-1] - 8))
    train = samples[:9]
    model = TASK.prepare(ShapeOptions(kind="shape"), train)
    examples = (example for sample in train for example in model.examples(sample))
    trainer = Trainer(
        examples, model.blocks(), TrainOptions(**{**model.defaults(model.options)["train"], "epochs": 100})
    )
    list(trainer)
    return SimpleNamespace(model=model, w=trainer.w, train=train, test=samples[9:])
