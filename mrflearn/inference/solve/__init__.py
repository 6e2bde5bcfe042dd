"""MAP inference on a UAI file: dual decomposition with ever larger slaves. See docs/solve.md."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from mrflearn.inference.options import InferOptions
from mrflearn.inference.solution import Solution
from mrflearn.inference.solve.factor_graph import Contradiction, FactorGraph, prune
from mrflearn.inference.solve.solvers import Dual, Search
from mrflearn.io.uai import read_evidence, read_uai
from mrflearn.runtime import arguments, memory
from mrflearn.runtime.errors import InputError
from mrflearn.runtime.progress import within_step
from mrflearn.slaves.subgraphs import cover, entries, min_fill

# The largest table of a slave in each stage, and of a subgraph in the final search.
_LIMITS = (2**6, 2**10, 2**14)
_WIDEST = 2**18
# The table entries that one pass may fill, and that the ascent or the search of one stage may.
_PASS_WORK, _STAGE_WORK = 2**26, 2**27
# Labels are read off once in this many passes. The ascent has stalled when those close less than this part
# of the gap.
_STRIDE, _STALLED = 10, 1e-4
# Energies closer than this, relative to their size, count as equal.
_EQUAL = 1e-9
# The tries in one round of the search for a local minimum, and of that for a way out of one.
_SWEEPS, _PERTURBATIONS = 2, 100

_Move = Callable[[np.ndarray], np.ndarray]


def solve_uai(
    path: Path | str, options: InferOptions | None = None, evidence: Path | str | bool = True
) -> Solution:
    """The best labelling found, its energy −Σ ln(entry), and a lower bound on the least energy.

    `evidence` is a file of observed labels, True for `PATH.evid` if there is one, or False for none.
    """
    options = InferOptions() if options is None else options
    arguments.instance("options", options, InferOptions)
    if options.method != "dual-decomposition":
        raise InputError(f"UAI models are solved by dual-decomposition only, not by {options.method}")
    model, evidence_file = read_uai(path), _evidence_file(Path(path), evidence)
    observed = read_evidence(evidence_file, model.label_counts) if evidence_file else {}
    given = f" that agrees with {evidence_file}" if observed else ""
    impossible = f"{path}: the model has no allowed labelling{given}: every one meets a zero entry"
    try:
        model, kept = prune(model, observed)
    except Contradiction as factor:
        raise InputError(f"{impossible}. What the rest allows is forbidden by {factor}.") from None
    graph = FactorGraph(model)
    labels, bound = _minimize(graph, options)
    energy = math.fsum(t[tuple(labels[scope])] for scope, t in zip(model.scopes, model.energies, strict=True))
    if bound > graph.ceiling:
        raise InputError(f"{impossible}.")
    if energy == math.inf:
        raise InputError(
            f"{path}: no allowed labelling was found: all that were tried meet a zero entry. One may exist; "
            "try a solver that searches exhaustively, or replace the zeros by small numbers"
        )
    labels = np.array([own[label] for own, label in zip(kept, labels, strict=True)], np.int32)
    is_rounding = math.isclose(bound, energy, rel_tol=_EQUAL, abs_tol=_EQUAL)
    return Solution(labels, energy, min(bound, energy) if is_rounding else bound)


def _evidence_file(model: Path, evidence: Path | str | bool) -> Path | None:
    if evidence is not True:
        return Path(evidence) if evidence else None
    if (beside := model.with_name(f"{model.name}.evid")).exists():
        return beside
    if (other := model.with_suffix(".evid")).exists():
        raise InputError(
            f"{other} may be evidence for {model.name}, whose own would be called {beside.name}. Give it "
            "with --evidence, or leave it out with --no-evidence (in Python, evidence=path or False)."
        )
    return None


def _minimize(graph: FactorGraph, options: InferOptions) -> tuple[np.ndarray, float]:
    """The best labels found, and a lower bound."""
    # The stages are cheap and often prove the minimum, so only a tolerance that was asked for skips them.
    tolerance = options.tolerance if "tolerance" in options.model_fields_set else 0
    rng = np.random.default_rng(0)
    best, bound = np.zeros(len(graph.counts), np.int32), -math.inf
    for dual, limit in _stages(graph):
        labels, reached = _ascend(dual, options.iterations, tolerance)
        search = Search(graph, limit, _STAGE_WORK // 2, rng)
        graph.fuse(best, _improve(search, search.sweep, _SWEEPS, labels, reached, tolerance))
        bound = max(bound, reached)
        if _is_proved(graph.energy(best), bound, tolerance) or bound > graph.ceiling:
            return best, bound
    search = Search(graph, max(limit, _WIDEST), 4 * _STAGE_WORK, rng)
    return _improve(search, search.perturb, _PERTURBATIONS, best, bound, options.tolerance), bound


def _is_proved(energy: float, bound: float, tolerance: float) -> bool:
    return energy - bound <= _EQUAL * max(1, abs(bound)) + tolerance * abs(bound)


def _ascend(dual: Dual, iterations: int, tolerance: float) -> tuple[np.ndarray, float]:
    """The best labels and bound of one decomposition, once they meet, or the bound stalls."""
    graph, more = dual.graph, _STAGE_WORK // dual.work - 1
    stride = min(max(more, 1), _STRIDE)
    bound, best = dual.ascend(1)
    least, gain = graph.energy(best), math.inf
    for done in range(1, min(iterations, 1 + more // stride * stride), stride):
        # Labels that meet a zero entry make the gap huge, so the bound's own height is a scale too.
        scale = min(least - bound, bound - graph.constant)
        if _is_proved(least, bound, tolerance) or gain <= _STALLED * scale:
            break
        within_step(f"pass {done}")
        reached, labels = dual.ascend(min(stride, iterations - done))
        gain, bound = max(reached - bound, 0), max(reached, bound)
        if (energy := graph.energy(labels)) <= least:
            best, least = labels, energy
    return best, bound


def _improve(
    search: Search, move: _Move, tries: int, best: np.ndarray, bound: float, tolerance: float
) -> np.ndarray:
    """Rounds of some `tries` of one of the search's moves, while they pay and work is left."""
    before, least = math.inf, search.graph.energy(best)
    while before - least > _EQUAL * len(best):
        before = least
        for _ in range(tries):
            if search.work <= 0 or _is_proved(least, bound, tolerance):
                return best
            if (energy := search.graph.energy(labels := move(best))) <= least:
                best, least = labels, energy
    return best


def _stages(graph: FactorGraph) -> Iterator[tuple[Dual, int]]:
    """Decompositions with ever larger tables. The whole graph is the last, once that costs little more."""
    room = min(_PASS_WORK, memory.available() // 32)
    try:
        tree = min_fill(graph.scopes, graph.counts, room)
        whole = sum(graph.counts[p] * entries(others, graph.counts) for p, others in tree.items())
    except InputError:
        tree, whole = {}, room + 1
    typical = int(np.median([table.size for table in graph.tables] or [1]))
    for stage, limit in enumerate(sorted({max(limit, typical) for limit in _LIMITS})):
        size = limit * len(graph.counts)
        if whole <= min(room, 64 * size) or (stage and size > room):
            break
        yield Dual(graph, cover(graph.scopes, graph.counts, limit, max(room // limit // 16, 2))), limit
    if whole <= room:
        yield Dual(graph, [(tree, range(len(graph.scopes)))] if tree else []), limit
