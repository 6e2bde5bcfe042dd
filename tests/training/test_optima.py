"""The default learner on ill-conditioned problems, and its second solvers."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize
from support.forked_ranks import on_ranks
from support.random_graphs import N_WEIGHTS, PAIRWISE
from support.references import REFERENCE, assert_reaches, random_examples, reference

import mrflearn
from mrflearn import Block, Example, Graph, LabelFeatures, NodeFeatures, PnPotts, Table, grid_edges, potts
from mrflearn.learning import coordinate_ascent, team
from mrflearn.learning.adaptive import Axes
from mrflearn.learning.loop import Trainer
from mrflearn.learning.options import TrainOptions
from mrflearn.potentials.messages import SPARSE
from mrflearn.potentials.unary import CandidateFeatures

HARD = sorted(path.name for path in REFERENCE.glob("graph-*"))


@pytest.fixture
def ascent(monkeypatch):
    """Coordinate ascent takes the place of the quadratic program, as on a large problem with many weights."""
    monkeypatch.setattr(team, "_QP_SECONDS", 0)
    monkeypatch.setattr(coordinate_ascent, "_FEWEST_WEIGHTS", 0)


def grid(seed, change=lambda features, costs: None):
    """Three noisy classes, with three features and a bias."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(3, size=16).repeat(3)
    features, costs = (
        np.column_stack([np.eye(3)[truth] + rng.normal(size=(48, 3)), np.ones(48)]),
        np.zeros((48, 3)),
    )
    change(features, costs)
    return Example(Graph(costs, [potts(grid_edges(8, 6), [12])], [NodeFeatures(features)]), truth)


def train(example, **options):
    return mrflearn.train([example], [Block("w", (13,))], **{"mu": 1} | options)


@pytest.mark.parametrize("case", [*HARD, "denoise-l1", "denoise-l2", "stereo-l2"])
def test_every_reference_ends_at_its_optimum_with_a_proof(case):
    trainer, optimum, _ = reference(case)
    history = list(trainer)
    assert trainer.stopped == "converged" and history[-1].gap <= 0.01
    # The stated optimum of graph-separable is itself 0.13% low.
    assert optimum * (1 - 1e-5) <= min(record.objective for record in history) <= optimum * 1.005


@pytest.mark.parametrize("case", ["graph-off-centre", "graph-far-off-centre", "graph-large-costs"])
def test_the_steps_alone_cope_with_offsets_and_huge_costs(case, steps_alone):
    assert_reaches(*reference(case), 0.01, to_the_end=True)


@pytest.mark.parametrize("seed", range(3))
def test_mixed_scales_and_an_outlier_are_solved(seed):
    def spoil(features, costs):
        features *= [1e-4, 1, 1e4, 1]
        features[5, 1] = 1e8

    assert train(grid(seed, spoil)).history[-1].gap <= 0.001


@pytest.mark.parametrize("seed", range(3))
def test_an_offset_on_the_costs_changes_nothing(seed):
    example, costs = grid(seed), np.random.default_rng(seed).random((48, 3))
    plain, moved = (
        train(replace(example, graph=replace(example.graph, costs=c))) for c in (costs, costs + 1e7)
    )
    assert moved.objective == pytest.approx(plain.objective, rel=0.001)


@pytest.mark.parametrize(("seed", "kind"), list(enumerate([*PAIRWISE, "pn-potts"])))
def test_the_quadratic_program_has_the_optimum_that_the_slaves_approach(seed, kind, steps_alone):
    regularizer = "l1" if seed % 2 else "l2"
    blocks = [Block("free", (2,)), Block("rest", (N_WEIGHTS - 2,), "nonnegative")]
    options = {"mu": 1, "regularizer": regularizer, "clique_loss": 0.3}
    examples = random_examples(seed, kind, count=1)
    best = mrflearn.train(examples, blocks, tolerance=0, epochs=150, **options).objective
    found = mrflearn.train(examples, blocks, method="qp", **options)
    assert found.history[-1].lower_bound == pytest.approx(found.objective, rel=1e-5)
    assert found.objective * (1 - 1e-5) <= best <= found.objective * 1.02


def test_the_quadratic_program_keeps_the_exact_zeros_of_l1():
    def add_noise(features, costs):
        features[:, 2] *= 0.01

    result = train(grid(0, add_noise), regularizer="l1", tolerance=1e-6)
    assert result.history[-1].gap <= 1e-5
    assert result.w.any() and not result.w[2:12:4].any()


@pytest.mark.parametrize(
    ("norm", "constraint"), list(itertools.product(["l2", "l1"], ["none", "nonnegative"]))
)
def test_the_prox_along_turned_axes_is_as_good_as_a_general_solver(norm, constraint):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(50, 1, 3)) + 0.1 * rng.normal(size=(50, 4, 3))
    example = Example(Graph(np.zeros((50, 3)), [], [LabelFeatures(features)]), rng.integers(3, size=50))
    problem = Trainer([example], [Block("w", (4,), constraint)], TrainOptions(mu=1, regularizer=norm)).problem
    axes = Axes(problem)
    assert axes.rotations
    for target, steps in zip(2 * rng.normal(size=(8, 4)), rng.uniform(0.1, 2, (8, 4)), strict=True):

        def cost(w, target=target, steps=steps):
            return problem.regularizer.value(w) + np.sum((axes.weights(w) - target) ** 2 / (2 * steps))

        w, least = axes.prox(target, steps), 0 if constraint == "nonnegative" else -np.inf
        assert w.min() >= least
        assert cost(w) <= minimize(cost, np.ones(4), method="SLSQP", bounds=[(least, np.inf)] * 4).fun + 1e-6


@pytest.mark.parametrize("case", ["denoise-l2", "graph-dense", "graph-large-costs"])
def test_coordinate_ascent_proves_a_gap_from_below(case, ascent):
    trainer, least, most = reference(case, gap=0.005, epochs=200)
    assert_reaches(trainer, least, most, 0.005, to_the_end=True)
    assert trainer.stopped == "gap"
    assert 0.9 * least <= trainer.history[-1].lower_bound <= most * (1 + 1e-5)


def test_coordinate_ascent_takes_monotone_weights_and_graphs_of_differing_layouts(ascent):
    blocks = [Block("falling", (4,), "decreasing"), Block("rest", (N_WEIGHTS - 4,))]
    examples = [*random_examples(0, "potts", labels=4), *random_examples(1, "table", labels=2)]
    examples.append(Example(Graph(np.eye(3)), np.arange(3)))
    last = mrflearn.train(examples, blocks, mu=1, gap=0.002, epochs=60).history[-1]
    optimum = mrflearn.train(examples, blocks, mu=1, method="qp").objective
    assert 0.99 * optimum <= last.lower_bound <= optimum <= last.best_objective * (1 + 1e-6)


def test_coordinate_ascent_resumes_exactly(ascent):
    unbroken, first, second = (reference("graph-dense", epochs=16, tolerance=0)[0] for _ in range(3))
    list(unbroken)
    list(itertools.islice(first, 14))
    second.restore(first.state())
    list(second)
    assert second.state()["solver.w"].any()
    np.testing.assert_array_equal(second.state()["solver.w"], unbroken.state()["solver.w"])
    np.testing.assert_array_equal(np.array(second.history)[:, 2:], np.array(unbroken.history)[:, 2:])


@pytest.mark.parametrize("by_ascent", [False, True])
def test_latent_rounds_and_second_solvers_give_one_answer_on_any_ranks(by_ascent, request):
    if by_ascent:
        request.getfixturevalue("ascent")
    examples = [grid(seed) for seed in range(5)]
    for example in examples:
        example.truth[1::3] = -1

    def learn(comm):
        options = TrainOptions(rounds=2, tolerance=0, epochs=36 if by_ascent else 62)
        trainer = Trainer(examples[comm.rank :: comm.size], [Block("w", (13,))], options, comm)
        list(trainer)
        assert trainer.problem.latent and "solver" in trainer.state()["members"]
        return trainer.w

    [alone], several = on_ranks(1, learn), on_ranks(3, learn)
    np.testing.assert_allclose(several, [alone] * 3, atol=1e-6)


def test_the_quadratic_program_takes_ragged_cliques_and_candidates(steps_alone):
    rng = np.random.default_rng(0)
    cliques = PnPotts([[0, 1, 2], [2, 3, -1], [3, 4, 5], [5, -1, -1]], [0, 1, 2, 3])
    unary = CandidateFeatures(
        rng.normal(size=(6, 2, 3)), 4, candidates=rng.integers(4, size=(6, 3)), classes=4
    )
    graphs = Graph(rng.normal(size=(6, 3)), [cliques]), Graph(rng.normal(size=(6, 3)), [], [unary])
    examples = [Example(graph, rng.integers(3, size=6)) for graph in graphs]
    exact, steps = (mrflearn.train(examples, [Block("w", (12,))], mu=1, method=m) for m in ("qp", "adaptive"))
    assert exact.history[-1].gap < 1e-6
    assert exact.objective * (1 - 1e-5) <= steps.objective <= exact.objective * 1.01


def test_edge_features_that_are_mostly_zero_give_the_same_energies():
    rng, chain = np.random.default_rng(0), np.column_stack([np.arange(4), np.arange(1, 5)])
    features = rng.normal(size=(4, 8)) * (rng.permuted(np.tile(np.arange(8), (4, 1)), axis=1) < 3)
    index, w = np.arange(144).reshape(2, 9, 8), rng.normal(size=144)
    potential = Table(chain, index, features, [0, 1, 1, 0], shape=(3, 3))
    graph = Graph(rng.normal(size=(5, 3)), [potential])
    assert potential.edge_costs(w, 3).kind == SPARSE
    least = min(graph.energy(np.array(x), w) for x in itertools.product(range(3), repeat=5))
    solution = mrflearn.predict(graph, w)
    assert [solution.energy, solution.lower_bound] == pytest.approx([least] * 2, abs=1e-4)
