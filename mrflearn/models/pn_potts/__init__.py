"""The paper's higher-order experiment: a Pⁿ Potts clique on every window of a grid."""

from mrflearn.models.pn_potts.model import PnPottsModel

MODEL = PnPottsModel
