"""Writing files so that they are either complete or absent, whenever the process dies."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

TEMPORARY_SUFFIX = ".mrflearn-partial"


@contextmanager
def atomic_write(path: Path | str) -> Iterator[BinaryIO]:
    """Open a hidden file that takes the place of `path` if the block ends without an error."""
    path = Path(path)
    try:
        # Renaming would destroy a pipe or a device such as /dev/stdout.
        with path.open("wb") if path.exists() and not path.is_file() else _replacement(path) as file:
            yield file
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error


def write_bytes(path: Path | str, content: bytes | memoryview) -> None:
    with atomic_write(path) as file:
        file.write(content)


def write_text(path: Path | str, text: str) -> None:
    """Write UTF-8. Bytes of file names that were not UTF-8 become escapes."""
    write_bytes(path, text.encode(errors="backslashreplace"))


def remove_leftovers(folder: Path | str) -> None:
    """Delete what killed runs were writing in and below `folder`. No other job may be writing there."""
    for path in Path(folder).rglob(f".*{TEMPORARY_SUFFIX}"):
        path.unlink(missing_ok=True)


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
