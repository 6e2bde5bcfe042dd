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
from mrflearn.runtime.settings import Name, Settings, validate
from mrflearn.torch import tensors
from mrflearn.torch.grid import GridHinge, best_labels, completed, held, hinge
from mrflearn.torch.scribbles import filled


class LossOptions(Settings):
    """The arguments of `MaxMarginLoss`, which are also its attributes."""

    reduction: Literal["mean", "pixel_mean", "sum", "none"]
    ignore_index: tuple[int, ...]
    unknown: Annotated[Literal["hold", "drop", "latent"], Name]
    passes: NonNegativeInt | None


class MaxMarginLoss(torch.nn.Module):
    """An upper bound on the structured hinge loss of a 4-connected Potts field, under the Hamming loss.

    It is the truth's energy minus the least loss-augmented energies of the rows and of the columns, so its
    gradient is the truth's indicators minus theirs.

    reduction:    the `mean` or `sum` of the images' losses, `none` for each of them, or `pixel_mean` for
                  their sum over the number, or the summed weight, of the pixels that have a label.
    ignore_index: the value, or values, that `truth` has where it is not known.
    unknown:      for such pixels, unless a call has `image` or `edges`. `drop` removes them with their edges.
                  `hold` also gives way to cross-entropy as their number grows, and draws their edges'
                  costs towards a constant. `latent` gives them the labels that the field likes best.
    weight:       [L], how much a pixel of each class counts.
    passes:       how often a call improves the duals. Default: once for images that have `ids`, in training
                  mode, and otherwise never. With none, the gradient is the exact derivative of the value.

    `duals` maps each id to its float32 [L, H, W] duals. They stay on the CPU, and are part of `state_dict`.
    """

    weight: torch.Tensor | None

    def __init__(
        self,
        reduction: str = "mean",
        *,
        ignore_index: int | Sequence[int] = (-1, -100),
        unknown: str = "hold",
        weight: torch.Tensor | Sequence[float] | None = None,
        passes: int | None = None,
    ) -> None:
        super().__init__()
        self.reduction, self.ignore_index = reduction, ignore_index
        self.unknown, self.passes = unknown, passes
        self.register_buffer("weight", None if weight is None else torch.as_tensor(weight))
        self.duals: dict[Hashable, torch.Tensor] = {}
        self._options()

    @torch.compiler.disable
    def forward(
        self,
        costs: torch.Tensor,
        right: torch.Tensor,
        down: torch.Tensor,
        truth: torch.Tensor,
        ids: Sequence[Hashable] | torch.Tensor | None = None,
        *,
        image: torch.Tensor | None = None,
        edges: tuple[torch.Tensor, torch.Tensor] | None = None,
    ) -> torch.Tensor:
        """The loss, on the device of `costs`, in its dtype or float32, whichever is wider.

        An image whose costs have overflowed has NaN for its loss and gradient, as a `GradScaler` expects.

        costs: [B, L, H, W], lower is better. `inf` forbids a label.
        right: [B, H, W-1], the cost of differing labels at a pixel and the next in its row, of either sign.
        down:  [B, H-1, W], the same in a column.
        truth: [B, H, W] or [B, 1, H, W], whole numbers of any dtype.
        ids:   [B] numbers or names, under which the images' duals are kept from one epoch to the next.
        image: [B, C, H, W]. Given this or `edges`, a field with fixed edges labels the unknown pixels.
        edges: the costs (right, down) of that field's cuts, at least 0. Default: from the image's contrast.
        """
        options, grids = self._options(), tensors.grids(costs, right, down)
        truths = tensors.truths(truth, costs, options.ignore_index)
        colours, cuts = tensors.guides(image, edges, costs)
        by_class = np.append(tensors.class_weights(self.weight, costs), 0)  # The last is UNKNOWN's.
        keys = None if ids is None else _keys(ids, len(grids))
        keeping = keys is not None and self.training
        passes = int(keeping) if options.passes is None else options.passes

        def solve(b: int) -> tuple[GridHinge, float]:
            grid, labels = grids[b], truths[b]
            if tensors.overflow(grid, labels):
                return GridHinge(np.nan, grid.unary + np.nan, grid.edges + np.nan, None), 0
            if colours[b] is not None or cuts[b] is not None:
                labels = filled(grid, labels, colours[b], cuts[b])
            scored = labels != UNKNOWN
            if options.unknown == "latent":
                labels = completed(grid, labels, InferOptions())
            duals = None if keys is None else self._kept(keys[b], costs.shape[1:])
            result = hinge(grid, labels, scored, weights := by_class[labels], duals, passes)
            if options.unknown == "hold":
                result = held(result, grid, labels, weights)
            return result, weights[scored].sum()

        solved = threads.each(solve, range(len(grids)))
        if keys is not None and keeping:
            for key, (result, _) in zip(keys, solved, strict=True):
                if result.duals is not None:
                    self.duals[key] = torch.from_numpy(result.duals.T).reshape(costs.shape[1:])

        losses: torch.Tensor = _Linearised.apply(costs, right, down, [result for result, _ in solved])
        if options.reduction == "none":
            return losses
        count = {"sum": 1, "mean": len(grids), "pixel_mean": float(sum(weight for _, weight in solved))}
        return losses.sum() / (count[options.reduction] or 1)

    def _options(self) -> LossOptions:
        """As the attributes are now, since PyTorch's losses let them be set."""
        given = {name: getattr(self, name) for name in LossOptions.model_fields}
        return validate(LossOptions, given | {"ignore_index": np.ravel(self.ignore_index).tolist()})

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
        return ", ".join(f"{name}={value!r}" for name, value in self._options())


def decode(costs: torch.Tensor, right: torch.Tensor, down: torch.Tensor, **options: Any) -> torch.Tensor:
    """Labels of low energy, int64 [B, H, W], on the device of `costs`.

    The tensors are those of `MaxMarginLoss`. `options` are the keys of a spec's `infer` section.
    """
    return _decode(costs, right, down, options)


@torch.compiler.disable  # Not on `decode` itself, since `torch.compile(decode)` would take it off.
def _decode(costs: torch.Tensor, right: torch.Tensor, down: torch.Tensor, options: Any) -> torch.Tensor:
    settings, grids = validate(InferOptions, options), tensors.grids(costs, right, down)
    for message in filter(None, map(tensors.overflow, grids)):
        raise InputError(message)
    labels = np.array(threads.each(lambda grid: best_labels(grid, settings), grids), np.int64)
    return torch.as_tensor(labels, device=costs.device).reshape(len(costs), *costs.shape[2:])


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
        ctx: Any, costs: torch.Tensor, right: torch.Tensor, down: torch.Tensor, hinges: list[GridHinge]
    ) -> torch.Tensor:
        across = right.shape[1] * right.shape[2]
        gradients = (
            [h.unary_gradient.T for h in hinges],
            [h.edge_gradient[:across] for h in hinges],
            [h.edge_gradient[across:] for h in hinges],
        )
        ctx.save_for_backward(
            *(
                torch.from_numpy(np.array(gradient)).reshape(like.shape).to(like.dtype).to(like.device)
                for gradient, like in zip(gradients, (costs, right, down), strict=True)
            )
        )
        dtype = torch.promote_types(costs.dtype, torch.float32)  # An image's sum overflows half precision.
        return costs.new_tensor([h.value for h in hinges], dtype=dtype)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        scaled = (g * upstream.to(g.device).reshape(-1, *[1] * (g.ndim - 1)) for g in ctx.saved_tensors)
        return *scaled, None
