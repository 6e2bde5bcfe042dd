import math

import numpy as np
import pytest

from mrflearn.tasks.shape.geometry import scatter
from mrflearn.tasks.shape.graphs import Window, layout, windows_example
from mrflearn.tasks.shape.prior import losses


@pytest.mark.parametrize("points", [[2, 3, 4], [3, 4, 5, 6, 7, 8], [9, 10, 11, 0, 1, 2, 3]])
def test_a_window_has_the_energy_and_loss_of_the_whole_outline(scans, points):
    statistics, rng, points = scans.task.statistics, np.random.default_rng(0), np.array(points)
    canvas, prior = statistics.images.canvas(scans.train[0].image), statistics.prior
    evidence, truth = statistics.evidence(canvas.pixels), canvas.from_image(scans.train[0].truth)
    candidates = truth[:, None].repeat(4, axis=1)
    candidates[points[1:-1], 1:] += 5 * scatter(rng, len(points) - 2, 3)
    example = windows_example(prior, evidence, [Window(points, candidates, 1)] * 2, share=0.5)
    w, own = rng.random(len(scans.w)), rng.integers(1, 4, len(points), dtype=np.int32)
    labels = np.zeros(len(truth), int)
    labels[points] = own
    moved = candidates[range(len(truth)), labels][:, None]

    at, terms = layout(len(prior.triplets)), evidence.of_segments(candidates, 1)
    expected = terms[range(12), 4 * labels + np.roll(labels, -1)].sum(axis=0) @ w[at["boundary"][1]]
    expected += w[at["triplets"]] @ (prior.energies(moved) - prior.energies(truth[:, None]))
    graph, both = example.graph, np.tile(own, 2)
    assert graph.energy(both, w) - graph.energy(example.truth, w) == pytest.approx(expected, rel=1e-3)

    loss = sum(
        table[range(len(table)), graph.potentials[i].states(both)].sum()
        for i, table in example.clique_losses.items()
    )
    assert loss == pytest.approx(losses(truth, prior.triplets, moved).sum() / math.comb(11, 2), rel=1e-3)
    assert not example.node_weights.any()
