from types import SimpleNamespace

import psutil
import pytest

from mrflearn.runtime import limits, memory
from mrflearn.runtime.errors import InputError

GIB = 2**30


@pytest.fixture
def system(tmp_path, monkeypatch):
    """64 cores, 16 GiB free, and a process that maps 2 GiB and holds 1. Returns a writer of its files."""

    def write(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(str(text))

    monkeypatch.setattr(limits, "PROC", tmp_path / "proc")
    monkeypatch.setattr(limits, "CGROUPS", tmp_path / "cgroup")
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=16 * GIB))
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: SimpleNamespace(vms=2 * GIB, rss=GIB))
    monkeypatch.setattr(psutil.Process, "rlimit", lambda *_: (psutil.RLIM_INFINITY,) * 2, raising=False)
    monkeypatch.setattr(limits, "affinity", lambda: set(range(64)))
    for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE", "CPUS_PER_TASK"):
        monkeypatch.delenv(f"SLURM_{name}", raising=False)
    return write


def test_the_real_machine_has_some_memory_but_not_an_exbibyte():
    assert 2**20 < memory.available() < 2**60


def test_cgroup_v2_limit_of_a_parent_counts_and_the_page_cache_does_not(system):
    system("proc/self/cgroup", "0::/job/step\n")
    system("cgroup/job/step/memory.max", "max\n")
    system("cgroup/job/memory.max", f"{4 * GIB}\n")
    system("cgroup/job/memory.stat", f"anon_thp 5\nanon {GIB}\nfile {3 * GIB}\n")
    assert memory.available() == 3 * GIB


def test_cgroup_v1_in_a_container_that_sees_only_its_own_group(system):
    system("proc/self/cgroup", "5:cpu,cpuacct:/x\n4:memory:/docker/abc\n")
    system("cgroup/memory/memory.limit_in_bytes", 6 * GIB)
    system("cgroup/memory/memory.stat", f"total_rss {GIB}\n")
    assert memory.available() == 5 * GIB


@pytest.mark.parametrize(("limit", "left"), [(5, 3), (1, 0)])
def test_address_space_limit_less_what_is_mapped(system, monkeypatch, limit, left):
    monkeypatch.setattr(psutil.Process, "rlimit", lambda *_: (limit * GIB,) * 2)
    assert memory.available() == left * GIB


@pytest.mark.parametrize(
    ("variables", "left"),
    [
        ({}, 16),
        ({"MEM_PER_NODE": "4096"}, 3),
        ({"MEM_PER_CPU": "2048", "CPUS_ON_NODE": "4"}, 7),
        ({"MEM_PER_NODE": "0"}, 16),
        ({"MEM_PER_NODE": "lots"}, 16),
    ],
)
def test_slurm_allocation(system, monkeypatch, variables, left):
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert memory.available() == left * GIB


def test_refusal_gives_the_estimate_the_limit_and_the_advice(system):
    memory.require(16 * GIB, "Training")
    with pytest.raises(InputError, match=r"Training needs about 1\.5 TiB .* 16 GiB .*machine.* Crop\.$"):
        memory.require(1536 * GIB, "Training", "Crop.")
    with pytest.raises(InputError, match="EiB or more"):
        memory.require(10**400, "Training")


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/a/b\n",
            "cgroup/a/cpu.max": "250000 100000\n",
            "cgroup/a/b/cpu.max": "max 100000",
        },
        {
            "proc/self/cgroup": "0::/a/b\n",
            "cgroup/cpu.max": "800000 100000",
            "cgroup/a/b/cpu.max": "3000 1000",
        },
        {
            "proc/self/cgroup": "4:memory:/x\n3:cpu,cpuacct:/a/b\n",
            "cgroup/cpu/a/cpu.cfs_quota_us": 300000,
            "cgroup/cpu/a/cpu.cfs_period_us": 100000,
            "cgroup/cpu/a/b/cpu.cfs_quota_us": -1,
            "cgroup/cpu/a/b/cpu.cfs_period_us": 100000,
        },
    ],
)
def test_the_tightest_of_nested_cpu_quotas(system, files):
    for name, text in files.items():
        system(name, text)
    assert limits.allowed_cores() == 3


@pytest.mark.parametrize(
    ("variables", "allowed"),
    [
        ({}, 64),
        ({"SLURM_CPUS_PER_TASK": "4", "SLURM_CPUS_ON_NODE": "16"}, 4),
        ({"SLURM_CPUS_ON_NODE": "16"}, 16),
        ({"NCPUS": "6"}, 6),
        ({"PBS_NUM_PPN": "6", "PBS_NP": "12"}, 6),
        ({"LSB_DJOB_NUMPROC": "5"}, 5),
        ({"LSB_DJOB_NUMPROC": "12", "LSB_MCPU_HOSTS": "node70 9 node7 1 node7 2 "}, 3),
        ({"NSLOTS": "200"}, 64),
        ({"OMP_NUM_THREADS": "4,2"}, 4),
        ({"OMP_NUM_THREADS": "4", "NUMBA_NUM_THREADS": "3"}, 3),
        ({"NCPUS": "all"}, 64),
    ],
)
def test_cores_that_schedulers_allot(system, monkeypatch, variables, allowed):
    monkeypatch.setattr("socket.gethostname", lambda: "node7.cluster")
    monkeypatch.setattr("os.environ", variables)
    assert limits.allowed_cores() == allowed
