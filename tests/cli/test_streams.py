"""Progress, and output that nobody reads."""

import os
import pty
import queue
import sys
import termios
from pathlib import Path

from mrflearn.runtime import progress


def test_streams_that_their_reader_has_closed_do_not_end_the_work(spec, fork, finish):
    def into_a_closed_pipe():
        reader, writer = os.pipe()
        os.close(reader)
        sys.stdout, sys.stderr = os.fdopen(writer, "w"), os.fdopen(os.dup(writer), "w")

    finish(fork("train", spec, "-o", "a", before=into_a_closed_pipe))
    assert Path("a/weights.npz").exists()


def test_nor_do_those_that_are_closed_from_the_start(spec, fork, finish):
    def without_streams():
        os.closerange(1, 3)
        sys.stdout = sys.stderr = None  # As Python then has them.

    finish(fork("train", spec, "-o", "a", before=without_streams))
    assert Path("a/weights.npz").exists()


def test_a_terminal_gets_a_bar(spec, fork, finish):
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    finish(fork("train", spec, before=lambda: setattr(sys, "stderr", os.fdopen(terminal, "w"))))
    assert b"\rtraining:   0%|" in os.read(screen, 10_000)
    os.close(screen)
    os.close(terminal)


def test_a_long_step_shows_how_far_it_has_come(monkeypatch):
    lines = queue.Queue()
    monkeypatch.setattr(progress, "LOG_SECONDS", 0.01)
    monkeypatch.setattr(progress, "note", lines.put)
    with progress.showing(True), progress.Progress("predicting", 2, "sample"):
        progress.within_step("pass 3")
        while "pass 3" not in (line := lines.get(timeout=60)):
            pass
    assert line.startswith("predicting: sample 0/2 (still working after ") and line.endswith(": pass 3)")
