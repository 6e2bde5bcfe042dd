"""Progress, and output that nobody reads."""

import os
import queue
from pathlib import Path

import pytest

from mrflearn.runtime import progress


@pytest.mark.parametrize("closed", ["by the reader", "from the start"])
def test_closed_streams_do_not_end_the_work(spec, start, closed):
    reader, writer = os.pipe()
    os.close(reader)
    launcher = ("sh", "-c", 'exec "$@" >&- 2>&-', "sh") if closed == "from the start" else ()
    process = start("train", spec, "-o", "a", launcher=launcher, stdout=writer, stderr=writer)
    os.close(writer)
    assert process.wait(300) == 0
    assert Path("a/weights.npz").exists()


def test_a_long_step_shows_how_far_it_has_come(monkeypatch):
    lines = queue.Queue()
    monkeypatch.setattr(progress, "LOG_SECONDS", 0.01)
    monkeypatch.setattr(progress, "note", lines.put)
    with progress.showing(True), progress.Progress("predicting", 2, "sample"):
        progress.within_step("pass 3")
        while "pass 3" not in (line := lines.get(timeout=60)):
            pass
    assert line.startswith("predicting: sample 0/2 (still working after ") and line.endswith(": pass 3)")
