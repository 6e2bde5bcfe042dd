import multiprocessing
import os
import resource
import stat

import numpy as np
import pytest

from mrflearn.io.arrays import write_npy, write_npz
from mrflearn.io.images import write_png
from mrflearn.runtime.atomic import atomic_write, remove_leftovers, write_text

NOISE = np.random.default_rng(0).integers(256, size=(20, 20))


def status_of(function):
    """Call it in a copy of this process."""
    child = multiprocessing.get_context("fork").Process(target=function)
    child.start()
    child.join()
    return child.exitcode


def test_creates_parents_with_ordinary_permissions(tmp_path):
    path = tmp_path / "a" / "b" / ("n" * 255)
    previous = os.umask(0o027)
    try:
        write_text(path, "μ\n")
    finally:
        os.umask(previous)
    assert path.read_bytes() == "μ\n".encode()
    assert stat.S_IMODE(path.stat().st_mode) == 0o640
    assert list(path.parent.iterdir()) == [path]


def test_an_interruption_keeps_the_old_file(tmp_path):
    path = tmp_path / "out"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_a_full_disk_keeps_the_old_file_and_names_it(tmp_path):
    path = tmp_path / "out"
    path.write_text("old")
    contents = {write_text: "x" * 500, write_npy: NOISE, write_npz: {"w": NOISE}, write_png: NOISE}

    def fill():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))
        for write, content in contents.items():
            with pytest.raises(OSError, match=f"File too large: '{path}'"):
                write(path, content)

    assert status_of(fill) == 0
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_what_a_killed_writer_leaves_is_hidden_and_removable(tmp_path):
    path = tmp_path / "sub" / "out"
    write_text(path, "old")
    write_text(path.with_name(".mine.tmp"), "kept")

    def die():
        with atomic_write(path) as file:
            file.write(bytes(100_000))
            os.kill(os.getpid(), 9)

    assert status_of(die) == -9
    assert path.read_text() == "old"
    assert len(list(path.parent.glob(".*"))) == 2
    remove_leftovers(path.parent)
    assert sorted(file.name for file in path.parent.iterdir()) == [".mine.tmp", "out"]


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with os.fdopen(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_text(tmp_path / "pipe", "hello")
        assert reader.read() == b"hello"
