import numpy as np
import pytest
from matplotlib.figure import Figure
from support import model_data as data

from mrflearn.experiment.diagnosis import improves
from mrflearn.io.entries import Samples
from mrflearn.learning.regularizers import positions
from mrflearn.runtime.errors import InputError
from mrflearn.tasks.base import Prediction

pytestmark = pytest.mark.filterwarnings("ignore:training reached")


def fitted(folder, arrays, **options):
    np.savez(folder / "a.npz", **arrays)
    kind = data.Kind("graph", **options)
    [sample] = data.load(kind, "a.npz", folder)
    kind.fit([sample])
    return kind, sample


@pytest.fixture
def mixed():
    """Three graphs with interleaved nodes and every kind of array."""
    rng = np.random.default_rng(0)
    return {
        "unary_features": rng.normal(size=(9, 2)),
        "unary_costs": rng.normal(size=(9, 3)),
        "edges": np.array([[0, 3], [4, 1], [6, 3], [7, 4]]),
        "edge_features": rng.normal(size=(4, 2)),
        "cliques": np.array([[2, 5, 8], [0, 6, -1], [1, 4, 7]]),
        "clique_features": rng.normal(size=(3, 2)),
        "labels": np.array([1, 0, 2, 2, 0, 2, 1, 1, 2]),
        "sample": np.tile([70, -3, 5], 3),
        "label_counts": np.array([2, 3, 3, 3, 1, 3, 3, 3, 3]),
        "node_weights": np.arange(9.0),
    }


@pytest.mark.parametrize("weigh_costs", [False, True])
@pytest.mark.parametrize("pairwise", ["potts", "symmetric", "full"])
def test_the_energy_is_as_documented_whole_or_split(tmp_path, mixed, pairwise, weigh_costs):
    kind, sample = fitted(tmp_path, mixed, pairwise=pairwise, weigh_costs=weigh_costs)
    w = np.random.default_rng(1).normal(
        size=6 + 6 + weigh_costs + {"potts": 2, "symmetric": 12, "full": 18}[pairwise]
    )
    assert len(w) == sum(block.size for block in kind.task.blocks())
    learned, x = {name: w[at] for name, at in positions(kind.task.blocks()).items()}, mixed["labels"]

    def table(a, b):
        if pairwise == "symmetric":
            return learned["pairwise"][:, [[0, 1, 2], [1, 3, 4], [2, 4, 5]][a][b]]
        return learned["pairwise"][:, a, b] if pairwise == "full" else learned["pairwise"] * (a != b)

    energy = (learned["unary"][x] * mixed["unary_features"]).sum()
    energy += mixed["unary_costs"][range(9), x].sum() * learned.get("costs", [1])[0]
    energy += sum(table(*x[edge]) @ z for edge, z in zip(mixed["edges"], mixed["edge_features"], strict=True))
    energy -= (learned["cliques"][[2, 1]] * mixed["clique_features"][:2]).sum()

    examples = list(kind.task.examples(sample))
    assert kind.task.graph(sample.file)[0].energy(x, w) == pytest.approx(energy, abs=1e-4)
    assert sum(example.graph.energy(example.truth, w) for example in examples) == pytest.approx(
        energy, abs=1e-4
    )
    assert [example.node_weights.tolist() for example in examples] == [[1, 4, 7], [2, 5, 8], [0, 3, 6]]


def test_prediction_keeps_within_label_counts(tmp_path, mixed):
    mixed["unary_costs"][:, 2] = -100
    kind, sample = fitted(tmp_path, mixed)
    labels = data.predict(kind, sample, data.learn(kind, [sample], mu=100, epochs=5).w).values
    assert (labels < mixed["label_counts"]).all()
    assert (labels[mixed["label_counts"] == 3] == 2).all()


@pytest.mark.parametrize("costs_alone", [False, True])
def test_edges_help_even_with_half_the_labels_unknown(tmp_path, costs_alone):
    for name, seed in (("train", 0), ("test", 1)):
        arrays = data.grid_graphs(seed, count=8)
        arrays["labels"][np.arange(800) % 100 < 50] = -1
        if costs_alone:
            arrays["unary_costs"] = -arrays.pop("unary_features")
        np.savez(tmp_path / name, **arrays)
    kind = data.Kind("graph")
    w = data.learn(kind, data.load(kind, "train.npz", tmp_path), mu=1).w
    scores = data.mean_scores(kind, data.load(kind, "test.npz", tmp_path), w)
    assert scores["accuracy"] > scores["unary_accuracy"] + 0.1 > 0.7


def test_one_file_is_divided_and_divided_again(tmp_path):
    np.savez(tmp_path / "a.npz", **data.grid_graphs(count=5, side=2))
    kind = data.Kind("graph")

    def graphs(parts):
        return [[i for sample in part for i in np.unique(sample.file.sample)] for part in parts]

    halves = Samples(data.find(kind, "a.npz", tmp_path), kind.task.load, kind.task.cut).divide(2)
    assert graphs(halves) == [[0, 2, 4], [1, 3]]
    assert graphs(halves[1].divide(3)) == [[1], [3], []]


def test_a_label_that_training_lacks_counts_as_an_error_unless_ruled_out(tmp_path):
    np.savez(tmp_path / "b.npz", unary_features=np.ones((1, 3)), labels=[3])
    kind, _ = fitted(tmp_path, data.grid_graphs())
    assert data.mean_scores(kind, data.load(kind, "b.npz", tmp_path), np.ones(10))["accuracy"] == 0
    kind, _ = fitted(tmp_path, data.grid_graphs(), labels=3)
    with pytest.raises(InputError, match=r"b\.npz: needs 4 labels"):
        kind.task.validate(*data.load(kind, "b.npz", tmp_path))
    kind, _ = fitted(tmp_path, data.grid_graphs(), labels=4)
    assert kind.task.size(*data.load(kind, "b.npz", tmp_path)).labels == 4


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"unary_features": np.ones((400, 2))}, "unary_features"),
        ({"unary_costs": np.ones((400, 3))}, "unary_costs"),
        ({"edge_features": np.ones((720, 2))}, "edge_features"),
        ({"cliques": [[0, 1, 2]]}, "clique_features"),
    ],
)
def test_a_file_unlike_the_training_files_is_refused(tmp_path, change, named):
    kind, _ = fitted(tmp_path, data.grid_graphs())
    np.savez(tmp_path / "b.npz", **data.grid_graphs() | change)
    with pytest.raises(InputError, match=rf"b\.npz.*{named}"):
        kind.task.validate(*data.load(kind, "b.npz", tmp_path))


def test_training_needs_labels(tmp_path):
    with pytest.raises(InputError, match="no array 'labels'"):
        fitted(tmp_path, {"unary_features": np.ones((2, 1))})


def outcome(folder, arrays, **options):
    """The weights, the labels that are written, and the right and the known nodes among those."""
    kind, sample = fitted(folder, arrays, **options)
    w = data.learn(kind, [sample], mu=1, epochs=10).w
    kind.task.write(sample, data.predict(kind, sample, w), folder, "out")
    counts = sum(kind.task.score(sample, kind.task.read(sample, folder, "out")).counts.values()).tolist()
    return w.tolist(), np.load(folder / "out.npy").tolist(), counts


@pytest.mark.parametrize(
    ("values", "options"), [([-1, 1], {}), ([-1, 0], {}), ([-1, 1, 2], {}), ([-1, 0, 1], {"labels": 3})]
)
def test_minus_one_is_a_class_where_it_plainly_is(tmp_path, values, options):
    arrays, values = data.grid_graphs(labels=len(values)), np.array(values)
    w, labels, counts = outcome(tmp_path, arrays)
    signed = arrays | {"labels": values[arrays["labels"]]}
    assert outcome(tmp_path, signed, **options) == (w, values[labels].tolist(), counts)


@pytest.mark.parametrize("labels", [3, 6])
def test_minus_one_that_looks_like_a_class_is_refused_until_labels_says(tmp_path, labels):
    arrays = data.grid_graphs(count=12, labels=labels)
    arrays["labels"] -= 1
    with pytest.raises(
        InputError, match=rf"a\.npz: -1 .* model.labels to {labels} if .* or to {labels - 1} if"
    ):
        fitted(tmp_path, arrays)
    assert outcome(tmp_path, arrays, labels=labels - 1)[2][1] == np.count_nonzero(arrays["labels"] >= 0)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("options", [{}, {"labels": 4}])
def test_unknown_nodes_that_are_mostly_of_one_class_are_no_class(tmp_path, seed, options):
    arrays = data.grid_graphs(seed)
    hidden = np.random.default_rng(seed).random(400) < np.where(arrays["labels"] == 1, 0.7, 0.05)
    kind, _ = fitted(tmp_path, arrays | {"labels": np.where(hidden, -1, arrays["labels"])}, **options)
    assert "-1" not in kind.task.class_names()


def test_another_programs_classes_add_up_over_files_with_and_without_minus_one(tmp_path):
    kind, scores = data.Kind("graph"), []
    for truth, labels in ([-1, 1, 1], [-1, 1, 1]), ([1, 1, 2], [2, 2, 2]):
        np.savez(tmp_path / "a.npz", unary_features=np.ones((3, 1)), labels=truth)
        scores.append(kind.task.score(*data.load(kind, "a.npz", tmp_path), Prediction(np.array(labels))))
    assert kind.task.metrics(scores) == pytest.approx({"accuracy": 4 / 6, "balanced_accuracy": 2.5 / 3})


def test_labels_in_another_coding_than_the_training_sets_are_refused(tmp_path):
    arrays = data.grid_graphs(labels=2)
    kind, _ = fitted(tmp_path, arrays | {"labels": 2 * arrays["labels"] - 1})
    with pytest.raises(InputError, match="has the label 0, but the model's labels are -1, 1"):
        kind.task.validate(fitted(tmp_path, arrays)[1])


def test_edges_from_a_node_to_itself_change_nothing(tmp_path):
    arrays = data.grid_graphs()
    edges = np.vstack([np.arange(400).repeat(2).reshape(-1, 2), arrays["edges"]])
    assert outcome(tmp_path, arrays | {"edges": edges}, pairwise="full") == outcome(
        tmp_path, arrays, pairwise="full"
    )


@pytest.mark.parametrize("weigh_costs", [False, True])
def test_an_offset_on_a_nodes_costs_changes_only_the_energy(tmp_path, mixed, weigh_costs):
    offsets = np.linspace(-1e7, 3e7, 9)
    allowed = np.arange(3) < mixed["label_counts"][:, None]
    raised = np.where(allowed, mixed["unary_costs"] + offsets[:, None], 0)
    kind, plain = fitted(tmp_path, mixed, weigh_costs=weigh_costs)
    _, offset = fitted(tmp_path, mixed | {"unary_costs": raised})
    w = np.random.default_rng(0).random(sum(block.size for block in kind.task.blocks())) / 10
    first, second = (data.predict(kind, sample, w) for sample in (plain, offset))
    assert first.values.tolist() == second.values.tolist()
    gained = offsets.sum() * (w[-1] if weigh_costs else 1)
    assert second.figures["energy"] - first.figures["energy"] == pytest.approx(gained, abs=1e-4)


def test_the_total_pools_nodes_and_the_baseline_does_nothing(tmp_path):
    kind, _ = fitted(tmp_path, {"unary_features": np.ones(6), "labels": [-1, -1, -1, 0, 2, 2]})
    np.savez(tmp_path / "b.npz", unary_features=np.ones(1), labels=[0])
    (tmp_path / "both.txt").write_text("a\nb")
    task, samples = kind.task, data.load(kind, {"graphs": "{name}.npz", "list": "both.txt"}, tmp_path)
    metrics = task.metrics([task.score(s, task.baseline(s, None)) for s in samples])
    assert metrics == {"accuracy": 0.5, "balanced_accuracy": 0.5}
    assert improves(task, {"accuracy": 0.4, "balanced_accuracy": 0.6}, metrics)


def test_every_block_of_weights_is_plotted(tmp_path, mixed):
    task = fitted(tmp_path, mixed, weigh_costs=True)[0].task
    task.plot_weights(np.arange(15.0), figure := Figure())
    assert {"Unary cost", "Factor on unary_costs", "Reward of a uniform clique"} < {
        axes.get_title() for axes in figure.axes
    }
