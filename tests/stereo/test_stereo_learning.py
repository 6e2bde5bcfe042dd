"""The two energies, what is fitted after training, and the benchmarks' figures."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import model_data as data
from support.stereo_scenes import bad, scene, write_scene

import mrflearn
from mrflearn import InferOptions, InputError, ResultWarning, StereoMatcher
from mrflearn.io.disparity import read_disparity
from mrflearn.tasks.base import Origin, Prediction
from mrflearn.tasks.stereo import paper, refinement
from mrflearn.tasks.stereo.pair import Pair, pair_of, visible_pixels

pytestmark = pytest.mark.filterwarnings("ignore:training reached train.epochs")

BEND = np.linspace(-1, 1, 96, dtype=np.float32) ** 2
QUICKLY = {"crops": {"size": [20, 32], "count": 2}, "threads": 1, "epochs": 20}
RICH = {"matching": list(paper.COSTS), "small_jumps": True, "gradient_bins": 3, "occlusions": True}


def pair(*arguments, **named):
    return pair_of(*scene(*arguments, **named), Origin())


def prepared(samples, **options):
    return data.Kind("stereo", **options).fit(samples)


@pytest.fixture(scope="module")
def learned():
    """From sparse truth, which has a rig's error in it."""
    left, right, truth = zip(*map(scene, range(3)), strict=True)
    sparse = np.random.default_rng(0).random(truth[0].shape) < 0.4
    return StereoMatcher(**QUICKLY).fit(left, right, [np.where(sparse, t + BEND, np.nan) for t in truth])


def test_sparse_truth_teaches_disparities_to_a_fraction_of_a_pixel(learned, tmp_path):
    left, right, truth = scene(5)
    figures, found = learned.evaluate([left], [right], [truth]), learned.match(left, right)
    assert figures["bad2_nonocc"] < 3 < figures["baseline"]["bad2_nonocc"]
    assert np.median(abs(found.disparity - truth)) < 0.15
    assert np.array_equal(learned.predict([left], [right])[0], found.disparity)
    learned.save(tmp_path / "w.npz")
    assert np.array_equal(
        mrflearn.match(left, right, weights=tmp_path / "w.npz").confidence, found.confidence
    )


def test_trained_weights_reach_beyond_the_range_of_training(learned):
    left, right, truth = scene(1, (48, 200), shift=45)
    assert bad(learned.match(left, right).disparity, truth) < 0.1
    by_paper = StereoMatcher(energy="paper", gradient_bins=2, **QUICKLY).fit(*([a] for a in scene()))
    assert bad(by_paper.match(left, right).disparity, truth, 2) < 0.15


def test_only_a_prediction_that_asks_gets_the_rigs_offset(learned, cli):
    left, right, _ = scene(6)
    plain = learned.match(left, right).disparity
    learned.save("plain.npz")
    asking = mrflearn.load("plain.npz").set_params(rig_offset=True)
    corrected = asking.match(left, right).disparity
    assert abs(corrected - plain - BEND)[:, 8:].mean() < 0.15
    with pytest.raises(InputError, match=r"rig.*48×96"):
        asking.match(*scene(6, (48, 120))[:2])

    asking.save("asked.npz")
    assert np.array_equal(mrflearn.match(left, right, weights="asked.npz").disparity, plain)
    # The last release stored the key as true, unasked.
    stored = dict(np.load("plain.npz"))
    meta = json.loads(str(stored["meta"]))
    meta |= {"format_version": 2, "model": meta["model"] | {"rig_offset": True}}
    np.savez("old.npz", **stored | {"meta": json.dumps(meta)})
    files = write_scene("a", left, right, plain)
    for folder, more in (("alone", []), ("asked", ["--set", "model.rig_offset=true"])):
        cli("infer", "--weights", "old.npz", files["left"], files["right"], "-o", folder, *more)
    alone, asked = (read_disparity(f"{folder}/predictions/a.pfm") for folder in ("alone", "asked"))
    assert abs(alone - plain)[:, 8:].mean() < 0.1 > abs(asked - alone - BEND)[:, 8:].mean() - 0.05


def test_pairs_that_share_no_error_give_no_offset(learned):
    pairs = [pair(seed) for seed in range(4)]
    for sample, sign in zip(pairs, (1, -1, 1, -1), strict=True):
        sample.truth[:] += sign * BEND
    task = prepared(pairs, rig_offset=True).calibrate(pairs, learned.w_, InferOptions(iterations=1))
    with pytest.warns(ResultWarning, match="nothing to correct"):
        task.predict(pairs[0], learned.w_, InferOptions(iterations=1))


def test_weights_that_smooth_too_little_are_calibrated(learned):
    weak, noisy = np.r_[learned.w_[:36] / 8, learned.w_[36:]], [pair(seed, noise=25) for seed in (7, 8)]
    task, infer = prepared(noisy), InferOptions(iterations=1)
    before, after = (
        bad(t.predict(noisy[1], weak, infer).values, noisy[1].truth, 2)
        for t in (task, task.calibrate(noisy[:1], weak, infer))
    )
    assert after < 0.8 * before


def test_the_quick_path_minimises_the_energy_that_is_learned(learned):
    sample, w = pair(3, (32, 48), near=8), learned.w_
    task = prepared([sample], labels=16)  # One band holds them all.
    [whole], [part] = task.examples(sample), task.examples(sample, [window := np.s_[8:30, 15:40]])
    least = mrflearn.predict(whole.graph, w).energy
    for infer, excess in (
        (InferOptions(iterations=8), 0.005),
        (InferOptions(method="belief-propagation"), 0.05),
    ):
        assert task.predict(sample, w, infer).figures["energy"] == pytest.approx(least, rel=excess)
    inside = np.arange(32 * 48).reshape(32, 48)[window].ravel()
    assert np.array_equal(part.truth, whole.truth[inside])
    assert np.array_equal(part.graph.unary(w), whole.graph.unary(w)[inside])
    assert np.isfinite(task.predict(sample, 0 * w, InferOptions(iterations=1)).values).all()


def test_changed_windows_keep_their_truth_and_repeat(learned):
    sample, windows = pair(noise=0), [np.s_[4:44, x : x + 20] for x in range(12, 32)]
    task = prepared([sample], augment=True)
    first, [again] = list(task.examples(sample, windows)), task.examples(sample, windows[-1:])
    assert np.array_equal(first[-1].graph.unary(learned.w_), again.graph.unary(learned.w_))
    assert max(np.ptp(example.truth[example.truth >= 0]) for example in first) > 8  # Unsheared, it spans 3.
    for example in first:
        best, known = (
            example.graph.unary(learned.w_)[:, : example.graph.n_labels].argmin(axis=1),
            example.truth >= 0,
        )
        assert np.median(abs(best - example.truth)[known]) <= 2


def test_the_papers_energy():
    left, right = np.array([[10, 250, 30]], np.float32), np.array([[200, 0, 35]], np.float32)
    graph = data.Kind("stereo", energy="paper").task.graph(Pair(left[..., None], right[..., None]), range(5))
    assert graph.costs.dtype == np.uint8
    assert graph.energy(np.array([4, 1, 1]), 1000.0 * np.arange(256)) == 190 + 50 + 30 + 240_000


@pytest.mark.parametrize("name", paper.COSTS)
def test_each_of_its_costs_is_least_at_the_true_shift(name):
    wide = np.random.default_rng(0).uniform(0, 60, (9, 43, 3))
    features = paper.matching_features(wide[:, :40], wide[:, 3:], range(6), [name])
    assert (features.mean(axis=0).argmin(axis=1) == 3).all()
    assert not features.reshape(9, 40, -1, 6)[:, 10:30, :, 3].any()


def test_images_narrower_than_the_range_and_grey_against_colour():
    left, right = np.full((1, 2, 3), 9.0), np.full((1, 2, 1), 9.0)
    assert not paper.absolute_differences(left, right, range(5)).any()
    assert not paper.matching_features(left, right, range(5), list(paper.COSTS)).any()


def test_its_rich_form_gets_occluded_pixels_right_too(tmp_path):
    pairs, scores = [data.write_pair(tmp_path / str(seed), seed) for seed in range(2)], []
    for options in ({"energy": "paper"}, RICH):
        kind = data.Kind("stereo", labels=9, **options)
        samples = data.load(kind, pairs, tmp_path)
        w = data.learn(kind, samples[:1], epochs=30).w
        scores.append(data.mean_scores(kind, samples[1:], w))
    assert scores[0]["bad_nonocc"] < 3
    assert scores[1]["bad_all"] < min(1, scores[0]["bad_all"])


def test_occlusion_is_found_and_filled_from_the_background():
    truth, from_right = np.int32([[1, 1, 1, 1, 1, 3, 3, 1]]), np.int32([[1, 1, 3, 3, 1, 1, 1, 1]])
    seen, fattened = np.array([[0, 1, 1, 0, 0, 1, 1, 1]], bool), np.int32([[2, 1, 1, 3, 3, 3, 3, 1]])
    assert np.array_equal(visible_pixels(truth.astype(float)), seen)
    assert np.array_equal(abs(refinement.disagreement(fattened, from_right[:, ::-1].copy(), 0)) <= 1, seen)
    assert np.array_equal(refinement.fill_from_background(fattened, seen), truth)
    assert np.array_equal(refinement.fill_from_background(fattened, np.zeros_like(seen)), fattened)


def test_an_outline_moves_to_the_images():
    x = np.tile(np.arange(20), (8, 1))
    image, labels = np.uint8(np.where(x < 10, 50, 200))[..., None], np.float32(np.where(x < 9, 3.25, 9.5))
    assert (refinement.with_outlines_of(image.repeat(3, 2), labels) == np.where(x < 10, 3.25, 9.5)).all()


def test_the_benchmarks_figures():
    image, task = np.zeros((1, 6, 1)), data.Kind("stereo").task
    truth, errors = np.array([[100, 10, 10, 10, 10, np.nan]]), np.array([[4.5, -3.5, 1.5, 0.75, 0.25, 9]])
    sample = Pair(image, image, truth=truth, visible=np.array([[0, 1, 1, 1, 1, 1]], bool))
    score = task.score(sample, Prediction(truth + errors))
    expected = {"d1": 20, "bad0.5_all": 80, "bad_all": 60, "bad2_all": 40, "bad3_all": 40, "bad4_all": 20}
    assert task.metrics([score]).items() >= (expected | {"d1_nonocc": 25, "error_nonocc": 1.5}).items()
    small = Pair(image[:, :1], image[:, :1], truth=np.ones((1, 1)))
    assert task.metrics([score, task.score(small, Prediction(np.full((1, 1), np.nan)))])["d1"] == 100 / 3


def test_the_weights_are_plotted_and_a_tiny_pair_is_pictured(learned):
    from matplotlib.figure import Figure

    image = np.ones((1, 1, 1), np.float32)
    task = prepared([sample := Pair(image, image, truth=image[0])])
    task.plot_weights(learned.w_, figure := Figure())
    assert [len(figure.axes[0].lines), len(figure.axes[1].patches)] == [6, 9]
    assert task.pictures(sample, Prediction(image[0])).keys() == {
        "input",
        "prediction",
        "error",
        "truth",
    }


@pytest.mark.parametrize(
    ("model", "train", "energy"),
    [
        ("", "pairs", "real-scenes"),
        ("", "[{left: left/a.png, right: right/a.png, truth: truth/a.pfm}]", "real-scenes"),
        ("small_jumps: true", "[pairs]", "paper"),
    ],
)
def test_the_energy_does_not_depend_on_how_the_source_is_written(cli, model, train, energy):
    files = write_scene("a", *scene(shape=(12, 24), near=6))
    Path("pairs").mkdir()
    for role, name in (("left", "im0.png"), ("right", "im1.png"), ("truth", "disp0.pfm")):
        Path("pairs", name).write_bytes(Path(files[role]).read_bytes())
    Path("s.yaml").write_text(
        f"model: {{kind: stereo, {model}}}\ndata: {{train: {train}}}\ntrain: {{epochs: 3}}"
    )
    cli("train", "s.yaml", "-o", "out")
    assert mrflearn.load("out/weights.npz").energy == energy


def test_a_key_chooses_its_energy_and_one_of_the_other_is_refused():
    assert data.Kind("stereo", constraint="decreasing").options.energy == "paper"
    for keys, problem in (
        ({"energy": "real-scenes", "occlusions": True}, "occlusions"),
        (RICH | {"augment": True}, "augment"),
        ({"energy": "paper", "rig_offset": True}, "rig_offset"),
    ):
        with pytest.raises(InputError, match=f"`{problem}` belongs to"):
            StereoMatcher(**keys).fit(*([a] for a in scene()))
