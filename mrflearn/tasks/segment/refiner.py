"""The default energy for scores: each pixel in doubt takes the best of its few candidates.

A candidate costs `trust · evidence + appearance[class] · look`. All classes share the trust, so it serves any
number of them in any order. The evidence is filtered along the image's edges, which does the work of edges.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from mrflearn.graph import Graph
from mrflearn.inference.options import InferOptions
from mrflearn.kernels.simd import padded
from mrflearn.learning.losses import UNKNOWN, Example
from mrflearn.learning.regularizers import Block
from mrflearn.potentials.unary import CandidateFeatures, LabelFeatures, UnaryFeatures
from mrflearn.runtime import threads
from mrflearn.runtime.errors import InputError
from mrflearn.tasks.base import AnyTask, Prediction, Region, Size, spread
from mrflearn.tasks.calibration import fit_temperature, probabilities
from mrflearn.tasks.classes import confusion_matrix, ious
from mrflearn.tasks.grid import Tile, tiles
from mrflearn.tasks.pictures import MAX_NAMES, Panel
from mrflearn.tasks.segment import cells
from mrflearn.tasks.segment.doubt import CANDIDATES, Doubt, Survey, appearance_names, evidence_names
from mrflearn.tasks.segment.measures import LEAD, REGIMES, Regime, gaps
from mrflearn.tasks.segment.scene import Scene
from mrflearn.tasks.segment.task import Form, SegmentOptions, SegmentTask, form_of

if TYPE_CHECKING:
    from mrflearn.tasks.segment.field import RandomField

SHIPPED = Path(__file__).parents[2] / "shipped" / "refine.npz"

# The pixels in doubt that are enough to learn from, in all and from one sample.
_NODES, _LEAST_NODES = 100_000, 500
# The pixels of a sample are so alike that together they count as this many independent ones, if its doubt
# covers this many patches as wide as the scores' stride.
_INDEPENDENT, _PATCHES = 4.0, 400
# To aim at mIoU and Dice, a pixel counts by 1 / its class's IoU, down to this IoU. Shared weights cannot
# favour a class, so there it counts by its class's share of the doubt, to this power.
_LEAST_IOU, _RARITY = 0.5, -0.25
# How far a class's own weights may stray from 0, where the shared ones may stray by 1 from their start.
_OWN_SCALE = 0.25
# Likelihood favours large regions, so the shared weights come to erase small classes, unless there are these
# samples from which the classes learn their own. With fewer, a class that has less than this share of a
# sample's doubt counts for more, by a power of its shortfall. With fewer still, shared weights stray less.
_SAMPLES_FOR_OWN, _RARE, _RARE_POWER, _SAMPLES_FOR_SHARED = 24, 0.1, 0.75, 6
# The network's own temperature is believed, unless that of its boundaries is further off than this factor.
_BELIEVED = 2.0
_CALIBRATION_SAMPLES = 12
_BLENDS = (0.0, 0.25, 0.5, 0.75)


@dataclass(frozen=True, kw_only=True)
class RefinerStatistics(Form):
    CALIBRATED = ("temperature", "blend")

    centre: np.ndarray  # The trust of all regimes that training started from, and was drawn towards.
    samples: int  # The size of the training set.
    blend: float = 0.5  # The model's share in the probabilities. The rest is the scores'.

    @property
    def nodes(self) -> int:
        """How many pixels each training sample gives."""
        return max(_NODES // self.samples, _LEAST_NODES)


class _Nodes(NamedTuple):
    """Some pixels in doubt, whose true class is among their candidates."""

    evidence: np.ndarray  # [n, F, K]
    looks: np.ndarray  # [n, G]
    candidates: np.ndarray  # [n, K]
    allowed: np.ndarray  # [n, K]
    truth: np.ndarray  # [n]: the class.

    def is_true(self) -> np.ndarray:
        """bool [n, K]."""
        return (self.candidates == self.truth[:, None]) & self.allowed


class Refiner(SegmentTask[RefinerStatistics]):
    statistics_type = RefinerStatistics
    needs_every_class = False

    def __init__(self, options: SegmentOptions, statistics: RefinerStatistics | None = None) -> None:
        if options.max_size:
            raise InputError(
                "model.max_size is for the grid energy. These weights work in tiles, at any size, so "
                "leave it out."
            )
        super().__init__(options, statistics)

    @classmethod
    def variant(cls, options: SegmentOptions, fitted: Mapping[str, np.ndarray]) -> type[AnyTask]:
        is_grid = "centre" not in fitted if fitted else options.energy == "grid" or options.grid_keys
        return _random_field() if is_grid else cls

    @classmethod
    def prepare(cls, options: SegmentOptions, samples: Sequence[Scene]) -> AnyTask:
        form, shapes = form_of(options, samples)
        if not form.scores:
            return _random_field().fitted_to(options, samples, form, shapes)
        if options.start == "scores":
            centre = np.concatenate([0.5 * np.eye(len(evidence_names(regime)))[0] for regime in REGIMES])
        else:
            with np.load(SHIPPED) as shipped:
                centre = shipped["w"]
        # Logits are measured anew in each sample, so any scale of them will do.
        form = Form() if options.shared else replace(form, spread=None)
        return cls(options, RefinerStatistics(**vars(form), centre=centre, samples=len(samples)))

    @property
    def appearance(self) -> list[str]:
        form = self.statistics
        return [] if self.options.shared else appearance_names(form.channels, form.dimensions)

    def blocks(self) -> list[Block]:
        ends = np.cumsum([len(evidence_names(regime)) for regime in REGIMES])
        centres = zip(REGIMES, np.split(self.statistics.centre, ends[:-1]), strict=True)
        freedom = 1.0 if self.options.start == "scores" else self.statistics.samples / _SAMPLES_FOR_SHARED
        blocks = [Block(r.name, c.shape, centre=c, scale=min(freedom, 1.0)) for r, c in centres]
        own = Block("appearance", (self.statistics.labels, len(self.appearance)), scale=_OWN_SCALE)
        return [*blocks, own] if self.appearance else blocks

    def size(self, sample: Scene) -> Size:
        assert sample.scores is not None
        pixels, labels = math.prod(sample.shape), max(sample.scores.shape[-1], self.statistics.labels)
        nodes = min(pixels, self.statistics.nodes)
        features = max(len(evidence_names(regime)) for regime in REGIMES) + len(self.appearance)
        scores = sample.scores[..., 0].size
        whole = sample.image.nbytes + 4 * labels * scores + pixels * (12 * sample.image.shape[-1] + 24)
        # A tile, with its margin, has up to a million pixels, and seldom more than a few dozen classes.
        tile = min(pixels, 2**20) * (300 + 16 * min(padded(labels), 32)) + min(scores, 2**20) * 4 * labels
        answer = 4 * (labels + 1) * pixels * self.options.confidence
        return Size(
            nodes,
            CANDIDATES,
            places=0,
            graph_bytes=4 * CANDIDATES * (features + 2) * nodes,
            prediction_bytes=whole + tile * min(threads.count(), -(-pixels // 2**19)) + answer,
            building_bytes=whole + tile,
        )

    def hard_examples(self, sample: Scene) -> np.ndarray:
        found = self._in_doubt(self._survey(sample))
        return found if found.any() else self._truth(sample) != UNKNOWN

    def examples(self, sample: Scene, regions: Sequence[Region] | None = None) -> Iterable[Example]:
        survey, truth = self._survey(sample), self._truth(sample)
        if truth.max() == UNKNOWN:
            return []
        nodes, doubtful = self._nodes(survey, regions)
        importance = np.append(self._importance(survey, truth, nodes.truth, doubtful), 1e-3)
        # One more node has no choice, so that scores which leave no doubt still make a training set.
        nodes = _Nodes(*(np.pad(part, [(0, 1)] + [(0, 0)] * (part.ndim - 1)) for part in nodes))
        nodes.truth[-1] = nodes.candidates[-1, 0] = truth.max()
        nodes.allowed[-1, 0] = True
        graph = self._graph(survey.measured.regime, nodes)
        return [Example(graph, nodes.is_true().argmax(axis=1), classes=nodes.truth, importance=importance)]

    def predict(self, sample: Scene, w: np.ndarray, options: InferOptions) -> Prediction:
        survey, labels = self._survey(sample), np.empty(sample.shape, np.int16)
        shares = np.zeros((*sample.shape, survey.scores.shape[-1] * self.options.confidence), np.float32)

        def solve(tile: Tile) -> tuple[int, float]:
            costs = self._costs(doubt := Doubt(survey, tile), w)
            chosen = np.arange(0, costs.size, CANDIDATES) + costs.argmin(axis=1)
            labels[doubt.region] = doubt.labels
            labels[doubt.pixels] = doubt.candidates.take(chosen)
            if shares.size:
                shares[doubt.region] = self._probabilities(doubt, costs)
            return len(doubt), float(costs.take(chosen).sum(dtype=float))

        doubts, energies = zip(*threads.each(solve, survey.tiles()), strict=True)
        if sample.known is not None:
            np.copyto(labels, sample.known, where=sample.known != UNKNOWN)
        energy = math.fsum(energies)
        figures = {"energy": energy, "lower_bound": energy, "in_doubt": sum(doubts) / labels.size}
        return Prediction(labels, figures, _agreeing(shares, labels, sample.known) if shares.size else {})

    def describe(self, figures: Sequence[Mapping[str, float]]) -> str:
        shares = [own["in_doubt"] for own in figures if "in_doubt" in own]
        return f"The scores left {np.mean(shares):.0%} of the pixels in doubt." if shares else ""

    def calibrate(self, samples: Sequence[Scene], w: np.ndarray, options: InferOptions) -> Self:
        """Weights that aim at mIoU flatter rare classes, so the scores keep a share in the probabilities."""

        def beliefs(i: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            survey = self._survey(samples[i])
            (nodes, _), sureness = self._nodes(survey, None), _sureness(survey)
            costs = self._graph(survey.measured.regime, nodes).unary(w)[:, :CANDIDATES]
            given = _beliefs(nodes.evidence[:, 0], nodes.allowed, sureness)
            return _beliefs(costs, nodes.allowed, min(sureness, 1)), given, nodes.is_true().argmax(axis=1)

        chosen = spread(len(samples), _CALIBRATION_SAMPLES * (10 if self.options.shared else 1))
        ours, given, truth = map(np.concatenate, zip(*threads.each(beliefs, chosen), strict=True))
        if not len(truth):
            return self
        temperature, true = fit_temperature(ours, truth), (np.arange(len(truth)), truth)
        ours, given = probabilities(ours, temperature)[true], probabilities(given, 1)[true]
        blend = max(_BLENDS, key=lambda share: np.log(share * ours + (1 - share) * given).sum(dtype=float))
        return self.having(temperature=temperature, blend=blend)

    def _panels(self, learned: dict[str, np.ndarray], names: Sequence[str]) -> list[Panel]:
        """The trust that training moved most, and the classes that it gave most weights of their own."""
        moves = {block.name: np.abs(learned[block.name] - block.centre).max() for block in self.blocks()}
        regime = max(REGIMES, key=lambda regime: moves[regime.name])
        trust = np.column_stack([self.blocks()[REGIMES.index(regime)].centre, learned[regime.name]])
        panels = [Panel(f"Trust, with {regime.name}", trust, evidence_names(regime), ["start", "learned"])]
        if self.appearance:
            own = learned["appearance"]
            shown = np.sort(np.argsort(-np.abs(own).max(axis=1))[:MAX_NAMES])
            panels.append(Panel("Cost of each class", own[shown], [names[i] for i in shown], self.appearance))
        return panels

    def _importance(
        self, survey: Survey, truth: np.ndarray, classes: np.ndarray, doubtful: int
    ) -> np.ndarray:
        """How much each of a sample's nodes counts, given their true `classes`."""
        if not len(classes):
            return np.zeros(0)
        shares = np.bincount(classes)[classes] / len(classes) + 0.002
        if self.options.shared:  # Each sample counts alike, since a mix has large and small ones.
            weights, total = shares**_RARITY, _INDEPENDENT
        else:
            # A missed pixel lowers its class's IoU 1 / IoU times as much as a false one does.
            best = cells.nearest(survey.measured.best, truth.shape)
            weights = 1 / np.maximum(ious(confusion_matrix(truth, best, 2))[classes], _LEAST_IOU)
            power = _RARE_POWER * max(1 - self.statistics.samples / _SAMPLES_FOR_OWN, 0)
            weights *= np.maximum(_RARE / shares, 1) ** power
            patches = doubtful / max(survey.measured.stride, 1) ** truth.ndim
            total = _INDEPENDENT * math.sqrt(patches / _PATCHES)
        return weights * (total / weights.sum())

    def _survey(self, sample: Scene) -> Survey:
        is_picture = bool(sample.white) and self.options.intensity != "relative"
        return Survey(self._seen(sample), is_picture if self.options.shared else self.statistics.colour)

    def _costs(self, doubt: Doubt, w: np.ndarray) -> np.ndarray:
        """[n, K]. Upsampling is linear, so the cells' evidence is summed first."""
        if not len(doubt):
            return np.empty((0, CANDIDATES), np.float32)
        trust = w[self.positions[doubt.survey.measured.regime.name]].tolist()
        total: Any = 0.0
        for own, logs in zip(trust[2:], doubt.cell_evidence(), strict=True):
            total -= np.multiply(logs, own, out=logs)
        if self.appearance:
            table = w[self.positions["appearance"]][doubt.classes].astype(np.float32)
            total[:, : len(table)] += doubt.appearance() @ table.T
        first, second = doubt.pixel_evidence()
        return np.where(doubt.allowed, trust[0] * first + trust[1] * second + doubt.upsampled(total), np.inf)

    def _probabilities(self, doubt: Doubt, costs: np.ndarray) -> np.ndarray:
        """Those of the scores, with the part that falls to a pixel's candidates shared out anew."""
        survey, measured, sample = doubt.survey, doubt.survey.measured, doubt.survey.sample
        temperature, most = measured.temperature / _sureness(survey), LEAD if sample.hard else 30
        shares = cells.interpolated(
            measured.logits, measured.scale, doubt.region, lambda logits: -gaps(logits, temperature, most)
        )
        np.exp(shares, out=shares)
        if survey.limit:
            shares *= gaps(cells.nearest(survey.scores, sample.shape, doubt.region)) < survey.limit
        shares /= np.einsum("...l->...", shares)[..., None]
        pixel, slot = np.nonzero(doubt.allowed)
        entries = (*(at[pixel] for at in doubt.places), doubt.candidates[pixel, slot])
        given, blend = shares[entries], self.statistics.blend
        beliefs = _beliefs(costs, doubt.allowed, min(_sureness(survey), 1))
        ours = probabilities(beliefs, self.statistics.temperature)[pixel, slot]
        shares[entries] = (1 - blend) * given + blend * ours * np.bincount(pixel, given)[pixel]
        return shares

    def _in_doubt(self, survey: Survey) -> np.ndarray:
        """bool [*shape]: the pixels of known truth at which the weights have a say."""
        found = np.zeros(survey.sample.shape, bool)
        for tile in survey.tiles():
            found[Doubt(survey, tile).pixels] = True
        return found & (self._truth(survey.sample) != UNKNOWN)

    def _nodes(self, survey: Survey, regions: Sequence[Region] | None) -> tuple[_Nodes, int]:
        """Some of the pixels in doubt, and how many there are."""
        found, truth = self._in_doubt(survey), self._truth(survey.sample)
        wanted = np.zeros(found.shape, bool)
        for region in regions or ():
            wanted[region] = found[region]
        among = np.flatnonzero(found if regions is None else wanted)
        count, wanted[...] = min(len(among), self.statistics.nodes), False
        wanted.flat[np.random.default_rng(0).choice(among, count, replace=False)] = True
        parts = (self._nodes_in(Doubt(survey, tile, wanted), truth) for tile in survey.tiles())
        nodes = _Nodes(*map(np.concatenate, zip(*parts, strict=True)))
        useful = nodes.is_true().any(axis=1)
        return _Nodes(*(part[useful] for part in nodes)), len(among)

    def _nodes_in(self, doubt: Doubt, truth: np.ndarray) -> _Nodes:
        names = evidence_names(doubt.survey.measured.regime)
        evidence = np.empty((len(doubt), len(names), CANDIDATES), np.float32)
        looks = np.empty((len(doubt), len(self.appearance)), np.float32)
        if len(doubt):
            costs = [*doubt.pixel_evidence(), *(-doubt.upsampled(logs) for logs in doubt.cell_evidence())]
            evidence[...] = np.stack(costs, axis=1)
            evidence -= evidence[..., :1].copy()  # What all candidates have in common cancels.
        if looks.size:
            table, columns = doubt.appearance(), np.arange(padded(looks.shape[1], CANDIDATES))
            groups = columns.clip(max=looks.shape[1] - 1).reshape(-1, CANDIDATES)
            looks[...] = np.hstack([doubt.upsampled(table, group) for group in groups])[:, : looks.shape[1]]
        return _Nodes(evidence, looks, doubt.candidates, doubt.allowed, truth[doubt.pixels])

    def _graph(self, regime: Regime, nodes: _Nodes) -> Graph:
        unaries: list[UnaryFeatures] = [LabelFeatures(nodes.evidence, self.positions[regime.name][0])]
        if self.appearance:
            looks, labels = np.repeat(nodes.looks[..., None], CANDIDATES, axis=2), self.statistics.labels
            offset = self.positions["appearance"][0, 0]
            unaries.append(CandidateFeatures(looks, offset, candidates=nodes.candidates, classes=labels))
        return Graph(np.where(nodes.allowed, np.float32(0), np.float32(np.inf)), [], unaries)


def _random_field() -> "type[RandomField]":
    """The other energy is imported only when it is used, since `refine` should start without the solvers."""
    from mrflearn.tasks.segment.field import RandomField

    return RandomField


def _beliefs(costs: np.ndarray, allowed: np.ndarray, factor: float) -> np.ndarray:
    costs = np.where(allowed, costs * np.float32(factor), np.inf)
    return costs - costs.min(axis=1, keepdims=True)


def _sureness(survey: Survey) -> float:
    """The factor from costs in the model's units to the network's own, as far as those are believed.

    Below 1 it also applies to the model: a network less sure than its boundaries look may have its reasons.
    """
    return min(max(survey.measured.temperature, 1 / _BELIEVED), _BELIEVED)


def _agreeing(shares: np.ndarray, labels: np.ndarray, known: np.ndarray | None) -> dict[str, np.ndarray]:
    """The extras of a prediction. Where another class is likelier than the label, the two meet half way."""
    confidence = np.empty(labels.shape, np.float32)
    for tile in tiles(labels.shape, 2 ** (18 // labels.ndim), 0):
        part, chosen = shares[tile.inner], labels[tile.inner][..., None]
        if known is not None:
            fixed = known[tile.inner] != UNKNOWN
            part[fixed] = chosen[fixed] == np.arange(part.shape[-1])
        at = np.nonzero(part.argmax(axis=-1) != chosen[..., 0])
        rows, own = part[at], chosen[at][:, 0]
        each = np.arange(len(rows))
        # The level to which the likelier classes come down as the label comes up.
        ranked = -np.sort(-rows, axis=1)
        means = (rows[each, own][:, None] + ranked.cumsum(axis=1)) / np.arange(2, rows.shape[1] + 2)
        level = means.max(axis=1, initial=0)
        rows = np.minimum(rows, level[:, None])
        rows[each, own] = level * 1.000001
        part[at] = rows
        confidence[tile.inner] = np.take_along_axis(part, chosen, -1)[..., 0]
    return {"probabilities": shares, "confidence": confidence}
