"""The image as the model sees it: in units where differences mean the same in every image of a set."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mrflearn.tasks.segment.cells import resized
from mrflearn.tasks.segment.filters import smoothed
from mrflearn.tasks.segment.scene import Scene

# A cell one mean contrast away has the weight exp(−2) in the edge-aware filters.
STRICTNESS = 2.0
# The sides, in cells, of the boxes in which texture and local contrast are measured.
TEXTURE_BOXES, CONTRAST_BOX = (3, 9), 25


@dataclass(frozen=True)
class Guide:
    values: np.ndarray  # float32 [*cells, C]: CIELAB, or each channel from about 0 to 100
    is_colour: bool
    spacing: tuple[float, ...] | None

    @classmethod
    def of(cls, scene: Scene, cells: Sequence[int], is_colour: bool) -> "Guide":
        return cls((_lab if is_colour else _relative)(scene, cells), is_colour, scene.spacing)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape[:-1]

    @cached_property
    def planes(self) -> np.ndarray:
        """[C, *cells]."""
        return np.ascontiguousarray(np.moveaxis(self.values, -1, 0))

    @cached_property
    def contrast(self) -> float:
        """The mean squared difference between neighbours."""
        axes = [axis for axis, length in enumerate(self.shape, 1) if length > 1]
        squares = [np.square(np.diff(self.planes, axis=axis)).mean(dtype=float) for axis in axes]
        return max(len(self.planes) * float(np.mean(squares or 0)), 1e-3)

    def smoothed(self, values: np.ndarray, width: float, edge_aware: bool = True) -> np.ndarray:
        """From and to [N, padded L], as `in_lanes` makes it."""
        return smoothed(values, self.planes, edge_aware * STRICTNESS / self.contrast, width, self.spacing)

    def appearance(self) -> np.ndarray:
        """float32 [*cells, F], each about −1 to 1: what a coarse score map cannot see of a cell."""
        from scipy.ndimage import uniform_filter

        unit, features = np.float32(np.sqrt(self.contrast)), []
        for c, plane in enumerate(self.planes):
            is_chroma = self.is_colour and c > 0
            features.append(plane / 10 if is_chroma else (plane - 50) / 30)
            features.append(
                np.tanh((plane - uniform_filter(plane, CONTRAST_BOX)) * ((1.5 if is_chroma else 0.5) / unit))
            )
        lightness = self.planes[0] if self.is_colour else self.planes.mean(axis=0)
        for axis, length in enumerate(self.shape):
            slope = np.abs(np.gradient(lightness, axis=axis)) / unit if length > 1 else 0 * lightness
            features += [0.5 * np.log(uniform_filter(slope, box) + 0.05) + 0.7 for box in TEXTURE_BOXES]
        return np.stack(features, axis=-1)


def appearance_names(channels: int, dimensions: int, is_colour: bool) -> list[str]:
    names = ["lightness", "red", "yellow"] if is_colour else [f"channel {c + 1}" for c in range(channels)]
    axes = ["down", "across"] if dimensions == 2 else ["axis 1", "axis 2", "axis 3"]
    return [
        *(f"{name}{kind}" for name in names for kind in ("", ", local")),
        *(f"texture {axis}, {box}" for axis in axes for box in TEXTURE_BOXES),
    ]


def _lab(scene: Scene, cells: Sequence[int]) -> np.ndarray:
    from skimage.color import rgb2lab

    return rgb2lab(resized(scene.picture(), cells) / 255)


def _relative(scene: Scene, cells: Sequence[int]) -> np.ndarray:
    return 100 * np.clip(scene.stretched(resized(scene.image, cells)), -0.5, 1.5)
