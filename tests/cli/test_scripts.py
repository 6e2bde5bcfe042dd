"""The SLURM script and the Make pipeline."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support.training_runs import EAGER, LONG, last_checkpoint, wait_until, weights_bytes

from mrflearn.experiment.spec import BUNDLED

pytestmark = pytest.mark.usefixtures("no_figures")


@pytest.fixture
def environment(spec):
    """Stand-ins on the PATH. srun drops its options and runs one task, and `recorder` keeps its arguments."""
    scripts = {
        "mrflearn": f'exec "{sys.executable}" -m mrflearn "$@"',
        "srun": 'while [ "${1#--}" != "$1" ]; do shift; done; echo $$ > task.pid; exec "$@"',
        "scontrol": 'echo "$@" > scontrol.log',
        "sleep": f"exec {shutil.which('sleep')} 0.1",
        "recorder": 'printf "%s\\n" "$@" > arguments',
    }
    Path("bin").mkdir()
    for name, body in scripts.items():
        Path("bin", name).write_text(f"#!/bin/sh\n{body}\n")
        Path("bin", name).chmod(0o755)
    return os.environ | {
        "PATH": f"{Path('bin').resolve()}{os.pathsep}{os.environ['PATH']}",
        "SLURM_JOB_ID": "7",
    }


def test_the_slurm_script_requeues_itself_and_goes_on(spec, ready, cli, environment):
    ready("train", *LONG, to="whole")
    command = ["bash", BUNDLED / "slurm.sbatch", spec, "out put", *LONG]
    job = subprocess.Popen([*command, *EAGER], env=environment)
    wait_until(lambda: last_checkpoint("out put"), job)
    os.kill(int(Path("task.pid").read_text()), signal.SIGUSR1)
    assert job.wait() != 0
    assert Path("scontrol.log").read_text() == "requeue 7\n"
    Path("scontrol.log").unlink()
    subprocess.run(command, env=environment | {"MRFLEARN": "recorder"}, check=True)
    assert "resuming" in cli(*Path("arguments").read_text().splitlines()).stderr
    assert weights_bytes("out put") == weights_bytes("whole")
    assert Path("out put/report.html").exists() and not Path("scontrol.log").exists()


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_make_redoes_only_what_changed(spec, cli):
    def make():
        """Make says what it would run, and mrflearn's part of that runs in this process."""
        command = ["make", "--dry-run", "-f", BUNDLED / "pipeline.mk"]
        recipe = subprocess.check_output(command, env={"PATH": os.environ["PATH"]}, text=True)
        lines = [shlex.split(line) for line in recipe.splitlines() if not line.startswith("make:")]
        for words in lines:
            cli(*words[1:]) if words[0] == "mrflearn" else subprocess.run(words, check=True)
        return [" ".join(words[1:3]) for words in lines if words[0] == "mrflearn"]

    shutil.copy(spec, "other.yaml")
    assert len(make()) == 6 and make() == []
    spec.write_text(spec.read_text().replace("mu: 1", "mu: 5"))
    assert make() == ["train tiny.yaml", "infer tiny.yaml", "evaluate tiny.yaml"]
    assert make() == []
    assert weights_bytes("runs/tiny") != weights_bytes("runs/other")
