"""The options that several commands share, and the job that they describe."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from mrflearn.experiment.job import Job
    from mrflearn.runtime.ranks import Communicator

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


class UserPath(click.Path):
    """A path in which `~` works even where the shell leaves it alone, as in `--data=~/x`."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        from mrflearn.io.folders import located

        return located(Path(), value)


def together(*decorators: Decorator) -> Decorator:
    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


quiet = click.option("-q", "--quiet", is_flag=True, help="Show no progress.")
threads = click.option(
    "--threads",
    type=click.IntRange(1, 4096),
    metavar="N",
    help="Threads to use.  [default: all allowed cores]",
)
strict = click.option(
    "--strict",
    is_flag=True,
    expose_value=False,
    callback=lambda context, _, value: context.meta.update(strict=value),
    help="Exit with status 3 after a warning. The results are still written.",
)
mpi = click.option(
    "--mpi/--no-mpi",
    default=None,
    envvar="MRFLEARN_MPI",
    expose_value=False,
    callback=lambda context, _, value: context.meta.update(mpi=value),
    help="Whether to work with the other ranks of a launch.  [default: if a launcher started several]",
)
resume = click.option("--resume", is_flag=True, help="Go on from the last checkpoint, if there is one.")
spec_changes = together(
    click.option(
        "--set", "overrides", multiple=True, metavar="KEY=VALUE", help="Change a key: train.mu=0.1."
    ),
    click.option("--data", type=UserPath(), metavar="DIR", help="Replace data.root."),
    threads,
    quiet,
    strict,
    mpi,
)
job_options = together(
    click.option(
        "-o", "--output", type=UserPath(), metavar="DIR", help="Output folder.  [default: runs/NAME]"
    ),
    spec_changes,
    click.option("--force", is_flag=True, help="Replace the results of a different experiment."),
)


def start(threads: int | None, quiet: bool, alone: bool = False) -> "Communicator":
    """Join the other ranks, if there are any, and set up threads and progress until the command ends."""
    from mrflearn.runtime import progress
    from mrflearn.runtime.ranks import join_ranks
    from mrflearn.runtime.threads import using

    context = click.get_current_context()
    comm, cores = join_ranks(False if alone else context.meta.get("mpi"), context.params.get("shard"))
    context.with_resource(using(threads or cores))
    context.with_resource(progress.showing(not quiet and comm.rank == 0))
    logging.getLogger("mrflearn").setLevel(logging.ERROR if quiet or comm.rank else logging.NOTSET)
    return comm


def open_job(
    spec: str,
    overrides: Sequence[str],
    data: Path | None,
    threads: int | None,
    quiet: bool,
    output: Path | None = None,
    force: bool = False,
    resume: bool = False,
) -> "Job":
    from mrflearn.experiment.folder import Folder
    from mrflearn.experiment.job import Job
    from mrflearn.experiment.spec import Request, find_spec
    from mrflearn.io.folders import safe_name

    comm = start(threads, quiet)
    request = Request(find_spec(spec), tuple(overrides), data and data.resolve())
    loaded = request.load()
    return Job(request, loaded, Folder(output or Path("runs", safe_name(loaded.name))), comm, force, resume)
