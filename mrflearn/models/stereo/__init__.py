"""Disparity from rectified stereo pairs: the paper's model, and richer parts to choose from."""

from mrflearn.models.stereo.model import Stereo

MODEL = Stereo
