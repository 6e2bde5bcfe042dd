"""A caller's tensors, checked and copied to arrays on the CPU."""

from typing import Any

import numpy as np
import torch

from mrflearn.learning.losses import UNKNOWN
from mrflearn.runtime.errors import InputError
from mrflearn.torch.grid import GridCosts

# Beyond this, sums of costs in float32 mean nothing, and graphs refuse them.
_LARGEST = 1e12

ForEachImage = list[np.ndarray | None]


def grids(costs: torch.Tensor, right: torch.Tensor, down: torch.Tensor) -> list[GridCosts]:
    """The field of each image in a batch."""
    unary = _floats("costs", costs)
    if unary.ndim != 4 or 0 in unary.shape[1:]:
        raise InputError(f"costs must be [B, L, H, W] with L, H and W at least 1, not {list(unary.shape)}")
    _, n_labels, height, width = unary.shape
    return [
        GridCosts(height, width, own.reshape(n_labels, -1).T, edges)
        for own, edges in zip(unary, _edges(("right", "down"), right, down, costs), strict=True)
    ]


def overflow(grid: GridCosts, truth: np.ndarray | None = None) -> str:
    """What shows that a field's costs have overflowed, if anything does."""
    if not (np.abs(grid.unary.min(axis=1)) < _LARGEST).all():
        return "costs must be finite, or inf for some of a pixel's labels; a pixel has NaN, -inf or only inf"
    if len(bad := grid.edges[~(np.abs(grid.edges) < _LARGEST)]):
        return f"right and down must be finite, but one holds {bad[0]}"
    if truth is not None and (grid.unary[truth != UNKNOWN, truth[truth != UNKNOWN]] >= _LARGEST).any():
        return "costs forbids the truth"
    return ""


def truths(truth: torch.Tensor, costs: torch.Tensor, ignored: tuple[int, ...]) -> np.ndarray:
    """The labels of each image, [B, N], with UNKNOWN for those that are ignored."""
    batch, n_labels, height, width = costs.shape
    if not isinstance(truth, torch.Tensor) or truth.is_complex():
        raise InputError(f"truth must be a tensor of whole numbers, not {_kind(truth)}")
    if truth.shape != (batch, 1, height, width):
        _check_shape("truth", truth, "[B, H, W]", (batch, height, width))
    labels = truth.detach().cpu().double().numpy().reshape(batch, height * width)
    if len(strays := labels[labels != np.round(labels)]):
        raise InputError(
            f"truth must hold whole numbers, not {strays[0]:.3g}; resize masks with nearest-neighbour "
            "interpolation, and do not divide their labels by 255, as ToTensor does"
        )
    known = ~np.isin(labels, ignored)
    if len(strays := labels[known & ((labels < 0) | (labels >= n_labels))]):
        raise InputError(
            f"truth must hold labels from 0 to {n_labels - 1}, as costs has {n_labels}, not {strays[0]:.0f}; "
            f"to leave such pixels out, pass ignore_index={strays[0]:.0f}"
        )
    return np.where(known, labels, UNKNOWN).astype(int)


def guides(image: Any, edges: Any, costs: torch.Tensor) -> tuple[ForEachImage, ForEachImage]:
    """Each image's colours [N, C] and fixed edge costs [E], or None for what was not given."""
    batch, _, height, width = costs.shape
    colours: ForEachImage = [None] * batch
    cuts: ForEachImage = [None] * batch
    if image is not None:
        if not isinstance(image, torch.Tensor) or image.ndim != 4 or not image.shape[1]:
            came = list(image.shape) if isinstance(image, torch.Tensor) else _kind(image)
            raise InputError(f"image must be a tensor [B, C, H, W], not {came}")
        _check_shape("image", image, "[B, C, H, W]", (batch, image.shape[1], height, width))
        if not np.isfinite(values := image.detach().cpu().double().flatten(2).numpy()).all():
            raise InputError("image must be finite, but holds NaN or inf")
        colours = [own.T for own in values]
    if edges is not None:
        if not isinstance(edges, tuple | list) or len(edges) != 2:
            raise InputError(f"edges must be a pair (right, down) of tensors, not {_kind(edges)}")
        values = _edges(("edges[0]", "edges[1]"), edges[0], edges[1], costs)
        if len(bad := values[~np.isfinite(values) | (values < 0)]):
            raise InputError(f"edges must be finite and at least 0, but hold {bad[0]:.3g}")
        cuts = list(values)
    return colours, cuts


def class_weights(weight: torch.Tensor | None, costs: torch.Tensor) -> np.ndarray:
    """[L]."""
    if weight is None:
        return np.ones(costs.shape[1])
    _check_shape("weight", weight, "[L]", costs.shape[1:2])
    values = weight.detach().cpu().double().numpy()
    if not (np.isfinite(values) & (values >= 0)).all():
        raise InputError(f"weight must be finite and at least 0, not {values.tolist()}")
    return values


def _edges(names: tuple[str, str], right: Any, down: Any, costs: torch.Tensor) -> np.ndarray:
    """[B, E], in the order of `grid_edges`."""
    batch, _, height, width = costs.shape
    across, along = _floats(names[0], right), _floats(names[1], down)
    _check_shape(names[0], right, "[B, H, W-1]", (batch, height, width - 1))
    _check_shape(names[1], down, "[B, H-1, W]", (batch, height - 1, width))
    parts = across.reshape(batch, height * (width - 1)), along.reshape(batch, (height - 1) * width)
    return np.hstack(parts)


def _floats(name: str, tensor: torch.Tensor) -> np.ndarray:
    if not isinstance(tensor, torch.Tensor) or not tensor.is_floating_point():
        raise InputError(f"{name} must be a tensor of floats, not {_kind(tensor)}")
    return tensor.detach().cpu().double().numpy()  # In this order: some devices have no float64.


def _check_shape(name: str, tensor: torch.Tensor, axes: str, shape: tuple[int, ...]) -> None:
    if tensor.shape != shape:
        raise InputError(
            f"{name} must be {axes}, which for these costs is {list(shape)}, not {list(tensor.shape)}"
        )


def _kind(value: object) -> str:
    return str(value.dtype) if isinstance(value, torch.Tensor) else type(value).__name__
