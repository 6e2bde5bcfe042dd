"""Denoising with a learned penalty V on the differences between neighbours."""

from mrflearn.tasks.denoise.task import DenoiseTask

TASK = DenoiseTask
