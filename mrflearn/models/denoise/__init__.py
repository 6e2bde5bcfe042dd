"""Denoising grey images with a learned penalty V on the differences between neighbours."""

from mrflearn.models.denoise.model import Denoise

MODEL = Denoise
