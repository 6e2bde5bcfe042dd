import numpy as np
import pytest

from mrflearn.io.graphs import read_graph_file
from mrflearn.runtime.errors import InputError

INF = np.inf


@pytest.fixture
def read(tmp_path):
    def read(**arrays):
        arrays = {"unary_features": np.ones((4, 2), np.uint8), "edges": [[0, 2], [3, 1]]} | arrays
        np.savez(tmp_path / "g.npz", **{name: array for name, array in arrays.items() if array is not None})
        return read_graph_file(tmp_path / "g.npz")

    return read


def test_arrays_come_out_ready_for_kernels(read):
    graph = read(
        unary_costs=np.asfortranarray([[0, INF]] * 4),
        edges=[[0.0, 3, 2], [2, 1, 0]],
        edge_features=[1, 2, 3],
        cliques=[[-1, 3, 1], [0, 2, -1]],
        labels=[[0], [-1], [0], [0]],
        sample=[9, -2, 9, -2],
    )
    assert graph.edges.tolist() == [[0, 2], [3, 1], [2, 0]]
    assert graph.edge_features.tolist() == [[1], [2], [3]]
    assert graph.cliques.tolist() == [[3, 1, -1], [0, 2, -1]]
    assert graph.labels.tolist() == [0, -1, 0, 0]
    assert graph.unary_costs[0].tolist() == [0, INF]
    assert graph.unary_features.dtype == np.float32 and graph.edges.dtype == graph.cliques.dtype == np.int32
    assert all(array.flags.c_contiguous for array in vars(graph).values() if array is not None)


def test_two_edges_are_rows_like_any_other_number(read):
    assert read(edges=[[0, 1], [2, 3]]).edges.tolist() == [[0, 1], [2, 3]]


def test_an_edge_from_a_node_to_itself_goes_with_its_features(read):
    graph = read(edges=[[0, 0], [0, 1], [3, 3]], edge_features=[5, 6, 7])
    assert (graph.edges.tolist(), graph.edge_features.tolist()) == ([[0, 1]], [[6]])


@pytest.mark.parametrize("edges", [None, [], np.zeros((0, 2))])
def test_no_edges(read, edges):
    assert read(edges=edges, sample=[0, 1, 2, 3]).edges.shape == (0, 2)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"edge_feature": [1, 2]}, "Did you mean 'edge_features'"),
        ({"unary_features": None}, "needs the array"),
        ({"unary_features": [1, 2, np.nan, 4]}, r"unary_features\[2\] is nan"),
        ({"unary_costs": [[0, 1e300]] * 4}, r"unary_costs\[0\].*float32"),
        ({"unary_costs": [[0, -INF]] * 4}, r"unary_costs\[0\]"),
        ({"unary_costs": [[INF, INF]] * 4}, "forbids every label"),
        ({"unary_costs": [[0, INF]] * 4, "labels": [0, 1, 0, 0]}, r"labels\[1\].*forbids"),
        ({"unary_costs": [[0, 0]] * 4, "labels": [0, 2, 0, 0]}, r"labels\[1\].*0 to 1"),
        ({"edges": [[0, 1], [1, 4]]}, r"edges\[1\] is \[1, 4\].*0 to 3"),
        ({"edges": [[-1, 1]]}, "0 to 3"),
        ({"edges": [[2**32, 1]]}, "fit in int32"),
        ({"edges": [[0.5, 1]]}, "whole"),
        ({"edges": [0, 1]}, "'edges' has shape"),
        ({"edge_features": np.ones((3, 1))}, "'edge_features'.*2 rows"),
        ({"cliques": [[0, 1, 0]]}, "node twice"),
        ({"cliques": [[0, 1, 4]]}, r"cliques\[0\].*0 to 3"),
        ({"cliques": [[-1, -1]]}, "no nodes"),
        ({"clique_features": [[1]]}, "'clique_features'.*each clique"),
        ({"sample": [0, 0, 1, 0]}, r"edges\[0\].*different samples"),
        ({"sample": [0, 1, 0, 1], "cliques": [[0, 2, 3]]}, r"cliques\[0\].*different samples"),
        ({"labels": [0, 1]}, r"'labels'.*\(4,\)"),
        ({"labels": list("abcd")}, "'labels'.*numbers"),
        ({"labels": [0, 0, 0, -2]}, r"labels\[3\]"),
        ({"labels": [0, 0, 2, 0], "label_counts": [3, 3, 2, 3]}, r"labels\[2\].*label_counts"),
        ({"label_counts": [1, 0, 1, 1]}, r"label_counts\[1\]"),
        ({"node_weights": [1, -1, 1, 1]}, r"node_weights\[1\]"),
    ],
)
def test_refusals_name_the_file_and_the_array(read, arrays, message):
    with pytest.raises(InputError, match=f"g.npz: .*{message}"):
        read(**arrays)
