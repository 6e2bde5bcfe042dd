"""Disparity from rectified stereo pairs: the paper's model, and richer parts to choose from."""

from mrflearn.tasks.bridge import joined
from mrflearn.tasks.stereo.model import Stereo

TASK = joined(Stereo, __name__)
