"""The entry point of prediction."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from mrflearn.energy import Energy
from mrflearn.graph import Graph
from mrflearn.inference.expansion import expansion
from mrflearn.inference.message_passing import Messages
from mrflearn.inference.options import InferOptions
from mrflearn.inference.solution import Solution
from mrflearn.inference.solvers import belief_propagation, slave_ascent, trws
from mrflearn.potentials import Potential, higher_order
from mrflearn.runtime import arguments
from mrflearn.runtime.errors import InputError
from mrflearn.runtime.progress import within_step

# The passes of TRW-S for beliefs that no solver has found on its way.
BELIEF_PASSES = 30


def predict(
    graph: Graph,
    w: np.ndarray,
    options: InferOptions | None = None,
    *,
    beliefs: bool = False,
    polish: bool = True,
) -> Solution:
    """Find a labelling of low energy, and its `beliefs` if they are asked for.

    Without `polish`, the passes of TRW-S are all the work: no search for better labels follows them.
    """
    options = InferOptions() if options is None else options
    arguments.instance("graph", graph, Graph)
    arguments.instance("options", options, InferOptions)
    w = graph.checked_weights(w)
    check_cliques(graph, options)
    energy = graph.at(w)
    for step, found in enumerate(solutions(energy, options, beliefs, polish), 1):  # noqa: B007
        within_step(f"improving the labels, step {step}")
    # Solvers work in float32, so their energy is rounded and a tight bound may be a hair above it.
    exact = graph.energy(found.labels, w, check=False)
    bound = None if found.lower_bound is None else min(found.lower_bound, exact)
    if beliefs and found.beliefs is None:
        found.beliefs = beliefs_of(energy, found.labels)
    return Solution(found.labels, exact, bound, found.beliefs)


def solutions(
    energy: Energy, options: InferOptions, beliefs: bool = False, polish: bool = True
) -> Iterator[Solution]:
    """The steps of the solver that suits the options and the energy. There is at least one."""
    if options.method == "expansion":
        return expansion(energy, options)
    if options.method == "belief-propagation":
        return belief_propagation(energy, options)
    if without_messages(energy.potentials):
        return slave_ascent(energy, options)
    return trws(energy, options, beliefs, polish)


def beliefs_of(energy: Energy, labels: np.ndarray | None, passes: int = BELIEF_PASSES) -> np.ndarray:
    """The beliefs of TRW-S. Potentials `without_messages` add what a node pays to leave `labels` alone."""
    if others := without_messages(energy.potentials):
        assert labels is not None
        unary = replace(energy, potentials=others).local_costs(labels)
        energy = replace(energy, unary=unary, potentials=[p for p in energy.potentials if p not in others])
    messages = Messages(energy)
    if not energy.sweep.is_forest:
        messages.ascend(passes)
    return messages.beliefs()


def without_messages(potentials: Sequence[Potential]) -> list[Potential]:
    """Those that are neither edges nor Pⁿ Potts cliques, and so have no quick messages or moves."""
    return [p for p in higher_order(potentials) if not p.by_agreement]


def check_cliques(graph: Graph, options: InferOptions) -> None:
    """Refuse a solver that cannot take the graph's cliques, whatever the weights."""
    unfit = {
        "expansion": without_messages(graph.potentials),
        "belief-propagation": higher_order(graph.potentials),
    }.get(options.method)
    if unfit:
        raise InputError(
            f"infer.method {options.method} does not fit this model: it has {type(unfit[0]).__name__} "
            f"cliques of order {unfit[0].order}; use dual-decomposition"
        )
