"""Whether a sample is like those that a model was fitted to."""

from collections.abc import Mapping

import numpy as np

from mrflearn.io.images import ambiguous_range
from mrflearn.runtime.errors import InputError, warn
from mrflearn.tasks.segment.coding import classes_example
from mrflearn.tasks.segment.scene import Scene
from mrflearn.tasks.segment.scores import check_form


def check_scene(sample: Scene, fitted: Mapping[str, np.ndarray]) -> None:
    _check_image(sample, int(fitted["dimensions"]), int(fitted["channels"]), bool(fitted["colour"]))
    if "palette" in fitted:
        _check_palette(sample, fitted["palette"].tolist())
    if not fitted["scores"]:
        if sample.scores is not None:
            warn(
                "some images have scores, which are not used: the model was trained without. Train it with "
                "scores."
            )
        return
    if sample.scores is None:
        raise InputError(
            f"{sample.origin['image']}: has no scores, but the model was trained with them. "
            "Add a folder scores/ beside the folder images/, or give `scores` with the images."
        )
    if sample.scores.shape[-1] != fitted["labels"]:
        raise InputError(
            f"{sample.origin['scores']}: has scores for {sample.scores.shape[-1]} classes, but the "
            f"model has {fitted['labels']}. Save one score for each pixel and class."
        )
    check_form(sample, bool(fitted["probabilities"]))


def _check_image(sample: Scene, dimensions: int, channels: int, is_colour: bool) -> None:
    source, found = sample.origin["image"], sample.image.shape[-1]
    if len(sample.shape) != dimensions:
        raise InputError(
            f"{source}: has {len(sample.shape)} dimensions, but the training images have {dimensions}. Keep "
            "images and volumes apart, and set model.dimensions if an array's last axis was mistaken."
        )
    if is_colour and dimensions == 3:
        raise InputError(
            f"{source}: is a volume, which model.intensity: colour cannot take. Leave that key out."
        )
    if found not in ((1, 3) if is_colour else (channels,)):
        raise InputError(
            f"{source}: has {found} channels, but the model is for "
            f"{'grey or RGB pictures' if is_colour else channels}. Give every image the same channels."
        )
    if is_colour and sample.white is None:
        raise InputError(
            f"{source}: {ambiguous_range(sample.image)} Or train with model.intensity: relative."
        )


def _check_palette(sample: Scene, palette: list[list[int]]) -> None:
    for label, colour in sample.colours.items():
        if colour in palette and palette[label : label + 1] != [colour]:
            raise InputError(
                f"{sample.origin['mask']}: its palette differs from that of the training masks: the colour "
                f"{colour} is stored as {label} here and as {palette.index(colour)} there. List the classes "
                f"by colour in model.classes, as in {classes_example(palette)}, or by value if those are "
                "right."
            )
