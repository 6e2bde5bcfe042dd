"""The public functions take arrays in any ordinary form, and refuse nonsense before a kernel sees it."""

import contextlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mrflearn as mrf
from mrflearn import Graph, InputError, grid_edges, potts, predict
from mrflearn.inference.marginals import min_marginals
from mrflearn.slaves.decompose import decompose
from mrflearn.slaves.junction_trees import JunctionTrees

EDGES, W = grid_edges(2, 3), np.array([0.5, 1.0])
GRAPH = Graph(np.arange(18.0).reshape(6, 3) % 4, [potts(EDGES, [0])])


def arrays(seed):
    """Everything that goes into a graph, its weights and a labelling, in values that float16 holds."""
    rng = np.random.default_rng(seed)
    reals = {"costs": (6, 3), "edge_features": (7, 2), "node_features": (6, 2), "label_features": (6, 1, 3)}
    return {name: rng.integers(-8, 8, shape) / 4 for name, shape in (reals | {"w": 12}).items()} | {
        "edges": EDGES.copy(),
        "index": rng.integers(12, size=(2, 9, 2)),
        "bins": rng.integers(2, size=7),
        "triples": np.array([[0, 1, 2], [3, 4, 5]]),
        "patterns": np.array([[0, 1, 2], [1, 1, 1]]),
        "labels": rng.integers(3, size=6),
    }


def answers(a):
    potentials = [
        mrf.Table(a["edges"], a["index"], a["edge_features"], a["bins"], shape=(3, 3)),
        mrf.Pattern(a["triples"], [0, 1, 2], patterns=a["patterns"]),
    ]
    unaries = [mrf.NodeFeatures(a["node_features"], 6), mrf.LabelFeatures(a["label_features"], 5)]
    graph = Graph(a["costs"], potentials, unaries)
    energy, marginals = graph.energy(a["labels"], a["w"]), min_marginals(graph, a["w"], a["labels"])
    solution = predict(graph, a["w"], mrf.InferOptions(iterations=2))
    return energy, marginals.tolist(), solution.labels.tolist(), solution.energy


FORMS = {
    "list": lambda a: a.tolist(),
    "float16": lambda a: a.astype(np.float16),
    "long double": lambda a: a.astype(np.longdouble),
    "big-endian": lambda a: a.astype(a.dtype.newbyteorder(">")),
    "fortran": np.asfortranarray,
    "strided": lambda a: a.repeat(2, axis=-1)[..., ::2],
    "read-only": lambda a: np.frombuffer(a.tobytes(), a.dtype).reshape(a.shape),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_form_of_an_array_changes_no_answer(form):
    assert answers({name: FORMS[form](a) for name, a in arrays(0).items()}) == answers(arrays(0))


@given(st.integers(0, 999), st.sampled_from(list(arrays(0))), st.data())
def test_an_entry_that_makes_no_sense_is_refused(seed, name, data):
    given_arrays = arrays(seed)
    wrong = [np.nan, -np.inf] + [-3, 12, 0.5, 2**32, np.inf] * (given_arrays[name].dtype.kind == "i")
    wrong += [1e30, 1e300] * (name.endswith("features"))
    array = given_arrays[name] = given_arrays[name].astype(float)
    array.flat[data.draw(st.integers(0, array.size - 1))] = data.draw(st.sampled_from(wrong))
    given_arrays["w"] += given_arrays["w"] == 0
    with pytest.raises(InputError):
        answers(given_arrays)


@given(st.sampled_from(list(arrays(0))), st.lists(st.integers(0, 7), max_size=4))
def test_an_array_of_any_shape_is_refused_or_gives_an_answer(name, shape):
    with contextlib.suppress(InputError):
        energy, marginals, labels, least = answers(arrays(0) | {name: np.resize(arrays(0)[name], shape)})
        assert np.isfinite([energy, least, *np.ravel(marginals)]).all()
        assert set(labels) <= {0, 1, 2}


class _Miscounting(mrf.Distance):
    def states(self, labels):
        return super().states(labels) - 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: GRAPH.energy([0, 0, 0, 0, 0, -1], W), "labels must be from 0 to 2, but run from -1 to 0"),
        (lambda: GRAPH.energy([0, 1], W), r"labels must have shape \(6,\).*not \(2,\)"),
        (lambda: GRAPH.energy([0] * 6, []), "index runs from -2 to 0, and w has 0 entries"),
        (lambda: predict(GRAPH, [1, np.nan]), r"w must be finite, but w\[1\] is nan"),
        (lambda: predict(GRAPH, [[1.0]]), r"w must be a vector.*\(1, 1\)"),
        (lambda: predict(GRAPH, None), "w must be an array of real numbers, not NoneType"),
        (lambda: predict(GRAPH, [1e30]), r"at most 1e\+15, but may give 1e\+30"),
        (lambda: predict(GRAPH.costs, W), "graph must be of type Graph, not ndarray"),
        (lambda: predict(GRAPH, W, {}), "options must be of type InferOptions, not dict"),
        (lambda: Graph([[1, 2], [3]]), "costs must be a rectangular array"),
        (lambda: Graph([["a"]]), "costs must be an array of real numbers, not an array of <U1"),
        (lambda: Graph(np.ma.masked_equal([[0, 1]], 1)), "costs .* masked"),
        (lambda: Graph(GRAPH.costs, GRAPH.potentials[0]), "potentials must be a list.*not one Distance"),
        (lambda: Graph(GRAPH.costs, [], GRAPH.potentials), r"unaries\[0\] must be of type UnaryFeatures"),
        (lambda: potts([[0, 1.5]], [0]), "edges must hold whole numbers.*not 1.5"),
        (lambda: potts([[0, 2**32 + 1]], [0]), "edges must hold whole numbers.*not 4294967297"),
        (lambda: potts([[0, 1, 2]], [0]), r"must be edges, \[E, 2\], not \(1, 3\)"),
        (lambda: mrf.Table(EDGES, [0] * 9, shape=(-3, -3)), r"shape \(-3, -3\) does not fit"),
        (lambda: mrf.NodeFeatures(np.ones((6, 1)), -1), "offset must be an integer of at least 0, not -1"),
        (lambda: grid_edges(2.5, 3), "height must be an integer of at least 0, not 2.5"),
        (lambda: grid_edges(np.int32(2**16), np.int32(2**16)), "below 2³¹, not 4,294,967,296"),
        (lambda: min_marginals(Graph([[0, np.inf]]), W, [1]), "forbid label 1 at node 0"),
        (lambda: predict(Graph(GRAPH.costs, [_Miscounting(EDGES, [0, 1])]), W), "7 states from 0 to 1"),
        (lambda: JunctionTrees.of(GRAPH, [[(0, -1)]]), r"groups\[0\] names the clique \(0, -1\)"),
        (lambda: JunctionTrees.of(GRAPH, [[0, 1]]), r"groups\[0\] must be a list of pairs"),
        (lambda: decompose(GRAPH, lambda graph: None), "must return a list of Slaves, not None"),
        (lambda: decompose(GRAPH, lambda graph: [JunctionTrees.of(graph, [[(0, 0)]])]), "do not add up"),
    ],
)
def test_an_error_names_the_argument_and_what_came(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_features_that_change_between_two_predictions_count():
    """Edges with one-hot features are laid out in a way of their own, which must not outlive a call."""
    index = [[mrf.NONE] * 2, [0, 1], [0, 1], [mrf.NONE] * 2]
    edges = mrf.Table([[0, 1], [1, 2]], index, [[1, 0], [1, 0]], shape=(2, 2))
    graph, w = Graph([[0, 3], [1, 0], [1, 0]], [edges]), np.array([5.0, 0.0])
    assert predict(graph, w).labels.tolist() == [0, 0, 0]
    edges.features[:] = [0, 1]
    assert predict(graph, w).labels.tolist() == [0, 1, 1]


def test_a_forbidden_label_has_infinite_energy_though_a_table_has_no_state_for_it():
    graph = Graph([[0, 0, np.inf]] * 2, [mrf.Table([[0, 1]], [0, 1, 1, 0], shape=(2, 2))])
    assert graph.energy([2, 2], W) == np.inf


@pytest.mark.parametrize("method", ["dual-decomposition", "expansion", "belief-propagation"])
@pytest.mark.parametrize("shape", [(0, 3), (1, 1), (4, 1), (1, 3)])
def test_graphs_without_a_choice_or_without_edges(shape, method):
    graph = Graph(np.ones(shape, bool), [potts(grid_edges(1, shape[0]).tolist(), [0])])
    solution = predict(graph, W, mrf.InferOptions(method=method))
    assert (solution.labels.tolist(), solution.energy) == ([0] * shape[0], shape[0])
    assert min_marginals(graph, W).shape == shape
