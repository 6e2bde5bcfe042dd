"""The few lines that end a command: what was done, and whether it helped. The report leads with the same."""

import math
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from mrflearn.tasks.base import AnyTask, Score, main_figure

WIDTH = 100
# With fewer samples, their spread says nothing.
_FEWEST_TO_COMPARE = 3
_MOST_GROUPS = 30
# A class that loses less IoU than this would be shown to lose 0.0 points.
_LEAST_LOSS = 0.0005


class Headline(NamedTuple):
    """One figure of the whole set as text. `before` is empty if there is no baseline."""

    title: str
    before: str
    after: str


@dataclass(frozen=True)
class Findings:
    """What a run found. `training` and `metrics` are as in their JSON files, and anything may be empty.

    samples:  each test sample's main metric before and after, NaN where there is none.
    margin:   see `margin_of_error`.
    pictures: a sample's titled pictures, given its name.
    seconds:  the time of predicting and scoring.
    """

    name: str
    spec: str
    task: AnyTask
    w: np.ndarray | None
    training: Mapping[str, Any]
    history: Sequence[Mapping[str, float]]
    metrics: Mapping[str, Any]
    samples: Mapping[str, tuple[float, float]]
    margin: float
    pictures: Callable[[str], Mapping[str, np.ndarray]]
    seconds: float

    def figures(self) -> list[Headline]:
        """The main metric, and two more of the kind's headline."""
        before, after = self.metrics.get("baseline") or {}, self.metrics.get("total") or {}
        keys = dict.fromkeys([self.task.main_metric[0], *self.task.headline])
        return [
            Headline(title_of(self.task, key), *(shown(self.task, key, s.get(key)) for s in (before, after)))
            for key in [key for key in keys if _is_known(after.get(key))][:3]
        ]

    def gains(self) -> dict[str, float]:
        """By how much each sample that has a baseline got better."""
        sign = self.task.main_metric[1]
        gains = {name: sign * (after - before) for name, (before, after) in self.samples.items()}
        return {name: gain for name, gain in gains.items() if math.isfinite(gain)}

    def class_changes(self) -> dict[str, float]:
        """Each class's gain in IoU, the greatest loss first."""
        before, after = ((self.metrics.get(side) or {}).get("iou") for side in ("baseline", "total"))
        if not (isinstance(before, Mapping) and isinstance(after, Mapping)):
            return {}
        known = [name for name in after if _is_known(after[name]) and _is_known(before.get(name))]
        return dict(sorted(((name, after[name] - before[name]) for name in known), key=lambda pair: pair[1]))

    def verdict(self) -> str:
        """Whether the whole set got better, and by more than another draw of samples might undo."""
        (key, sign), gains = self.task.main_metric, np.array([*self.gains().values()])
        before, after = ((self.metrics.get(side) or {}).get(key) for side in ("baseline", "total"))
        if not (len(gains) and _is_known(before) and _is_known(after)):
            return ""
        if not (direction := np.sign(sign * (after - before))):
            return "It made no difference."
        n, word = len(gains), "better" if direction > 0 else "worse"
        count = f"{word} on {np.sum(direction * gains > 0):,} of {counted(n, 'sample')}"
        if math.isnan(self.margin):
            return f"It did {count}: too few to tell a real change from chance."
        if abs(after - before) > self.margin:
            effect = "helped" if direction > 0 else "did harm"
            return f"It {effect}: {count}, by more than the spread between them explains."
        return f"No clear {'gain' if direction > 0 else 'loss'}: {count}, but within the spread between them."

    def losers(self) -> str:
        if not (changes := self.class_changes()):
            return ""
        lost = [f"{cell(name)} {100 * d:+.1f}" for name, d in changes.items() if d <= -_LEAST_LOSS]
        more = f", and {len(lost) - 3} more" if len(lost) > 3 else ""
        return (
            f"Classes that lost points of IoU: {', '.join(lost[:3])}{more}." if lost else "No class lost IoU."
        )


def margin_of_error(task: AnyTask, scores: Sequence[tuple[Any, Score]]) -> float:
    """Half the 95% interval of the whole set's gain, given each sample's scores before and after; or NaN.

    A set's mean IoU is no mean over samples, so this is a jackknife. For a mean, it is the paired t-test.
    """
    from scipy.special import stdtrit

    scores = [pair for pair in scores if pair[0] and math.isfinite(main_figure(task, pair[1:]))]
    if (n := min(len(scores), _MOST_GROUPS)) < _FEWEST_TO_COMPARE:
        return math.nan
    rests = (zip(*(pair for i, pair in enumerate(scores) if i % n != left), strict=True) for left in range(n))
    gains = [main_figure(task, after) - main_figure(task, before) for before, after in rests]
    return float(stdtrit(n - 1, 0.975) * np.std(gains) * math.sqrt(n - 1))


def of_results(findings: Findings, folder: Path) -> str:
    if not (figures := findings.figures()):
        done = f"Predicted {counted(len(findings.samples), 'sample')}, with no truth to score them by."
        return _lines(done * bool(findings.samples)) + f"Report: {folder / 'report.html'}"
    lines = [f"Tested on {counted(len(findings.samples), 'sample')} in {duration(findings.seconds)}."]
    if any(figure.before for figure in figures):
        lines[0] += f" Compared with {findings.task.baseline_name}:"
    width = max(len(figure.title) for figure in figures)
    lines += [f"  {f.title:{width}}  {f'{f.before} -> ' * bool(f.before)}{f.after}" for f in figures]
    files = f"Report: {folder / 'report.html'}\nAll figures: {folder / 'metrics.json'}"
    return _lines(*lines, findings.verdict(), findings.losers()) + files


def of_training(task: AnyTask, training: Mapping[str, Any], weights: Path) -> str:
    choice = ""
    if rows := training.get("validation"):
        key = next(key for key in rows[0] if key not in ("mu", "epochs", "chosen"))
        choice = text_table(
            [
                {"mu": row["mu"], title_of(task, key): shown(task, key, row[key]), "chosen": row["chosen"]}
                for row in rows
            ]
        )
    return (
        _lines(*choice.splitlines(), training_sentence(training), calibration(task)) + f"Weights: {weights}"
    )


def of_predictions(
    task: AnyTask,
    figures: Mapping[str, Mapping[str, float]],
    outputs: Iterable[str],
    folder: Path,
    seconds: float,
) -> str:
    """`outputs` are the paths of the files written, from `folder` on."""
    suffixes = defaultdict(set)
    for path in map(PurePosixPath, outputs):
        suffixes[path.parent].add(".nii.gz" if path.name.endswith(".nii.gz") else path.suffix)
    kinds = [str(place / f"NAME{suffix}") for place in sorted(suffixes) for suffix in sorted(suffixes[place])]
    done = f"Predicted {counted(len(figures), 'sample')} in {duration(seconds)}."
    wrote = f" Wrote {', '.join(kinds)}." if kinds else ""
    return (
        _lines(done + wrote, task.describe([*figures.values()]) if figures else "") + f"Predictions: {folder}"
    )


def training_sentence(training: Mapping[str, Any]) -> str:
    """How training ended. The objective and its bound are in training.json."""
    ending = {
        "epochs": "until train.epochs stopped it",
        "max_seconds": "until train.max_seconds stopped it",
        "settled": "until the weights stopped improving",
    }.get(training["stopped"], "to the optimum")
    objective, bound = training["best_objective"], training.get("lower_bound")
    if bound and 2 * bound >= objective > bound:
        excess = math.ceil(1e4 * (objective / bound - 1)) / 100  # Rounded up, since it is a guarantee.
        near = f"within {excess:g}% of the optimum"
        ending = f"to {near}" if training["stopped"] in ("converged", "gap") else f"{ending}, {near}"
    samples = f" on {counted(training['samples_used'], 'sample')}" if "samples_used" in training else ""
    return f"Trained{samples} for {duration(training['seconds'])}, {ending}."


def calibration(task: AnyTask) -> str:
    """The factors that were fitted after the weights."""
    names = task.statistics.CALIBRATED if task.is_prepared else ()
    values = {name: getattr(task.statistics, name) for name in names}
    fitted = [f"{name.replace('_', ' ')} {value:.3g}" for name, value in values.items() if _is_known(value)]
    return f"Fitted afterwards: {', '.join(fitted)}." if fitted else ""


def title_of(task: AnyTask, key: str) -> str:
    return task.headline[key][0] if key in task.headline else key.replace("_", " ")


def shown(task: AnyTask, key: str, value: float | None) -> str:
    if not _is_known(value):
        return ""
    return (task.headline[key][1] if key in task.headline else "{:.3g}").format(value)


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
    """Each row maps the names of columns to values."""
    from tabulate import tabulate

    names = list(dict.fromkeys(name for row in rows for name in row))
    sides = ["left" if any(isinstance(row.get(name), str) for row in rows) else "right" for name in names]
    cells = [[cell(row.get(name)) for name in names] for row in rows]
    return tabulate(cells, names, "plain", colalign=sides, disable_numparse=True)


def counted(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'s' * (n != 1)}"


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(seconds, 0.1):.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def _is_known(value: Any) -> TypeGuard[float]:
    return isinstance(value, int | float) and math.isfinite(value)


def _lines(*texts: str) -> str:
    return "".join(
        f"{line}\n" for text in texts for line in textwrap.wrap(text, WIDTH, break_on_hyphens=False)
    )
