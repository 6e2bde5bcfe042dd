"""What every reader needs: opening a file, decoding text, and naming the file when that fails."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from mrflearn.runtime import memory
from mrflearn.runtime.errors import InputError


def open_input(path: Path | str) -> BinaryIO:
    """Open a regular file that is not empty."""
    path = Path(path)
    try:
        if not path.exists():
            raise InputError(f"{path}: no such file. Check the path.")
        if not path.is_file():
            kind = "a folder" if path.is_dir() else "a pipe or device"
            raise InputError(f"{path}: is {kind}. Give the path of a file.")
        if path.stat().st_size == 0:
            raise InputError(f"{path}: the file is empty. Copy or save it again.")
        return path.open("rb")
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from error


@contextmanager
def decoding(path: Path | str, kind: str) -> Iterator[None]:
    """Blame the file for a failure of a library's decoder. These raise all sorts of types on damaged data."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"{path}: is truncated, damaged or not {kind} ({str(error)[:200] or type(error).__name__}). "
            "Copy or save it again."
        ) from error


def read_text(path: Path | str, max_bytes: int) -> str:
    """The text of a file in UTF-8, UTF-16 or Windows-1252, with no BOM and with \\n for line ends."""
    from ftfy import guess_bytes

    with open_input(path) as file:
        size = Path(path).stat().st_size
        if size > max_bytes:
            raise InputError(
                f"{path}: is {memory.format_bytes(size)}, and the limit for this kind of file is "
                f"{memory.format_bytes(max_bytes)}. Check that it is the right file."
            )
        content = file.read()
    text = guess_bytes(content)[0].removeprefix("\N{BYTE ORDER MARK}")
    if "\0" in text:
        raise InputError(f"{path}: is not text, or is UTF-16 without a byte-order mark. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")
