"""Pⁿ Potts cliques on every window of a grid: the paper's third experiment."""

from mrflearn.tasks.pn_potts.task import PnPottsTask

TASK = PnPottsTask
