"""Pⁿ Potts cliques on every window of a grid: the paper's third experiment."""

from mrflearn.tasks.bridge import joined
from mrflearn.tasks.pn_potts.model import PnPottsModel

TASK = joined(PnPottsModel, __name__)
