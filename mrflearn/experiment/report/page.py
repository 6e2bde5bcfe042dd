"""report.html, which needs no other file, and the same figures as files."""

import base64
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Any

import numpy as np

from mrflearn import __version__
from mrflearn.experiment.report import classes, plots
from mrflearn.experiment.report.tables import cell, html_table, metric_rows
from mrflearn.io.atomic import write_bytes, write_text
from mrflearn.io.folders import safe_name
from mrflearn.tasks.base import AnyTask

MAX_STRIPS = 20

# Saves a PNG under a stem, and returns its tag, given a description.
Embed = Callable[[str, str, bytes], str]

_REASONS = {
    "converged": "converged",
    "gap": "closed the gap to its lower bound",
    "epochs": "reached train.epochs",
    "max_seconds": "reached train.max_seconds",
}


@dataclass(frozen=True)
class Findings:
    """What a report shows. `training` and `metrics` are as in their JSON files; anything may be empty."""

    name: str
    spec: str
    task: AnyTask
    w: np.ndarray | None
    training: Mapping[str, Any]
    history: Sequence[Mapping[str, float]]
    metrics: Mapping[str, Any]
    pictures: Mapping[str, Mapping[str, np.ndarray]]


def training_sentence(training: Mapping[str, Any]) -> str:
    reason = _REASONS.get(training["stopped"], training["stopped"])
    objective, bound = training["best_objective"], training.get("lower_bound")
    proof = ". Its distance from the optimum is not known."
    if bound is not None and 2 * bound >= objective:  # NaN fails this too.
        # Rounded up, since it is a guarantee.
        excess = math.ceil(1e4 * (objective / bound - 1)) / 100 if bound else 0
        proof = f", at most {excess:g}% above the optimum (lower bound {cell(bound)})."
    return (
        f"Training {reason} after {training['epoch']} epochs "
        f"and {training['seconds']:.2f} s with mu {training['mu']:g}: objective {cell(objective)}{proof}"
    )


def write_report(findings: Findings, page: Path, figures: Path) -> None:
    title = escape(cell(findings.name))
    style = Path(__file__).with_name("style.css").read_text()
    body = "\n".join(_body(findings, figures))
    write_text(
        page,
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{title}</title>\n<style>\n{style}</style></head>\n"
        f"<body>\n<h1>{title}</h1>\n{body}\n</body></html>\n",
    )


def _body(findings: Findings, figures: Path) -> Iterator[str]:
    """First whether it helped, then where, and last how it was learned."""

    def image(stem: str, description: str, png: bytes) -> str:
        write_bytes(figures / f"{stem}.png", png)
        return (
            f'<img alt="{escape(description)}" src="data:image/png;base64,{base64.b64encode(png).decode()}">'
        )

    task, metrics = findings.task, findings.metrics
    legend = task.legend(metrics.get("total", {}))
    yield f"<p>A {task.options.kind} model, by mrflearn {__version__}.</p>"
    for message in metrics.get("warnings", ()):
        yield f'<p class="warning"><b>warning:</b> {escape(message)}</p>'
    yield f'<div class="cards">{"".join(_cards(metrics, task.baseline_name))}</div>'
    if "confusion" in (total := metrics.get("total", {})):
        yield '<h2>Classes</h2><div class="beside">'
        yield classes.table(total, metrics.get("baseline"), legend[0] if legend else {})
        yield image("confusion", "The confusion matrix", classes.confusion_plot(total)) + "</div>"
    if findings.pictures:
        yield from _predictions(findings, classes.legend(legend), image)
    if metrics["samples"]:
        yield f"<h2>Test scores</h2>{html_table(metric_rows(metrics))}"
    yield from _learning(findings, image)
    if findings.spec:
        yield f"<details><summary>spec.yaml</summary><pre>{escape(findings.spec)}</pre></details>"


def _cards(metrics: Mapping[str, Any], baseline_name: str) -> Iterator[str]:
    baseline = metrics.get("baseline", {})
    for name, value in (metrics.get("total") or metrics["mean"]).items():
        if isinstance(value, float):
            before = (
                f"<small>{escape(baseline_name)}: {cell(baseline[name])}</small>" if name in baseline else ""
            )
            yield f"<div>{escape(name)}<b>{cell(value)}</b>{before}</div>"


def _predictions(findings: Findings, legend: str, image: Embed) -> Iterator[str]:
    samples, metric = findings.metrics["samples"], findings.task.main_metric[0]
    yield "<section><h2>Predictions</h2>"
    if len(samples) > MAX_STRIPS:
        yield f"<p>The first {MAX_STRIPS} of {len(samples):,} samples. All are in predictions/.</p>"
    yield legend
    for name, pictures in findings.pictures.items():
        figure = f"{metric} {cell(samples[name].get(metric))}" if name in samples else ""
        yield f"<h3>{escape(cell(name))} <small>{figure}</small></h3>"
        yield image(f"sample-{safe_name(name)}", ", ".join(pictures), plots.strip(pictures))
    yield "</section>"


def _learning(findings: Findings, image: Embed) -> Iterator[str]:
    task, w, training = findings.task, findings.w, findings.training
    if w is not None:
        yield "<h2>What was learned</h2>"
        yield f"<p>{len(w):,} weights, of which {np.count_nonzero(w):,} are not zero.</p>"
        png = plots.render(lambda figure: task.plot_weights(w, figure))
        yield image("weights", "The learned weights", png)
    if findings.history:
        yield "<h2>Training</h2>"
        if training.get("stopped"):
            yield f"<p>{escape(training_sentence(training))}</p>"
        yield image("objective", "Objective against time", plots.objective_plot(findings.history))
    if training.get("validation"):
        yield "<h2>Choice of μ</h2><p>Mean scores on samples held out from training.</p>"
        yield html_table(training["validation"])
