"""The processes that work together: how they were launched, and how they talk and share a machine."""

import os
import socket
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from mrflearn.runtime.errors import InputError
from mrflearn.runtime.limits import affinity, allowed_cores, number

if TYPE_CHECKING:
    import numpy as np

Value = TypeVar("Value")

_ALONE = "For a process that is to work alone, give --no-mpi or set MRFLEARN_MPI=0."


class Communicator:
    """One process alone. A subclass for several ranks replaces `rank`, `size` and `gather`.

    Every rank must make the same calls in the same order.
    """

    rank = 0
    size = 1

    def gather(self, value: Value) -> list[Value]:
        """Every rank's value, in rank order, on every rank. For small values only."""
        return [value]

    def sum(self, array: "np.ndarray") -> "np.ndarray":
        """The sum of every rank's array, identical to the last bit on all of them."""
        import numpy as np  # `--help` imports this module, and can do without.

        return np.sum(self.gather(array), axis=0)

    def on_root(self, action: Callable[[], Value]) -> Value:
        """Rank 0 acts while the others wait, and all get its result."""
        results: list[Any] = self.gather(None if self.rank else action())
        return results[0]


class MpiCommunicator(Communicator):
    def __init__(self, communicator: Any) -> None:
        self.communicator = communicator
        self.rank, self.size = communicator.rank, communicator.size

    def gather(self, value: Value) -> list[Value]:
        return self.communicator.allgather(value)


class Launch(NamedTuple):
    rank: int = 0
    size: int = 1


class _Launcher(NamedTuple):
    rank: str
    size: str  # PMIx states no size, and PALS only that on one machine.


_SRUN = _Launcher("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")  # SLURM_NTASKS is set in a batch script too.
_PMI = _Launcher("PMI_RANK", "PMI_SIZE")  # MPICH, Intel MPI, Microsoft MPI, and srun --mpi=pmi2
_PMIX = _Launcher("PMIX_RANK", "")
_PALS = _Launcher("PALS_RANKID", "PALS_LOCAL_SIZE")
_OPEN_MPI = _Launcher("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE")
_MVAPICH = _Launcher("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE")

_settled: Launch | None = None  # MPI's world belongs to the process, and not to a call.


def launch() -> Launch:
    """This process's place: as `join_ranks` found it, and until then as the environment suggests."""
    return _settled or suggested() or Launch()


def suggested(bare_srun: bool = True) -> Launch | None:
    """The rank and the least number of ranks, or None if this process is surely alone.

    Variables are inherited, so they can only say that MPI is worth asking. Reading them starts no MPI.
    `bare_srun` says whether to count the tasks of an srun that shows no sign of having set up MPI.
    """
    launchers = [_OPEN_MPI, _MVAPICH, _PALS]
    if not _in_srun_shell():
        launchers += [_PMI, _PMIX, _SRUN] if bare_srun else [_PMI, _PMIX]
    elif "MPI_LOCALNRANKS" in os.environ:  # Only mpiexec sets this, so PMI's variables are not the shell's.
        launchers.append(_PMI)
    present = [each for each in launchers if each.rank in os.environ or each.size in os.environ]
    places = [Launch(number(each.rank), max(number(each.size), number(each.rank) + 1)) for each in present]
    if several := [place for place in places if place.size > 1]:
        return several[0]
    # The first rank of these two cannot tell that it has company, unless another launcher counts for them.
    counted = number(_OPEN_MPI.size) or number(_SRUN.size)
    return Launch() if _PALS in present or (_PMIX in present and not counted) else None


def _in_srun_shell() -> bool:
    """Whether the task is the shell of `srun --pty`. The step's other tasks would never join."""
    return "SLURM_PTY_PORT" in os.environ and number("SLURM_TASK_PID") != os.getpid()


def join_ranks(use_mpi: bool | None = None, shard: object = None) -> tuple[Communicator, int]:
    """The ranks that work together, and this one's share of the cores.

    Unless `use_mpi` says, MPI is used if a launcher seems to have started several processes. Those that were
    given different shards have divided the work already, so each works alone and can do without MPI.
    """
    global _settled
    _settled = None
    optional = shard is not None and not use_mpi
    expected = None if use_mpi is False else suggested(bare_srun=not optional)
    comm = Communicator()
    if use_mpi or expected:
        try:
            comm = _world(expected or Launch())
        except InputError:
            if not optional:
                raise
    cores = allowed_cores(on_this_machine(comm, affinity()))
    if any(theirs != shard for theirs in comm.gather(shard)):
        comm = Communicator()
    _settled = Launch(comm.rank, comm.size)
    return comm, cores


def on_this_machine(comm: Communicator, value: Value) -> list[Value]:
    """The values of the ranks that run where this one does."""
    here = socket.gethostname()
    return [theirs for machine, theirs in comm.gather((here, value)) if machine == here]


def _world(expected: Launch) -> Communicator:
    launched = f"launched as {expected.size} ranks" if expected.size > 1 else "launched for MPI"
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:  # RuntimeError: mpi4py found no MPI library.
        raise InputError(
            f"{launched}, but mpi4py cannot be loaded ({str(error).splitlines()[0]}). "
            f"Install it with `pip install mpi4py`. {_ALONE}"
        ) from error
    if MPI.COMM_WORLD.size == 1 < expected.size:
        raise InputError(
            f"{launched}, but MPI sees 1. Use the launcher of the MPI library that mpi4py loads, "
            f"or give srun its --mpi option. {_ALONE}"
        )
    return MpiCommunicator(MPI.COMM_WORLD)
