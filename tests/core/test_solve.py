"""MAP inference on UAI files."""

import itertools
import tracemalloc

import numpy as np
import pytest

from mrflearn import InferOptions, InputError, grid_edges
from mrflearn.inference import solve
from mrflearn.inference.solve import solve_uai
from mrflearn.inference.solve.factor_graph import FactorGraph
from mrflearn.inference.solve.solvers import Dual
from mrflearn.io.uai import UaiModel
from mrflearn.slaves.subgraphs import cover

MINIMA = {
    "Grids_11": -387.894789,
    "Segmentation_11": 56.036789,
    "ObjectDetection_11": 241.359037,
    "network": -361.999997,
    "water": 7.958763,
}


def write(path, counts, factors):
    words = ["MARKOV", len(counts), *counts, len(factors)]
    for scope, _ in factors:
        words += [len(scope), *scope]
    for _, table in factors:
        words += [np.size(table), *np.ravel(table).tolist()]
    path.write_text(" ".join(map(str, words)))
    return path


def energy(model, labels):
    """Of one labelling, [N], or of many, [N, M]."""
    return sum(t[tuple(labels[scope])] for scope, t in zip(model.scopes, model.energies, strict=True))


def random_model(rng):
    """Differing label counts, factors on none to three variables, and zero entries."""
    counts, scopes = rng.integers(1, 5, size=6), [rng.permutation(6)[: rng.integers(4)] for _ in range(9)]
    tables = [rng.random(counts[scope]) * (rng.random(counts[scope]) < 0.85) * 3 for scope in scopes]
    with np.errstate(divide="ignore"):
        model = UaiModel(counts, scopes, [-np.log(table) for table in tables])
    return model, list(zip(scopes, tables, strict=True))


def least_energy(model):
    return np.min(energy(model, np.indices(model.label_counts).reshape(len(model.label_counts), -1)))


@pytest.fixture
def no_exact_stage(monkeypatch):
    """As if the model were too wide for one junction tree."""

    def refuse(*_):
        raise InputError("too large")

    monkeypatch.setattr(solve, "min_fill", refuse)


def test_small_models_equal_brute_force(tmp_path):
    outcomes = set()
    for model, factors in (random_model(np.random.default_rng(seed)) for seed in range(24)):
        path, least = write(tmp_path / "small.uai", model.label_counts, factors), least_energy(model)
        outcomes.add(least == np.inf)
        if least == np.inf:
            with pytest.raises(InputError, match=r"small\.uai.* the model has no allowed labelling"):
                solve_uai(path)
        else:
            labels, found, bound = solve_uai(path)
            assert [energy(model, labels), found, bound] == pytest.approx([least] * 3)
            assert bound <= found
    assert outcomes == {False, True}


def test_the_bound_of_small_slaves_rises_and_never_passes_the_minimum():
    for model, _ in (random_model(np.random.default_rng(seed)) for seed in range(24)):
        graph = FactorGraph(model)
        dual = Dual(graph, cover(graph.scopes, graph.counts, limit=8, most_nodes=3))
        bounds = [dual.ascend(1)[0] for _ in range(8)]
        assert np.all(np.diff(bounds) > -1e-9)
        assert bounds[-1] <= least_energy(model) + 1e-9


@pytest.mark.parametrize("name", MINIMA)
def test_public_models_are_solved_and_proved(shared_data, name):
    solution = solve_uai(shared_data / "uai" / f"{name}.uai")
    assert [solution.energy, solution.lower_bound] == pytest.approx([MINIMA[name]] * 2, abs=1e-6)


@pytest.mark.parametrize("name", ["Segmentation_11", "ObjectDetection_11", "network"])
def test_small_slaves_close_the_gap_where_the_relaxation_is_tight(shared_data, no_exact_stage, name):
    solution = solve_uai(shared_data / "uai" / f"{name}.uai")
    assert [solution.energy, solution.lower_bound] == pytest.approx([MINIMA[name]] * 2, abs=1e-6)


def test_the_search_finds_the_minimum_of_a_spin_glass_whose_gap_stays_open(tmp_path, request, monkeypatch):
    rng = np.random.default_rng(0)
    factors = [(edge, np.exp(rng.normal() * np.array([5, -5, -5, 5]))) for edge in grid_edges(7, 7)]
    path = write(tmp_path / "glass.uai", [2] * 49, factors)
    exact = solve_uai(path)
    request.getfixturevalue("no_exact_stage")
    # With tables this small, only the perturbations get there.
    for name, value in {"_LIMITS": [2**4], "_WIDEST": 2**8, "_PERTURBATIONS": 20}.items():
        monkeypatch.setattr(solve, name, value)
    found = solve_uai(path, InferOptions(iterations=20))
    assert exact.lower_bound == pytest.approx(exact.energy)
    assert found.lower_bound < found.energy - 1
    assert found.energy == pytest.approx(exact.energy)


def test_not_finding_an_allowed_labelling_is_told_from_there_being_none(tmp_path, no_exact_stage):
    # Eight variables cannot all differ with seven labels, but no small slave can see that.
    factors = [(pair, 1 - np.eye(7)) for pair in itertools.combinations(range(8), 2)]
    with pytest.raises(InputError, match="no allowed labelling was found"):
        solve_uai(write(tmp_path / "pigeons.uai", [7] * 8, factors))


def test_a_variable_with_many_labels_costs_the_others_nothing(tmp_path):
    rng = np.random.default_rng(0)
    factors = [([0, 1], rng.integers(1, 10, 40_000)), *(([p, p + 1], rng.random(4)) for p in range(1, 200))]
    path = write(tmp_path / "wide.uai", [20_000] + [2] * 200, factors)
    solve_uai(write(tmp_path / "small.uai", [2] * 3, factors[1:2]))  # Compiling would count as memory too.
    tracemalloc.start()
    solution = solve_uai(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert solution.lower_bound == pytest.approx(solution.energy)
    assert peak < 4 * 200 * 20_000 / 4  # A quarter of one padded float32 volume.


def test_a_model_without_factors_and_another_method(tmp_path):
    path = write(tmp_path / "empty.uai", [3, 1], [])
    assert solve_uai(path)[1:] == (0, 0)
    with pytest.raises(InputError, match="dual-decomposition only"):
        solve_uai(path, InferOptions(method="expansion"))
    with pytest.raises(InputError, match="options must be of type InferOptions, not dict"):
        solve_uai(path, {"iterations": 5})


CHAIN = "BAYES 3 2 2 2 3 1 0 2 0 1 2 1 2  2 .7 .3  4 .9 .1 .2 .8  4 .95 .05 .1 .9"


def test_evidence_beside_the_model_or_given(tmp_path):
    (path := tmp_path / "m.uai").write_text(CHAIN)
    (tmp_path / "m.evid").write_text("2 0 0 2 1")
    with pytest.raises(InputError, match=r"m\.evid may be evidence.*--no-evidence"):
        solve_uai(path)
    assert solve_uai(path, evidence=False).labels.tolist() == [0, 0, 0]
    (tmp_path / "m.uai.evid").write_text("1\n2 1\n")
    solution = solve_uai(path)
    assert solution.labels.tolist() == [1, 1, 1]
    assert [solution.energy, solution.lower_bound] == pytest.approx([-np.log(0.3 * 0.8 * 0.9)] * 2)
    assert solve_uai(path, evidence=tmp_path / "m.evid").labels.tolist() == [0, 1, 1]
    assert solve_uai(path, evidence=False).labels.tolist() == [0, 0, 0]
    (tmp_path / "m.uai.evid").write_text("3 0 1 1 0 2 1")
    assert solve_uai(path).energy == pytest.approx(-np.log(0.3 * 0.2 * 0.05))


def test_impossible_evidence_names_the_factor(tmp_path):
    (tmp_path / "m.uai").write_text(CHAIN.replace(".95 .05", "1 0"))
    (tmp_path / "m.uai.evid").write_text("2 1 0 2 1")
    with pytest.raises(InputError, match=r"agrees with .*m\.uai\.evid.*factor 2, on the variables \[1, 2\]"):
        solve_uai(tmp_path / "m.uai")
