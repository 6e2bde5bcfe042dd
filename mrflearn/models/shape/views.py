"""Training examples. In each, the true outline has to beat a few random displacements of every point."""

import zlib
from collections.abc import Iterator

import numpy as np

from mrflearn.graph import Graph
from mrflearn.losses import Example
from mrflearn.models.shape.cliques import LEVELS, boundary, layout
from mrflearn.models.shape.geometry import radius, scatter
from mrflearn.models.shape.knowledge import Knowledge
from mrflearn.models.shape.prior import losses
from mrflearn.models.shape.profiles import SPACINGS
from mrflearn.models.shape.samples import Sample
from mrflearn.potentials import Table
from mrflearn.potentials.base import NONE

# Few labels keep the tables small, and leave the relaxation little room to please each triplet separately.
LABELS = 3
# About this many examples are made whatever the number of images, and they always weigh this many in all,
# so that one μ suits every training set.
_EXAMPLES = 60
_JUDGES = 3
_HIDDEN_SHARE = 0.7
_REACH = 2.0
_SMOOTH = 1.0


def examples_per_image(knowledge: Knowledge) -> int:
    return LEVELS * max(1, round(_EXAMPLES / LEVELS / int(knowledge.images.total)))


def training_examples(knowledge: Knowledge, sample: Sample) -> Iterator[Example]:
    """An example at each level for each of several views of the image, most with a part hidden."""
    rng = np.random.default_rng(zlib.crc32(sample.name.encode(errors="replace")))
    prior, count = knowledge.prior, examples_per_image(knowledge)
    share = _EXAMPLES / (count * int(knowledge.images.total))
    canvas = knowledge.images.canvas(sample.image)
    truth = canvas.from_image(sample.truth[knowledge.outline.controls])
    index = np.broadcast_to(layout(prior)["triplets"][:, None, None], (len(prior.triplets), LABELS**3, 1))
    for _ in range(count // LEVELS):
        pixels = _hide(canvas.pixels, truth, rng) if rng.random() < _HIDDEN_SHARE else canvas.pixels
        evidence = knowledge.evidence(pixels)
        for level in range(LEVELS):
            candidates = _displace(truth, _REACH * SPACINGS[level], rng)
            energies = share * prior.energies(candidates)[:, :, None]
            triplets = Table(prior.triplets, index, energies, np.arange(len(index)), shape=(LABELS,) * 3)
            # The loss has cliques of its own. Inside the prior's, it would reward a tiny weight on each.
            judged = prior.triplets[rng.integers(len(index), size=_JUDGES * len(truth))]
            judges = Table(judged, np.full(LABELS**3, NONE), shape=(LABELS,) * 3)
            potentials = [judges, triplets, boundary(prior, evidence, candidates, level, share)]
            loss = losses(truth, judged, candidates) * (share / _JUDGES)
            graph = Graph(np.zeros(candidates.shape), potentials)
            yield Example(graph, np.zeros(len(truth), int), np.zeros(len(truth)), {0: loss})


def _displace(truth: np.ndarray, reach: float, rng: np.random.Generator) -> np.ndarray:
    """Candidates [K, LABELS]: the truth, then copies of it that are bent as a whole and jittered."""
    size = radius(truth)
    nearness = np.exp(-(np.abs((truth[:, None] - truth) / (0.7 * size)) ** 2))
    bends = nearness / np.linalg.norm(nearness, axis=1, keepdims=True) @ scatter(rng, len(truth), LABELS - 1)
    moves = reach * size * (_SMOOTH * bends + scatter(rng, len(truth), LABELS - 1)) / np.hypot(_SMOOTH, 1)
    return np.column_stack([truth, truth[:, None] + moves])


def _hide(pixels: np.ndarray, truth: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The canvas with a disc on the outline replaced by some other part of the image."""
    height, width = pixels.shape[1:]
    distances = np.abs(np.arange(width) + 1j * np.arange(height)[:, None] - rng.choice(truth))
    elsewhere = np.roll(pixels, rng.integers((height, width)), axis=(1, 2))
    return np.where(distances < rng.uniform(0.4, 0.9) * radius(truth), elsewhere, pixels)
