"""The SLURM script and the Make pipeline, run for real."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support.training_runs import EAGER, LONG, last_checkpoint, wait_until, weights_bytes

from mrflearn.experiment.spec import BUNDLED


@pytest.fixture
def environment(spec, tmp_path):
    """Stand-ins for SLURM's commands on the PATH. srun drops its options and runs one task."""
    scripts = {
        "mrflearn": f'exec "{sys.executable}" -m mrflearn "$@"',
        "srun": 'while [ "${1#--}" != "$1" ]; do shift; done; echo $$ > task.pid; exec "$@"',
        "scontrol": 'echo "$@" > scontrol.log',
    }
    Path("bin").mkdir()
    for name, body in scripts.items():
        Path("bin", name).write_text(f"#!/bin/sh\n{body}\n")
        Path("bin", name).chmod(0o755)
    outer = {name: value for name, value in os.environ.items() if not name.startswith(("MAKE", "MFLAGS"))}
    return outer | {"PATH": f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}", "SLURM_JOB_ID": "7"}


def test_the_slurm_script_requeues_itself_and_goes_on(spec, cli, environment):
    cli("train", spec, "-o", "whole", *LONG)
    command = ["bash", BUNDLED / "slurm.sbatch", spec, "out put", *LONG]
    job = subprocess.Popen([*command, *EAGER], env=environment)
    wait_until(lambda: last_checkpoint("out put"), job)
    os.kill(int(Path("task.pid").read_text()), signal.SIGUSR1)
    assert job.wait() != 0
    assert Path("scontrol.log").read_text() == "requeue 7\n"
    Path("scontrol.log").unlink()
    subprocess.run(command, env=environment, check=True)
    assert weights_bytes("out put") == weights_bytes("whole")
    assert Path("out put/report.html").exists() and not Path("scontrol.log").exists()


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_make_redoes_only_what_changed(spec, cli, no_figures, environment):
    def make():
        command = ["make", "-j2", "-f", BUNDLED / "pipeline.mk"]
        lines = subprocess.check_output(command, env=environment, text=True).splitlines()
        return sorted(" ".join(line.split()[1:3]) for line in lines if line.startswith("mrflearn "))

    shutil.copy(spec, "other.yaml")
    for name in ("tiny", "other"):
        cli("run", f"{name}.yaml")
        Path(f"runs/{name}/.predicted").touch()
        Path(f"runs/{name}/report.html").touch()
    assert make() == []
    spec.write_text(spec.read_text().replace("mu: 1", "mu: 5"))
    assert make() == ["evaluate tiny.yaml", "infer tiny.yaml", "train tiny.yaml"]
    assert make() == []
    assert weights_bytes("runs/tiny") != weights_bytes("runs/other")
