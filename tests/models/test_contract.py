"""What every kind of task promises to the commands and the estimators."""

import warnings
from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib.figure import Figure
from support import model_data as data

from mrflearn.experiment.diagnosis import improves
from mrflearn.experiment.model import Model
from mrflearn.experiment.weights import read_weights, weights_bytes
from mrflearn.inference.options import InferOptions
from mrflearn.inference.predict import solutions
from mrflearn.io.images import write_png
from mrflearn.runtime.errors import InputError
from mrflearn.tasks import KINDS, task_of
from mrflearn.tasks.grid import GridTask


def synthetic(**settings):
    return lambda task, folder: task.synthetic[1](task.synthetic[0](**settings), folder)["train"]


def graph_file(task, folder):
    np.savez(folder / "grids.npz", **data.grid_graphs())
    return "grids.npz"


def pair(task, folder):
    return [data.write_pair(folder / "pair")]


def segments(**settings):
    return lambda task, folder: data.write_segments(folder / "train", count=2, **settings) or "train"


PHOTOS = {"levels": 8, "knots": 4, "data_term": "learned", "guide_bins": 2, "smoothing": "auto"}
PAPER = {"labels": 9, "energy": "paper"}
RICH = {"matching": ["gradient", "census"], "small_jumps": True, "gradient_bins": 3, "occlusions": True}
SHAPE = {"control_points": 4, "candidates": 6, "rounds": 1, "stiffness": 16}
CASES = {
    "denoise": ("denoise", {"labels": 8}, synthetic(train=2, test=0, size=12, labels=8, sigma=1)),
    "denoise photographs": ("denoise", PHOTOS, synthetic(train=2, test=0, size=12)),
    "stereo": ("stereo", {"labels": 9}, pair),
    "the paper's stereo": ("stereo", PAPER, pair),
    "the paper's stereo, enriched": ("stereo", PAPER | RICH, pair),
    "graph": ("graph", {"pairwise": "full"}, graph_file),
    "pn-potts": ("pn-potts", {}, synthetic(train=2, test=1, size=10)),
    "segment": ("segment", {"max_size": 20, "superpixels": [4]}, segments()),
    "segment with scores": ("segment", {}, segments(scores=np.asarray)),
    "shape": ("shape", SHAPE, synthetic(train=2, test=1, size=48, landmarks=8)),
}


@pytest.fixture(scope="module", params=CASES)
def case(request, tmp_path_factory):
    name, options, make = CASES[request.param]
    kind, root = data.Kind(name, **options), tmp_path_factory.mktemp(name)
    source = make(kind.task, root)
    samples = data.load(kind, source, root)
    with warnings.catch_warnings(action="ignore"), pytest.MonkeyPatch.context() as patch:
        patch.setattr("mrflearn.tasks.shape.graphs._VIEWS", 2)
        w = data.learn(kind, samples, epochs=10, mu=1).w
        infer = InferOptions(**kind.task.defaults.get("infer", {}))
        task = kind.task.calibrate(samples, w, infer)
        examples, size = list(task.examples(samples[0])), task.size(samples[0])
    model, entry = Model(task, w, 1.0, infer), data.find(kind, source, root, truth=False)[0]
    found = {
        "sample": samples[0],
        "examples": examples,
        "size": size,
        "prediction": model.predict(samples[0]),
    }
    return SimpleNamespace(task=task, w=w, model=model, entry=entry, **found)


def test_every_kind_is_among_the_cases():
    assert {kind for kind, _, _ in CASES.values()} == set(KINDS)


def test_prediction_needs_only_the_weights_file_and_no_truth(case):
    restored = read_weights(weights_bytes(case.model))
    restored.task.validate(sample := restored.task.load(case.entry))
    assert np.array_equal(restored.predict(sample).values, case.prediction.values)


def test_the_energy_of_an_example_is_linear_in_the_weights_and_above_its_bound(case):
    graph = case.examples[0].graph
    graph.check(len(case.w))
    *_, (labels, found, bound) = solutions(graph.at(case.w), InferOptions(iterations=5))
    features = graph.joint_features(labels, len(case.w))
    energy = case.w @ features[: len(case.w)] + features[-1]
    assert found == pytest.approx(energy, rel=1e-3, abs=1e-3)
    assert bound <= energy + 1e-4 * (1 + abs(energy))


def test_a_written_prediction_reads_back_and_scores_without_weights(case, tmp_path):
    case.task.write(case.sample, case.prediction, tmp_path, "a.b")
    unprepared = task_of(case.task.options)
    written = {path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*") if path.is_file()}
    assert written <= {name.format("a.b") for name in unprepared.outputs(case.entry)}
    read = unprepared.read(case.sample, tmp_path, "a.b")
    assert np.array_equal(read.values, case.prediction.values)
    scores = unprepared.score(case.sample, read).row
    assert scores and scores.items() <= case.task.score(case.sample, case.prediction, case.w).row.items()


def test_a_prediction_of_another_size_is_refused(case, tmp_path):
    write_png(tmp_path / "a.png", np.zeros((2, 2), int))
    (tmp_path / "a.pfm").write_bytes(b"Pf\n1 1\n-1.0\n" + bytes(4))
    (tmp_path / "a.csv").write_text("1,2\n3,4\n")
    np.save(tmp_path / "a.npy", np.zeros(2, int))
    with pytest.raises(InputError, match=r"a\.(png|pfm|npy|csv)"):
        task_of(case.task.options).read(case.sample, tmp_path, "a")


def test_the_metrics_of_a_set_hold_what_the_summary_leads_with(case):
    score, metric = case.task.score(case.sample, case.prediction), case.task.main_metric[0]
    once, twice = case.task.metrics([score]), case.task.metrics([score, score])
    assert metric in case.task.headline
    assert twice[metric] == pytest.approx(once[metric])
    assert not improves(case.task, once, once)


def test_the_size_covers_the_examples(case):
    graphs = [example.graph for example in case.examples]
    places = sum(np.count_nonzero(p.cliques >= 0) for graph in graphs for p in graph.potentials)
    stored = sum(g.costs.nbytes + sum(unary.features.nbytes for unary in g.unaries) for g in graphs)
    assert case.size.nodes >= sum(graph.n_nodes for graph in graphs)
    assert case.size.labels >= max(graph.n_labels for graph in graphs)
    assert case.size.places >= places and case.size.graph_bytes >= stored


def test_a_region_of_a_grid_gives_only_its_own_nodes(case):
    if not isinstance(case.task, GridTask):
        pytest.skip("this kind has no regions")
    assert case.task.hard_examples(case.sample).dtype == bool
    examples = case.task.examples(case.sample, [(slice(2, 10), slice(3, 12))])
    assert 0 < sum(example.graph.n_nodes for example in examples) <= 72


def test_pictures_and_plots(case):
    for picture in case.task.pictures(case.sample, case.prediction).values():
        assert picture.dtype == np.uint8
        assert picture.shape[2:] in ((), (3,))
    case.task.plot_weights(case.w, figure := Figure())
    assert figure.axes[0].has_data()
