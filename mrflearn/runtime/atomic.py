"""Writing files so that they are either complete or absent, whenever the process dies."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

TEMPORARY_SUFFIX = ".mrflearn-partial"


@contextmanager
def atomic_write(path: Path | str) -> Iterator[BinaryIO]:
    """Open a hidden file that takes the place of `path` if the block ends without an error."""
    path = Path(path)
    # Renaming would destroy a pipe or a device such as /dev/stdout.
    with (
        _naming(path),
        path.open("wb") if path.exists() and not path.is_file() else _replacement(path) as file,
    ):
        yield file


def write_bytes(path: Path | str, content: bytes | memoryview) -> None:
    with atomic_write(path) as file:
        file.write(content)


def write_text(path: Path | str, text: str) -> None:
    """Write UTF-8. Bytes of file names that were not UTF-8 become escapes."""
    write_bytes(path, text.encode(errors="backslashreplace"))


def move(path: Path, source: Path) -> None:
    """Put a finished file in the place of `path`, which may lie on another disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        source.replace(path)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        with source.open("rb") as content, atomic_write(path) as file:
            shutil.copyfileobj(content, file)


def append(path: Path, content: bytes) -> None:
    """Whoever reads the file must expect `content` to be cut short if the disk is full."""
    with _naming(path), path.open("ab") as file:
        file.write(content)


def remove_leftovers(folder: Path) -> None:
    """Delete what killed runs were writing in `folder` itself. No other job may be writing there."""
    for path in folder.glob(f".*{TEMPORARY_SUFFIX}"):
        path.unlink(missing_ok=True)


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error


@contextmanager
def _replacement(path: Path) -> Iterator[BinaryIO]:
    path.parent.mkdir(parents=True, exist_ok=True)
    # Not tempfile, whose files only their owner can read.
    temporary = path.with_name(f".{os.urandom(8).hex()}{TEMPORARY_SUFFIX}")
    try:
        with temporary.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        with suppress(OSError):
            temporary.unlink()
