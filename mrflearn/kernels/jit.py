"""The decorators that compile kernels."""

import time
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import codegen, compiler, event, registry, types
from numba.core.types.misc import unliteral

from mrflearn.kernels.cache import cached

Function = TypeVar("Function", bound=Callable[..., Any])
# Arrays that travel together into a kernel, such as its scratch space.
Arrays = tuple[np.ndarray, ...]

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
    return _piece(function, forceinline=True)


def subroutine(function: Function) -> Function:
    """Like `inline`, for a long piece that a kernel calls in several places."""
    return _piece(function)


def _piece(function: Function, **options: bool) -> Function:
    options |= {"nopython": True, "_nrt": False, "no_cpython_wrapper": True}
    return cast(Function, _Piece(function, targetoptions=_OPTIONS | options, pipeline_class=_PieceCompiler))


def running_time() -> float:
    """A clock in seconds that stands still while numba compiles a kernel or loads one from disk."""
    return time.perf_counter() - getattr(_compiling, "duration", 0.0)


class _Piece(registry.CPUDispatcher):
    """numba would compile a piece again for each literal number, and for each mix of int32 and int64."""

    def get_call_template(self, args: Any, kws: Any) -> Any:
        widened = [types.intp if unliteral(arg) in (types.int32, types.intp) else arg for arg in args]
        return super().get_call_template(widened, kws)


class _PieceCompiler(compiler.Compiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _PieceLibrary(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


class _PieceLibrary(codegen.JITCodeLibrary):
    """A piece never runs on its own, so it is optimised and turned into machine code only within kernels."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_specific(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # It keeps the copy that kernels take.
        for function in self.get_defined_functions():
            function.linkage = "available_externally"
        super()._finalize_specific()
