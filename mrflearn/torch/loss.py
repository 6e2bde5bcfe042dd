"""The paper's objective as a PyTorch loss, and the prediction that goes with it."""

from collections.abc import Hashable, Sequence
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import NonNegativeInt
from torch.autograd.function import once_differentiable

from mrflearn.inference.options import InferOptions
from mrflearn.learning.losses import UNKNOWN
from mrflearn.runtime import threads
from mrflearn.runtime.errors import InputError
from mrflearn.runtime.settings import Name, Settings
from mrflearn.torch.grid import GridCosts, Hinge, best_labels, completed, hinge
from mrflearn.torch.tensors import grids_of, truths_of


class LossOptions(Settings):
    """The arguments of `MaxMarginLoss`."""

    reduction: Literal["mean", "pixel_mean", "sum", "none"]
    ignore_index: tuple[int, ...]
    unknown: Annotated[Literal["drop", "latent"], Name]
    passes: NonNegativeInt | None


class MaxMarginLoss(torch.nn.Module):
    """An upper bound on the structured hinge loss of a 4-connected Potts field, under the Hamming loss.

    It is the truth's energy minus the least loss-augmented energies of the rows and of the columns, so its
    gradient is the truth's indicators minus theirs.

    reduction:    the `mean` or `sum` of the images' losses, `none` for each of them, or `pixel_mean` for
                  their sum over the number of pixels that are not ignored.
    ignore_index: the value, or values, that `truth` has where it is not known.
    unknown:      `drop` removes such pixels with their edges. `latent` gives them the labels that the field
                  likes best, which takes a prediction, and so learns boundaries that lie in a void band.
    passes:       how often a call improves the duals. Default: once for images that have `ids`, in training
                  mode, and otherwise never. With none, the gradient is the exact derivative of the value.

    `duals` maps each id to its float32 [L, H, W] duals. They stay on the CPU, and are part of `state_dict`.
    """

    def __init__(
        self,
        reduction: str = "mean",
        *,
        ignore_index: int | Sequence[int] = (-1, -100),
        unknown: str = "drop",
        passes: int | None = None,
    ) -> None:
        super().__init__()
        ignored = np.ravel(ignore_index).tolist()
        self.options = LossOptions.model_validate(
            {"reduction": reduction, "ignore_index": ignored, "unknown": unknown, "passes": passes}
        )
        self.duals: dict[Hashable, torch.Tensor] = {}

    def forward(
        self,
        costs: torch.Tensor,
        right: torch.Tensor,
        down: torch.Tensor,
        truth: torch.Tensor,
        ids: Sequence[Hashable] | torch.Tensor | None = None,
    ) -> torch.Tensor:
        """The loss, on the device of `costs`, in its dtype or float32, whichever is wider.

        costs: [B, L, H, W], lower is better. `inf` forbids a label.
        right: [B, H, W-1], the cost of differing labels at a pixel and the next in its row, of either sign.
        down:  [B, H-1, W], the same in a column.
        truth: integers [B, H, W].
        ids:   [B] numbers or names, under which the images' duals are kept from one epoch to the next.
        """
        grids = grids_of(costs, right, down)
        truths = truths_of(truth, costs, self.options.ignore_index)
        keys = None if ids is None else _keys(ids, len(grids))
        keeping = keys is not None and self.training
        passes = int(keeping) if self.options.passes is None else self.options.passes

        def solve(b: int) -> Hinge:
            duals = None if keys is None else self._kept(keys[b], costs.shape[1:])
            return self._hinge(grids[b], truths[b], duals, passes)

        hinges = threads.each(solve, range(len(grids)))
        if keys is not None and keeping:
            for key, result in zip(keys, hinges, strict=True):
                self.duals[key] = torch.from_numpy(result.duals.T).reshape(costs.shape[1:])

        losses: torch.Tensor = _Linearised.apply(costs, right, down, hinges)
        if self.options.reduction == "none":
            return losses
        count = {"sum": 1, "mean": len(grids), "pixel_mean": int(np.count_nonzero(truths != UNKNOWN))}
        return losses.sum() / max(count[self.options.reduction], 1)

    def _hinge(self, grid: GridCosts, truth: np.ndarray, duals: np.ndarray | None, passes: int) -> Hinge:
        known = truth != UNKNOWN
        if np.isinf(grid.unary[known, truth[known]]).any():
            raise InputError("truth must take labels that are allowed, but costs is inf at one of them")
        return hinge(
            grid, completed(grid, truth) if self.options.unknown == "latent" else truth, known, duals, passes
        )

    def _kept(self, key: Hashable, shape: torch.Size) -> np.ndarray | None:
        """The duals of an id, [N, L]."""
        if (duals := self.duals.get(key)) is None:
            return None
        if duals.shape != shape:
            raise InputError(
                f"ids must name the same image in every call, but {key!r} had costs of {list(duals.shape)} "
                f"and now has {list(shape)}; leave out ids for images that are cropped or resized at random"
            )
        return duals.flatten(1).numpy().T

    def get_extra_state(self) -> dict[Hashable, torch.Tensor]:
        return dict(self.duals)

    def set_extra_state(self, state: dict[Hashable, torch.Tensor]) -> None:
        self.duals = {key: duals.cpu() for key, duals in state.items()}

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self.options)


def decode(costs: torch.Tensor, right: torch.Tensor, down: torch.Tensor, **options: Any) -> torch.Tensor:
    """Labels of low energy, int64 [B, H, W], on the device of `costs`.

    The tensors are those of `MaxMarginLoss`. `options` are the keys of a spec's `infer` section.
    """
    settings = InferOptions(**options)
    labels = threads.each(lambda grid: best_labels(grid, settings), grids_of(costs, right, down))
    return torch.as_tensor(np.array(labels, np.int64), device=costs.device).reshape(
        len(costs), *costs.shape[2:]
    )


def _keys(ids: Any, batch: int) -> list[Hashable]:
    """Plain numbers and names. Tensors are hashed by identity, so as keys they would never be found again."""
    if isinstance(ids, str) or not np.iterable(ids):
        raise InputError(f"ids must be a sequence of {batch} numbers or names, not {ids!r}")
    keys = [key.tolist() if hasattr(key, "tolist") else key for key in ids]
    if len(keys) != batch or not all(isinstance(key, Hashable) for key in keys):
        raise InputError(f"ids must be {batch} numbers or names, one for each image, not {keys!r:.80}")
    return keys


class _Linearised(torch.autograd.Function):
    """Hands autograd the values and gradients that the slaves found."""

    @staticmethod
    def forward(
        ctx: Any, costs: torch.Tensor, right: torch.Tensor, down: torch.Tensor, hinges: list[Hinge]
    ) -> torch.Tensor:
        across = right.shape[1] * right.shape[2]
        gradients = (
            [h.unary_gradient.T for h in hinges],
            [h.edge_gradient[:across] for h in hinges],
            [h.edge_gradient[across:] for h in hinges],
        )
        ctx.save_for_backward(
            *(
                torch.from_numpy(np.array(gradient, np.float32)).reshape(like.shape).to(like)
                for gradient, like in zip(gradients, (costs, right, down), strict=True)
            )
        )
        # A sum over an image overflows half precision.
        return costs.new_tensor(
            [h.value for h in hinges], dtype=torch.promote_types(costs.dtype, torch.float32)
        )

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        scaled = (g * upstream.to(g.device).reshape(-1, *[1] * (g.ndim - 1)) for g in ctx.saved_tensors)
        return *scaled, None
