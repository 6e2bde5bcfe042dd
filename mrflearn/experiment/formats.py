"""The JSON and CSV in an output folder. Stored JSON carries the version of its format."""

import csv
import hashlib
import io
import json
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mrflearn.io.reading import decoding, read_text
from mrflearn.runtime.errors import InputError

MAX_BYTES = 2**30


def digest_of(content: bytes | Path) -> str:
    if isinstance(content, bytes):
        return hashlib.sha256(content).hexdigest()[:32]
    with content.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def to_json(content: Mapping[str, Any], version: int = 1) -> str:
    """JSON has no NaN or infinity; they become null. A figure may be one of NumPy's numbers."""
    loose = json.dumps({"format_version": version, **content}, default=float)
    return json.dumps(json.loads(loose, parse_constant=lambda _: None), indent=2) + "\n"


def from_json(text: str, source: Path | str, newest: int) -> tuple[dict[str, Any], int]:
    """The content and the version of its format, which may be at most `newest`."""
    with decoding(source, "a file of mrflearn's"):
        content = json.loads(text)
        if (version := content.pop("format_version")) > newest:
            raise InputError(
                f"{source}: has format version {version}, which is newer than this mrflearn reads "
                f"({newest}). Upgrade mrflearn."
            )
    return content, version


def read_json(path: Path) -> dict[str, Any]:
    """The content, which is empty if there is no such file."""
    return from_json(read_text(path, MAX_BYTES), path, 1)[0] if path.exists() else {}


def to_csv(rows: Sequence[Mapping[str, Any]]) -> bytes:
    """The first row's keys are the header. NaN becomes an empty cell, and text never a formula."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_cell, rows[0]))
    writer.writerows(map(_cell, row.values()) for row in rows)
    return text.getvalue().encode(errors="backslashreplace")


def read_numbers(path: Path) -> list[dict[str, float]]:
    """The rows of a CSV file of numbers, of which there are none if there is no such file."""
    if not path.exists():
        return []
    with decoding(path, "a table of numbers"):
        rows = csv.DictReader(read_text(path, MAX_BYTES).splitlines())
        return [{name: float(cell or "nan") for name, cell in row.items()} for row in rows]


def _cell(value: Any) -> Any:
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return value if re.fullmatch(r"[-+][\d.]+(e[-+]?\d+)?", value) else f"'{value}"
    return "" if isinstance(value, float) and math.isnan(value) else value
