"""The commands that need no spec and no weights: getting data, and `solve`."""

import filecmp
import os
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import click

from mrflearn.cli import options


@click.command("make-denoise-data", context_settings={"show_default": True})
@click.option("-o", "--output", required=True, type=options.UserPath(), metavar="DIR", help="Where to write.")
@click.option("--train", type=int, help="Training images.  [default: 10, or all in CLEAN_DIR/train]")
@click.option("--test", type=int, help="Test images.  [default: 10, or all in CLEAN_DIR/test]")
@click.option("--size", default=64, help="Height and width of drawn images.")
@click.option("--sigma", default=15.0, help="Standard deviation of the noise.")
@click.option("--labels", default=256, help="Grey levels.")
@click.option("--seed", default=0, help="Seed of the shapes and the noise.")
@click.option("--from", "source", metavar="CLEAN_DIR", help="Add noise to these images instead of drawing.")
@click.option("--grey", is_flag=True, help="Turn the colour images of CLEAN_DIR to grey.")
@options.quiet
def make_denoise_data(output: Path, quiet: bool, **settings: Any) -> None:
    """Write pairs of noisy and clean images.

    They go into DIR/train and DIR/test. If CLEAN_DIR has train/ and test/, its images stay so divided.
    """
    from mrflearn.experiment.folder import Folder, files_below
    from mrflearn.experiment.job import require_no_other_samples
    from mrflearn.runtime.settings import validate
    from mrflearn.tasks.denoise.synthetic import DenoiseData, make_data, usual_counts

    if source := settings["source"]:
        settings["train"], settings["test"] = usual_counts(source, settings["train"], settings["test"])
    given = {key: value for key, value in settings.items() if value is not None}
    data = validate(DenoiseData, given, "--")
    with (folder := Folder(output)).locked(), folder.scratch() as scratch:
        folder.protect(data.inputs)
        parts, files = make_data(data, scratch), files_below(scratch)
        require_no_other_samples(folder, "data", files)
        # A file that is not ours, and is the same already, need not be replaced.
        same = [
            name for name in files if folder.obstacle("data", name) and _is_copy(output / name, files[name])
        ]
        folder.write("data", {name: path for name, path in files.items() if name not in same})
    for part in parts:
        if not quiet:
            click.echo(f"Wrote {output / part} ({getattr(data, part)} pairs)")


def _is_copy(path: Path, original: Path) -> bool:
    return path.is_file() and filecmp.cmp(path, original, shallow=False)


@click.command("fetch-data", context_settings={"show_default": True})
@click.argument("name", type=click.Choice(["middlebury"], case_sensitive=False), expose_value=False)
@click.option(
    "-o", "--output", default="data", type=options.UserPath(), metavar="DIR", help="Where to put it."
)
@click.option("--url", metavar="URL", help="A mirror to use instead of vision.middlebury.edu.")
@options.quiet
def fetch_data(output: Path, url: str | None, quiet: bool) -> None:
    """Download and check the Middlebury 2001 stereo scenes."""
    from mrflearn.io import middlebury
    from mrflearn.runtime import progress

    with progress.showing(not quiet), progress.Progress("fetching", len(middlebury.CHECKSUMS), "file") as bar:
        root = middlebury.fetch_middlebury(output, url or middlebury.BASE_URL, bar.advance)
    click.echo(f"Data: {root}")


@click.command()
@click.argument("file", type=options.UserPath(), metavar="FILE.uai")
@click.option("-o", "--output", type=options.UserPath(), metavar="RESULT", help="[default: standard output]")
@click.option(
    "--format",
    "form",
    type=click.Choice(["json", "mpe"], case_sensitive=False),
    help="mpe is the competition's.  [default: mpe if RESULT ends in .MPE, else json]",
)
@click.option("--evidence", type=options.UserPath(), metavar="FILE", help="[default: FILE.uai.evid, if any]")
@click.option("--no-evidence", is_flag=True, help="Leave every variable free.")
@click.option("--set", "overrides", multiple=True, metavar="KEY=VALUE", help="Such as infer.iterations=100.")
@options.threads
@options.quiet
def solve(
    file: Path,
    output: Path | None,
    form: str | None,
    evidence: Path | None,
    no_evidence: bool,
    overrides: tuple[str, ...],
    threads: int | None,
    quiet: bool,
) -> None:
    """Find the most probable labelling of a UAI model."""
    from mrflearn.experiment.formats import to_json
    from mrflearn.experiment.report.summary import text_table
    from mrflearn.experiment.spec import override_tree
    from mrflearn.inference.options import InferOptions
    from mrflearn.inference.solve import solve_uai
    from mrflearn.io.uai import mpe_text
    from mrflearn.runtime.progress import Progress
    from mrflearn.runtime.settings import validate

    if evidence and no_evidence:
        raise click.UsageError("Give --evidence or --no-evidence, not both.")
    options.start(threads, quiet, alone=True)
    settings = validate(InferOptions, override_tree(overrides, "infer")["infer"], "--set infer.")
    write = _writer(output, [file, evidence or Path(f"{file}.evid")]) if output else None
    with Progress("solving", 1, "model"):
        solution = solve_uai(file, settings, evidence or not no_evidence)
    figures = {"energy": solution.energy, "lower_bound": solution.lower_bound}
    is_mpe = form == "mpe" if form else output is not None and output.suffix.lower() == ".mpe"
    result = mpe_text(solution.labels) if is_mpe else to_json(figures | {"labels": solution.labels.tolist()})
    if write:
        write(result.encode())
    click.echo(text_table([figures]) if output else result.rstrip())


def _writer(path: Path, inputs: Iterable[Path]) -> Callable[[bytes], None]:
    """What writes a lone result. A file that it may not replace is refused now, before any work."""
    from mrflearn.experiment import migrate
    from mrflearn.experiment.folder import Folder
    from mrflearn.experiment.formats import digest_of
    from mrflearn.runtime.atomic import write_bytes

    folder, step = Folder(path.parent), f"solution {path.name}"
    folder.protect(inputs)
    if path.is_fifo() or path.is_char_device():
        return partial(write_bytes, path)
    is_empty = path.is_file() and not path.stat().st_size  # As `mktemp` leaves it: there is nothing to lose.
    try:
        recorded = folder[step]
    except PermissionError:  # The folder's record is another user's, as it may be in /tmp.
        if os.path.lexists(path) and not is_empty:
            raise
        return partial(write_bytes, path)
    if is_empty:
        folder.steps[step] = {"files": {path.name: digest_of(b"")}}
    elif not recorded:
        folder.steps[step] = migrate.lone_solution(path)
    folder.require_free(step, [path.name])
    return lambda content: folder.write(step, {path.name: content})
