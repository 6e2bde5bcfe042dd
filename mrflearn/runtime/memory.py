"""How much memory this process may still use, so that a job too large is refused and not killed."""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import suppress

import psutil

from mrflearn.runtime.errors import InputError
from mrflearn.runtime.limits import cgroup_memory, number

# Python takes memory in pieces of this size, and reading the limits takes longer than reading a small image.
_TRIFLE = 2**20


def available() -> int:
    """Bytes left under the tightest limit: the machine's, a cgroup's, `ulimit -v` or SLURM's."""
    return _tightest()[0]


def give_back() -> None:
    """Return freed memory to the system. glibc would keep the temporaries that building graphs leaves."""
    if sys.platform == "linux":
        with suppress(OSError, AttributeError):  # Another C library.
            ctypes.CDLL("libc.so.6").malloc_trim(0)


def require(n_bytes: float, what: str, advice: str = "") -> None:
    """Refuse `what` (the subject of the message) if it needs more memory than is left."""
    if n_bytes < _TRIFLE:
        return
    left, limit = _tightest()
    if n_bytes > left:
        raise InputError(
            f"{what} needs about {format_bytes(n_bytes)} of memory, but only {format_bytes(left)} "
            f"is available ({limit}). {advice or 'Use smaller data, or run with more memory.'}"
        )


def format_bytes(n_bytes: float) -> str:
    """A size for people, such as `1.5 GiB`."""
    for power, unit in enumerate(("B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB")):
        if n_bytes < 1024 ** (power + 1):
            return f"{n_bytes / 1024**power:.1f}".removesuffix(".0") + f" {unit}"
    return "1024 EiB or more"


def _tightest() -> tuple[int, str]:
    machine = psutil.virtual_memory().available, "free on this machine"
    left, limit = min(
        [machine, *((room, "under the cgroup's limit") for room in cgroup_memory()), *_limits()]
    )
    return max(left, 0), limit


def _limits() -> Iterator[tuple[int, str]]:
    process = psutil.Process()
    if hasattr(psutil, "RLIMIT_AS"):
        address_space = process.rlimit(psutil.RLIMIT_AS)[0]
        if address_space != psutil.RLIM_INFINITY:
            yield address_space - process.memory_info().vms, "under ulimit -v"
    # SLURM counts in MiB, and 0 stands for the whole node.
    cpus = number("SLURM_CPUS_ON_NODE") or number("SLURM_CPUS_PER_TASK") or 1
    if mebibytes := number("SLURM_MEM_PER_NODE") or number("SLURM_MEM_PER_CPU") * cpus:
        yield mebibytes * 2**20 - process.memory_info().rss, "in the SLURM allocation"
