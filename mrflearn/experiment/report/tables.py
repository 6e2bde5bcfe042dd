"""Tables as plain text. A table is a list of rows that map column names to values."""

import math
from collections.abc import Mapping, Sequence
from typing import Any


def cell(value: Any) -> str:
    """A value for people to read. Control characters in a user's text are spelt out."""
    if isinstance(value, bool):
        return "yes" if value else ""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float):
        return f"{value:.1f}" if 1000 <= abs(value) < 1e15 else f"{value:.5g}"
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(value))


def text_table(rows: Sequence[Mapping[str, Any]]) -> str:
    from tabulate import tabulate

    names = list(dict.fromkeys(name for row in rows for name in row))
    sides = ["left" if any(isinstance(row.get(name), str) for row in rows) else "right" for name in names]
    cells = [[cell(row.get(name)) for name in names] for row in rows]
    return tabulate(cells, names, "plain", colalign=sides, disable_numparse=True)
