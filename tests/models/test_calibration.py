import numpy as np
import pytest

from mrflearn import Block
from mrflearn.learning.regularizers import positions
from mrflearn.tasks.calibration import fit_factor, fit_temperature, probabilities, scaled

FACTORS = [0.25, 0.5, 1.0, 2.0, 4.0, 8.0]


@pytest.mark.parametrize(
    ("best", "tried"), [(2, [0, 1, 2]), (8, [0, 1, 2, 3]), (1, [-1, 0, 1]), (0.25, [-2, -1, 0, 1])]
)
def test_a_factor_is_found_with_no_needless_trial(best, tried):
    powers = []

    def loss(factor):
        powers.append(np.log2(factor))
        return abs(np.log(factor / best))

    assert fit_factor(loss, FACTORS) == best
    assert sorted(powers) == tried


def test_a_small_gain_does_not_move_a_factor():
    assert fit_factor(lambda factor: 100 - np.log2(factor), FACTORS, gain=0.02) == 1
    assert fit_factor(lambda factor: 100 - np.log2(factor), FACTORS, gain=0.005) == 8


def test_only_the_named_block_of_a_copy_is_scaled():
    w = np.ones(3)
    assert scaled(w, positions([Block("a", (1,)), Block("b", (1, 2))])["b"], 3).tolist() == [1, 3, 3]
    assert w.tolist() == [1, 1, 1]


@pytest.mark.parametrize("unit", [1e-4, 1, 1e4])
def test_the_temperature_that_drew_the_truth_is_found_in_any_units(unit):
    rng = np.random.default_rng(0)
    beliefs = rng.exponential(3, (4000, 4))
    beliefs -= beliefs.min(axis=1, keepdims=True)
    truth = (probabilities(beliefs, 2).cumsum(axis=1)[:, :-1] < rng.random((4000, 1))).sum(axis=1)
    truth[::7] = -1
    assert fit_temperature(unit * beliefs, truth) == pytest.approx(2 * unit, rel=0.07)
