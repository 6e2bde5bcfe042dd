"""The samples in an argument that is a list or a stacked array."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from mrflearn.io.entries import Samples
from mrflearn.runtime import arguments
from mrflearn.runtime.errors import InputError
from mrflearn.tasks.base import Origin


def members(name: str, batch: Any) -> Sequence[Any]:
    """The items of a list, or the rows of an array or tensor."""
    if isinstance(batch, str | bytes | os.PathLike | Mapping) or not isinstance(batch, Iterable):
        raise InputError(f"{name} must be a list or a stacked array of samples, not {type(batch).__name__}")
    if getattr(batch, "ndim", 1) == 0 or not len(items := list(batch)):
        raise InputError(f"{name} must hold at least one sample, but has none")
    return items


def required(name: str, batch: Any) -> Any:
    if batch is None:
        raise InputError(f"{name} must be a list or a stacked array of samples, not None")
    return batch


def images_in(name: str, batch: Any) -> Sequence[Any]:
    """`members`, refusing one image whose rows would pass for samples."""
    shape = tuple(getattr(batch, "shape", ()))
    if is_stacked(batch) and (len(shape) == 2 or (len(shape) == 3 and shape[2] <= 4 < min(shape[:2]))):
        raise InputError(
            f"{name} must be a list or a stack of images, but has the shape of one image, {shape}. "
            "Pass [image] for one, or list(stack) if it is a stack."
        )
    return members(name, batch)


def is_stacked(batch: Any) -> bool:
    return hasattr(batch, "shape") and getattr(batch, "dtype", object) != np.dtype(object)


def are_pairs(batch: Any) -> bool:
    """Whether each sample is a tuple or list of two arrays."""
    first = next(iter(batch), None) if isinstance(batch, Sequence | np.ndarray) else None
    return (
        isinstance(first, tuple | list) and len(first) == 2 and all(getattr(x, "ndim", 0) > 1 for x in first)
    )


def unzip(name: str, pairs: Any, what: str) -> tuple[list[Any], list[Any]]:
    items = members(name, pairs)
    for i, pair in enumerate(items):
        if not hasattr(pair, "__len__") or len(pair) != 2 or min(getattr(x, "ndim", 0) for x in pair) < 2:
            came = f"an array of shape {tuple(pair.shape)}" if hasattr(pair, "shape") else type(pair).__name__
            raise InputError(f"{name}[{i}] must be a pair {what} of arrays, not {came}")
    return [pair[0] for pair in items], [pair[1] for pair in items]


def require_equal_lengths(batches: Mapping[str, Sequence[Any]]) -> None:
    (first, expected), *others = ((name, len(batch)) for name, batch in batches.items())
    for name, count in others:
        if count != expected:
            raise InputError(f"{name} must have {expected} samples, as {first} has, but has {count}")


def samples_of(make: Callable[..., Any], **roles: tuple[str, Any]) -> Samples:
    """Each role is an argument's name and value. `make(role=array, ..., origin=)` makes a sample."""
    batches = {
        role: (name, images_in(name, batch)) for role, (name, batch) in roles.items() if batch is not None
    }
    require_equal_lengths(dict(batches.values()))

    def load(i: int) -> Any:
        origin = Origin({role: f"{name}[{i}]" for role, (name, _) in batches.items()})
        arrays = {role: array(str(origin[role]), items[i]) for role, (_, items) in batches.items()}
        return make(**dict.fromkeys(roles) | arrays, origin=origin)

    return Samples(range(len(next(iter(batches.values()))[1])), load)


def array(name: str, value: Any) -> np.ndarray:
    """Booleans stay so, since an image's type tells its range."""
    numbers = arguments.numbers(name, value)
    return numbers.astype(bool) if str(getattr(value, "dtype", "")).endswith("bool") else numbers


def channels_first(image: np.ndarray) -> bool:
    """Whether an image is [channels, H, W], as PyTorch keeps them."""
    return image.ndim == 3 and image.shape[0] <= 4 < image.shape[2]


def channels_last(image: np.ndarray) -> np.ndarray:
    return np.moveaxis(image, 0, -1) if channels_first(image) else image


def like(batch: Any, results: list[np.ndarray]) -> Any:
    """The results stacked if the samples were, and otherwise as a list."""
    return np.stack(results) if is_stacked(batch) else results
