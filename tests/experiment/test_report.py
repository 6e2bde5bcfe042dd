"""The printed summary, the report and the starter spec."""

import json
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import yaml
from matplotlib.figure import Figure
from scipy.stats import ttest_rel

from mrflearn.experiment.formats import to_json
from mrflearn.experiment.report import plots, summary
from mrflearn.experiment.report.page import write_report
from mrflearn.tasks import KINDS, task_class, task_of
from mrflearn.tasks.base import Score, means

MEANS = SimpleNamespace(metrics=means, main_metric=("mae", -1))


def findings(gains, kind="segment", metrics=None):
    task = task_of(task_class(kind).options_type(kind=kind))
    key, sign = task.main_metric
    samples = {f"s{i}": (0.5, 0.5 + sign * gain) for i, gain in enumerate(gains)}
    sides = {"baseline": {key: 0.5}, "total": {key: 0.5 + sign * float(np.mean(gains))}}
    metrics = {side: figures | (metrics or {}).get(side, {}) for side, figures in sides.items()}
    pictures = {"input": np.zeros((2, 2), np.uint8)}
    margin = summary.margin_of_error(
        MEANS, [(Score({"mae": a}), Score({"mae": b})) for a, b in samples.values()]
    )
    return summary.Findings(
        "a <b>", "", task, None, {}, [], metrics, samples, margin, lambda _: pictures, 1.0
    )


@pytest.mark.parametrize("kind", ["segment", "denoise"])
@pytest.mark.parametrize(
    ("gains", "verdict"),
    [
        ([0.1, 0.12, 0.09, 0.11], "It helped: better on 4 of 4 samples"),
        ([-0.1, -0.12, -0.09, -0.11], "It did harm: worse on 4 of 4 samples"),
        ([0.3, -0.2, 0.1, -0.1], "No clear gain: better on 2 of 4 samples"),
        ([0.1, 0.1], "too few to tell"),
        ([0, 0, 0], "no difference"),
    ],
)
def test_the_verdict_weighs_the_gain_against_the_spread(gains, verdict, kind):
    assert verdict in findings(gains, kind).verdict()


def test_the_margin_of_a_mean_is_that_of_the_paired_t_test():
    before, after = np.random.default_rng(0).random((2, 9))
    low, high = ttest_rel(after, before).confidence_interval()
    scores = [(Score({"mae": a}), Score({"mae": b})) for a, b in zip(before, after, strict=True)]
    scores.append((Score({}), Score({})))
    assert summary.margin_of_error(MEANS, scores) == pytest.approx((high - low) / 2)


def test_a_kind_may_give_its_figures_as_numpy_numbers():
    row = {"mae": np.float32(0.5), "wrong": np.int64(3), "psnr": np.float32("inf")}
    assert json.loads(to_json({"mean": row}))["mean"] == {"mae": 0.5, "wrong": 3, "psnr": None}


def test_classes_are_named_and_sorted_by_their_change(no_figures):
    names, before, after = ["sky", "<pole>", "road", "absent"], [0.5, 0.5, 0.5, None], [0.49, 0.3, 0.9, None]
    sides = {
        side: {"iou": dict(zip(names, ious, strict=True)), "dice": dict(zip(names, ious, strict=True))}
        for side, ious in (("baseline", before), ("total", after))
    }
    sides["total"]["confusion"] = np.diag([1, 2, 3, 0]).tolist()
    found = findings([0.1] * 3, metrics=sides)
    assert "lost points of IoU: <pole> -20.0, sky -1.0." in summary.of_results(found, Path("out"))
    page = write_report(found)["report.html"].decode()
    assert re.findall(r">(road|sky|&lt;pole&gt;|absent)</td>", page) == ["road", "sky", "&lt;pole&gt;"]
    assert "<pole>" not in page and "a <b>" not in page


def test_the_best_and_the_worst_samples_are_pictured(no_figures):
    gains = np.random.default_rng(0).permutation(20) / 100
    files = write_report(findings(gains))
    ends = [*np.argsort(-gains)[:4], *np.argsort(gains)[:4]]
    assert [*files] == [*(f"figures/sample-s{i}.png" for i in ends), "report.html"]


@pytest.mark.parametrize(
    ("stopped", "bound", "ending"),
    [
        ("converged", 99.901, "to within 0.1% of the optimum."),
        ("converged", 100.0, "to the optimum."),
        ("settled", None, "until the weights stopped improving."),
        ("epochs", 80.0, "until train.epochs stopped it, within 25% of the optimum."),
    ],
)
def test_how_training_ended_is_one_sentence(stopped, bound, ending):
    training = {"stopped": stopped, "lower_bound": bound, "best_objective": 100.0, "seconds": 12.3}
    sentence = summary.training_sentence(training | {"samples_used": 4})
    assert sentence == f"Trained on 4 samples for 12 s, {ending}"


def test_a_run_ends_in_a_few_short_lines_that_the_report_repeats(spec, ready, cli, no_figures):
    lines = ready("run", to="out").stdout.splitlines()
    assert len(lines) <= 10 and max(map(len, lines)) <= 100
    assert any(re.fullmatch(r"  PSNR +[\d.]+ dB -> [\d.]+ dB", line) for line in lines)
    [verdict] = [line for line in lines if "of 3 samples" in line]
    assert verdict in Path("out/report.html").read_text("utf-8")
    assert "Predicted 3 samples" in (told := cli("infer", spec, "-o", "out").stdout) and "NAME.png" in told


@pytest.mark.parametrize("kind", KINDS)
def test_init_shows_a_handful_of_keys_and_points_to_the_rest(kind, cli):
    short, full = cli("init", kind).stdout, cli("init", kind, "--all").stdout
    keys, every = (re.findall(r"^  (?:# )?(\w+):", text, re.MULTILINE) for text in (short, full))
    assert len(keys) <= 9 < len(every) and set(keys) < set(every) and "--all" in short
    assert yaml.safe_load(short)["model"] == yaml.safe_load(full)["model"] == {"kind": kind}


def test_a_variant_keeps_its_colour_in_every_panel_of_a_comparison(monkeypatch):
    figure, (a, b) = Figure(), (plots.Curve(label, [1, 2], [500, 3]) for label in "ab")
    monkeypatch.setattr(plots, "render", lambda draw, _: draw(figure))
    plots.comparison_plot({"objective": [a, b], "error": [b._replace(values=[4, 3])]})
    assert [[line.get_color() for line in axes.lines] for axes in figure.axes] == [["C0", "C1"], ["C1"]]
    assert [axes.get_yscale() for axes in figure.axes] == ["log", "linear"]
