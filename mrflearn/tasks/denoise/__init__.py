"""Denoising with a learned penalty V on the differences between neighbours."""

from mrflearn.tasks.bridge import joined
from mrflearn.tasks.denoise.model import Denoise, NoisyImage
from mrflearn.tasks.denoise.options import DenoiseOptions

__all__ = ["TASK", "Denoise", "DenoiseOptions", "NoisyImage"]

TASK = joined(Denoise, __name__)
