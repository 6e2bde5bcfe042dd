"""Compiled kernels on disk."""

import contextlib
import functools
import hashlib
import logging
import pickle
import re
import sys
from collections.abc import Iterator
from enum import Enum
from pathlib import Path
from types import ModuleType
from typing import Any

import numba
import numpy as np
from numba.core import serialize
from numba.core.caching import FunctionCache, NullCache
from numba.core.runtime import rtsys

from mrflearn.runtime.atomic import write_bytes


def cached(dispatcher: Any) -> Any:
    try:
        dispatcher._cache = _Cache(dispatcher.py_func)
    except (RuntimeError, OSError):  # No folder is writable.
        dispatcher._cache = _NoCache()
    return dispatcher


@functools.cache
def _announce(outlook: str) -> None:
    """Explain the wait, once in a process. In Python too, where the logger `mrflearn` can silence it."""
    logging.getLogger("mrflearn").warning(f"compiling kernels for this processor; {outlook}")


class _NoCache(NullCache):
    def load_overload(self, signature: Any, context: Any) -> None:
        _announce("to keep them for later runs, set NUMBA_CACHE_DIR to a writable folder")


class _Cache(FunctionCache):
    """numba's cache, with each file named by a hash of all that decides its code, and with no index.

    numba's own overlooks changes in other modules, and its index can come to name the wrong file. It has no
    public way to mend either, so pyproject.toml bounds its version.
    """

    def load_overload(self, signature: Any, context: Any) -> Any:
        if (compiled := self._load(signature, context)) is None:
            _announce("this is done once, and kept for later runs")
        return compiled

    def _load(self, signature: Any, context: Any) -> Any:
        try:
            # numba would first import all that compiling needs, which takes half a second.
            rtsys.initialize(context)
            stored = self._file(signature, context.codegen()).read_bytes()
            if hashlib.sha256(stored[32:]).digest() != stored[:32]:
                return None
            return self._impl.rebuild(context, pickle.loads(stored[32:]))
        except Exception:  # A kernel that cannot be loaded is compiled.
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(Exception):  # A full disk costs only time.
            if self._impl.check_cachable(compiled):
                code = serialize.dumps(self._impl.reduce(compiled))
                write_bytes(self._file(signature, compiled.codegen), hashlib.sha256(code).digest() + code)

    def _file(self, signature: Any, codegen: Any) -> Path:
        function, (_, processor, code) = self._py_func, self._index_key(signature, codegen)
        versions = numba.__version__, np.__version__, sys.implementation.cache_tag
        source = function.__module__, function.__qualname__, code, _fingerprint(function.__module__)
        key = hashlib.sha256(repr((_layout(signature), processor, versions, source)).encode()).hexdigest()
        # Names depend on content alone, so every installation can share the folder that a user gives.
        folder, given = Path(self.cache_path), numba.config.CACHE_DIR
        if given and folder.is_relative_to(given):  # numba passes over a folder that it cannot write to.
            folder = Path(given, "mrflearn")
        return folder / f"{function.__name__}-{key[:32]}.kernel"


def _layout(kind: Any) -> Any:
    """A signature as plain values. The name of a named tuple's type leaves out its module and its fields."""
    if not isinstance(kind, tuple | numba.types.BaseTuple):
        return str(kind)
    record = getattr(kind, "instance_class", tuple)
    return record.__module__, record.__name__, getattr(kind, "fields", ()), [*map(_layout, kind)]


@functools.cache
def _fingerprint(name: str) -> str:
    """A hash of a module and of every module whose compiled code it can call: sources and constants."""
    parts: dict[str, tuple[bytes, list[tuple[str, str]]]] = {}
    waiting = [name, f"{__package__}.jit"]
    while waiting:
        if (module := waiting.pop()) in parts:
            continue
        source = Path(str(sys.modules[module].__file__)).read_bytes()
        values = dict(_named_values(sys.modules[module], set(re.findall(r"\b[A-Za-z_]\w*", source.decode()))))
        parts[module] = source, sorted((key, text) for key in values if (text := _constant(values[key])))
        for value in values.values():
            if isinstance(value, ModuleType) and value.__name__.startswith(f"{__package__}."):
                waiting.append(value.__name__)
            elif (compiled := getattr(value, "py_func", None) or getattr(value, "_defn", None)) is not None:
                waiting.append(compiled.__module__)
    return hashlib.sha256(repr(sorted(parts.items())).encode()).hexdigest()


def _named_values(module: ModuleType, names: set[str]) -> Iterator[tuple[str, Any]]:
    """The globals that a source mentions, and the attributes that it may take from imported modules."""
    seen, waiting = {module}, [module]
    while waiting:
        holder = waiting.pop()
        for name in names & vars(holder).keys():
            value = vars(holder)[name]
            if not name.startswith("__"):
                yield f"{holder.__name__}.{name}", value
            if isinstance(value, ModuleType) and value not in seen and not _is_library(value):
                seen.add(value)
                waiting.append(value)


def _is_library(module: ModuleType) -> bool:
    return module.__name__.partition(".")[0] in {*sys.stdlib_module_names, "numba", "numpy", "scipy"}


def _constant(value: Any) -> str:
    """The text of a value that numba would freeze into machine code, and nothing for any other."""
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{value.shape}{hashlib.sha256(value.tobytes()).hexdigest()}"
    if isinstance(value, tuple):
        return repr([_constant(item) for item in value])
    if isinstance(value, type) and issubclass(value, tuple):
        return repr(getattr(value, "_fields", ()))
    return repr(value) if isinstance(value, int | float | complex | str | np.generic | Enum) else ""
