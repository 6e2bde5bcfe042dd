"""Landmark tables: one `x,y` point a row, as people and spreadsheets save them, or in a `.pts` file."""

import csv
import math
import re
import unicodedata
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mrflearn.io.reading import decoding, read_text
from mrflearn.runtime.atomic import write_text
from mrflearn.runtime.errors import InputError

LANDMARK_SUFFIXES = (".csv", ".pts")
MAX_BYTES = 2**20
# The comma comes last, because it may be the decimal mark.
SEPARATORS = (";", "\t", "|", " ", ",")

_NUMBER = re.compile(r"[-+]?([0-9]++([.,][0-9]++|\.)?|\.[0-9]++)([eE][-+]?[0-9]++)?")
_JOINED = re.compile(r"[0-9]+[;\t| ]+[-+]?[0-9.]+")
_MISSING = re.compile(r"[-+]?(nan|inf)|n/?a|null|none|#.*|[-?]+", re.IGNORECASE)
# What spreadsheets and ImageJ write under a table.
_SUMMARY = re.compile(r"((grand |sub)?total|sum|mean|average|median|sd|std|min|max):?", re.IGNORECASE)


class Row(NamedTuple):
    line: int
    cells: list[str]

    def numeric_columns(self) -> list[int]:
        return [column for column, cell in enumerate(self.cells) if _NUMBER.fullmatch(cell)]

    def is_point(self) -> bool:
        """A cell such as `5;20` shows that the row was split at its decimal commas."""
        return len(self.numeric_columns()) >= 2 and not any(map(_JOINED.fullmatch, self.cells))

    def is_prose(self) -> bool:
        """Whether it is a title or a note, and not a point that went wrong."""
        return not any(re.match(r"[-+]?\.?\d", cell) or _MISSING.fullmatch(cell) for cell in self.cells)

    def named_columns(self) -> list[int]:
        """The columns of x and y, if it is a header such as `x,y`, `row,col` or `id, Y (px), X (px)`."""
        tokens = [re.findall(r"[a-z]+", cell.lower()) for cell in self.cells]
        for axes in (("x", "y"), ("col", "row"), ("column", "row")):
            x, y = ([column for column, cell in enumerate(tokens) if axis in cell] for axis in axes)
            if len(x) == len(y) == 1 and x != y:
                return x + y
        return []


def read_landmarks(path: Path | str) -> np.ndarray:
    """float64 [P,2]: x and y in pixels, counted from 0, in the file's order."""
    text = unicodedata.normalize("NFKC", read_text(path, MAX_BYTES)).replace("\N{MINUS SIGN}", "-")
    return _read_pts(text, path) if Path(path).suffix.lower() == ".pts" else _read_table(text, path)


def write_landmarks(path: Path | str, points: np.ndarray) -> None:
    """Write [P,2] so that it reads back exactly."""
    write_text(path, "x,y\n" + "".join(f"{float(x)!r},{float(y)!r}\n" for x, y in points))


def _read_pts(text: str, path: Path | str) -> np.ndarray:
    """The format of the 300-W faces and Menpo: a header, then points between braces, counted from 1."""
    header, _, rest = text.partition("{")
    body, closed, after = rest.partition("}")
    count = re.search(r"n_points\s*:\s*([0-9]{1,9})\b", header, re.IGNORECASE)
    if not count or not closed or "{" in after:
        raise InputError(
            f"{path}: a .pts file has a line `n_points: N` and then one list of points between {{ and }}, "
            "counted from 1. Copy it again, or name it .csv if it is a plain table counted from 0."
        )
    points = _read_table("\n" * header.count("\n") + body, path)  # Messages keep the file's line numbers.
    if len(points) != int(count[1]):
        raise InputError(f"{path}: says n_points: {count[1]}, but holds {len(points)}. Correct the file.")
    return np.round(points - 1, 9)  # In binary, 1.1 − 1 is not quite 0.1.


def _read_table(text: str, path: Path | str) -> np.ndarray:
    with decoding(path, "a table of points"):
        tables = [_split(text, separator) for separator in SEPARATORS]
    table = max(tables, key=lambda rows: sum(row.is_point() for row in rows))
    rows, columns = _find_points(table, path)
    points = [[_coordinate(row, column, path) for column in columns] for row in rows]
    marks = {
        mark: row.line for row in rows for column in columns for mark in ".," if mark in row.cells[column]
    }
    if len(marks) == 2:
        raise InputError(
            f"{path}: line {marks['.']} has a point in a number and line {marks[',']} a comma, so one may "
            "separate thousands. Use one decimal mark and no thousands separator."
        )
    return np.array(points)


def _split(text: str, separator: str) -> list[Row]:
    """The rows that are neither blank nor comments. A header may be a comment, as numpy.savetxt writes it."""
    rows = []
    for number, line in enumerate(text.split("\n"), 1):
        # A spreadsheet's #N/A or #REF! is a broken point, not a comment.
        comment = re.match(r" *#(?![A-Z/0]+[!?]|N/A)", line)
        content = line[comment.end() if comment else 0 :].strip(" ")
        cells = next(csv.reader([content], delimiter=separator, skipinitialspace=True))
        row = Row(number, [cell.strip() for cell in cells])
        if any(row.cells) and (not comment or row.named_columns()):
            rows.append(row)
    return rows


def _find_points(table: list[Row], path: Path | str) -> tuple[list[Row], list[int]]:
    """The rows that must each be a point, and the columns of x and y."""
    first = next((index for index, row in enumerate(table) if row.is_point()), None)
    if first is None:
        raise InputError(f"{path}: holds no points. Write one point a row, as x,y in pixels.")
    header = next((row for row in reversed(table[:first]) if row.named_columns()), None)
    rows = [row for row in table if header is None or row.line > header.line]
    while rows[0].is_prose():
        rows.pop(0)
    while rows[-1].is_prose() or (len(rows) > 1 and any(map(_SUMMARY.fullmatch, rows[-1].cells))):
        rows.pop()

    if header:
        rows = [row for row in rows if row.cells != header.cells]
        if wide := next((row for row in rows if any(row.cells[len(header.cells) :])), None):
            raise InputError(
                f"{path}, line {wide.line}: has more columns than the header. "
                "Name every column; with decimal commas, separate the columns with semicolons."
            )
        return rows, header.named_columns()
    if wide := next((row for row in rows if len(row.numeric_columns()) > 2), None):
        raise InputError(
            f"{path}, line {wide.line}: has {len(wide.numeric_columns())} numbers, so x and y are unclear. "
            "Add a header that names the columns x and y; with decimal commas, separate them with semicolons."
        )
    above = table[first - 1].cells if first else []
    if len(above) == len(table[first].cells) and len({"x", "y"} & {cell.lower() for cell in above}) == 1:
        raise InputError(
            f"{path}, line {table[first - 1].line}: names only one of the columns x and y. Give both."
        )
    if rows[0].cells == ["0", "1"] and not all("".join(row.cells).isdecimal() for row in rows):
        raise InputError(
            f"{path}, line {rows[0].line}: 0,1 may be a point or pandas' column numbers. Use the header x,y."
        )
    return rows, table[first].numeric_columns()


def _coordinate(row: Row, column: int, path: Path | str) -> float:
    cell = row.cells[column] if column < len(row.cells) else ""
    if _NUMBER.fullmatch(cell) and math.isfinite(value := float(cell.replace(",", "."))):
        return value
    found = repr(cell[:30]) if cell else "nothing"
    raise InputError(
        f"{path}, line {row.line}: expected a coordinate in column {column + 1}, but found {found}. "
        "Every point needs an x and a y, as plain numbers."
    )
