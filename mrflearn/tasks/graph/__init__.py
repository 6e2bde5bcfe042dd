"""Conditional random fields on the user's own graphs."""

from mrflearn.tasks.graph.task import GraphTask

TASK = GraphTask
