"""The processes that train together."""

from typing import TypeVar

import numpy as np

Value = TypeVar("Value")


class Team:
    """A team of one process. A subclass for several replaces `rank`, `size` and `gather`.

    Every member must make the same calls in the same order.
    """

    rank = 0
    size = 1

    def gather(self, value: Value) -> list[Value]:
        """Every member's value, in rank order, on every member. For small values only."""
        return [value]

    def sum(self, array: np.ndarray) -> np.ndarray:
        """The sum of every member's array, identical to the last bit on all of them."""
        return np.sum(self.gather(array), axis=0)
