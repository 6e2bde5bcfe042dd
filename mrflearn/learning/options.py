"""The settings of a training run."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from mrflearn.learning.losses import LossName
from mrflearn.learning.regularizers import Norm
from mrflearn.runtime.settings import Name, Settings

MethodName = Annotated[
    Literal[
        "auto",
        "adaptive",
        "subgradient",
        "incremental",
        "stochastic",
        "dlpw",
        "solved-subgradient",
        "cutting-planes",
        "likelihood",
        "qp",
        "coordinate-ascent",
    ],
    Name,
]
DecompositionName = Annotated[Literal["auto", "single", "rows-columns", "trees", "loops", "graph-cut"], Name]

USUAL_MU = 1.0


class TrainOptions(Settings):
    """How to learn the weights."""

    method: MethodName = "adaptive"
    """The learner. `subgradient` is the paper's. `auto` is `adaptive`, or `likelihood` without cliques."""
    decomposition: DecompositionName = "auto"
    """How graphs are cut into slaves."""
    regularizer: Norm = "l2"
    """The penalty R(w): `l2` is ½‖w‖², and `l1` is ‖w‖₁, which gives exact zeros."""
    mu: NonNegativeFloat | None = None
    """The weight μ of the penalty, against a sum (not a mean) over all nodes. Default: 1, standardized."""
    standardize: bool | None = None
    """Whether weights are penalised in units of their features' spread. Default: unless `mu` is a number."""
    loss: LossName = "hamming"
    """A node's loss: 1 for any error, the `absolute` error cut off at `loss_limit`, that `squared`, or 1
    for an error beyond the `tolerance` `loss_limit`."""
    loss_limit: NonNegativeFloat = 1.0
    """The cut-off of `absolute` and `squared`, and the tolerance of `tolerance`, in labels."""
    class_weights: Annotated[Literal["equal", "balanced"], Name] | list[NonNegativeFloat] = "equal"
    """What a node of each true class counts for, as a list. `balanced` gives every class the same total."""
    clique_loss: NonNegativeFloat = 0.0
    """The loss of a clique that is uniform where the truth is not, or the other way round."""
    unknown: Annotated[Literal["latent", "drop"], Name] | None = None
    """Nodes whose truth is unknown are `latent`, and completed by predictions, or they `drop` out with their
    cliques. Default: latent if the holes hide more cliques than the truth shows boundaries."""
    rounds: PositiveInt = 3
    """How many times the truth is completed, if nodes are latent. The rounds share the `epochs`."""
    epochs: PositiveInt = 1000
    """The most passes over the data. A run that converges or settles stops sooner."""
    max_seconds: PositiveFloat | None = None
    """A limit on training time. A run that it ends cannot be repeated exactly."""
    tolerance: NonNegativeFloat = 0.001
    """Training ends once the objective is proven within this fraction of the optimum, or has stopped
    falling by it."""
    gap: PositiveFloat | None = None
    """Instead of `tolerance`, train until the lower bound proves the objective within this fraction of
    the optimum. It is refused for a problem that has no such bound."""
    step: PositiveFloat = 1.0
    """A factor on the step sizes of the subgradient methods and `dlpw`."""
    subsets: PositiveInt = 2
    """How many parts `incremental` and `stochastic` split a sample's slaves into."""
    seed: int = Field(0, ge=0)
    """The seed of methods that visit samples in random order."""

    @property
    def is_standardized(self) -> bool:
        return not isinstance(self.mu, float) if self.standardize is None else self.standardize

    @property
    def close_gap(self) -> float:
        """A run that has settled has also converged if it is proven this close to the optimum."""
        return min(0.01, 10 * self.tolerance)
