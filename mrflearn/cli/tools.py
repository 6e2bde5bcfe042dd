"""The commands around an experiment: comparing, checking, starting a spec, getting data, and `solve`."""

from typing import Any

import click

from mrflearn.cli import options


@click.command()
@click.argument("spec")
@options.spec_changes
def check(**arguments: Any) -> None:
    """Validate a spec and its data, without training."""
    from mrflearn.report.tables import text_table
    from mrflearn.runs import checking

    job = options.open_job(**arguments)
    rows = checking.check(job)
    click.echo(f"{text_table(rows)}\n{job.request.path}: OK")


COMMANDS = [check]
