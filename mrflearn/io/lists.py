"""Lists of sample names, one a line."""

from collections.abc import Collection, Container, Iterator
from pathlib import Path

from mrflearn.io.folders import composed, split_suffix
from mrflearn.io.reading import read_text
from mrflearn.runtime.errors import InputError

MAX_BYTES = 2**26


def read_list(path: Path, known: Container[str], suffixes: Collection[str]) -> dict[str, int]:
    """The line on which each name first stands. One that is not among the `known` names is kept as typed."""
    lines: dict[str, int] = {}
    for number, line in enumerate(composed(read_text(path, MAX_BYTES)).split("\n"), 1):
        name = next((name for name in _readings(line, suffixes) if name in known), line.strip())
        if name in known or (name.strip(',;"') and not name.startswith("#")):
            lines.setdefault(name, number)
    if not lines:
        raise InputError(f"{path}: lists no sample. Write one name a line.")
    return lines


def _readings(line: str, suffixes: Collection[str]) -> Iterator[str]:
    """The line as it is, then without what editors, spreadsheets and `ls` add around a name."""
    yield line
    yield line.strip()
    cell = line.split(" #")[0].split("\t#")[0].strip().rstrip(",;\t").strip("\"'").strip()
    if not cell.startswith("#"):
        yield cell
        yield split_suffix(cell.replace("\\", "/").rpartition("/")[2], suffixes)[0]
