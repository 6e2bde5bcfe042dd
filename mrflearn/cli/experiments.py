"""The commands that start, check, run and compare experiments."""

import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mrflearn.cli import options
from mrflearn.runtime.errors import InputError
from mrflearn.tasks import KINDS

if TYPE_CHECKING:
    from mrflearn.experiment.job import Job
    from mrflearn.experiment.model import Model
    from mrflearn.experiment.report.summary import Findings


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


@click.command()
@click.argument("spec")
@options.job_options
def evaluate(**arguments: Any) -> None:
    """Score the predictions and write the report."""
    from mrflearn.experiment import steps

    job = options.open_job(**arguments)
    _show_results(job, steps.evaluate(job))


@click.command()
@click.argument("spec")
@click.option("--vary", required=True, metavar="KEY=A,B,...", help="The key to vary, and its values.")
@click.option(
    "--snapshots",
    type=click.IntRange(0, 100),
    default=6,
    show_default=True,
    metavar="N",
    help="Points on each test curve; 0 scores only the final weights.",
)
@options.job_options
def compare(vary: str, snapshots: int, **arguments: Any) -> None:
    """Train variants of a spec and compare them."""
    from mrflearn.experiment import comparison
    from mrflearn.experiment.report.summary import text_table

    job = options.open_job(**arguments)
    click.echo(f"{text_table(comparison.compare(job, vary, snapshots))}\nResults: {job.folder.path}")


@click.command()
@click.argument("spec")
@options.spec_changes
def check(**arguments: Any) -> None:
    """Validate a spec and its data, without training."""
    from mrflearn.experiment import steps
    from mrflearn.experiment.report.summary import text_table

    job = options.open_job(**arguments)
    click.echo(f"{text_table(steps.check(job))}\n{job.request.path}: OK")


@click.command()
@click.argument("kind", type=click.Choice(KINDS, case_sensitive=False))
@click.option("-o", "--output", type=options.UserPath(), metavar="FILE", help="[default: standard output]")
@click.option("--all", "every_key", is_flag=True, help="Show every key, and not only the usual ones.")
def init(kind: str, output: Path | None, every_key: bool) -> None:
    """Write a commented spec to start from."""
    from mrflearn.experiment.starter import starter_spec
    from mrflearn.runtime.atomic import write_text

    if output is None:
        click.echo(starter_spec(kind, every_key).encode(), nl=False)
    elif os.path.lexists(output):
        raise InputError(f"{output}: already exists. Remove it, or choose another name.")
    else:
        write_text(output, starter_spec(kind, every_key))


def _show_training(job: "Job", model: "Model", training: Mapping[str, Any]) -> None:
    from mrflearn.experiment.report import summary

    if job.comm.rank == 0:
        click.echo(summary.of_training(model.task, training, job.folder.weights))


def _show_results(job: "Job", findings: "Findings | None") -> None:
    from mrflearn.experiment.report import summary

    if findings:
        click.echo(summary.of_results(findings, job.folder.path))
