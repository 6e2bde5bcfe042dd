"""The decorators that compile kernels."""

import time
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event

from mrflearn.kernels.cache import cached

Function = TypeVar("Function", bound=Callable[..., Any])

# Pass these to inlined functions: numba would compile them all over again for a literal 0 or 1.
ZERO, ONE = cast(int, np.intp(0)), cast(int, np.intp(1))

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}

_compiling = event.TimingListener()
event.register("numba:compiler_lock", _compiling)


def kernel(function: Function) -> Function:
    """Compile a function that releases the GIL, and keep the machine code on disk."""
    return cached(numba.njit(**_OPTIONS)(function))


def hot_kernel(function: Function) -> Function:
    """Like `kernel`, without reference counting: it cannot allocate, and passing arrays around is free."""
    return cached(numba.njit(_nrt=False, **_OPTIONS)(function))


def inline(function: Function) -> Function:
    """Compile a piece of a kernel. It cannot allocate, and cannot be called from Python."""
    return numba.njit(_nrt=False, forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)


def running_time() -> float:
    """A clock in seconds that stands still while numba compiles a kernel or loads one from disk."""
    return time.perf_counter() - getattr(_compiling, "duration", 0.0)
