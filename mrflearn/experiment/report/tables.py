"""Tables, as plain text and as HTML. A table is a list of rows that map column names to values."""

import html
import math
from collections.abc import Mapping, Sequence
from typing import Any

Rows = Sequence[Mapping[str, Any]]


def metric_rows(metrics: Mapping[str, Any]) -> Rows:
    """A row for each sample of metrics.json, and one for the mean."""
    rows = [{"sample": name, **values} for name, values in metrics["samples"].items()]
    return [*rows, {"sample": "mean", **metrics["mean"]}] if rows else []


def total_rows(metrics: Mapping[str, Any], baseline_name: str) -> Rows:
    """Before and after: the single numbers among the figures of the whole set, if they add to the means."""
    sides = {baseline_name: metrics.get("baseline"), "the predictions": metrics.get("total")}
    if not sides[baseline_name] and metrics.get("total", metrics["mean"]) == metrics["mean"]:
        return []
    return [
        {"whole set": title, **{name: value for name, value in figures.items() if isinstance(value, float)}}
        for title, figures in sides.items()
        if figures
    ]


def cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else ""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float):
        return f"{value:.1f}" if 1000 <= abs(value) < 1e15 else f"{value:.5g}"
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(value))


def text_table(rows: Rows) -> str:
    lines = _grid(rows)
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    aligns = ["<" if _is_text(rows, name) else ">" for name in lines[0]]
    return "\n".join(
        "  ".join(
            f"{text:{align}{width}}" for text, align, width in zip(line, aligns, widths, strict=True)
        ).rstrip()
        for line in lines
    )


def html_table(rows: Rows) -> str:
    header, *body = _grid(rows)
    styles = [' class="text"' if _is_text(rows, name) else "" for name in header]

    def line(texts: list[str], tag: str) -> str:
        cells = (
            f"<{tag}{style}>{html.escape(text)}</{tag}>" for text, style in zip(texts, styles, strict=True)
        )
        return f"<tr>{''.join(cells)}</tr>\n"

    lines = line(header, "th") + "".join(line(row, "td") for row in body)
    return f'<div class="table"><table>{lines}</table></div>'


def _grid(rows: Rows) -> list[list[str]]:
    names = list(dict.fromkeys(name for row in rows for name in row))
    return [names, *([cell(row.get(name)) for name in names] for row in rows)]


def _is_text(rows: Rows, name: str) -> bool:
    return any(isinstance(row.get(name), str) for row in rows)
