"""How a run says that it ended, its warnings, and what it refuses to begin with."""

import numpy as np
import pytest
from support.references import reference

import mrflearn
from mrflearn import Block, Example, Graph, NodeFeatures, potts
from mrflearn.learning.loop import Trainer
from mrflearn.learning.options import TrainOptions
from mrflearn.runtime.errors import recording

BLOCKS = [Block("w", (5,))]


def chain(informative=True, **more):
    truth = np.arange(40) // 5 % 2
    signal = truth + np.random.default_rng(0).normal(size=40) / 2
    features = np.column_stack([signal * informative, np.ones(40)])
    edges = potts(np.column_stack([np.arange(39), np.arange(1, 40)]), [4])
    return Example(Graph(np.zeros((40, 2)), [edges] * informative, [NodeFeatures(features)]), truth, **more)


def warnings_of(example, **options):
    with recording() as given:
        mrflearn.train([example], BLOCKS, **options)
    return given


def test_a_good_run_gives_no_warning():
    assert not warnings_of(chain())


@pytest.mark.parametrize(
    ("example", "options", "cause"),
    [
        (chain(informative=False), {}, "say nothing about the truth"),
        (chain(), {"regularizer": "l1", "mu": 1000}, "train.mu = 1000 is too large"),
        (chain(), {"epochs": 1}, "let it run for longer"),
    ],
)
def test_weights_that_are_all_zero_are_reported_with_a_cause(example, options, cause):
    message = warnings_of(example, **options)[0]
    assert message.startswith("all weights are zero") and cause in message


@pytest.mark.parametrize("epochs", [4, 12, 30])
def test_a_limit_far_from_the_optimum_is_reported(epochs):
    trainer, optimum, _ = reference("graph-dense", epochs=epochs)
    assert list(trainer)[-1].best_objective > 2 * optimum and trainer.stopped == "epochs"
    with recording() as given:
        trainer.finish()
    assert "far from the optimum" in given[-1] and "Raise train.epochs" in given[-1]


def test_the_end_of_progress_is_not_convergence(steps_alone):
    trainer, optimum, _ = reference("graph-separable", tolerance=0.5)
    assert list(trainer)[-1].best_objective > 1.5 * optimum
    assert trainer.stopped == "settled"


def test_weights_that_amount_to_nothing_are_exact_zeros():
    with pytest.warns(mrflearn.ResultWarning, match="all weights are zero"):
        assert not mrflearn.train([chain()], BLOCKS, mu=1e9).w.any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: mrflearn.train([chain(node_weights=np.full(40, np.nan))], BLOCKS),
            "node_weights must be finite",
        ),
        (lambda: mrflearn.train([chain(node_weights=-np.ones(40))], BLOCKS), "must not be negative"),
        (lambda: mrflearn.train([chain(importance=-np.ones(40))], BLOCKS), "importance must not be"),
        (lambda: mrflearn.train([chain(classes=np.ones(3, int))], BLOCKS), "classes must be 40 integers"),
        (lambda: mrflearn.train([chain()], BLOCKS, class_weights=[1, 2, 3]), "3 values for 2 labels"),
        (lambda: Block("w", (5,), "positive"), "unknown constraint"),
        (lambda: Block("w", (5,), start=np.nan), "start must be finite"),
        (lambda: mrflearn.train([chain()], BLOCKS, mu=np.nan), "mu"),
        (lambda: mrflearn.train([chain()], BLOCKS, epoch=3), "Did you mean 'epochs'"),
        (lambda: mrflearn.train([chain().graph], BLOCKS), "Example"),
        (lambda: mrflearn.train(chain(), BLOCKS), "list of Example"),
        (lambda: mrflearn.train([Example(np.zeros((2, 2)), [0, 1])], BLOCKS), "Graph"),
        (lambda: mrflearn.train([chain()], [5]), "Block"),
        (lambda: mrflearn.train([chain()], BLOCKS * 2), "a name of its own"),
        (lambda: mrflearn.train([chain(label_tolerance=3)], BLOCKS), "label_tolerance must be at most 2"),
    ],
)
def test_nonsense_is_refused(call, message):
    with pytest.raises(mrflearn.InputError, match=message):
        call()


def test_auto_is_likelihood_only_if_no_example_has_a_clique():
    def method(*examples):
        return Trainer(iter(examples), BLOCKS, TrainOptions(method="auto")).options.method

    no_edges = Example(Graph(np.zeros((1, 2)), [potts([], [4])]), [0])
    assert method(chain(informative=False), no_edges) == "likelihood"
    assert method(chain(informative=False), chain()) == "adaptive"


def test_lists_and_half_precision_are_taken():
    plain = chain(node_weights=np.full(40, 2.0))
    graph = Graph(plain.graph.costs.astype(np.float16), plain.graph.potentials, plain.graph.unaries)
    other = Example(graph, plain.truth.tolist(), np.full(40, 2, np.float16))
    np.testing.assert_array_equal(*(mrflearn.train([example], BLOCKS).w for example in (plain, other)))
