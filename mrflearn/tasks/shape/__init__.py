"""Segmenting a known object: an outline of control points under a sparse, pose-invariant prior."""

from mrflearn.tasks.bridge import joined
from mrflearn.tasks.shape.model import Shape

TASK = joined(Shape, __name__)
