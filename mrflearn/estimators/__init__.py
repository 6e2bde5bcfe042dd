"""Models in scikit-learn's manner: the door from Python to the code that the command runs."""

import os
from pathlib import Path

import mrflearn
from mrflearn.estimators.base import Estimator
from mrflearn.experiment.weights import read_weights
from mrflearn.runtime.errors import InputError

_CLASSES = {"denoise": "Denoiser", "graph": "GraphCRF", "segment": "Segmenter", "stereo": "StereoMatcher"}


def load(path: str | os.PathLike[str]) -> Estimator:
    """The fitted estimator of a weights file, which `save` or `mrflearn train` wrote."""
    trained = read_weights(Path(path).expanduser())
    if (kind := trained.task.options.kind) not in _CLASSES:
        raise InputError(
            f"{path}: holds the weights of a {kind} model, which has no estimator. "
            "Predict with `mrflearn infer --weights`."
        )
    return getattr(mrflearn, _CLASSES[kind]).of(trained)
