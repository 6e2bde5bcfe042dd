import threading
import tracemalloc
import weakref

import numpy as np
import pytest
from support import model_data as data

from mrflearn.inference.options import InferOptions
from mrflearn.runtime import threads
from mrflearn.tasks.segment.scene import make_scene


def peak(work):
    work()  # Imports and kernels are not the sample's.
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("shape", "labels", "options"),
    [
        ((100, 120), 19, {"confidence": True}),
        ((200, 240), 11, {"max_size": 40}),
        ((100, 120), 2, {}),
        ((20, 24, 22), 3, {"neighbours": 26}),
    ],
)
def test_the_estimates_cover_the_peaks(shape, labels, options):
    rng, kind = np.random.default_rng(0), data.Kind("segment", **options)
    image, mask = rng.integers(0, 256, (*shape, 3), np.uint8), rng.integers(0, labels, shape)
    logits = (3 * np.eye(labels)[mask] + rng.normal(size=(*shape, labels))).astype(np.float16)

    def scene():
        return make_scene(kind.options, image, logits, mask)

    model = kind.fit([scene()])
    size, w = model.size(scene()), rng.random(sum(block.size for block in model.blocks()))
    building = peak(lambda: model.examples(scene(), [(slice(8),) * len(shape)]))
    predicting = peak(lambda: model.predict(scene(), w, InferOptions(iterations=3)))
    assert building < size.building_bytes < 4 * building
    assert predicting < size.prediction_bytes < 4 * predicting


def test_work_within_a_sample_lets_go_of_its_arrays_while_all_threads_are_busy():
    both, before = threading.Barrier(2, timeout=60), threads.count()

    def inner():
        values = np.ones(4)
        threads.each(lambda i: values[i], range(4))
        return weakref.ref(values)

    def sample(_):
        both.wait()
        is_freed = inner()() is None
        both.wait()
        return is_freed

    threads.set_count(2)
    try:
        assert threads.each(sample, range(2)) == [True, True]
    finally:
        threads.set_count(before)
