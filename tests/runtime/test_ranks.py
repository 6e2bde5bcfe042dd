"""What the environment says of a launch."""

import os

import pytest

from mrflearn.runtime import limits
from mrflearn.runtime.ranks import suggested

SHELL = {"SLURM_PTY_PORT": "4000", "SLURM_TASK_PID": "1", "SLURM_STEP_NUM_TASKS": "4", "PMI_SIZE": "4"}


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({"PMI_SIZE": "2", "SLURM_STEP_NUM_TASKS": "1"}, (0, 2)),
        (
            {"PMI_SIZE": "1", "PMI_RANK": "0", "OMPI_COMM_WORLD_SIZE": "3", "OMPI_COMM_WORLD_RANK": "2"},
            (2, 3),
        ),
        ({"PMI_SIZE": "1", "SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "1"}, (1, 4)),
        ({"PMIX_RANK": "2"}, (2, 3)),
        ({"PMIX_RANK": "0", "PMI_SIZE": "1"}, (0, 1)),
        ({"PMIX_RANK": "0", "SLURM_STEP_NUM_TASKS": "1"}, None),
        ({"PALS_RANKID": "0", "PALS_LOCAL_SIZE": "1"}, (0, 1)),
        ({"SLURM_NTASKS": "4", "SLURM_PROCID": "0"}, None),
        (SHELL, None),
        (SHELL | {"PMI_SIZE": "2", "MPI_LOCALNRANKS": "2"}, (0, 2)),
        (SHELL | {"SLURM_TASK_PID": "99"}, (0, 4)),
    ],
)
def test_when_mpi_is_worth_asking(monkeypatch, environment, expected):
    monkeypatch.setattr(os, "environ", environment)
    monkeypatch.setattr(os, "getpid", lambda: 99)
    assert suggested() == expected


def test_ranks_on_one_machine_share_its_cores(monkeypatch):
    monkeypatch.setattr(limits, "affinity", lambda: set(range(8)))
    monkeypatch.setattr(limits, "_cgroup_cores", list)
    assert limits.allowed_cores([set(range(8)), set(range(4, 12)), {99}]) == 4
