"""Graphical models in the text format of the UAI inference competitions."""

import itertools
import math
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mrflearn.io.reading import read_text
from mrflearn.runtime import memory
from mrflearn.runtime.errors import InputError

MAX_BYTES = 2**28
MAX_LABELS = 2**16
MAX_SCOPE = 32
MAX_TABLE = 2**27  # as many entries as the largest file can hold
# A word of two characters and a space becomes a Python string and a list entry.
MEMORY_PER_CHARACTER = 24
# Writers that have no -inf put a number like -1e37 for the logarithm of 0.
LOG_ZERO = -1e30
# Probabilities that were rounded may sum to this much.
_MOST_PROBABILITY = 1.02
# The format has no comments, but files do: from #, % or // to the line's end, and lines as in DIMACS.
_COMMENT = re.compile(r"(?:[#%]|//|^[ \t]*[cC](?!\S)).*", re.MULTILINE)


@dataclass(frozen=True)
class UaiModel:
    label_counts: np.ndarray  # int32 [N]
    scopes: list[np.ndarray]  # int32 [k] for each factor; k = 0 is a constant
    energies: list[np.ndarray]  # float64, an axis for each variable of the scope: −ln(entry), +inf for 0


def read_uai(path: Path | str) -> UaiModel:
    """A MARKOV or BAYES model. Both give a table with the last variable of its scope changing fastest.

    The entries of a file that ends in .LG are natural logarithms.
    """
    tokens, logarithms = _Tokens(path), Path(path).suffix.lower() == ".lg"
    if (kind := tokens.take(1, "the model type")[0].upper()) not in ("MARKOV", "BAYES"):
        raise tokens.unexpected("MARKOV or BAYES")
    n_variables = tokens.integer("the number of variables", 1, tokens.left())
    counts = [tokens.integer(f"the label count of variable {i}", 1, MAX_LABELS) for i in range(n_variables)]
    memory.require(
        8 * n_variables * max(counts), f"{path}: {n_variables} variables of up to {max(counts)} labels"
    )
    n_factors = tokens.integer("the number of factors", 0, tokens.left())
    scopes = [_read_scope(tokens, factor, counts) for factor in range(n_factors)]
    energies = [_read_table(tokens, f, scope, counts, logarithms) for f, scope in enumerate(scopes)]
    if tokens.left():
        tokens.take(1, "more")
        raise tokens.unexpected("the end of the file after the last table")
    if kind == "BAYES":
        _check_order(path, scopes, energies)
    return UaiModel(np.array(counts, np.int32), [np.array(scope, np.int32) for scope in scopes], energies)


def _check_order(path: Path | str, scopes: list[list[int]], energies: list[np.ndarray]) -> None:
    """Refuse a table that holds a child's probabilities only if the child is moved to its other end.

    Which order the parents then have cannot be told. Evidence that was folded in only lowers the sums, or
    leaves a table on variables that have their own.
    """
    firsts, lasts = (Counter(scope[end] for scope in scopes if scope) for end in (0, -1))
    # Each variable is the child of one table. It should come last there, but some writers put it first.
    end, children = (0, firsts) if len(lasts) < len(firsts) == firsts.total() else (-1, lasts)
    for factor, (scope, table) in enumerate(zip(scopes, energies, strict=True)):
        if len(scope) < 2 or children[scope[end]] > 1:
            continue
        with np.errstate(over="ignore"):
            entries, labels = np.exp(-table), table.shape[end]
            slowest, fastest = (
                entries.reshape(labels, -1).sum(axis=0),
                entries.reshape(-1, labels).sum(axis=1),
            )
        written, moved = (fastest, slowest) if end else (slowest, fastest)
        if written.max() > _MOST_PROBABILITY >= moved.max():
            raise InputError(
                f"{path}: table {factor}, on the variables {scope}, sums to as much as {written.max():.3g} "
                f"over its child, variable {scope[end]}. It seems to be written with the child changing "
                f"{'slowest' if end else 'fastest'}. List each table's variables from the slowest to the "
                "fastest; or, if the tables are meant as they stand, write MARKOV in place of BAYES."
            )


def read_evidence(path: Path | str, label_counts: np.ndarray) -> dict[int, int]:
    """The label of each observed variable: a count, and that many pairs of a variable and its label.

    Before 2014 the competitions put the number of such cases first. One case then makes the words even.
    """
    if Path(path).is_file() and not Path(path).stat().st_size:
        return {}
    tokens, evidence = _Tokens(path), dict[int, int]()
    if not tokens.left():
        return {}
    if tokens.left() % 2 == 0:
        tokens.integer("a count and that many pairs, after at most the number of cases", 1, 1)
    pairs = tokens.left() // 2
    tokens.integer("one case a file, starting with the number of pairs that follow", pairs, pairs)
    for _ in range(pairs):
        variable = tokens.integer("an observed variable", 0, len(label_counts) - 1)
        label = tokens.integer(f"a label of variable {variable}", 0, int(label_counts[variable]) - 1)
        if evidence.setdefault(variable, label) != label:
            raise tokens.error(f"variable {variable} is observed as both {evidence[variable]} and {label}")
    return evidence


def mpe_text(labels: np.ndarray) -> str:
    """A labelling in the competition's format for results."""
    return f"MPE\n{' '.join(map(str, [len(labels), *labels.tolist()]))}\n"


class _Tokens:
    """The words of a file, taken in order. Their lines are counted only for an error."""

    def __init__(self, path: Path | str) -> None:
        self.path = path
        self.text = _COMMENT.sub("", read_text(path, MAX_BYTES))
        memory.require(MEMORY_PER_CHARACTER * len(self.text), f"{path}: reading it")
        self.tokens = self.text.split()
        self.taken = 0

    def left(self) -> int:
        return len(self.tokens) - self.taken

    def take(self, count: int, what: str) -> list[str]:
        if count > self.left():
            self.taken = len(self.tokens)
            raise self.error(f"the file ends before {what} is complete. It is truncated, or a count is wrong")
        self.taken += count
        return self.tokens[self.taken - count : self.taken]

    def integer(self, what: str, low: int, high: int) -> int:
        token = self.take(1, what)[0]
        if token.isdecimal() and len(token) < 20 and low <= int(token) <= high:
            return int(token)
        raise self.unexpected(f"{what} ({low})" if low == high else f"{what} (here {low} to {high})")

    def unexpected(self, expected: str) -> InputError:
        return self.error(f"expected {expected}, but found {self.tokens[self.taken - 1][:30]!r}")

    def error(self, problem: str) -> InputError:
        """An error at the word taken last."""
        token = next(itertools.islice(re.finditer(r"\S+", self.text), max(self.taken - 1, 0), None), None)
        line = 1 + self.text.count("\n", 0, token.start() if token else 0)
        return InputError(f"{self.path}, line {line}: {problem}.")


def _read_scope(tokens: _Tokens, factor: int, counts: list[int]) -> list[int]:
    size = tokens.integer(f"the number of variables of factor {factor}", 0, MAX_SCOPE)
    scope = [tokens.integer(f"a variable of factor {factor}", 0, len(counts) - 1) for _ in range(size)]
    if len(set(scope)) < size:
        raise tokens.error(f"factor {factor} holds a variable twice: {scope}")
    if (entries := math.prod(counts[i] for i in scope)) > MAX_TABLE:
        raise tokens.error(
            f"the table of factor {factor} would have {entries:.3g} entries "
            f"({memory.format_bytes(8 * entries)}), and the limit is {MAX_TABLE:,} entries. "
            "Split it into smaller factors"
        )
    return scope


def _read_table(
    tokens: _Tokens, factor: int, scope: list[int], counts: list[int], logarithms: bool
) -> np.ndarray:
    shape = [counts[i] for i in scope]
    size = math.prod(shape)
    tokens.integer(f"the number of entries of table {factor}", size, size)
    entries = np.fromiter(map(_number, tokens.take(size, f"table {factor}")), np.float64, size)
    with np.errstate(divide="ignore", invalid="ignore"):
        energies = (
            np.where(entries > LOG_ZERO, 0.0 - entries, np.inf) if logarithms else 0.0 - np.log(entries)
        )
    usable = (energies > -np.inf) & ~np.isnan(entries)
    if not usable.all():
        tokens.taken -= size - 1 - int(usable.argmin())
        rule = "or -inf" if logarithms else "and not negative; a file of logarithms must end in .LG"
        raise tokens.unexpected(f"an entry of table {factor} (finite {rule})")
    if energies.min() == np.inf:
        raise tokens.error(
            f"the table of factor {factor}, on the variables {scope}, is all zero{' (-inf)' * logarithms}, "
            "so the model has no allowed labelling. Correct the table, or remove the factor"
        )
    return energies.reshape(shape)


def _number(token: str) -> float:
    try:
        return float(token)
    except ValueError:
        return math.nan
