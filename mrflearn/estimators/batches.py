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
        came = None if batch is None else type(batch).__name__
        raise InputError(f"{name} must be a list or a stacked array of samples, not {came}")
    if getattr(batch, "ndim", 1) == 0 or not len(items := list(batch)):
        raise InputError(f"{name} must hold at least one sample, but has none")
    return items


class ImageList(Sequence[np.ndarray]):
    """The images in the argument `name`. Each becomes an array when it is needed."""

    def __init__(self, name: str, batch: Any) -> None:
        shape = tuple(batch.shape) if is_stacked(batch) else ()
        # The rows of one image would pass for samples.
        if len(shape) == 2 or (len(shape) == 3 and shape[2] <= 4 < min(shape[:2])):
            raise InputError(
                f"{name} must be a list or a stack of images, but has the shape of one image, {shape}. "
                "Pass [image] for one, or list(stack) if it is a stack."
            )
        self.name, self.items = name, members(name, batch)

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, i: Any) -> Any:
        return array(f"{self.name}[{i}]", self.items[i])

    def are_pairs(self) -> bool:
        """Whether each sample is a tuple or list of two arrays."""
        return isinstance(self.items[0], tuple | list) and _is_pair(self.items[0])

    def unzip(self, first: str, second: str) -> tuple["ImageList", "ImageList"]:
        """The two sides of pairs, under these names."""
        for i, pair in enumerate(self.items):
            if not _is_pair(pair):
                came = f"an array of shape {tuple(pair.shape)}" if is_stacked(pair) else type(pair).__name__
                raise InputError(f"{self.name}[{i}] must be a pair ({first}, {second}) of arrays, not {came}")
        sides = list(zip(*self.items, strict=True))
        return ImageList(first, sides[0]), ImageList(second, sides[1])


def _is_pair(item: Any) -> bool:
    return hasattr(item, "__len__") and len(item) == 2 and all(getattr(x, "ndim", 0) > 1 for x in item)


def samples_of(make: Callable[..., Any], **roles: ImageList | None) -> Samples:
    """`make(role=array, ..., origin=)` makes each sample. It gets None for a role that has no batch."""
    given = {role: batch for role, batch in roles.items() if batch is not None}
    count = common_length({batch.name: batch for batch in given.values()})

    def load(i: int) -> Any:
        origin = Origin({role: f"{batch.name}[{i}]" for role, batch in given.items()})
        return make(**{role: batch and batch[i] for role, batch in roles.items()}, origin=origin)

    return Samples(range(count), load)


def is_stacked(batch: Any) -> bool:
    return hasattr(batch, "shape") and getattr(batch, "dtype", object) != np.dtype(object)


def common_length(batches: Mapping[str, Sequence[Any]]) -> int:
    (first, expected), *others = ((name, len(batch)) for name, batch in batches.items())
    for name, count in others:
        if count != expected:
            raise InputError(f"{name} must have {expected} samples, as {first} has, but has {count}")
    return expected


def array(name: str, value: Any) -> np.ndarray:
    """Booleans stay so, since an image's type tells its range."""
    numbers = arguments.numbers(name, value)
    return numbers.astype(bool) if str(getattr(value, "dtype", "")).endswith("bool") else numbers


def channels_last(image: Any) -> Any:
    """PyTorch keeps images as [channels, H, W]. None stays None."""
    channels_first = image is not None and image.ndim == 3 and image.shape[0] <= 4 < image.shape[2]
    return np.moveaxis(image, 0, -1) if channels_first else image


def like(batch: Any, results: list[np.ndarray]) -> Any:
    """The results stacked if the samples were, and otherwise as a list."""
    return np.stack(results) if is_stacked(batch) else results
