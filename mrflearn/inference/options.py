"""The settings of prediction."""

from typing import Annotated, Literal

from pydantic import NonNegativeFloat, PositiveInt

from mrflearn.runtime.settings import Name, Settings


class InferOptions(Settings):
    """How to minimise the energy once the weights are fixed."""

    method: Annotated[Literal["dual-decomposition", "expansion", "belief-propagation"], Name] = (
        "dual-decomposition"
    )
    """The solver. Only `dual-decomposition` gives a lower bound."""
    iterations: PositiveInt = 1000
    """The most passes over a graph. A converged prediction stops sooner."""
    tolerance: NonNegativeFloat = 0.004
    """Stop once the gap to the bound stalls, or is this fraction of the gap to the first pass's bound."""
