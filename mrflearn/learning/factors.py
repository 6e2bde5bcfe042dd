"""The nodes and edges of a pairwise graph in one form, for `coordinate_ascent`."""

from typing import NamedTuple

import numpy as np

from mrflearn.kernels.simd import FORBIDDEN
from mrflearn.learning.gathered import Piece
from mrflearn.potentials import NONE


class Factors(NamedTuple):
    """C nodes, or C edges, of S states. With w extended, the energy of factor c in state s is

        fixed[c, s] + Σ_k values[c, k, s] · w[positions[columns[c, k], s]]
                    + sign · Σ_j λ[links[j], labels[·, s]]

    for j in `starts[c]:starts[c + 1]`. A row of λ belongs to one end of an edge, and links it to its node.
    `fixed` may have one row, `values` one state, and `labels` one row for all of a factor's links.
    """

    fixed: np.ndarray
    values: np.ndarray
    columns: np.ndarray
    positions: np.ndarray
    sign: float
    starts: np.ndarray
    links: np.ndarray
    labels: np.ndarray
    truth: np.ndarray  # [C], states.


def factors_of(piece: Piece, n_weights: int, first_link: int) -> list[Factors]:
    """The nodes, and the edges of each potential that has any. Their rows of λ start at `first_link`."""
    (graph, truth, losses), size = piece, n_weights + 2
    potentials = [potential for potential in graph.potentials if len(potential)]
    n_labels, ends = (
        graph.n_labels,
        np.concatenate([np.empty(0, int), *(p.cliques.ravel() for p in potentials)]),
    )
    index, values = [np.full((1, n_labels), NONE)], [np.zeros((graph.n_nodes, 1, 1), np.float32)]
    for unary in graph.unaries:
        own, features = unary.table(n_labels)
        index.append(np.broadcast_to(own, (len(own), n_labels)))
        values.append(features)
    depth = max(part.shape[2] for part in values)
    values = [np.broadcast_to(part, (*part.shape[:2], depth)) for part in values]
    families = [
        Factors(
            np.minimum(graph.costs, FORBIDDEN, dtype=float) - losses,
            *_nonzero(np.concatenate(values, axis=1), 0),
            _unsigned(np.vstack(index) % size),
            -1.0,
            np.append(0, np.cumsum(np.bincount(ends, minlength=graph.n_nodes))),
            _unsigned(first_link + np.argsort(ends, kind="stable")),
            _unsigned(np.arange(n_labels)[None]),
            truth.astype(int),
        )
    ]
    first = first_link
    for potential in potentials:
        pairs, edges = potential.pair_states(n_labels).ravel(), len(potential)
        features = potential.features[:, pairs] if potential.features.shape[1] > 1 else potential.features
        features = np.broadcast_to(features, (edges, *features.shape[1:])).transpose(0, 2, 1)
        families.append(
            Factors(
                np.zeros((1, len(pairs))),
                *_nonzero(features, potential.bins[:, None] * features.shape[1]),
                _unsigned(potential.index[:, pairs].transpose(0, 2, 1).reshape(-1, len(pairs)) % size),
                1.0,
                2 * np.arange(edges + 1),
                _unsigned(np.arange(first, first := first + 2 * edges)),
                _unsigned(np.indices((n_labels, n_labels)).reshape(2, -1)),
                truth[potential.cliques].astype(int) @ [n_labels, 1],
            )
        )
    return families


def _nonzero(values: np.ndarray, first_columns: np.ndarray | int) -> tuple[np.ndarray, np.ndarray]:
    """The `values` and `columns` of factors whose features are [C, G, S or 1], with few of the zeros."""
    absent = ~values.any(axis=2)
    columns = np.argsort(absent, axis=1, kind="stable")[:, : (~absent).sum(axis=1).max()]
    kept = np.take_along_axis(values, columns[:, :, None], axis=1)
    return np.ascontiguousarray(kept, np.float32), _unsigned(first_columns + columns)


def _unsigned(indices: np.ndarray) -> np.ndarray:
    """Kernels need not ask whether these count from the end."""
    return np.ascontiguousarray(indices, np.uint32)
