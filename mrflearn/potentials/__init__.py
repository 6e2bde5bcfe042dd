"""Families of cliques, held as flat arrays."""

from mrflearn.potentials.base import FIXED, NONE, Potential, extended, higher_order
from mrflearn.potentials.cliques import Distance, Pattern, PnPotts, Table, potts

__all__ = [
    "FIXED",
    "NONE",
    "Distance",
    "Pattern",
    "PnPotts",
    "Potential",
    "Table",
    "extended",
    "higher_order",
    "potts",
]
