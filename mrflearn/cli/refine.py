"""The command that refines scores with no spec and no training."""

from pathlib import Path
from typing import Any

import click

from mrflearn.cli import options, steps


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
@steps.prediction_options
def refine(
    images: Path,
    scores: Path,
    known: Path | None,
    probabilities: bool,
    weights: Path | None,
    shard: tuple[int, int] | None,
    **arguments: Any,
) -> None:
    """Refine a network's scores along the images' edges.

    IMAGES and SCORES are two files, or two folders whose files pair by name. Without --weights, those that
    ship with mrflearn are used.
    """
    from mrflearn.tasks.segment.reading import pairs
    from mrflearn.tasks.segment.refiner import SHIPPED

    arguments["overrides"] += ("model.confidence=true",) * probabilities
    # With this, the weights of another kind are refused.
    arguments["overrides"] += ("model.kind=segment",)
    steps.predict_files(
        lambda task: pairs(task.options, images, scores, known), weights or SHIPPED, shard, **arguments
    )
