"""The threads of a call, for kernels, which release the GIL.

Work is split so that each result has its own place, and results are summed afterwards in a fixed order.
The number of threads therefore never changes an answer.
"""

import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

import numpy  # noqa: F401  Its BLAS must be loaded before its threads can be limited.
from threadpoolctl import ThreadpoolController

from mrflearn.runtime.errors import holding
from mrflearn.runtime.limits import allowed_cores

Item = TypeVar("Item")
Result = TypeVar("Result")

# Handing work to a thread costs about as much as this many vector lanes of arithmetic.
_SMALLEST_CHUNK = 50_000


class _Pool:
    """Its threads start when they are first needed, and end when nothing refers to it any more."""

    def __init__(self, count: int | None) -> None:
        self.count, self.process, self.name = count or allowed_cores(), os.getpid(), object()
        self.executor = ThreadPoolExecutor(self.count, "mrflearn", setattr, (_local, "pool", self.name))


_pool: ContextVar[_Pool | None] = ContextVar("pool", default=None)
_local = threading.local()


@contextmanager
def using(threads: int | None) -> Iterator[None]:
    """Give the block this many threads of its own, and BLAS one. None means all allowed cores."""
    with holding(_pool, _Pool(threads)), _blas.serial():
        yield


def set_count(threads: int | None) -> None:
    """For a script: use this many threads for the rest of the `using` block, or else of this thread."""
    _pool.set(_Pool(threads))


def count() -> int:
    return _current().count


def each(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`[function(item) for item in items]` in parallel. Calls may be nested: idle threads join inner ones."""
    if len(items) < 2 or (pool := _current()).count == 1:
        return [function(item) for item in items]
    results: list[Any] = [None] * len(items)
    turns = iter(range(len(items)))

    errors: dict[int, Exception] = {}

    def work() -> None:
        for i in turns:
            try:
                results[i] = function(items[i])
            except Exception as error:
                errors[i] = error
                list(turns)  # Nobody starts another item.

    nested = getattr(_local, "pool", None) is pool.name
    # A cancelled job stays queued until a thread is free, and must not keep the caller's arrays alive.
    task = [work]
    jobs = [
        pool.executor.submit(copy_context().run, lambda: [job() for job in task])
        for _ in range(min(pool.count, len(items)) - nested)
    ]
    try:
        if nested:
            work()
        for job in jobs:
            if not (nested and job.cancel()):
                job.result()
    finally:
        list(turns)
        task.clear()
    if errors:
        raise errors[min(errors)]  # The one that a single thread would have met.
    return results


def split(function: Callable[[int, int], Any], n: int, work: int) -> None:
    """Call `function(lo, hi)` on ranges that cover `range(n)`. `work` is roughly the lanes touched in all."""
    chunks = 1 if count() == 1 else max(1, min(n, 2 * count(), work // _SMALLEST_CHUNK))
    each(lambda i: function(n * i // chunks, n * (i + 1) // chunks), range(chunks))


def _current() -> _Pool:
    pool = _pool.get()
    if pool is None or pool.process != os.getpid():  # A forked child inherits a pool but none of its threads.
        _pool.set(pool := _Pool(pool.count if pool else None))
    return pool


class _Blas:
    """The order of BLAS's sums depends on its number of threads, which is one number for the process.

    So the first call to begin sets it to one, and only the last to end puts it back.
    """

    def __init__(self) -> None:
        self._lock, self._calls = threading.Lock(), 0
        self._limits: dict[ThreadpoolController, Any] = {}

    @contextmanager
    def serial(self) -> Iterator[None]:
        with self._lock:
            if (libraries := _libraries("scipy.linalg" in sys.modules)) not in self._limits:
                self._limits[libraries] = libraries.limit(limits=1, user_api="blas")
            self._calls += 1
        try:
            yield
        finally:
            with self._lock:
                self._calls -= 1
                while self._limits and not self._calls:
                    self._limits.popitem()[1].restore_original_limits()


_blas = _Blas()


@functools.cache
def _libraries(with_scipy: bool) -> ThreadpoolController:
    """Looking for them takes milliseconds, so it is repeated only once scipy has loaded its own BLAS."""
    return ThreadpoolController().select(user_api="blas")
