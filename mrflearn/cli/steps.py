"""The steps of an experiment: train, infer and evaluate, and run for all three."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mrflearn.cli import options

if TYPE_CHECKING:
    from mrflearn.experiment.job import Job
    from mrflearn.experiment.prediction import Predictions
    from mrflearn.experiment.report.summary import Findings
    from mrflearn.io.entries import Entry
    from mrflearn.tasks.base import AnyTask, Model


@click.command()
@click.argument("spec")
@options.job_options
@options.resume
def run(**arguments: Any) -> None:
    """Train, predict, score and write the report."""
    from mrflearn.experiment import steps

    job = options.open_job(**arguments)
    _show_results(job, steps.run(job, partial(_show_training, job)))


@click.command()
@click.argument("spec")
@options.job_options
@options.resume
def train(**arguments: Any) -> None:
    """Learn the weights."""
    from mrflearn.experiment import steps

    job = options.open_job(**arguments)
    _show_training(job, *steps.train(job))


def _parse_shard(
    _context: click.Context, _option: click.Parameter, text: str | None
) -> tuple[int, int] | None:
    if text is None:
        return None
    match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text)
    if not match or not 0 < int(match[2]) >= int(match[1]):
        raise click.BadParameter("expected I/N with I from 0 to N, such as 2/8.")
    return int(match[1]) % int(match[2]), int(match[2])


# What every command that predicts takes. `predict_files` takes them by name.
prediction_options = options.together(
    options.job_options,
    click.option("--weights", type=options.UserPath(), metavar="FILE", help="The weights to predict with."),
    click.option(
        "--shard",
        callback=_parse_shard,
        metavar="I/N",
        help="Predict one of N parts. I may run from 0 to N-1 or from 1 to N.",
    ),
    click.option("--resume", is_flag=True, help="Skip the samples that are already predicted."),
)


@click.command()
@click.argument("inputs", nargs=-1, required=True, metavar="SPEC | PATH...")
@prediction_options
def infer(
    inputs: tuple[str, ...], weights: Path | None, shard: tuple[int, int] | None, **arguments: Any
) -> None:
    """Predict a spec's test set, or new files.

    With --weights, the files or folders to predict may be given in place of a spec.
    """
    from mrflearn.experiment import prediction, steps

    if weights and not _names_a_spec(inputs):
        paths = [options.UserPath().convert(path, None, None) for path in inputs]
        predict_files(lambda task: task.from_paths(paths), weights, shard, **arguments)
        return
    if len(inputs) > 1 or not (_names_a_spec(inputs) or Path(inputs[0]).suffix == ""):
        raise click.UsageError("Give one SPEC, or --weights FILE and the files to predict.")
    job = options.open_job(inputs[0], **arguments)
    _show_predictions(steps.infer(job, weights, prediction.Shard(*shard) if shard else None))


@click.command()
@click.argument("spec")
@options.job_options
def evaluate(**arguments: Any) -> None:
    """Score the predictions and write the report."""
    from mrflearn.experiment import steps

    job = options.open_job(**arguments)
    _show_results(job, steps.evaluate(job))


def _names_a_spec(inputs: Sequence[str]) -> bool:
    from mrflearn.experiment.spec import bundled_specs

    first = inputs[0]
    return len(inputs) == 1 and (first.lower().endswith((".yaml", ".yml")) or first in bundled_specs())


def predict_files(
    find: "Callable[[AnyTask], list[Entry]]",
    weights: Path,
    shard: tuple[int, int] | None,
    output: Path | None,
    overrides: Sequence[str],
    data: Path | None,
    threads: int | None,
    quiet: bool,
    force: bool,
    resume: bool,
) -> None:
    """Predict the samples that `find` lists, with no spec."""
    from mrflearn.experiment import steps
    from mrflearn.experiment.folder import Folder
    from mrflearn.experiment.prediction import Predictions, Shard
    from mrflearn.experiment.spec import override_tree
    from mrflearn.experiment.weights import read_weights

    if data:
        raise click.UsageError("--data needs a SPEC. Without one, give whole paths.")
    comm, changes = options.start(threads, quiet), override_tree(overrides, "model", "infer")
    folder = Folder(output or Path("runs", str(click.get_current_context().info_name)))
    model = read_weights(weights, changes["model"], changes["infer"])
    predictions = Predictions(model, weights, folder, comm, Shard(*shard) if shard else None, resume)
    steps.infer_files(predictions, find(model.task), force)
    _show_predictions(predictions)


def _show_training(job: "Job", model: "Model", training: Mapping[str, Any]) -> None:
    from mrflearn.experiment.report import summary

    if job.comm.rank == 0:
        click.echo(summary.of_training(model.task, training, job.folder.weights))


def _show_predictions(predictions: "Predictions") -> None:
    from mrflearn.experiment.report import summary

    done = {name: outcome for name, outcome in predictions.outcomes.items() if not outcome.refusal}
    if predictions.comm.rank == 0 and (done or not predictions.outcomes):
        figures = {name: outcome.figures for name, outcome in done.items()}
        outputs = [name for outcome in done.values() for name in outcome.outputs]
        task, folder = predictions.model.task, predictions.folder.predictions
        click.echo(summary.of_predictions(task, figures, outputs, folder, predictions.seconds))
    predictions.raise_refusals()


def _show_results(job: "Job", findings: "Findings | None") -> None:
    from mrflearn.experiment.report import summary

    if findings:
        click.echo(summary.of_results(findings, job.folder.path))
