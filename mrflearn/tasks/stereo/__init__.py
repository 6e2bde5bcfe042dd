"""Disparity from rectified stereo pairs."""

from mrflearn.tasks.stereo.task import Stereo

TASK = Stereo
