"""Conditional random fields on the user's own graphs."""

from mrflearn.tasks.bridge import joined
from mrflearn.tasks.graph.model import GraphModel

TASK = joined(GraphModel, __name__)
