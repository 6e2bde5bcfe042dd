"""The energy Σ (trust · evidence + appearance) + Σ compatibility · contrast − Σ rewards of even regions."""

import math
from collections.abc import Iterable, Mapping

import numpy as np

from mrflearn.graph import Graph
from mrflearn.kernels.simd import padded
from mrflearn.learning.regularizers import Block, positions
from mrflearn.potentials import Potential, potts
from mrflearn.potentials.unary import LabelFeatures, NodeFeatures, UnaryFeatures
from mrflearn.tasks import classes
from mrflearn.tasks.base import Size
from mrflearn.tasks.bridge import GridBridge
from mrflearn.tasks.grid import Grid
from mrflearn.tasks.segment import cliques, cues, scores
from mrflearn.tasks.segment.cells import cell_grid
from mrflearn.tasks.segment.checks import check_scene
from mrflearn.tasks.segment.guide import Guide, appearance_names
from mrflearn.tasks.segment.options import SegmentOptions
from mrflearn.tasks.segment.patches import Patches
from mrflearn.tasks.segment.scene import Scene

# The cues' windows are fixed in cells, and see too little of an image that has many more.
CUE_SIZE = 128
CUE_REACH = 5
# Beyond this many classes, a cost for each pair is slow and has too little data.
MOST_PAIRED = 16
# What weights of version 1 leave unsaid.
_UNSTATED = {"dimensions": 2, "channels": 3, "colour": True, "temperature": 1.0, "widths": [], "caution": 1.0}


class SegmentEnergy(GridBridge[SegmentOptions, Scene]):
    """The weights and the graphs. `facts` are the fitted arrays, completed for weights of version 1."""

    options_type = SegmentOptions

    def __init__(self, options: SegmentOptions, fitted: Mapping[str, np.ndarray] | None = None) -> None:
        super().__init__(options, fitted)
        self.facts = {name: np.array(value) for name, value in _UNSTATED.items()} | self.fitted

    @property
    def labels(self) -> int:
        return int(self.facts["labels"])

    @property
    def widths(self) -> list[float]:
        """Of the filters. There are none without scores."""
        return self.facts["widths"].tolist()

    @property
    def caution(self) -> float:
        """A factor on the features of weights that belong to a class, which makes μ weigh more on those."""
        return float(self.facts["caution"])

    @property
    def evidence(self) -> list[str]:
        if self.widths:
            return scores.evidence_names(self.widths)
        return ["scores"] if self.facts["scores"] else list(cues.cues_for(int(self.facts["channels"])))

    @property
    def appearance(self) -> list[str]:
        form = (self.facts[name].item() for name in ("channels", "dimensions", "colour"))
        return appearance_names(*form) if self.widths else []

    @property
    def pairwise(self) -> classes.Pairwise:
        is_paired = self.widths and 2 < self.labels <= MOST_PAIRED and self.options.constraint == "none"
        return self.options.pairwise or ("symmetric" if is_paired else "potts")

    @property
    def reach(self) -> int:
        default = 0 if self.facts["scores"] else CUE_REACH
        return default if self.options.reach is None else self.options.reach

    def blocks(self) -> list[Block]:
        options, labels = self.options, self.labels
        pairwise = classes.pairwise_shape(self.pairwise, labels, len(cliques.EDGE_FEATURES))
        rewards = (len(options.superpixels), labels, len(cliques.SUPERPIXEL_FEATURES))
        blocks = [
            Block("trust", (len(self.evidence),)),
            Block("bias", (labels,)),
            Block("appearance", (labels, len(self.appearance))),
            Block("pairwise", pairwise, options.constraint),
            Block("distant", (len(cliques.DISTANT_FEATURES) if self.reach else 0,), "nonnegative"),
            Block("superpixels", rewards, options.constraint),
        ]
        return [block for block in blocks if block.size]

    def validate(self, sample: Scene) -> None:
        check_scene(sample, self.facts)

    def cells(self, sample: Scene) -> tuple[int, ...]:
        return cell_grid(sample.shape, self.options.max_size or (None if self.facts["scores"] else CUE_SIZE))

    def size(self, sample: Scene) -> Size:
        grid, labels = self._grid(self.cells(sample), sample.spacing), self.labels
        features = (4 * len(self.evidence) + 1) * labels + 4 * len(self.appearance) + 4
        size = grid.size(labels, features + 12 * len(grid.offsets))
        places = size.nodes * (len(self.options.superpixels) + 2 * len(grid.shape) * bool(self.reach))
        size = size._replace(places=size.places + places, graph_bytes=size.graph_bytes + 12 * places)
        # The sample, and a few copies of its scores at full size.
        reading = math.prod(sample.shape) * (16 * labels + 16 * sample.image.shape[-1] + 32)
        row, edges = 4 * padded(labels), size.places // 2
        filtering = size.nodes * (5 * row + 8 * len(self.appearance) + 64) + 16 * edges
        messages = size.nodes * (2 * row + 4 * len(self.appearance) + 64) + edges * (2 * row + 48)
        if not self.widths:  # Each source of evidence is held, first alone and then with the others.
            filtering, messages = 2 * size.graph_bytes + 256 * size.nodes, messages + size.graph_bytes
        return size._replace(
            building_bytes=reading + filtering, prediction_bytes=reading + max(filtering, messages)
        )

    def graph(self, sample: Scene) -> Graph:
        return self._graph(sample, self._guide(sample), Patches.of(self.cells(sample)))

    def graph_at(self, sample: Scene, w: np.ndarray) -> Graph:
        """The graph for these weights alone. Summing up the filtered scores saves most of the memory."""
        if not self.widths:
            return self.graph(sample)
        guide, at = self._guide(sample), positions(self.blocks())
        costs = np.zeros((math.prod(guide.shape), self.labels), np.float32)
        for trust, plane in zip(w[at["trust"]].tolist(), self._evidence(sample, guide), strict=True):
            costs += trust * plane
        whole = Patches.of(guide.shape)
        return Graph(costs, self._potentials(guide, whole), self._looks(guide, whole))

    def _guide(self, sample: Scene) -> Guide:
        self.validate(sample)
        return Guide.of(sample, self.cells(sample), bool(self.facts["colour"]))

    def _grid(self, shape: tuple[int, ...], spacing: tuple[float, ...] | None) -> Grid:
        return Grid(shape, self.options.neighbours, spacing)

    def _evidence(self, sample: Scene, guide: Guide) -> Iterable[np.ndarray]:
        """float32 [N, L] for each name in `evidence`."""
        if self.widths:
            return scores.filtered_costs(sample, guide, self.widths, self.facts)
        if self.facts["scores"]:
            return [scores.plain_costs(sample, guide.shape, self.facts)]
        return cues.cue_costs(guide.values, self.facts)

    def _graph(self, sample: Scene, guide: Guide, patches: Patches) -> Graph:
        trust, nodes = positions(self.blocks())["trust"], patches.nodes.size
        evidence = np.empty((nodes, len(trust), self.labels), np.float32)
        for k, plane in enumerate(self._evidence(sample, guide)):
            evidence[:, k] = patches.take(plane)
        unaries = [LabelFeatures(evidence, trust[0]), *self._looks(guide, patches)]
        return Graph(np.zeros((nodes, self.labels), np.uint8), self._potentials(guide, patches), unaries)

    def _looks(self, guide: Guide, patches: Patches) -> list[UnaryFeatures]:
        """The bias and the appearance."""
        at = positions(self.blocks())
        bias = NodeFeatures(np.full((patches.nodes.size, 1), self.caution, np.float32), at["bias"][0])
        return (
            [bias, NodeFeatures(self.caution * patches.take(guide.appearance()), at["appearance"][0, 0])]
            if self.widths
            else [bias]
        )

    def _potentials(self, guide: Guide, patches: Patches) -> list[Potential]:
        at, grid = positions(self.blocks()), self._grid(guide.shape, guide.spacing)
        pairs, features = cliques.edges(patches, grid, guide.values, [*cliques.EDGE_FEATURES.values()])
        features *= 1 if self.pairwise == "potts" else self.caution
        potentials = [classes.edge_potential(self.pairwise, self.labels, at["pairwise"], pairs, features)]
        if self.reach:
            grid = Grid(guide.shape, None, guide.spacing, self.reach)
            pairs, features = cliques.edges(patches, grid, guide.values, [*cliques.DISTANT_FEATURES.values()])
            potentials.append(potts(pairs, at["distant"], features=features))
        for layer, width in enumerate(self.options.superpixels):
            regions = cliques.superpixels(patches, guide.values, width, guide.spacing)
            potentials.append(classes.clique_rewards(at["superpixels"][layer], *regions))
        return potentials
