"""All that the model takes from the training set before any weight is learned, and the search for a pose."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from mrflearn.runtime.errors import InputError
from mrflearn.tasks.base import Statistics
from mrflearn.tasks.shape import geometry
from mrflearn.tasks.shape.evidence import TERMS, Evidence, Profiles, Regions, pyramid
from mrflearn.tasks.shape.geometry import Canvas, Outline, mean_side, procrustes, radius, scatter
from mrflearn.tasks.shape.prior import Prior
from mrflearn.tasks.shape.samples import ShapeSample

_MODES = 6
# A pose is x and y, as fractions of the image, the log of the radius over its mean side, and the angle.
_POSE = 4
_LEAST_SPREAD = np.array([0.04, 0.04, 0.1, 0.12])
_SCALE_SPREAD = 0.2  # Even a strange pose pays for a strange size, or the outline would swell or collapse.
_FIRST_GUESSES = 6000
# The stages of the search: how many guesses survive, how many trials each gets, and their step in radii.
_STAGES = (
    (200, 8, 0.2),
    (120, 8, 0.15),
    (60, 12, 0.12),
    (40, 16, 0.1),
    (24, 20, 0.08),
    (16, 24, 0.06),
    (10, 32, 0.05),
    (6, 48, 0.04),
    (6, 48, 0.03),
)
# In units of the evidence that a typical training image gives for its outline: the price of one nat of
# improbability, and the most nats that a pose unlike those in training can cost.
_NAT, _STRANGE = 0.012, 10.0


class Poses(NamedTuple):
    """How the training outlines lay in their images, for a search over similarities and deformations.

    mean:   [K] the mean control points, of radius 1.
    modes:  [M, K] their principal deformations, each one standard deviation long.
    centre: [4] the mean pose, and `spread` its standard deviations.
    trust:  [2] factors on the data terms, which make a true outline about 1 cheaper than a misplaced one.
    """

    mean: np.ndarray
    modes: np.ndarray
    centre: np.ndarray
    spread: np.ndarray
    trust: np.ndarray

    @classmethod
    def fit(
        cls, aligned: np.ndarray, poses: np.ndarray, outlined: Iterable[tuple[Evidence, np.ndarray]]
    ) -> "Poses":
        """From all aligned control points [n, K] and poses [n, 4], and evidence and points."""
        mean = aligned.mean(axis=0)
        offsets = geometry.to_xy(aligned - mean).reshape(len(aligned), -1)
        _, lengths, directions = np.linalg.svd(offsets, full_matrices=False)
        axes: np.ndarray = (lengths[:, None] * directions).reshape(-1, len(mean), 2)
        modes = geometry.to_complex(axes[:_MODES]) / np.sqrt(len(aligned))

        moments = np.zeros((2, len(TERMS)))
        for evidence, points in outlined:
            shifts = 0.5 * radius(points) * scatter(np.random.default_rng(0), 64, 1)
            gains = evidence.of_shapes(points + shifts, 0) - evidence.of_shapes(points[None], 0)
            moments += gains.mean(axis=0), np.square(gains).mean(axis=0)
        gain, square = moments / len(aligned)
        trust = np.maximum(gain, 0) / (square - gain**2 + 1e-9)
        spread = np.hypot(poses.std(axis=0), _LEAST_SPREAD)
        return cls(mean, modes, poses.mean(axis=0), spread, trust / (trust @ gain + 1e-9))

    def search(self, evidence: Evidence, given: np.ndarray | None = None) -> np.ndarray:
        """The control points [K] that fit best, anywhere in the image or else near a `given` pose [4]."""
        rng = np.random.default_rng(0)
        centre, spread = (self.centre, self.spread) if given is None else (given, _LEAST_SPREAD)
        strange = _STRANGE if given is None else np.inf

        def costs(guesses: np.ndarray) -> np.ndarray:
            offsets = guesses[:, :_POSE] - centre
            offsets[:, 3] = (offsets[:, 3] + np.pi) % (2 * np.pi) - np.pi
            nats = np.minimum(np.square(offsets / spread).sum(axis=1) / 2, strange)
            nats += np.square(offsets[:, 2] / _SCALE_SPREAD) / 2
            nats += np.square(guesses[:, _POSE:]).sum(axis=1) / 2
            return evidence.of_shapes(self.place(guesses, evidence.size), 0) @ self.trust + _NAT * nats

        guesses = rng.standard_normal((_FIRST_GUESSES, _POSE + len(self.modes))) * 0.7
        guesses[:, :_POSE] = centre + 2 * spread * guesses[:, :_POSE]
        if given is None:
            anywhere = guesses[_FIRST_GUESSES // 3 :]
            anywhere[:, :2] = rng.uniform(0.1, 0.9, (len(anywhere), 2))
            anywhere[::2, 3] = rng.uniform(-np.pi, np.pi, len(anywhere[::2]))
        best = costs(guesses)

        # The change in each number that moves the points by about one radius, or by less for a slight mode.
        size = np.exp(centre[2]) * mean_side(evidence.size)
        of_modes = 0.7 / np.maximum(radius(self.modes), 0.07)
        units = np.array([size / evidence.size[1], size / evidence.size[0], 0.7, 1, *of_modes])
        for survivors, trials, step_size in _STAGES:
            kept = np.argsort(best)[:survivors]
            guesses, best = guesses[kept], best[kept]
            steps = rng.standard_normal((survivors, trials, len(units)))
            tried = guesses[:, None] + step_size * units * steps * (rng.random(steps.shape) < 0.5)
            found = costs(tried.reshape(-1, len(units))).reshape(survivors, trials)
            better = found.min(axis=1) < best
            guesses[better] = tried[np.arange(survivors), found.argmin(axis=1)][better]
            best = np.minimum(best, found.min(axis=1))
        return self.place(guesses[[best.argmin()]], evidence.size)[0]

    def place(self, guesses: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
        """The control points [n, K] for poses followed by amounts of the modes, [n, 4 + M]."""
        x, y, log_radius, angle = guesses[:, :_POSE].T[:, :, None]
        shapes = self.mean + guesses[:, _POSE:] @ self.modes
        return x * size[1] + 1j * y * size[0] + mean_side(size) * np.exp(log_radius + 1j * angle) * shapes


def pose_of(centre: complex, factor: complex, size: tuple[int, ...]) -> np.ndarray:
    """The pose [4] that takes an aligned shape z to `centre + factor · z` in an image of this size."""
    log_radius = np.log(abs(factor) / mean_side(size))
    return np.array([centre.real / size[1], centre.imag / size[0], log_radius, np.angle(factor)])


class Images(NamedTuple):
    """How many training images there were, their channels, and the objects' radius over their mean side."""

    total: int
    channels: int
    relative_radius: float

    def canvas(self, image: np.ndarray) -> Canvas:
        return Canvas.of(image, self.relative_radius, self.channels)


@dataclass(frozen=True)
class ShapeStatistics(Statistics):
    CALIBRATED = ("stiffness",)

    images: Images
    outline: Outline
    prior: Prior
    regions: Regions
    profiles: Profiles
    poses: Poses
    stiffness: float | None = None

    @classmethod
    def fit(cls, samples: Sequence[ShapeSample], control_points: int | Sequence[int]) -> Self:
        own = [(sample.name, sample.image.shape, sample.truth) for sample in samples]
        names, sizes, outlines = zip(*sorted(own, key=lambda row: row[0]), strict=True)
        shapes = _corresponding(names, outlines)
        controls = _controls(shapes, control_points)
        outline = Outline.fit(procrustes(shapes)[0], controls)
        aligned, factors = procrustes(shapes[:, controls])
        poses = np.array(list(map(pose_of, shapes[:, controls].mean(axis=1), factors, sizes)))
        logs = np.log(radius(shapes[:, controls]) / list(map(mean_side, sizes)))
        channels = 3 if all(len(size) == 3 for size in sizes) else 1
        images = Images(len(shapes), channels, float(np.exp(logs.mean())))

        def outlined() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            for sample in samples:
                canvas = images.canvas(sample.image)
                yield canvas.pixels, canvas.from_image(sample.truth)

        regions = Regions.fit(outlined(), images.channels)
        pyramids = ((pyramid(own, regions.likeness(own)), truth[controls]) for own, truth in outlined())
        profiles = Profiles.fit(pyramids, outline.knots)
        seen = ((Evidence(own, outline, regions, profiles), truth[controls]) for own, truth in outlined())
        return cls(images, outline, Prior.fit(aligned), regions, profiles, Poses.fit(aligned, poses, seen))

    def evidence(self, pixels: np.ndarray) -> Evidence:
        return Evidence(pixels, self.outline, self.regions, self.profiles)


def _corresponding(names: Sequence[str], outlines: Sequence[np.ndarray]) -> np.ndarray:
    """The outlines as one array [n, P], if their landmarks can stand for the same places."""
    for name, outline in zip(names, outlines, strict=True):
        if len(outline) != len(outlines[0]):
            raise InputError(
                f"the landmarks of {name} are {len(outline)} points, but those of {names[0]} are "
                f"{len(outlines[0])}. Mark the same places, in the same order, in every training image."
            )
        if geometry.signed_area(outline) * geometry.signed_area(outlines[0]) < 0:
            raise InputError(
                f"the landmarks of {name} and {names[0]} run round the object in opposite directions. "
                "Reverse one list, or flip the image if it shows a mirrored object."
            )
    return np.array(outlines)


def _controls(shapes: np.ndarray, wanted: int | Sequence[int]) -> np.ndarray:
    # A landmark that always repeats the one before it, as when a file closes its polygon, adds nothing.
    distinct = np.flatnonzero((shapes != np.roll(shapes, 1, axis=1)).any(axis=0))
    if isinstance(wanted, int):
        return distinct[geometry.choose_controls(procrustes(shapes[:, distinct])[0], wanted)]
    if max(wanted) >= shapes.shape[1]:
        raise InputError(
            f"model.control_points lists landmark {max(wanted)}, but the outlines have {shapes.shape[1]}, "
            f"numbered 0 to {shapes.shape[1] - 1}."
        )
    if not radius(shapes[:, wanted]).all():
        raise InputError("model.control_points lists landmarks that all lie in one place. Choose others.")
    return np.sort(wanted)
