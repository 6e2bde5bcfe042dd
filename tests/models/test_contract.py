"""What every model promises to the commands."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from support import model_data as data

from mrflearn.inference.options import InferOptions
from mrflearn.inference.predict import solutions
from mrflearn.io.images import write_png
from mrflearn.runtime.errors import InputError


def synthetic(kind, folder, **settings):
    return kind.dataset.synthetic[1](kind.dataset.synthetic[0](**settings), folder)["train"]


def graph_file(kind, folder):
    np.savez(folder / "grids.npz", **data.grid_graphs())
    return "grids.npz"


def pair(kind, folder):
    return [data.write_pair(folder / "pair")]


def segments(**settings):
    return lambda kind, folder: data.write_segments(folder / "train", **settings) or "train"


RICH_STEREO = {
    "matching": ["gradient", "census"],
    "small_jumps": True,
    "gradient_bins": 3,
    "occlusions": True,
}
CASES = {
    "denoise": ("denoise", {"labels": 8}, lambda m, f: synthetic(m, f, train=2, size=12, labels=8, sigma=1)),
    "stereo": ("stereo", {"labels": 9}, pair),
    "rich stereo": ("stereo", {"labels": 9, **RICH_STEREO}, pair),
    "graph": ("graph", {"pairwise": "full"}, graph_file),
    "pn-potts": ("pn-potts", {}, lambda m, f: synthetic(m, f, train=2, test=1, size=10)),
    "segment": ("segment", {"max_size": 20, "superpixels": [4]}, segments()),
    "segment with scores": ("segment", {"pairwise": "symmetric"}, segments(scores=np.asarray)),
}


@pytest.fixture(scope="module", params=CASES)
def case(request, tmp_path_factory):
    name, options, make = CASES[request.param]
    kind, root = data.Kind(name, **options), tmp_path_factory.mktemp(name)
    source = make(kind, root)
    samples = data.load(kind, source, root)
    return (
        kind,
        data.learn(kind, samples, epochs=20).w,
        samples[0],
        data.load(kind, source, root, False)[0],
    )


def test_prediction_needs_no_truth_and_no_training_data(case):
    kind, w, sample, without_truth = case
    restored = data.Kind(**kind.options.model_dump())
    restored.model = type(kind.model)(kind.options, kind.model.fitted)
    prediction = data.predict(restored, without_truth, w)
    assert np.array_equal(prediction.values, data.predict(kind, sample, w).values)


def test_the_bound_is_below_the_energy_before_predict_trims_it(case):
    kind, w, sample, _ = case
    graph = kind.model.graph(sample)
    *_, (labels, _, bound) = solutions(graph.at(w), InferOptions())
    energy = graph.energy(labels, w)
    assert bound <= energy + 1e-4 * (1 + abs(energy))


def test_a_written_prediction_reads_back_and_scores_without_weights(case, tmp_path):
    kind, w, sample, _ = case
    prediction = data.predict(kind, sample, w)
    kind.presenter(w).write(sample, prediction, tmp_path, "a.b")
    unfitted = data.Kind(**kind.options.model_dump()).presenter()
    read = unfitted.read(sample, tmp_path, "a.b")
    assert np.array_equal(read.values, prediction.values)
    scores = unfitted.score(sample, read)
    assert unfitted.main_metric[0] in scores
    assert scores.items() <= kind.presenter(w).score(sample, prediction).items()


def test_a_prediction_of_another_size_is_refused(case, tmp_path):
    kind, _, sample, _ = case
    write_png(tmp_path / "a.png", np.zeros((2, 2), int))
    (tmp_path / "a.pfm").write_bytes(b"Pf\n1 1\n-1.0\n" + bytes(4))
    np.save(tmp_path / "a.npy", np.zeros(2, int))
    with pytest.raises(InputError, match=r"a\.(png|pfm|npy)"):
        kind.presenter().read(sample, tmp_path, "a")


def test_the_size_is_that_of_the_graph(case):
    kind, _, sample, _ = case
    size, graph = kind.model.size(sample), kind.model.graph(sample)
    assert (size.nodes, size.labels) == graph.costs.shape
    places = sum(np.count_nonzero(potential.cliques >= 0) for potential in graph.potentials)
    assert places <= size.places <= 2 * places
    assert size.graph_bytes >= graph.costs.nbytes + sum(unary.features.nbytes for unary in graph.unaries)


def test_pictures_and_plots(case):
    kind, w, sample, _ = case
    for picture in kind.presenter(w).pictures(sample, data.predict(kind, sample, w)).values():
        assert picture.dtype == np.uint8
        assert picture.shape[2:] in ((), (3,))
    kind.presenter(w).plot_weights(kind.model, w, figure := Figure())
    assert figure.axes[0].has_data()
