"""Every learner against known optima, and the loop that they run in."""

import itertools

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import logsumexp
from support.random_graphs import N_WEIGHTS, PAIRWISE, random_costs, random_potential
from support.references import assert_reaches, random_examples, reference

import mrflearn
from mrflearn import Block, Example, Graph, InputError, NodeFeatures
from mrflearn.learning.loop import Trainer
from mrflearn.learning.options import TrainOptions
from mrflearn.learning.team import METHODS
from mrflearn.runtime import threads
from mrflearn.slaves.relaxation import Relaxation

# The default learner has tests of its own.
ON_SMALL_CASES = {
    "subgradient": ["denoise-l2", "denoise-l1"],
    "incremental": ["denoise-l2"],
    "stochastic": ["denoise-l1"],
    "dlpw": ["denoise-l2"],
    "solved-subgradient": ["denoise-l1"],
    "cutting-planes": ["denoise-l2", "denoise-l1"],
    "coordinate-ascent": ["denoise-l2"],
}
QUICK = ("subgradient", "cutting-planes")
BLOCKS = [Block("w", (N_WEIGHTS,))]

pytestmark = pytest.mark.usefixtures("steps_alone")


@pytest.mark.parametrize(
    ("case", "decomposition"),
    [("denoise-l2", "single"), ("denoise-l1", "trees"), ("stereo-l2", "rows-columns")],
)
def test_the_default_steps_stop_by_themselves_at_the_optimum(case, decomposition):
    trainer, least, most = reference(case, decomposition=decomposition)
    assert_reaches(trainer, least, most, 0.005, to_the_end=True)
    assert trainer.stopped in ("converged", "settled")


@pytest.mark.parametrize("method", ON_SMALL_CASES)
def test_every_method_reaches_the_optimum(method):
    assert METHODS.keys() - ON_SMALL_CASES.keys() == {"adaptive", "likelihood", "qp"}
    for case in ON_SMALL_CASES[method]:
        assert_reaches(*reference(case, method=method), 0.005)


@pytest.mark.parametrize(
    "method",
    [pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK)) for name in ON_SMALL_CASES],
)
@pytest.mark.parametrize(("case", "within"), [("stereo-l2", 0.005), ("grid32", 0.01)])
def test_every_method_reaches_the_optimum_of_a_larger_case(method, case, within):
    assert_reaches(*reference(case, method=method), within)


def test_the_papers_steps_learn_unary_weights_too():
    truth = np.arange(36) // 12
    features = NodeFeatures(np.eye(3)[truth] + np.random.default_rng(0).normal(size=(36, 3)))
    graph = Graph(np.zeros((36, 3)), [mrflearn.potts(mrflearn.grid_edges(6, 6), [9])], [features])
    examples, blocks = [Example(graph, truth)], [Block("w", (10,))]
    optimum = mrflearn.train(examples, blocks, mu=5, method="qp").objective
    assert_reaches(
        Trainer(examples, blocks, TrainOptions(mu=5, method="subgradient")), optimum, optimum, 0.01
    )


@pytest.mark.parametrize("case", ["denoise-l2", "denoise-l1"])
def test_the_default_needs_only_minimisers(case, monkeypatch):
    monkeypatch.setattr(Relaxation, "can_average", False)
    assert_reaches(*reference(case), 0.005, to_the_end=True)


@pytest.mark.parametrize("case", ["denoise-l2", "grid32"])
def test_training_stops_on_a_proven_gap(case):
    trainer, least, most = reference(case, gap=0.005)
    assert_reaches(trainer, least, most, 0.005, to_the_end=True)
    assert trainer.stopped == "gap"
    assert trainer.history[-1].lower_bound >= 0.995 * least


@pytest.mark.parametrize(("seed", "kind"), list(enumerate(PAIRWISE)))
def test_the_bound_closes_on_random_pairwise_problems_from_below(seed, kind):
    options = TrainOptions(mu=5, clique_loss=0.3, tolerance=0.01, epochs=600)
    trainer = Trainer(random_examples(seed, kind), BLOCKS, options)
    list(trainer)
    optimum = mrflearn.train(
        random_examples(seed, kind), BLOCKS, mu=5, clique_loss=0.3, method="qp"
    ).objective
    assert 0.95 * optimum <= trainer.history[-1].lower_bound <= optimum * (1 + 1e-5)


@pytest.mark.parametrize(
    ("kind", "options"),
    [("pn-potts", {}), ("table", {"regularizer": "l1"}), ("table", {"decomposition": "loops"})],
)
def test_no_bound_is_claimed_where_there_is_none(kind, options):
    examples = random_examples(1, kind)
    history = mrflearn.train(examples, BLOCKS, epochs=60, tolerance=0, **options).history
    assert np.isnan([record.lower_bound for record in history]).all()
    with pytest.raises(InputError, match="needs a lower bound"):
        mrflearn.train(examples, BLOCKS, gap=0.01, **options)


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("pn-potts", {"method": "likelihood"}, "pairwise"),
        ("table", {"method": "cutting-planes", "mu": 0}, "mu > 0"),
        ("table", {"method": "likelihood", "class_weights": "balanced"}, "without edges"),
        ("table", {"method": "qp", "decomposition": "loops"}, "cut into cliques"),
        ("pn-potts", {"method": "coordinate-ascent"}, "pairwise"),
    ],
)
def test_a_method_that_does_not_fit_says_so_before_it_starts(kind, options, message):
    with pytest.raises(InputError, match=message):
        Trainer(random_examples(2, kind), BLOCKS, TrainOptions(**options))


@pytest.mark.parametrize(
    ("constraint", "method", "message"),
    [("nonnegative", "dlpw", "min-marginals"), ("none", "adaptive", "submodular")],
)
def test_graph_cuts_refuse_what_they_cannot_do(constraint, method, message):
    example = Example(
        Graph(np.zeros((4, 2)), [mrflearn.potts(mrflearn.grid_edges(2, 2), [0])]), np.zeros(4, int)
    )
    with pytest.raises(InputError, match=message):
        Trainer(
            [example], [Block("w", (1,), constraint)], TrainOptions(method=method, decomposition="graph-cut")
        )


def test_separable_data_without_a_penalty_stops_at_zero():
    features = np.random.default_rng(0).normal(size=(40, 2)).astype(np.float32)
    graph = Graph(np.zeros((40, 2), np.float32), [], [NodeFeatures(features, 0)])
    trainer = Trainer([Example(graph, features.argmax(axis=1))], [Block("w", (4,))], TrainOptions(mu=0))
    objectives = [record.objective for record in trainer]
    assert trainer.stopped == "converged" and objectives[-1] == 0 and min(objectives[:-1]) > 0


def test_a_warm_start_reaches_the_same_optimum():
    trainer, least, most = reference("denoise-l2", mu=1e9)
    list(trainer)
    trainer.restart(1.0)
    assert_reaches(trainer, least, most, 0.005, to_the_end=True)


@pytest.mark.parametrize(
    ("method", "case", "epochs"),
    # The longer runs go on with votes, cuts and a projection of the duals.
    [
        *((method, "denoise-l2", 45 if method == "cutting-planes" else 6) for method in METHODS),
        *(("adaptive", case, 45) for case in ("denoise-l2", "graph-off-centre")),
    ],
)
def test_a_restored_trainer_goes_on_exactly(method, case, epochs):
    unbroken, first, second = (reference(case, method=method, epochs=epochs)[0] for _ in range(3))
    list(unbroken)
    list(itertools.islice(first, 2 * epochs // 3))
    second.restore(first.state())
    list(second)
    assert second.state()["method.w"].any()
    np.testing.assert_array_equal(second.state()["method.w"], unbroken.state()["method.w"])
    np.testing.assert_array_equal(second.w, unbroken.w)
    np.testing.assert_array_equal(np.array(second.history)[:, 2:], np.array(unbroken.history)[:, 2:])


def test_a_cold_restart_repeats_a_new_trainer():
    used, new = reference("denoise-l2", mu=100, epochs=30)[0], reference("denoise-l2", epochs=30)[0]
    list(used)
    used.restart(new.mu, warm=False)
    assert [record.objective for record in used] == [record.objective for record in new]


def test_a_state_that_lacks_any_array_is_refused():
    trainer = reference("denoise-l2")[0]
    list(itertools.islice(trainer, 30))
    state = trainer.state()
    assert {"method.mean", "votes.votes", "theta.0"} <= state.keys()
    for name in state:
        with pytest.raises(InputError, match=f"lacks the array '{name}'"):
            trainer.restore({key: array for key, array in state.items() if key != name})
    with pytest.raises(InputError, match=r"'method\.mean' is \(1,\)"):
        trainer.restore(state | {"method.mean": np.zeros(1)})


def test_threads_do_not_change_the_weights(monkeypatch):
    monkeypatch.setattr(threads, "_SMALLEST_CHUNK", 100)
    results = []
    for count in (1, 3):
        with threads.using(count):
            list(trainer := reference("grid32", epochs=10)[0])
        results.append(trainer.w)
    np.testing.assert_array_equal(*results)


@pytest.mark.filterwarnings("ignore:training reached")
def test_the_seed_decides_the_stochastic_order():
    examples = random_examples(3, "table")
    a, b, c = (
        mrflearn.train(examples, BLOCKS, mu=1, method="stochastic", epochs=3, seed=s).w for s in (1, 1, 2)
    )
    assert np.array_equal(a, b)
    assert not np.array_equal(a, c)


def test_l1_gives_exact_zeros_for_useless_features():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(400, 6))
    graph = Graph(np.zeros((400, 2)), unaries=[NodeFeatures(features)])
    w = mrflearn.train(
        [Example(graph, (features[:, 0] > 0) * 1)], [Block("w", (2, 6))], regularizer="l1", mu=40
    ).w
    assert w[0] > w[6]
    assert not w.reshape(2, 6)[:, 1:].any()


@pytest.mark.parametrize("kind", PAIRWISE)
def test_likelihood_equals_brute_force_on_a_tree(kind):
    rng = np.random.default_rng(4)
    edges = np.array([[1, 0], [1, 2], [3, 1], [3, 4]])
    potentials = [random_potential(rng, kind, edges[::2], 3), random_potential(rng, "table", edges[1::2], 3)]
    graph = Graph(random_costs(rng, 6, 3), potentials, [NodeFeatures(rng.normal(size=(6, 2)))])
    truth = graph.costs.argmin(axis=1)
    labellings = itertools.product(*(np.flatnonzero(np.isfinite(row)) for row in graph.costs))
    excess = np.array(
        [graph.joint_features(np.array(x), N_WEIGHTS) for x in labellings]
    ) - graph.joint_features(truth, N_WEIGHTS)

    def objective(w):
        return 0.25 * w @ w + logsumexp(-excess @ np.append(w, [0, 1]))

    result = mrflearn.train([Example(graph, truth)], BLOCKS, method="likelihood", mu=0.5, tolerance=1e-6)
    best = minimize(objective, np.zeros(N_WEIGHTS))
    assert result.objective == pytest.approx(objective(result.w), rel=1e-4)
    assert 0.999 * best.fun <= result.history[-1].lower_bound <= best.fun * (1 + 1e-5)
    np.testing.assert_allclose(result.w, best.x, atol=0.01)


def test_loopy_likelihood_learns_to_smooth():
    trainer = reference("denoise-l2", method="likelihood")[0]
    history = list(trainer)
    assert trainer.w[0] < trainer.w[1:].min() - 1
    assert history[-1].objective < history[0].objective / 2
    assert trainer.stopped == "settled" and np.isnan(history[-1].lower_bound)
