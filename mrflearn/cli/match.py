"""`mrflearn match`: stereo from two images alone."""

from pathlib import Path
from typing import Any

import click

from mrflearn.cli import options, steps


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
@steps.prediction_options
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
    from mrflearn.estimators.match import SHIPPED
    from mrflearn.tasks.stereo.reading import entries_to_match
    from mrflearn.tasks.stereo.rig import Camera

    if (focal is None) != (baseline is None) or (calib and focal is not None):
        raise click.UsageError("Give either --calib, or both --focal and --baseline.")
    camera = {}
    if focal is not None and baseline is not None:
        Camera(focal, baseline).checked("--focal and --baseline")
        camera = {"focal": focal, "baseline": baseline}

    def find(task: Any) -> Any:
        if task.options.kind != "stereo":
            raise click.UsageError(
                f"{weights} holds the weights of a {task.options.kind} model, not of stereo."
            )
        first, labels = task.options.stated_range(min_disparity, max_disparity)
        return entries_to_match(left, right, calib, {"min_disparity": first, "labels": labels, **camera})

    steps.predict_files(find, weights or SHIPPED, **arguments)
