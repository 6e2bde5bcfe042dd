"""Work that is shared among threads."""

import threading
import weakref

import numpy as np

from mrflearn.runtime import threads


def test_work_within_a_sample_lets_go_of_its_arrays_while_all_threads_are_busy():
    both = threading.Barrier(2, timeout=60)

    def inner():
        values = np.ones(4)
        threads.each(lambda i: values[i], range(4))
        return weakref.ref(values)

    def sample(_):
        both.wait()
        is_freed = inner()() is None
        both.wait()
        return is_freed

    with threads.using(2):
        assert threads.each(sample, range(2)) == [True, True]
