"""Disparity from rectified stereo pairs."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mrflearn.tasks.stereo.paper import PaperStereo
from mrflearn.tasks.stereo.real_scenes import RealStereo
from mrflearn.tasks.stereo.task import Stereo, StereoOptions


class EitherStereo(Stereo[Any]):
    @classmethod
    def variant(cls, options: StereoOptions, fitted: Mapping[str, np.ndarray]) -> type[Stereo[Any]]:
        return PaperStereo if options.energy == "paper" else RealStereo


TASK = EitherStereo
