"""Labelling the pixels of images, from a classifier's scores or from the image alone."""

from mrflearn.tasks.bridge import joined
from mrflearn.tasks.segment.model import Segment

TASK = joined(Segment, __name__)
