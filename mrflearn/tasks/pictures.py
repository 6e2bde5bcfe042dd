"""Colouring maps of numbers and labels. Prediction needs this, so it does without the slow Matplotlib."""

from functools import cache

import numpy as np
from numpy.typing import ArrayLike

# From dark blue through green to dark red, as disparity maps are usually shown.
_RAINBOW = np.array(
    [
        (48, 18, 59),
        (70, 107, 227),
        (40, 188, 235),
        (50, 242, 152),
        (164, 252, 60),
        (238, 207, 58),
        (251, 126, 33),
        (208, 47, 5),
        (122, 4, 3),
    ]
)
_CLASSES = np.array(
    [
        (45, 55, 72),
        (240, 170, 40),
        (60, 140, 220),
        (70, 180, 110),
        (215, 75, 75),
        (160, 110, 205),
        (80, 205, 210),
        (235, 140, 190),
        (150, 105, 70),
        (195, 205, 80),
    ]
)
UNKNOWN_COLOUR = (160, 160, 160)
_WRONG = (200, 30, 30)
# What became of a pixel whose label was changed.
CHANGES = {"corrected": (0, 130, 200), "spoiled": _WRONG, "otherwise changed": (250, 200, 90)}


def grey_picture(values: np.ndarray, white: float = 255) -> np.ndarray:
    """uint8 of the same shape, from black at 0 to white at `white`."""
    return np.clip(np.rint(values * (255 / white)), 0, 255).astype(np.uint8)


def rainbow_picture(values: np.ndarray, top: float) -> np.ndarray:
    """uint8 [H, W, 3] for values from 0 to `top`. NaN is grey."""
    stops = np.linspace(0, 255, len(_RAINBOW))
    table = np.column_stack([np.interp(np.arange(256), stops, channel) for channel in _RAINBOW.T])
    picture = table.astype(np.uint8)[grey_picture(np.nan_to_num(values), top)]
    picture[np.isnan(values)] = UNKNOWN_COLOUR
    return picture


@cache
def class_colours(count: int) -> np.ndarray:
    """uint8 [count, 3]. Each colour after the first ten is the farthest from all before it, and from grey."""
    levels = np.linspace(10, 245, 9)
    candidates = np.stack(np.meshgrid(levels, levels, levels), axis=-1).reshape(-1, 3)

    def distance(colour: ArrayLike) -> np.ndarray:
        return np.square(candidates - np.asarray(colour)) @ [
            3,
            4,
            2,
        ]  # Roughly as the eye weighs red, green and blue.

    colours = list(_CLASSES)
    nearest = np.min(
        [distance(colour) for colour in (*colours, UNKNOWN_COLOUR, (255, 255, 255), (0, 0, 0))], axis=0
    )
    while len(colours) < count:
        colours.append(candidates[nearest.argmax()])
        nearest = np.minimum(nearest, distance(colours[-1]))
    return np.array(colours[:count], np.uint8)


def label_picture(labels: np.ndarray, colours: np.ndarray | None = None) -> np.ndarray:
    """uint8 [..., 3] with a colour for each class. −1 is grey."""
    colours = class_colours(int(labels.max(initial=0)) + 1) if colours is None else colours
    return np.vstack([colours, UNKNOWN_COLOUR]).astype(np.uint8)[labels]


def change_picture(before: np.ndarray, after: np.ndarray, truth: np.ndarray | None) -> np.ndarray:
    """uint8 [H, W, 3]: white where a label is as it was, and elsewhere in the colours of `CHANGES`."""
    picture, changed = np.full((*after.shape, 3), 255, np.uint8), before != after
    picture[changed] = CHANGES["otherwise changed"]
    if truth is not None:
        picture[changed & (after == truth)] = CHANGES["corrected"]
        picture[changed & (before == truth)] = CHANGES["spoiled"]
    return picture


def error_picture(wrong: np.ndarray, known: np.ndarray) -> np.ndarray:
    """uint8 [H, W, 3]: white where right, red where wrong, and grey where the truth is unknown."""
    picture = np.full((*wrong.shape, 3), 255, np.uint8)
    picture[wrong] = _WRONG
    picture[~known] = UNKNOWN_COLOUR
    return picture


def label_pictures(prediction: np.ndarray, truth: np.ndarray | None) -> dict[str, np.ndarray]:
    """The prediction of a label map and, if there is truth, that and the error."""
    pictures = {"prediction": label_picture(prediction)}
    if truth is not None:
        pictures |= {"truth": label_picture(truth), "error": error_picture(prediction != truth, truth >= 0)}
    return pictures
