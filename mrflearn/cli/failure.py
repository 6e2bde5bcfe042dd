"""How a command fails: with one message and an exit status, and never because nobody reads its output."""

import errno
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

import click

from mrflearn.runtime import signals
from mrflearn.runtime.errors import InputError
from mrflearn.runtime.ranks import launch

# A closed pipe, the same on Windows, and a terminal that has hung up.
_NO_READER = (errno.EPIPE, errno.EINVAL, errno.EIO)


@contextmanager
def reporting_failure() -> Iterator[None]:
    _outlive_readers()
    try:
        with signals.handling(_stop_at_once):
            yield
    except (click.ClickException, click.exceptions.Exit):
        raise
    except signals.Stopped as stop:
        if launch().rank == 0:
            name = signal.Signals(stop.number).name
            click.echo(f"Stopped by {name} after saving a checkpoint. Add --resume to go on.", err=True)
        sys.exit(128 + stop.number)
    except InputError as error:
        _fail(f"Error: {error}", 2)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        _fail(f"Error: {place}{error.strerror or error}.", 1)
    except MemoryError:
        _fail("Error: out of memory. Use smaller data or fewer --threads, or ask for more memory.", 1)
    except Exception:
        if launch().size == 1:
            raise
        _fail(traceback.format_exc(), 1)


def _fail(message: str, status: int) -> None:
    rank, size = launch()
    # Ranks often fail alike. They take turns, and the first to speak ends the job.
    time.sleep(2 + 2 * rank / size if rank else 0)
    click.echo(f"{message} (rank {rank})" if rank else message, err=True)
    _abort_ranks(status)
    sys.exit(status)


def _stop_at_once(number: int) -> None:
    """Outside training there is nothing to save. An exception could be swallowed by a compiler's callback."""
    with suppress(OSError):
        if launch().rank == 0:
            os.write(2, f"Stopped by {signal.Signals(number).name}.\n".encode())
    _abort_ranks(128 + number)
    os._exit(128 + number)


def _abort_ranks(status: int) -> None:
    """The other ranks would wait for this one for ever."""
    world = getattr(sys.modules.get("mpi4py.MPI"), "COMM_WORLD", None)
    if world is not None and launch().size > 1:
        time.sleep(0.2)  # The launcher drops output that it has not passed on yet.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # MPI's own notice would bury the message.
        world.Abort(status)


def _outlive_readers() -> None:
    """Drop what nobody can read from now on. A full disk is an error for results, but not for a log."""
    for name in ("stdout", "stderr"):
        # A stream that was closed from the start is None, and its descriptor would go to the next file.
        stream = getattr(sys, name) or Path(os.devnull).open("w")  # noqa: SIM115
        if not isinstance(stream, _Tolerant):
            setattr(sys, name, _Tolerant(stream, is_log=name == "stderr"))


class _Tolerant:
    def __init__(self, stream: TextIO, is_log: bool) -> None:
        self._stream, self._is_log = stream, is_log
        if getattr(stream, "errors", None) == "strict" and hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")  # A pipe on Windows has no Greek letters.

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._attempt(lambda: self._stream.write(text))
        return len(text)

    def flush(self) -> None:
        self._attempt(self._stream.flush)

    def _attempt(self, action: Callable[[], object]) -> None:
        try:
            action()
        except OSError as error:
            with Path(os.devnull).open("wb") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())
            if not self._is_log and error.errno not in _NO_READER:
                raise
