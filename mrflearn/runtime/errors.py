"""What a user is told: errors for their mistakes, and warnings for results that may surprise.

Who hears a warning belongs to the call, and `threads.each` carries it into the workers.
"""

import inspect
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from itertools import chain
from pathlib import Path
from typing import Any, Protocol

Listener = Callable[[str], object]

_listeners: ContextVar[tuple[Listener, ...]] = ContextVar("listeners", default=())
_PACKAGE = f"{Path(__file__).parents[1]}{os.sep}"


class InputError(ValueError):
    """Bad usage or input. The command line prints the message alone and exits with status 2."""


class MissingTruth(InputError):
    """No sample of a set has any truth. Prediction can do without it."""


class ResultWarning(UserWarning):
    """Its message names the likely cause and the remedy."""


class _Ranks(Protocol):
    def gather(self, value: list[str]) -> list[list[str]]: ...


def warn(message: str) -> None:
    """Tell whoever is `listening`, as the command line is. Otherwise this is an ordinary Python warning."""
    for listener in _listeners.get():
        listener(message)
    if not _listeners.get():
        warnings.warn(message, ResultWarning, stacklevel=_caller_level())


@contextmanager
def holding(variable: ContextVar[Any], value: object) -> Iterator[None]:
    """Give something that belongs to the call, such as its listeners or threads, a value for the block."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def listening(listener: Listener) -> AbstractContextManager[None]:
    """Call `listener` too with each warning of the block."""
    return holding(_listeners, (*_listeners.get(), listener))


@contextmanager
def recording(comm: _Ranks | None = None) -> Iterator[list[str]]:
    """A list of the distinct warnings given during the block, to which its end adds those of other ranks."""
    given: list[str] = []

    def record(message: str) -> None:
        if message not in given:
            given.append(message)

    with listening(record):
        yield given
        for message in chain(*comm.gather(given)) if comm else ():
            if message not in given:
                warn(message)


def muted() -> AbstractContextManager[None]:
    """Drop the block's warnings: they are about a trial, and not about the result."""
    return holding(_listeners, (lambda _: None,))


@contextmanager
def deferring() -> Iterator[list[str]]:
    """Like `recording`, but warnings wait for the end: in a worker, they could not point at the caller."""
    with holding(_listeners, ()), recording() as given:
        yield given
    for message in given:
        warn(message)


def _caller_level() -> int:
    """For `warn`, the `stacklevel` of the first frame that is neither ours nor a `with` block's."""
    frame, level = inspect.currentframe(), 0
    while frame and (
        frame.f_code.co_filename.startswith(_PACKAGE) or frame.f_globals.get("__name__") == "contextlib"
    ):
        frame, level = frame.f_back, level + 1
    return level
