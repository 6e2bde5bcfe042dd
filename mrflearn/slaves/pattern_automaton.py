"""The automaton of Aho and Corasick, for patterns that may start only at every `stride`-th node."""

from typing import NamedTuple

import numpy as np


class Automaton(NamedTuple):
    """Reads a chain's labels one by one. Its state is the longest start of a pattern that is under way.

    phases:    int64 [stride + 1]. Before node t, the state is one of the rows `phases[f]:phases[f + 1]`,
               where f = t mod stride. The first of them means that no pattern is under way.
    following: int32 [states, labels], the next state, counted from the first row of its phase.
    completed: int32 [states, labels], the pattern that the label completes, or the number of patterns.
    """

    phases: np.ndarray
    following: np.ndarray
    completed: np.ndarray

    @classmethod
    def of(cls, patterns: np.ndarray, stride: int, n_labels: int) -> "Automaton":
        """For `patterns`, [P, k], in the order of reading. There are at most P · k + stride states."""
        count, order = patterns.shape
        # following[f] holds the rows of phase f. Each pattern's present state is a row of its phase.
        following = [np.zeros((1, n_labels), np.int32) for _ in range(stride)]
        states = np.zeros(count, np.intp)
        for depth in range(order - 1):
            here, there = depth % stride, (depth + 1) % stride
            steps, states = np.unique(states * n_labels + patterns[:, depth], return_inverse=True)
            # Where a pattern breaks off, go on as the longest shorter start would: the step's target so far.
            fallbacks = following[here].flat[steps]
            following[here].flat[steps] = len(following[there]) + np.arange(len(steps))
            states += len(following[there])
            following[there] = np.concatenate([following[there], following[there][fallbacks]])
        phases = np.cumsum([0] + [len(rows) for rows in following])
        completed = np.full((phases[-1], n_labels), count, np.int32)
        completed[phases[(order - 1) % stride] + states, patterns[:, -1]] = np.arange(count)
        return cls(phases, np.concatenate(following), completed)
