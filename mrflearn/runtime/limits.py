"""What this process was given: by its affinity, by a scheduler, and by both versions of Linux's cgroups."""

import math
import os
import re
import socket
from collections.abc import Iterator
from pathlib import Path

PROC = Path("/proc")
CGROUPS = Path("/sys/fs/cgroup")

# What a job has on this machine, or on all of its machines: SLURM, PBS Pro, Torque (two), LSF, Grid Engine.
_ALLOCATIONS = ("SLURM_CPUS_ON_NODE", "NCPUS", "PBS_NUM_PPN", "PBS_NP", "LSB_DJOB_NUMPROC", "NSLOTS")
# joblib and torchrun divide a machine among their workers by the last two.
_PER_PROCESS = ("SLURM_CPUS_PER_TASK", "OMP_NUM_THREADS", "NUMBA_NUM_THREADS")


def number(variable: str) -> int:
    """An environment variable as a whole number, or else 0. Of a list such as OpenMP's `4,2`, the first."""
    value = os.environ.get(variable, "").partition(",")[0].strip()
    return int(value) if value.isdecimal() else 0


def affinity() -> set[int]:
    """The cores that this process may run on."""
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def allowed_cores(neighbours: list[set[int]] | None = None) -> int:
    """The least that any limit leaves. `neighbours` are the affinities of all ranks on this machine."""
    mine = affinity()
    neighbours = neighbours or [mine]
    rivals = sum(bool(mine & theirs) for theirs in neighbours)
    shares = [len(mine) // rivals, *(quota // rivals for quota in _cgroup_cores())]
    shares += [cores // len(neighbours) for cores in (*map(number, _ALLOCATIONS), _lsf_slots()) if cores]
    return max(1, min(*shares, *filter(None, map(number, _PER_PROCESS)), len(mine)))


def _lsf_slots() -> int:
    """This machine's part of a list such as `hostA 4 hostB 2`."""
    tokens, here = os.environ.get("LSB_MCPU_HOSTS", "").split(), socket.gethostname().partition(".")[0]
    pairs = zip(tokens[::2], tokens[1::2], strict=False)
    return sum(int(slots) for host, slots in pairs if host.partition(".")[0] == here and slots.isdecimal())


def cgroup_memory() -> Iterator[int]:
    """The bytes left under each limit. The page cache can be dropped, so is not counted."""
    for group in _groups("memory"):
        limit = (_read(group / "memory.max") or _read(group / "memory.limit_in_bytes")).strip()
        if limit.isdecimal() and int(limit) < 2**60:  # No limit is "max", or nearly 2⁶³.
            stat = dict(re.findall(r"^(\w+) (\d+)$", _read(group / "memory.stat"), re.MULTILINE))
            used = ("anon", "shmem") if "anon" in stat else ("total_rss", "total_shmem")
            yield int(limit) - sum(int(stat.get(name, 0)) for name in used)


def _cgroup_cores() -> Iterator[int]:
    """Each quota of processor time, rounded up to whole cores."""
    for group in _groups("cpu"):
        files = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        tokens = " ".join(_read(group / name) for name in files).split()
        if len(tokens) == 2 and all(map(str.isdecimal, tokens)):  # No quota is "max" or -1.
            yield math.ceil(int(tokens[0]) / int(tokens[1]))


def _groups(controller: str) -> Iterator[Path]:
    """The folders of our group and of each above it, since the limits of all of them bind."""
    for controllers, group in re.findall(r"^\d+:([^:]*):/(.*)$", _read(PROC / "self/cgroup"), re.MULTILINE):
        if not controllers or controller in controllers.split(","):
            root = CGROUPS / controller if controllers else CGROUPS
            yield from (root / level for level in (Path(group), *Path(group).parents))


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
