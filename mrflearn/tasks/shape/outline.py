"""Control points, and the full outline that they stand for."""

from typing import NamedTuple

import numpy as np

from mrflearn.tasks.shape.geometry import signed_area

# The straight pieces into which each segment is cut for reading the image.
PIECES = 5
# How much even spacing counts against a faithful outline when control points are chosen.
_SPACING = 0.003


class Outline(NamedTuple):
    """Segment k runs from control point k to the next. It keeps its mean form: a point of it lies at
    `start + place · (end − start)` for a fixed complex `place`.

    controls: [K], the landmarks that are control points, ascending.
    places:   [P], each landmark's place in its segment.
    knots:    [K, PIECES + 1], evenly spaced places along each segment.
    winding:  1 if the landmarks run clockwise on the screen, else −1.
    """

    controls: np.ndarray
    places: np.ndarray
    knots: np.ndarray
    winding: np.ndarray

    @classmethod
    def fit(cls, shapes: np.ndarray, controls: np.ndarray) -> "Outline":
        """From aligned shapes [n, P]."""
        places, knots = np.zeros(shapes.shape[1], complex), []
        for start, end in zip(controls, np.roll(controls, -1), strict=True):
            landmarks, own, _ = _segment(shapes, start, end)
            places[landmarks] = own
            curve = np.append(own, 1)
            along = np.append(0, np.cumsum(np.abs(np.diff(curve))))
            knots.append(np.interp(np.linspace(0, along[-1], PIECES + 1), along, curve))
        winding = np.where(signed_area(shapes).sum() < 0, -1.0, 1.0)
        return cls(controls, places, np.array(knots), winding)

    def complete(self, points: np.ndarray) -> np.ndarray:
        """All P landmarks, from the K control points."""
        segment = np.searchsorted(self.controls, np.arange(len(self.places)), side="right") - 1
        return points[segment] + self.places * (np.roll(points, -1) - points)[segment]


def choose_controls(shapes: np.ndarray, count: int) -> np.ndarray:
    """The landmarks from which aligned shapes [n, P] are best rebuilt: the least missed go first."""
    kept = list(range(shapes.shape[1]))

    def missed(i: int) -> float:
        before, own, after = (kept[(i + step) % len(kept)] for step in (-1, 0, 1))
        return _cost(shapes, before, after) - _cost(shapes, before, own) - _cost(shapes, own, after)

    losses = [missed(i) for i in kept]
    while len(kept) > count:
        i = int(np.argmin(losses))
        del kept[i], losses[i]
        for neighbour in (i - 1, i % len(kept)):
            losses[neighbour] = missed(neighbour)
    return np.array(kept)


def _segment(shapes: np.ndarray, start: int, end: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The m landmarks from `start` up to `end`, their least-squares places, and the residuals [n, m]."""
    total = shapes.shape[1]
    landmarks = (start + np.arange((end - start) % total)) % total
    chords, offsets = shapes[:, end] - shapes[:, start], shapes[:, landmarks] - shapes[:, [start]]
    places = chords.conj() @ offsets / max(np.vdot(chords, chords).real, 1e-12)
    return landmarks, places, offsets - chords[:, None] * places


def _cost(shapes: np.ndarray, start: int, end: int) -> float:
    """The squared error along a segment, plus a term that grows with its length."""
    landmarks, places, residuals = _segment(shapes, start, end)
    length = np.abs(np.diff(shapes[:, np.append(landmarks, end)])).sum(axis=1).mean()
    # A segment that bulges far beyond its chord magnifies every error in its ends.
    bulge = np.mean(np.abs(places - 0.5) ** 2) * 0.02**2
    return float(length * (np.mean(np.abs(residuals) ** 2) + bulge + _SPACING * length**2))
