"""Labelling the pixels of images, from a classifier's scores or from the image alone."""

from mrflearn.models.segment.model import Segment

MODEL = Segment
