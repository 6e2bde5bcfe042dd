"""Turning what Python callers pass into arrays that kernels can read, or into errors that name it."""

import operator
from typing import Any

import numpy as np

from mrflearn.runtime.errors import InputError

_INT32 = np.iinfo(np.int32)


def numbers(name: str, value: Any) -> np.ndarray:
    """An array, nested lists or a tensor as real numbers that numba takes. Copies only if needed."""
    try:
        if hasattr(value, "detach"):
            value = value.detach().cpu()
            value = value.float() if value.is_floating_point() and value.element_size() < 4 else value
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{name} must be a rectangular array of numbers, but: {error}") from None
    if array.dtype.kind not in "biuf":
        came = f"an array of {array.dtype}" if array.ndim else type(value).__name__
        raise InputError(f"{name} must be an array of real numbers, not {came}")
    if np.ma.is_masked(value):
        raise InputError(f"{name} must have a value everywhere, but some of its entries are masked")
    if array.dtype.kind == "f":
        return array.astype(np.float32 if array.itemsize <= 4 else np.float64, copy=False)
    return array.astype(np.uint8 if array.dtype.kind == "b" else array.dtype.newbyteorder("="), copy=False)


def plain(array: np.ndarray, dtype: Any = None) -> np.ndarray:
    """Contiguous, aligned and writable: numba would compile a kernel again for any other layout."""
    if array.flags.carray and (dtype is None or array.dtype == dtype):
        return array
    with np.errstate(over="ignore"):  # What is too large for float32 is refused later, as infinite.
        return np.require(array, dtype, ("C", "A", "W"))


def indices(name: str, value: Any) -> np.ndarray:
    """As int32. A plain cast would cut off fractions and wrap large numbers round."""
    array = value if type(value) is np.ndarray and value.dtype == np.int32 else numbers(name, value)
    if array.dtype != np.int32:
        is_whole = array.dtype.kind != "f" or array == np.trunc(array)
        fits = (np.abs(array, dtype=float) <= _INT32.max) & is_whole
        if not fits.all():
            raise InputError(f"{name} must hold whole numbers below 2³¹, not {array[~fits][0]}")
    return plain(array, np.int32)


def whole_number(name: str, value: Any, least: int = 0) -> int:
    try:
        if (number := operator.index(value)) >= least:
            return number
    except TypeError:
        pass
    raise InputError(f"{name} must be an integer of at least {least}, not {value!r}")


def weights(w: Any) -> np.ndarray:
    """The argument `w`, as float64 [weights]."""
    array = numbers("w", w)
    if array.ndim != 1:
        raise InputError(f"w must be a vector of weights, not an array of shape {array.shape}")
    if len(bad := np.flatnonzero(~np.isfinite(array))):
        raise InputError(f"w must be finite, but w[{bad[0]}] is {array[bad[0]]}")
    return plain(array, np.float64)


def instance(name: str, value: Any, kind: type) -> None:
    if not isinstance(value, kind):
        raise InputError(f"{name} must be of type {kind.__name__}, not {type(value).__name__}")
