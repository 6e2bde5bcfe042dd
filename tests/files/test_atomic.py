import os
import stat
import subprocess
import sys

import pytest

from mrflearn.runtime.atomic import atomic_write, remove_leftovers, write_text


def run(script, path):
    return subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)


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


@pytest.mark.parametrize(
    "call",
    [
        "atomic.write_text(path, 'x' * 500)",
        "arrays.write_npy(path, noise)",
        "arrays.write_npz(path, {'w': noise})",
        "images.write_png(path, noise)",
    ],
)
def test_a_full_disk_keeps_the_old_file_and_names_it(tmp_path, call):
    path = tmp_path / "out"
    path.write_text("old")
    script = f"""
import resource, sys, numpy
from mrflearn.io import arrays, images
from mrflearn.runtime import atomic
path, noise = sys.argv[1], numpy.random.default_rng(0).integers(256, size=(20, 20))
resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))
{call}
"""
    assert run(script, path).stderr.splitlines()[-1].endswith(f"File too large: '{path}'")
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_what_a_killed_writer_leaves_is_hidden_and_removable(tmp_path):
    path = tmp_path / "sub" / "out"
    write_text(path, "old")
    write_text(path.with_name(".mine.tmp"), "kept")
    script = """
import os, sys
from mrflearn.runtime.atomic import atomic_write
with atomic_write(sys.argv[1]) as file:
    file.write(bytes(100_000))
    os.kill(os.getpid(), 9)
"""
    assert run(script, path).returncode == -9
    assert path.read_text() == "old"
    assert len(list(path.parent.glob(".*"))) == 2
    remove_leftovers(path.parent)
    assert sorted(file.name for file in path.parent.iterdir()) == [".mine.tmp", "out"]


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with os.fdopen(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_text(tmp_path / "pipe", "hello")
        assert reader.read() == b"hello"
