"""The commands that only predict: `infer`, and `refine` and `match`, whose weights ship."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mrflearn.cli import options

if TYPE_CHECKING:
    from mrflearn.experiment.prediction import Predictions, Shard
    from mrflearn.io.entries import Entry
    from mrflearn.tasks.base import AnyTask


def _parse_shard(_context: click.Context, _option: click.Parameter, text: str | None) -> "Shard | None":
    if text is None:
        return None
    from mrflearn.experiment.prediction import Shard

    parts = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text)
    if not parts or not 0 < int(parts[2]) >= int(parts[1]):
        raise click.BadParameter("expected I/N with I from 0 to N, such as 2/8.")
    return Shard(int(parts[1]) % int(parts[2]), int(parts[2]))


# What every command that predicts takes. `_predict_files` takes them by name.
_shared_options = options.together(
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
@click.argument("images", type=options.UserPath())
@click.argument("scores", type=options.UserPath())
@click.option(
    "--known",
    type=options.UserPath(),
    metavar="MASKS",
    help="Clicks or scribbles: masks whose classes are fixed, with 255 elsewhere.",
)
@click.option("--probabilities", is_flag=True, help="Also write class probabilities and a confidence map.")
@_shared_options
def refine(
    images: Path,
    scores: Path,
    known: Path | None,
    probabilities: bool,
    weights: Path | None,
    **arguments: Any,
) -> None:
    """Refine a network's scores along the images' edges.

    IMAGES and SCORES are two files, or two folders whose files pair by name. Without --weights, those that
    ship with mrflearn are used.
    """
    from mrflearn.tasks.segment.reading import pairs
    from mrflearn.tasks.segment.refiner import SHIPPED

    arguments["overrides"] += ("model.kind=segment",) + ("model.confidence=true",) * probabilities
    _predict_files(lambda task: pairs(task.options, images, scores, known), weights or SHIPPED, **arguments)


@click.command()
@click.argument("left", type=options.UserPath())
@click.argument("right", type=options.UserPath())
@click.option(
    "--calib",
    type=options.UserPath(),
    metavar="FILE",
    help="Middlebury's or KITTI's calibration, or a folder with NAME.txt for each pair.",
)
@click.option("--focal", type=float, metavar="F", help="The focal length in pixels, in place of --calib.")
@click.option(
    "--baseline", type=float, metavar="B", help="The distance between the cameras, in the depth's unit."
)
@click.option("--min-disparity", type=int, metavar="D", help="[default: from each pair]")
@click.option("--max-disparity", type=int, metavar="D", help="[default: from each pair]")
@_shared_options
def match(
    left: Path,
    right: Path,
    calib: Path | None,
    focal: float | None,
    baseline: float | None,
    min_disparity: int | None,
    max_disparity: int | None,
    weights: Path | None,
    **arguments: Any,
) -> None:
    """Find the disparities of rectified pairs, with no training.

    LEFT and RIGHT are two images, or two folders whose images pair by name. A calibration adds depth
    maps and point clouds.
    """
    from mrflearn.tasks.stereo.reading import entries_to_match
    from mrflearn.tasks.stereo.real_scenes import SHIPPED
    from mrflearn.tasks.stereo.rig import Camera

    if (focal is None) != (baseline is None) or (calib and focal is not None):
        raise click.UsageError("Give either --calib, or both --focal and --baseline.")
    camera = {}
    if focal is not None and baseline is not None:
        Camera(focal, baseline).checked("--focal and --baseline")
        camera = {"focal": focal, "baseline": baseline}

    def find(task: Any) -> Any:
        first, labels = task.options.stated_range(min_disparity, max_disparity)
        return entries_to_match(left, right, calib, {"min_disparity": first, "labels": labels, **camera})

    arguments["overrides"] += ("model.kind=stereo",)
    _predict_files(find, weights or SHIPPED, **arguments)


@click.command()
@click.argument("inputs", nargs=-1, required=True, metavar="SPEC | PATH...")
@_shared_options
def infer(inputs: tuple[str, ...], weights: Path | None, shard: "Shard | None", **arguments: Any) -> None:
    """Predict a spec's test set, or new files.

    With --weights, the files or folders to predict may be given in place of a spec.
    """
    from mrflearn.experiment import steps

    if weights and not _names_a_spec(inputs):
        paths = [options.UserPath().convert(path, None, None) for path in inputs]
        _predict_files(lambda task: task.from_paths(paths), weights, shard, **arguments)
        return
    if len(inputs) > 1 or not (_names_a_spec(inputs) or Path(inputs[0]).suffix == ""):
        raise click.UsageError("Give one SPEC, or --weights FILE and the files to predict.")
    job = options.open_job(inputs[0], **arguments)
    _show_predictions(steps.infer(job, weights, shard))


def _names_a_spec(inputs: Sequence[str]) -> bool:
    from mrflearn.experiment.spec import bundled_specs

    first = inputs[0]
    return len(inputs) == 1 and (first.lower().endswith((".yaml", ".yml")) or first in bundled_specs())


def _predict_files(
    find: "Callable[[AnyTask], list[Entry]]",
    weights: Path,
    shard: "Shard | None",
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
    from mrflearn.experiment.prediction import Predictions
    from mrflearn.experiment.spec import override_tree
    from mrflearn.experiment.weights import read_weights

    if data:
        raise click.UsageError("--data needs a SPEC. Without one, give whole paths.")
    comm, changes = options.start(threads, quiet), override_tree(overrides, "model", "infer")
    folder = Folder(output or Path("runs", str(click.get_current_context().info_name)))
    model = read_weights(weights, changes["model"], changes["infer"])
    predictions = Predictions(model, weights, folder, comm, shard, resume)
    steps.infer_files(predictions, find(model.task), force)
    _show_predictions(predictions)


def _show_predictions(predictions: "Predictions") -> None:
    from mrflearn.experiment.report import summary

    done = {name: outcome for name, outcome in predictions.outcomes.items() if not outcome.refusal}
    if predictions.comm.rank == 0 and (done or not predictions.outcomes):
        figures = {name: outcome.figures for name, outcome in done.items()}
        outputs = [name for outcome in done.values() for name in outcome.outputs]
        task, folder = predictions.model.task, predictions.folder.predictions
        click.echo(summary.of_predictions(task, figures, outputs, folder, predictions.seconds))
    predictions.raise_refusals()
