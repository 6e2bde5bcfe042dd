"""Learning to segment, with either energy."""

import csv
import shutil
import tracemalloc

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter, morphological_gradient, uniform_filter
from scipy.special import softmax
from support import model_data as data

import mrflearn
from mrflearn import InputError, Segmenter
from mrflearn.inference.options import InferOptions
from mrflearn.kernels.simd import aligned
from mrflearn.tasks.grid import place_windows
from mrflearn.tasks.segment.features import Guide, Patches
from mrflearn.tasks.segment.scene import make_scene
from mrflearn.tasks.segment.synthetic import SegmentData, make_data

pytestmark = pytest.mark.usefixtures("one_thread")


def fitted(masks=None, scores=None, **keys):
    model = Segmenter(**{"epochs": 20} | keys)
    return model.fit(IMAGES, MASKS if masks is None else masks, scores=SCORES if scores is None else scores)


IMAGES, MASKS, SCORES = data.scored_blobs(0, 3)
NEW_IMAGES, NEW_MASKS, NEW_SCORES = data.scored_blobs(1, 2)


@pytest.fixture(scope="module")
def models():
    """With each energy."""
    return {energy: fitted(energy=energy) for energy in ("refine", "grid")}


def errors(model, scores=NEW_SCORES):
    return np.mean(model.predict(NEW_IMAGES, scores=scores) != NEW_MASKS)


def test_training_corrects_a_network_that_neglects_a_class():
    slant = np.array([0, 0, -1.2])
    shipped = [mrflearn.refine(*pair) for pair in zip(NEW_IMAGES, NEW_SCORES + slant, strict=True)]
    model = fitted(scores=SCORES + slant)
    assert errors(model, NEW_SCORES + slant) < 0.8 * np.mean(shipped != NEW_MASKS)


def test_two_images_do_not_teach_it_to_erase_small_classes():
    def street(seed):
        rng, (rows, columns) = np.random.default_rng(seed), np.indices((64, 96))
        mask = (rows + rng.uniform(-0.2, 0.2) * columns > 32).astype(int)
        for small, (y, x) in enumerate(rng.integers(0, [56, 88], (3, 2)), 2):
            mask[y : y + 7, x : x + 7] = small
        image = rng.uniform(90, 160, (5, 3))[mask] + rng.normal(0, 40, (64, 96, 3))
        shares = np.eye(5)[mask].reshape(16, 4, 24, 4, 5).mean(axis=(1, 3))
        return image.clip(0, 255).astype(np.uint8), mask, 5 * shares + rng.normal(size=shares.shape)

    images, masks, scores = map(np.array, zip(*map(street, (0, 1, *range(10, 13))), strict=True))
    model = Segmenter(epochs=20).fit(images[:2], masks[:2], scores=scores[:2])
    trained = data.ious(masks[2:], model.predict(images[2:], scores=scores[2:]), 5)
    shipped = data.ious(masks[2:], np.array([*map(mrflearn.refine, images[2:], scores[2:])]), 5)
    assert trained.mean() > shipped.mean()
    assert (trained > shipped - 0.01).all()


def test_the_grid_learns_from_masks_as_scores_of_which_one_lacks_a_class():
    masks = np.stack([MASKS[0], MASKS[1] % 2])
    given = np.where(np.random.default_rng(0).random(masks.shape) < 0.2, 0, masks)
    model = Segmenter(energy="grid", epochs=10).fit(IMAGES[:2], masks, scores=given)
    assert np.mean(model.predict(IMAGES[:1], scores=given[:1]) != masks[:1]) < np.mean(given[0] != masks[0])


@pytest.mark.usefixtures("no_figures")
def test_compare_leaves_out_the_objective_where_the_default_method_is_likelihood(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for role, values in (("images", IMAGES), ("masks", MASKS), ("scores", SCORES)):
        (tmp_path / "train" / role).mkdir(parents=True)
        np.save(f"train/{role}/a.npy", values[0])
    (tmp_path / "s.yaml").write_text("model: {kind: segment}\ndata: {train: train}\ntrain: {epochs: 3}")
    data.command("compare", "s.yaml", "--vary=train.method=auto,adaptive", "--snapshots=0", "-o", "c")
    table = csv.DictReader((tmp_path / "c/comparison.csv").read_text().splitlines())
    assert [bool(row["best_objective"]) for row in table] == [False, True]


def test_with_nothing_to_learn_from_the_shipped_weights_stay():
    sure = 20 * np.eye(3)[MASKS] + 0.1 * SCORES - 9
    with pytest.warns(mrflearn.ResultWarning, match="no better"):
        model = Segmenter(mu=1e6).fit(IMAGES[:1], MASKS[:1], scores=sure[:1])
    shipped = [mrflearn.refine(*pair) for pair in zip(NEW_IMAGES, NEW_SCORES, strict=True)]
    assert np.mean(model.predict(NEW_IMAGES, scores=NEW_SCORES) != shipped) < 1e-3


def test_shared_weights_take_other_classes_and_serve_refine(tmp_path):
    fitted(shared=True, start="scores").save(path := tmp_path / "w.npz")
    scores = np.dstack([NEW_SCORES[0] - 9, NEW_SCORES[0]])
    labels = mrflearn.refine(NEW_IMAGES[0, ..., 0], scores, weights=path)
    assert np.mean(labels - 3 != NEW_MASKS[0]) < 0.6 * np.mean(NEW_SCORES[0].argmax(axis=-1) != NEW_MASKS[0])


def test_a_class_weight_raises_recall(models):
    with pytest.raises(InputError, match="4 values for 3"):
        Segmenter(class_weights=[1, 1, 10, 1]).fit(IMAGES[:1], MASKS[:1], scores=SCORES[:1])
    both = models["refine"], fitted(class_weights=[1, 1, 10])
    plain, weighted = (model.predict(NEW_IMAGES, scores=NEW_SCORES) for model in both)
    assert np.sum(weighted[NEW_MASKS == 2] == 2) > np.sum(plain[NEW_MASKS == 2] == 2)


@pytest.mark.parametrize("energy", ["refine", "grid"])
class TestEitherEnergy:
    def test_it_beats_the_scores(self, models, energy):
        assert errors(models[energy]) < 0.4 * np.mean(NEW_SCORES.argmax(axis=-1) != NEW_MASKS)

    def test_probabilities_beat_the_scores_and_are_lower_where_wrong(self, models, energy):
        shares = models[energy].predict_proba(NEW_IMAGES, scores=NEW_SCORES)
        true = NEW_MASKS[..., None] == np.arange(3)
        ours, given = (-np.log(p[true]).mean() for p in (shares, softmax(NEW_SCORES, axis=-1)))
        right = shares.argmax(axis=-1) == NEW_MASKS
        assert ours < 0.6 * given
        assert shares.max(axis=-1)[right].mean() > shares.max(axis=-1)[~right].mean() + 0.1

    def test_what_is_fixed_stays_fixed(self, models, energy):
        scores, known, wrong = NEW_SCORES.copy(), np.full(NEW_MASKS.shape, -1), (NEW_MASKS + 1) % 3
        scores[:, 4:7, 4:7] = np.where(np.eye(3)[wrong[:, 4:7, 4:7]], 0, -np.inf)
        known[:, 15, 20] = wrong[:, 15, 20]
        labels = models[energy].predict(NEW_IMAGES, scores=scores, known=known)
        assert np.array_equal(labels[:, 4:7, 4:7], wrong[:, 4:7, 4:7])
        assert np.array_equal(labels[:, 15, 20], wrong[:, 15, 20])

    def test_scores_unlike_those_of_training_are_converted_or_refused(self, models, energy):
        same = errors(models[energy], NEW_SCORES)
        assert errors(models[energy], softmax(NEW_SCORES, axis=-1)) == pytest.approx(same, abs=0.002)
        with pytest.raises(InputError, match="scores for 2 classes"):
            errors(models[energy], NEW_SCORES[..., :2])
        with pytest.raises(InputError, match="scores must be given"):
            errors(models[energy], None)

    def test_windows_go_to_a_small_object(self, energy):
        kind, mask = data.Kind("segment", energy=energy), np.zeros((200, 200), int)
        mask[50:56, 80:86] = 1
        sample = make_scene(kind.options, mask, 0.001 + 0.9 * gaussian_filter(1.0 * mask, 1), mask)
        task = kind.fit([sample])
        [example] = task.examples(sample, place_windows(task.hard_examples(sample), [8, 8], 100, [0]))
        assert np.mean(example.truth if example.classes is None else example.classes) > 30 * mask.mean()
        assert len(example.truth) < 0.5 * 100 * 64


@pytest.mark.parametrize("energy", ["refine", "grid"])
@pytest.mark.parametrize("holes", ["band", "scribbles"])
def test_masks_with_holes_still_beat_the_scores(energy, holes):
    inner = uniform_filter(np.eye(3)[MASKS], (1, 3, 3, 1)).max(axis=-1) > 0.999
    known = inner if holes == "band" else np.indices(MASKS.shape).sum(axis=0) % 16 == 0
    model = fitted(np.where(known, MASKS, -1), energy=energy)
    assert errors(model) < 0.5 * np.mean(NEW_SCORES.argmax(axis=-1) != NEW_MASKS)


@pytest.mark.filterwarnings("ignore:training reached")
def test_a_thin_class_that_a_void_band_swallows_is_not_smoothed_away():
    rng, masks = np.random.default_rng(1), np.zeros((2, 40, 64), int)
    masks[:, 20:] = 1
    masks[:, 4:36, np.r_[6:9, 20:23, 34:37]] = masks[:, 6:13, 50:57] = 2
    colours = np.array([[90, 110, 150], [120, 120, 110], [130, 100, 100]])
    images = (colours[masks] + rng.normal(0, 25, (*masks.shape, 3))).clip(0, 255).astype(np.uint8)
    scores = gaussian_filter(4 * np.eye(3)[masks] + rng.normal(0, 3, images.shape), (0, 1, 1, 0))
    banded = np.where(morphological_gradient(masks, (1, 5, 5)), -1, masks)
    model = Segmenter(energy="grid", epochs=20).fit(images[:1], banded[:1], scores=scores[:1])
    assert data.ious(masks[1:], model.predict(images[1:], scores=scores[1:]), 3)[2] > 0.8


@pytest.mark.parametrize(("scored", "options"), [(False, {}), (True, {"filters": [], "superpixels": [3]})])
def test_cliques_improve_on_the_unaries(tmp_path, scored, options):
    for seed, (split, count) in enumerate([("train", 3), ("test", 1)]):
        data.write_segments(tmp_path / split, seed, count, scores=np.asarray if scored else None)
    kind = data.Kind("segment", **options)
    w = data.learn(kind, data.load(kind, "train", tmp_path), epochs=30).w
    result = data.mean_scores(kind, data.load(kind, "test", tmp_path), w)
    assert result["accuracy"] > max(0.85, 1 - 0.6 * (1 - result["unary_accuracy"]))


def test_without_scores_any_channels_and_scale_will_do():
    images = np.concatenate([IMAGES, IMAGES[..., :2]], axis=-1).astype(float)
    model = Segmenter(dimensions=2, labels=4, epochs=25, class_weights="balanced")
    with pytest.warns(mrflearn.ResultWarning, match="3"):
        model.fit(images[:2], MASKS[:2])
    labels = model.predict(images[2:])
    assert np.mean(labels == MASKS[2:]) > 0.75
    assert 3 not in labels
    assert np.mean(model.predict(300 * images[2:] - 1000) != labels) < 0.01


def test_keys_of_both_energies_are_refused_together():
    with pytest.raises(InputError, match="superpixels is for the grid"):
        Segmenter(shared=True, superpixels=[4]).fit(IMAGES, MASKS, scores=SCORES)
    with pytest.raises(InputError, match="has no scores"):
        Segmenter(energy="refine").fit(IMAGES, MASKS)


@pytest.mark.parametrize("energy", ["refine", "grid"])
def test_probabilities_and_logits_of_any_scale_give_the_same_evidence(energy):
    def evidence(scores):
        kind = data.Kind("segment", energy=energy)
        sample = make_scene(kind.options, IMAGES[0], scores, MASKS[0])
        return kind.fit([sample]).examples(sample)[0].graph.unaries[0].features

    expected = evidence(SCORES[0])
    for scores in (100 * softmax(SCORES[0], axis=-1), 50 * SCORES[0] + 1000):
        np.testing.assert_allclose(evidence(scores), expected, atol=5e-3)


def test_windows_and_the_summed_graph_have_the_energy_of_the_whole():
    kind, rng = data.Kind("segment", neighbours=8, reach=2), np.random.default_rng(0)
    task = kind.fit([sample := make_scene(kind.options, IMAGES[0], SCORES[0], MASKS[0])])
    w, labels = rng.normal(size=sum(b.size for b in task.blocks())), rng.integers(0, 3, 24 * 30)
    whole, windows = task.examples(sample)[0].graph, [np.s_[2:8, 3:10], np.s_[15:21, 20:27]]
    summed = task.graph_at(sample, w)
    assert summed.energy(labels, w) == pytest.approx(whole.energy(labels, w), rel=1e-4)
    nodes = Patches.of((24, 30), windows).nodes.ravel()
    expected = whole.subgraph(np.isin(np.arange(24 * 30), nodes)).energy(labels[nodes], w)
    [example] = task.examples(sample, windows)
    assert example.graph.energy(labels[nodes], w) == pytest.approx(expected, rel=1e-4)


def test_longer_edges_count_for_less():
    kind = data.Kind("segment", spacing=[4, 1], filters=[])
    sample = make_scene(kind.options, IMAGES[0], SCORES[0], MASKS[0])
    [edges] = kind.fit([sample]).examples(sample)[0].graph.potentials
    assert edges.features[[0, -1], 0, 0].tolist() == [1, 0.25]


@pytest.mark.parametrize(("neighbours", "directions"), [(None, 3), (18, 9), (26, 13)])
def test_so_they_do_in_every_direction_of_a_volume(neighbours, directions):
    kind = data.Kind("segment", neighbours=neighbours, spacing=[1, 1, 4], filters=[])
    image, mask, logits = data.volume(0)
    sample = make_scene(kind.options, image, logits, mask)
    [edges] = kind.fit([sample]).examples(sample)[0].graph.potentials
    steps = np.diff(np.unravel_index(edges.cliques, mask.shape), axis=2)[..., 0].T
    assert len(np.unique(steps @ [9, 3, 1])) == directions
    np.testing.assert_allclose(edges.features[:, 0, 0], 1 / np.linalg.norm(steps * [1, 1, 4], axis=1), 1e-6)


def test_superpixels_of_a_volume_hold_each_voxel_once():
    kind, (image, mask, logits) = data.Kind("segment", superpixels=[4]), data.volume(0)
    sample = make_scene(kind.options, np.concatenate([logits, image[..., None]], -1), mask=mask)
    cliques = kind.fit([sample]).examples(sample)[0].graph.potentials[-1].cliques
    assert len(cliques) > 1 and np.array_equal(np.sort(cliques[cliques >= 0]), np.arange(mask.size))


def smoothed(values, guide, width, spacing=None, edge_aware=True):
    lanes = aligned(guide.size, 24)
    lanes[:, : values.shape[-1]] = values.reshape(guide.size, -1)
    result = Guide(guide[..., None], False, spacing).smoothed(lanes, width, edge_aware)
    return result[:, : values.shape[-1]].reshape(values.shape)


@pytest.mark.parametrize("shape", [(30, 31), (12, 11, 13)])
def test_without_edges_the_cascade_is_a_box(shape):
    values, inside = np.random.default_rng(0).random((*shape, 17)), (slice(4, -4),) * len(shape)
    expected = uniform_filter(values, 9, axes=range(len(shape)))
    found = smoothed(values, np.zeros(shape, np.float32), 3)
    np.testing.assert_allclose(found[inside], expected[inside], atol=1e-5)


def test_the_filter_stops_at_edges_and_at_thick_slices():
    depth, _, side = np.indices((4, 9, 9), np.float32)[..., None]
    side //= 5
    noisy = side + np.random.default_rng(0).normal(0, 0.3, side.shape)
    assert np.abs(smoothed(noisy, side[..., 0], 3) - side).max() < 0.2
    np.testing.assert_allclose(smoothed(depth, side[..., 0], 1, (5, 1, 1), False), depth, atol=1e-5)


@pytest.mark.parametrize(
    ("shape", "labels", "options"),
    [
        ((60, 70), 19, {"confidence": True}),
        ((20, 24, 22), 3, {}),
        ((60, 70), 19, {"confidence": True, "energy": "grid"}),
        ((100, 120), 11, {"max_size": 12}),
        ((14, 16, 15), 3, {"neighbours": 26}),
    ],
)
def test_the_estimates_of_memory_cover_the_peaks(shape, labels, options):
    rng, kind = np.random.default_rng(0), data.Kind("segment", **options)
    image, mask = rng.integers(0, 256, (*shape, 3), np.uint8), rng.integers(0, labels, shape)
    logits = (3 * np.eye(labels)[mask] + rng.normal(size=(*shape, labels))).astype(np.float16)

    def scene(region=()):
        return make_scene(kind.options, image[region], logits[region], mask[region])

    def peak(work):
        work(small)  # Imports and kernels are not the sample's.
        tracemalloc.start()
        try:
            work(scene())
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    task = kind.fit([sample := scene()])
    size, w = task.size(sample), rng.random(sum(block.size for block in task.blocks()))
    small = scene(window := (slice(8),) * len(shape))
    building = peak(lambda sample: task.examples(sample, [window]))
    predicting = peak(lambda sample: task.predict(sample, w, InferOptions(iterations=3)))
    assert building < size.building_bytes < 4 * building
    assert predicting < size.prediction_bytes < 4 * predicting


def test_the_synthetic_shapes_have_four_classes_that_their_scores_roughly_show(tmp_path, load):
    make_data(SegmentData(train=1, test=1, size=64, stride=2), tmp_path)
    [sample] = load("train")
    assert np.unique(sample.truth).tolist() == [0, 1, 2, 3]
    assert 0.7 < np.mean(sample.scores.argmax(axis=-1) == sample.truth[::2, ::2]) < 1


def test_sets_mix_and_test_images_need_no_masks(tmp_path, no_figures):
    for labels, folder in enumerate(("two", "three"), 2):
        data.write_segments(tmp_path / folder, count=1, labels=labels, scores=np.asarray)
    shutil.rmtree(shutil.copytree(tmp_path / "two", tmp_path / "test") / "masks")
    (spec := tmp_path / "spec.yaml").write_text(
        "model: {kind: segment, shared: true}\ndata: {train: [two, three], test: test}\ntrain: {epochs: 3}"
    )
    data.command("run", spec, "-o", tmp_path / "out")
    assert (tmp_path / "out/predictions/0.png").exists()
    assert "The pictures of 0" in (tmp_path / "out/report.html").read_text("utf-8")


def test_paths_bring_their_scores(tmp_path):
    data.write_segments(tmp_path, count=1, scores=np.asarray)
    for path in (tmp_path, tmp_path / "images", tmp_path / "images/0.png"):
        assert data.Kind("segment").task.from_paths([path])[0].files["scores"] == tmp_path / "scores/0.npy"
