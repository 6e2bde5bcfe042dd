"""The two decorators that compile kernels, and their cache on disk."""

import contextlib
import functools
import hashlib
import sys
import time
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

Function = TypeVar("Function", bound=Callable[..., Any])

# Pass these to inlined functions: numba would compile them all over again for a literal 0 or 1.
ZERO, ONE = cast(int, np.intp(0)), cast(int, np.intp(1))

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}

_compiling = event.TimingListener()
event.register("numba:compiler_lock", _compiling)


def kernel(function: Function) -> Function:
    """Compile a function that releases the GIL, and keep the machine code on disk."""
    return _cached(numba.njit(**_OPTIONS)(function))


def hot_kernel(function: Function) -> Function:
    """Like `kernel`, without reference counting: it cannot allocate, and passing arrays around is free."""
    return _cached(numba.njit(_nrt=False, **_OPTIONS)(function))


def inline(function: Function) -> Function:
    """Compile a piece of a kernel. It cannot allocate, and cannot be called from Python."""
    return numba.njit(_nrt=False, forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)


def running_time() -> float:
    """A clock in seconds that stands still while numba compiles a kernel or loads one from disk."""
    return time.perf_counter() - getattr(_compiling, "duration", 0.0)


def _cached(dispatcher: Any) -> Any:
    # numba raises RuntimeError when no folder is writable; the kernel is then compiled in each process.
    with contextlib.suppress(RuntimeError, OSError):
        dispatcher._cache = _Cache(dispatcher.py_func)
    return dispatcher


class _Cache(FunctionCache):
    """numba's cache, made to notice changes in other files and to survive damage and full disks."""

    def _index_key(self, signature: Any, codegen: Any) -> tuple[Any, ...]:
        return (*super()._index_key(signature, codegen), _fingerprint(self._py_func.__module__))

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            # numba would first import all that compiling needs, which takes half a second.
            rtsys.initialize(context)
            return self._load_overload(signature, context)
        except Exception:  # A damaged pickle can raise anything.
            with contextlib.suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, data: Any) -> None:
        with contextlib.suppress(Exception):
            super().save_overload(signature, data)


@functools.cache
def _fingerprint(name: str) -> str:
    """A hash of the source of a module and of every module whose compiled code it can call."""
    seen, waiting = set(), [name, __name__]
    while waiting:
        if (module := waiting.pop()) in seen:
            continue
        seen.add(module)
        for value in vars(sys.modules[module]).values():
            if isinstance(value, ModuleType) and value.__name__.startswith(f"{__package__}."):
                waiting.append(value.__name__)
            elif (source := getattr(value, "py_func", None) or getattr(value, "_defn", None)) is not None:
                waiting.append(source.__module__)
    sources = (Path(str(sys.modules[module].__file__)).read_bytes() for module in sorted(seen))
    return hashlib.sha256(b"".join(sources)).hexdigest()
