"""Segmenting a known object: an outline of control points under a sparse, pose-invariant prior."""

from mrflearn.tasks.shape.task import ShapeTask

TASK = ShapeTask
