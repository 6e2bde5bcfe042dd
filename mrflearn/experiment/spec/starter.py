"""A spec to start from, with every key explained."""

import textwrap
from collections.abc import Iterator
from pathlib import Path

from mrflearn.experiment.spec.keys import Key, keys_of
from mrflearn.experiment.spec.sections import spec_class
from mrflearn.tasks import task_class


def starter_spec(kind: str) -> str:
    model = {"kind": kind, **task_class(kind).implied_options({}, "train", Path())}
    given = {**model, "root": "data", "train": "train", "test": "test"}
    lines = [
        f"# A {kind} experiment. Point `data` at your files, then try `mrflearn check` and `mrflearn run`.",
        "# Keys that are commented out show their defaults.",
    ]
    for section in keys_of(spec_class(kind, task_class(kind).options_type(**model))):
        for inner in section.inner:
            lines += ["", f"{section.name}:"]
            for key in keys_of(inner):
                if key.name != "synthetic" or key.inner:
                    lines += _key_lines(key, given.get(key.name))
    return "\n".join(lines) + "\n"


def _key_lines(key: Key, value: str | None) -> Iterator[str]:
    text = key.description + (f" Choices: {', '.join(key.choices)}." if len(key.choices) > 1 else "")
    yield from _comment(text, "  ## ")
    for section in key.inner if key.name not in ("validation", "test") else []:
        yield "  ## It may also be, or list, a mapping of:" if key.name == "train" else "  ## Its keys:"
        for inner in keys_of(section):
            yield from _comment(
                f"{inner.name} ({inner.default or 'required'}): {inner.description}", "  ##   "
            )
    yield f"  {key.name}: {value or ''}" if value or not key.default else f"  # {key.name}: {key.default}"


def _comment(text: str, prefix: str) -> list[str]:
    return textwrap.wrap(text, 100, initial_indent=prefix, subsequent_indent=prefix, break_on_hyphens=False)
