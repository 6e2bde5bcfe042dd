"""Timing, and running mrflearn as a user would."""

import argparse
import csv
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

REFERENCE = Path(__file__).parents[1] / "tests" / "reference"


class Usage(NamedTuple):
    seconds: float
    peak_bytes: int  # Of the largest process.


def arguments(description: str | None, parts: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, help="the folder of data sets; see data/README.md")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    return parser


def fastest(work: Callable[[], object], repeats: int = 7) -> float:
    """The least time of several calls, after one that compiles."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times[1:])


def measure(line: Sequence[object], env: dict[str, str] | None = None) -> Usage:
    start = time.perf_counter()
    process = subprocess.Popen(list(map(str, line)), stdout=subprocess.DEVNULL, env=os.environ | (env or {}))
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"failed: {' '.join(map(str, line))}")
    return Usage(time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))


def mrflearn(*words: object, ranks: int = 1, env: dict[str, str] | None = None, **settings: object) -> Usage:
    """Run a command. A setting such as `train__mu=1` becomes `--set train.mu=1`."""
    launcher = [Path(sys.executable).with_name("mpiexec"), "-n", ranks] if ranks > 1 else []
    sets = [f"--set={key.replace('__', '.')}={value}" for key, value in settings.items()]
    return measure([*launcher, sys.executable, "-m", "mrflearn", *words, *sets, "--quiet"], env)


def history(folder: Path) -> list[dict[str, float]]:
    with (folder / "history.csv").open() as file:
        return [{key: float(value or "nan") for key, value in row.items()} for row in csv.DictReader(file)]


def reaching(rows: list[dict[str, float]], objective: float) -> dict[str, float] | None:
    """The first line of a history that is as good as `objective`."""
    return next((row for row in rows if row["objective"] <= objective), None)


def ocr_spec(data: Path, folder: Path) -> Path:
    path = folder / "ocr.yaml"
    path.write_text(
        "model: {kind: graph, pairwise: full}\ntrain: {mu: 10}\n"
        f"data: {{root: '{(data / 'ocr').resolve()}', train: train.npz, test: test.npz}}\n"
    )
    return path
