"""Labelling the pixels of images, from a network's scores or from the image alone."""

from mrflearn.tasks.segment.refiner import Refiner

TASK = Refiner
