"""A block's centre and scale: every learner minimises the penalty that they state."""

import functools

import numpy as np
import pytest

import mrflearn
from mrflearn import Block, Example, Graph, InputError, LabelFeatures

CENTRE, SCALE = np.array([0.5, 1.0, 0.2]), np.array([0.1, 0.3, 0.02])


def example(centre=0 * CENTRE, scale=1):
    """A grid whose weights u stand for `centre + scale * u`. Its features rise and fall together."""
    rng = np.random.default_rng(0)
    truth = rng.integers(3, size=16)
    features = rng.normal(size=(16, 1, 3)) + 0.2 * rng.normal(size=(16, 3, 3))
    features[np.arange(16), :, truth] += [-0.4, 0.6, -0.2]
    unary = LabelFeatures(features * np.reshape(scale, (-1, 1)))
    return Example(Graph(centre @ features, [mrflearn.potts(mrflearn.grid_edges(4, 4), 3)], [unary]), truth)


def train(example, block, **options):
    return mrflearn.train([example], [block, Block("edges", (1,), "nonnegative")], **options)


@functools.cache
def in_plain_weights(regularizer):
    return train(example(CENTRE, SCALE), Block("u", (3,)), mu=0.2, regularizer=regularizer)


@pytest.mark.parametrize("regularizer", ["l2", "l1"])
@pytest.mark.parametrize("options", [{}, {"epochs": 39}, {"method": "cutting-planes", "epochs": 30}])
@pytest.mark.filterwarnings("ignore:training reached")
def test_they_are_a_change_of_variables(regularizer, options):
    plain, block = in_plain_weights(regularizer), Block("w", (3,), centre=CENTRE, scale=SCALE)
    found = train(example(), block, mu=0.2, regularizer=regularizer, **options)
    assert found.objective == pytest.approx(plain.objective, rel=0.03 if options else 2e-3)
    assert not found.history[-1].lower_bound > plain.objective * (1 + 1e-6)


@pytest.mark.parametrize("regularizer", ["l2", "l1"])
@pytest.mark.filterwarnings("ignore:training reached")
def test_constraints_still_hold_at_zero(regularizer):
    block = Block("w", (3,), "nonnegative", centre=CENTRE, scale=10 * SCALE)
    found = [
        train(example(), block, mu=0.02, regularizer=regularizer, method=method, epochs=60)
        for method in ("adaptive", "cutting-planes")
    ]
    assert found[0].w[1] == pytest.approx(0, abs=1e-5)
    assert found[0].objective == pytest.approx(found[1].objective, rel=0.02)


def test_a_strong_penalty_leaves_the_weights_at_the_centre():
    assert train(example(), Block("w", (3,), centre=CENTRE), mu=1e6).w[:3] == pytest.approx(CENTRE, abs=1e-4)


def test_what_makes_no_sense_is_refused():
    with pytest.raises(InputError, match="scale must be above zero"):
        Block("w", (3,), scale=[1, 0, 1])
    with pytest.raises(InputError, match="centre must be finite"):
        Block("w", (3,), centre=[1, 2])
    with pytest.raises(InputError, match="l1 cannot draw"):
        train(example(), Block("w", (3,), "increasing", centre=1), regularizer="l1")
