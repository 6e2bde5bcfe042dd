"""How a command ends when it cannot finish: one message, and an exit status."""

import os
import signal
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import click

from mrflearn.cli.streams import outlive_readers
from mrflearn.runtime import signals
from mrflearn.runtime.errors import InputError
from mrflearn.runtime.ranks import launch


@contextmanager
def reporting_failure() -> Iterator[None]:
    outlive_readers()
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
