"""A caller's tensors, checked and copied to arrays on the CPU."""

import numpy as np
import torch

from mrflearn.learning.losses import UNKNOWN
from mrflearn.runtime.errors import InputError
from mrflearn.torch.grid import GridCosts


def grids_of(costs: torch.Tensor, right: torch.Tensor, down: torch.Tensor) -> list[GridCosts]:
    """The field of each image in a batch."""
    unary = _floats("costs", costs)
    if unary.ndim != 4 or 0 in unary.shape[1:]:
        raise InputError(f"costs must be [B, L, H, W] with L, H and W at least 1, not {list(unary.shape)}")
    if not np.isfinite(unary.min(axis=1)).all():
        raise InputError(
            "costs must be finite, or inf for some of a pixel's labels; a pixel has NaN, -inf or only inf"
        )
    batch, n_labels, height, width = unary.shape
    across = _edge_costs("right", right, "[B, H, W-1]", (batch, height, width - 1))
    along = _edge_costs("down", down, "[B, H-1, W]", (batch, height - 1, width))
    return [
        GridCosts(height, width, unary[b].reshape(n_labels, -1).T, np.append(across[b], along[b]))
        for b in range(batch)
    ]


def truths_of(truth: torch.Tensor, costs: torch.Tensor, ignored: tuple[int, ...]) -> np.ndarray:
    """The labels of each image, [B, N], with UNKNOWN for those that are ignored."""
    batch, n_labels, height, width = costs.shape
    if not isinstance(truth, torch.Tensor) or truth.is_floating_point() or truth.is_complex():
        raise InputError(f"truth must be a tensor of integers, not {_kind(truth)}")
    _check_shape("truth", truth, "[B, H, W]", (batch, height, width))
    labels = truth.cpu().long().numpy().reshape(batch, height * width)
    known = ~np.isin(labels, ignored)
    if len(strays := labels[known & ((labels < 0) | (labels >= n_labels))]):
        raise InputError(
            f"truth must hold labels from 0 to {n_labels - 1}, as costs has {n_labels}, not {strays[0]}; "
            f"to leave such pixels out, pass ignore_index={strays[0]}"
        )
    return np.where(known, labels, UNKNOWN)


def _edge_costs(name: str, tensor: torch.Tensor, axes: str, shape: tuple[int, ...]) -> np.ndarray:
    values = _floats(name, tensor)
    _check_shape(name, tensor, axes, shape)
    if not np.isfinite(values).all():
        raise InputError(f"{name} must be finite, but holds {values[~np.isfinite(values)][0]}")
    return values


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
