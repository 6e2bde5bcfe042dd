"""What a user is told: errors for their mistakes, and warnings for results that may surprise.

Who hears a warning belongs to the call, and `threads.each` carries it into the workers.
"""

import inspect
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Protocol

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
def listening(listener: Listener) -> Iterator[None]:
    """Call `listener` too with each warning of the block."""
    token = _listeners.set((*_listeners.get(), listener))
    try:
        yield
    finally:
        _listeners.reset(token)


@contextmanager
def recording(comm: _Ranks | None = None) -> Iterator[list[str]]:
    """A list of the distinct warnings given during the block, to which its end adds those of other ranks."""
    given: list[str] = []

    def record(message: str) -> None:
        if message not in given:
            given.append(message)

    with listening(record):
        yield given
        for message in dict.fromkeys(
            message for part in (comm.gather(given) if comm else ()) for message in part
        ):
            if message not in given:
                warn(message)


@contextmanager
def muted() -> Iterator[None]:
    """Drop the block's warnings: they are about a trial, and not about the result."""
    token = _listeners.set((lambda _: None,))
    try:
        yield
    finally:
        _listeners.reset(token)


@contextmanager
def deferring() -> Iterator[list[str]]:
    """Like `recording`, but warnings wait for the end: in a worker, they could not point at the caller."""
    token = _listeners.set(())
    try:
        with recording() as given:
            yield given
    finally:
        _listeners.reset(token)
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
