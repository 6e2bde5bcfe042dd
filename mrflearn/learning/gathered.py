"""A whole training set on every rank, in an order that does not depend on how it was dealt out."""

import hashlib
import sys
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mrflearn.graph import Graph, batches, join
from mrflearn.learning.problem import Problem, Term


class Piece(NamedTuple):
    """Some examples side by side: their graph, its completed truth [N], and each label's loss [N, L]."""

    graph: Graph
    truth: np.ndarray
    losses: np.ndarray


def gather(problem: Problem) -> list[Piece]:
    """There is one piece, unless the examples' graphs differ in their layout."""
    own = [piece for term in problem.terms for piece in _examples(term)]
    pieces = sorted(
        (piece for part in problem.comm.gather(own) for piece in part),
        key=lambda piece: (piece.graph.n_labels, _digest(piece)),
    )
    runs = [pieces[run.start : run.stop] for run in batches([piece.graph for piece in pieces], sys.maxsize)]
    return [
        Piece(join(graphs), np.concatenate(truths), np.concatenate(losses))
        for graphs, truths, losses in (zip(*run, strict=True) for run in runs)
    ]


def _examples(term: Term) -> Iterator[Piece]:
    losses = term.node_weights[:, None] * term.losses[term.targets, : term.graph.n_labels]
    owners = np.repeat(np.arange(len(term.sizes)), term.sizes)
    for i in range(len(term.sizes)):
        own = owners == i
        yield Piece(term.graph.subgraph(own), term.truth[own], losses[own])


def _digest(piece: Piece) -> bytes:
    graph = piece.graph
    arrays = [piece.truth, piece.losses, graph.costs, *(unary.features for unary in graph.unaries)]
    for p in graph.potentials:
        arrays += [p.cliques, np.broadcast_to(p.features[: len(p)], (len(p), *p.features.shape[1:]))]
    return hashlib.sha256(
        b"".join(np.ascontiguousarray(array, np.float32).tobytes() for array in arrays)
    ).digest()
