"""Ranks without MPI, in copies of this process."""

import multiprocessing
import os
import sys
from types import SimpleNamespace

import pytest

from mrflearn.runtime.ranks import MpiCommunicator


class World:
    """What we use of mpi4py's communicator. `queues[a][b]` carries rank a's values to rank b."""

    def __init__(self, rank, queues):
        self.rank, self.size, self.queues = rank, len(queues), queues

    def allgather(self, value):
        for queue in self.queues[self.rank]:
            queue.put(value)
        return [row[self.rank].get(timeout=300) for row in self.queues]

    def Abort(self, status):
        os._exit(status)

    def install(self):
        """Make this process a rank that a launcher has started."""
        os.environ.update(PMI_RANK=str(self.rank), PMI_SIZE=str(self.size))
        sys.modules["mpi4py.MPI"] = mpi = SimpleNamespace(COMM_WORLD=self)
        sys.modules["mpi4py"] = SimpleNamespace(MPI=mpi)


def worlds(count):
    """One for each rank."""
    if "fork" not in multiprocessing.get_all_start_methods():
        pytest.skip("needs fork")
    queues = [[multiprocessing.get_context("fork").Queue() for _ in range(count)] for _ in range(count)]
    return [World(rank, queues) for rank in range(count)]


def on_ranks(count, work):
    """The result of `work(comm)` on each rank. This process is the first."""

    def run(world):
        return world.allgather(work(MpiCommunicator(world)))

    first, *others = worlds(count)
    for world in others:
        multiprocessing.get_context("fork").Process(target=run, args=(world,), daemon=True).start()
    return run(first)
