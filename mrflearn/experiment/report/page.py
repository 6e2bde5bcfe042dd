"""report.html, which needs no other file, and the same figures as files. page.html is its template."""

import base64
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from mrflearn import __version__
from mrflearn.experiment.report import plots, summary
from mrflearn.experiment.report.summary import Findings, cell
from mrflearn.io.folders import safe_name

# Of a larger set, the report pictures this many of the best samples and as many of the worst.
_EACH_END = 4

Colours = Mapping[str, Sequence[int]]


def write_report(findings: Findings) -> dict[str, bytes]:
    """The page and its figures, by their paths in the run folder."""
    files: dict[str, bytes] = {}

    def embedded(stem: str, png: bytes) -> str:
        files[f"figures/{stem}.png"] = png
        return f"data:image/png;base64,{base64.b64encode(png).decode()}"

    task, w, total = findings.task, findings.w, findings.metrics.get("total") or {}
    legend, key, images = task.legend(total), task.main_metric[0], {}
    if "confusion" in total:
        images["confusion"] = plots.confusion_plot(np.array(total["confusion"], float), [*total["iou"]])
    if w is not None:
        images["weights"] = plots.render(lambda figure: task.plot_weights(w, figure))
    if findings.history:
        images["objective"] = plots.objective_plot(findings.history)
    ranked, pictured = _ranked(findings), []
    for title, names in _ends(findings, ranked).items():
        views = {name: pictures for name in names if (pictures := findings.pictures(name))}
        strips = [
            (name, embedded(f"sample-{safe_name(name)}", plots.strip(pictures)), _used(legend, pictures))
            for name, pictures in views.items()
        ]
        pictured += [(title, strips)] if strips else []

    page = _template().render(
        main=partial(summary.shown, task, key),
        findings=findings,
        summary=summary,
        version=__version__,
        metric=summary.title_of(task, key),
        classes=[*_class_rows(findings, legend[0] if legend else {})],
        ranked=ranked,
        pictured=pictured,
        images={stem: embedded(stem, png) for stem, png in images.items()},
        nonzero=None if w is None else np.count_nonzero(w),
    )
    return files | {"report.html": page.encode("utf-8", "backslashreplace")}


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["cell"] = cell
    return environment.from_string(Path(__file__).with_suffix(".html").read_text("utf-8"))


def _ranked(findings: Findings) -> list[str]:
    """The samples from best to worst: by their gain or, with no baseline, by their score."""
    sign = findings.task.main_metric[1]
    merit = findings.gains() or {name: sign * after for name, (_, after) in findings.samples.items()}
    known = sorted((name for name in merit if np.isfinite(merit[name])), key=lambda name: -merit[name])
    return [*dict.fromkeys([*known, *findings.samples])]


def _ends(findings: Findings, ranked: list[str]) -> dict[str, list[str]]:
    """The samples to picture, under their headings."""
    scored = [name for name in ranked if np.isfinite(findings.samples[name][1])]
    if len(scored) <= 2 * _EACH_END:
        return {"Samples": ranked[: 2 * _EACH_END]}
    best, worst = ("gained most", "gained least") if findings.gains() else ("came out best", "came out worst")
    return {
        f"The samples that {best}": scored[:_EACH_END],
        f"The samples that {worst}": scored[: -_EACH_END - 1 : -1],
    }


def _class_rows(findings: Findings, colours: Colours) -> Iterator[dict[str, Any]]:
    """The classes that are true or given anywhere, the greatest gain first. Figures are in percent."""
    total, changes = findings.metrics.get("total") or {}, findings.class_changes()
    if "confusion" not in total:
        return
    before = (findings.metrics.get("baseline") or {}).get("iou", {})
    sizes = dict(zip(total["iou"], np.sum(total["confusion"], axis=1).tolist(), strict=True))
    largest = max(map(abs, changes.values()), default=0) or 1
    for name in sorted(sizes, key=lambda name: -changes.get(name, 0)):
        figures = sizes[name] / sum(sizes.values()), before.get(name), total["iou"][name], total["dice"][name]
        share, *scores = ("" if x is None or np.isnan(x) else f"{100 * x:.1f}" for x in figures)
        if any(scores):
            yield dict(zip(("before", "after", "dice"), scores, strict=True)) | {
                "name": name,
                "colour": colours.get(name),
                "share": share,
                "change": 100 * changes[name] if name in changes else None,
                "bar": 100 * abs(changes.get(name, 0)) / largest,
            }


def _used(legend: Sequence[Colours], pictures: Mapping[str, np.ndarray]) -> list[Colours]:
    """The legend's colours that a sample's pictures have. The first picture is its input."""
    place = np.array([1 << 16, 1 << 8, 1])
    coloured = [picture for picture in [*pictures.values()][1:] if picture.ndim == 3] if legend else []
    present = {code for picture in coloured for code in np.unique(picture @ place).tolist()}
    return [{name: rgb for name, rgb in row.items() if rgb @ place in present} for row in legend]
