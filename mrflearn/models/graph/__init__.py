"""Conditional random fields on the user's own graphs."""

from mrflearn.models.graph.model import GraphModel

MODEL = GraphModel
