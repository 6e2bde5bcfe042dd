import copy
import json
import tracemalloc

import imagecodecs
import numpy as np
import pytest
import tifffile
from support import model_data as data

import mrflearn
from mrflearn.io.images import write_png
from mrflearn.potentials.knots import spaced_knots
from mrflearn.runtime.errors import InputError
from mrflearn.tasks.base import Prediction
from mrflearn.tasks.denoise import task as denoise
from mrflearn.tasks.denoise.images import NoisyImage
from mrflearn.tasks.denoise.synthetic import DenoiseData, make_data

pytestmark = pytest.mark.filterwarnings("ignore::mrflearn.ResultWarning")


def graph_of(task, rows):
    [example] = task.examples(NoisyImage(*np.array([rows, rows], np.uint8)))
    return example.graph


def test_the_energy_is_the_papers():
    graph = graph_of(data.Kind("denoise").fit([]), [[0, 255], [9, 3]])
    labels, w = np.array([250, 2, 9, 0]), np.arange(256.0) ** 2
    assert graph.costs.dtype == np.uint8
    assert graph.energy(labels, w) == 250 + 253 + 0 + 3 + 248**2 + 9**2 + 241**2 + 2**2


def test_learning_removes_most_of_the_noise(tmp_path):
    make_data(DenoiseData(train=3, test=2, size=32, labels=16, sigma=1.5), tmp_path)
    kind = data.Kind("denoise", labels=16)
    w, test = data.learn(kind, data.load(kind, "train", tmp_path)).w, data.load(kind, "test", tmp_path)
    noise = np.mean([kind.task.score(sample, Prediction(sample.noisy)).row["mae"] for sample in test])
    assert data.mean_scores(kind, test, w)["mae"] < 0.5 * noise


def test_scores():
    kind, sample = data.Kind("denoise"), NoisyImage(*np.full((2, 1, 2), 51, np.uint8))
    wrong = kind.task.score(sample, Prediction(np.array([[0, 102]], np.uint8))).row
    assert wrong == pytest.approx({"mae": 51, "psnr": 20 * np.log10(5)})
    assert kind.task.score(sample, Prediction(sample.clean)).row == {"mae": 0, "psnr": 100}


def test_data_follow_the_seed_and_the_noise_level(tmp_path):
    kind, images = data.Kind("denoise"), {}
    for name, seed in (("a", 0), ("b", 0), ("c", 1)):
        make_data(DenoiseData(train=1, test=1, sigma=5, seed=seed), tmp_path / name)
        images[name] = [data.load(kind, part, tmp_path / name)[0] for part in ("train", "test")]
    train, test = images["a"]
    assert np.array_equal(train.noisy, images["b"][0].noisy)
    assert not np.array_equal(train.clean, images["c"][0].clean)
    assert not np.array_equal(train.clean, test.clean)
    assert np.std(train.noisy - train.clean.astype(float)) == pytest.approx(5, rel=0.1)


def test_noise_is_added_to_the_users_images(tmp_path):
    for level in (10, 20, 30):
        write_png(tmp_path / "mine" / f"{level}.png", np.full((5, 7, 3), level))
    make_data(DenoiseData(train=2, test=1, source=str(tmp_path / "mine")), tmp_path)
    samples = [s for part in ("train", "test") for s in data.load(data.Kind("denoise"), part, tmp_path)]
    assert sorted(sample.clean[4, 6] for sample in samples) == [10, 20, 30]
    with pytest.raises(InputError, match="holds 3 images"):
        make_data(DenoiseData(source=str(tmp_path / "mine")), tmp_path / "other")
    with pytest.raises(InputError, match="~nobody-at-all"):
        make_data(DenoiseData(source="~nobody-at-all/images"), tmp_path / "other")


def test_the_users_own_split_is_kept(tmp_path):
    for name in ("train/a", "train/b", "test/c"):
        write_png(tmp_path / f"mine/{name}.png", np.zeros((5, 7)))
    data.command("make-denoise-data", "--from", tmp_path / "mine", "-o", tmp_path / "made")
    made = sorted(f"{path.parts[-3]}/{path.stem}" for path in tmp_path.glob("made/*/noisy/*"))
    assert made == ["test/c", "train/a", "train/b"]


def test_a_clean_image_takes_the_form_of_its_noisy_one_and_a_result_keeps_its_alpha(tmp_path):
    grey, kind = np.arange(0, 240, 20, dtype=np.uint8).reshape(3, 4), data.Kind("denoise")
    colour = np.dstack([grey, grey // 2, grey])
    for role, image in (("noisy", np.dstack([grey, 255 - grey])), ("clean", colour * np.uint16(257))):
        (tmp_path / role).mkdir()
        (tmp_path / role / "a.png").write_bytes(imagecodecs.png_encode(image))
    [sample] = data.load(kind, ".", tmp_path)
    np.testing.assert_allclose(sample.clean, colour @ [0.299, 0.587, 0.114], atol=0.51)
    kind.task.write(sample, Prediction(grey // 3), tmp_path, "result")
    assert np.array_equal(imagecodecs.imread(tmp_path / "result.png"), np.dstack([grey // 3, 255 - grey]))


def test_an_image_of_fewer_than_8_bits_is_stretched(tmp_path):
    (tmp_path / "a.pgm").write_text("P2 3 1 15 0 5 15")
    task = data.Kind("denoise").task
    assert task.load(*task.from_paths([tmp_path / "a.pgm"])).noisy.tolist() == [[0, 85, 255]]


def test_a_data_set_is_not_mixed_into_another(tmp_path):
    write_png(tmp_path / "train" / "noisy" / "mine.png", np.zeros((4, 4)))
    assert "another data set" in data.command("make-denoise-data", "--size", 4, "-o", tmp_path, status=2)


def test_grey_levels_beyond_the_labels_are_refused(tmp_path):
    write_png(tmp_path / "noisy" / "a.png", np.full((2, 2), 255))
    with pytest.raises(InputError, match=r"a\.png.*at least 256"):
        data.load(data.Kind("denoise", labels=6), ".", tmp_path, truth=False)


def test_paths_with_one_name_are_refused(tmp_path):
    paths = [tmp_path / folder / "a.png" for folder in "xy"]
    for path in paths:
        write_png(path, np.zeros((2, 2)))
    with pytest.raises(InputError, match="both the sample 'a'"):
        data.Kind("denoise").task.from_paths(paths)


@pytest.mark.parametrize(("count", "last"), [(2, 255), (16, 255), (12, 31), (9, 8), (40, 8)])
def test_knots_span_the_differences(count, last):
    knots = spaced_knots(count, last)
    assert (knots[0], knots[-1], len(knots)) == (0, last, min(count, last + 1)) and np.diff(knots).min() > 0


def test_v_and_the_data_term_are_linear_between_their_knots():
    task = data.Kind("denoise", knots=5, data_term="learned").fit([])
    w, labels = np.random.default_rng(0).random(17), np.array([250, 2, 30])
    graph = graph_of(task, [[0, 255, 9]])
    prior = np.interp([248, 28], task.planes.knots["V"], w[:5]).sum()
    term = np.interp([250, 253, 21], task.planes.knots["data"], w[5:]).sum()
    assert graph.energy(labels, w) == pytest.approx(prior + term)
    assert graph.unary(w)[range(3), labels].sum() == pytest.approx(term)
    places, features = graph.unaries[0].table(256)  # As class weights and the quadratic program take it.
    np.testing.assert_allclose(w[places[:, 0]] @ features, graph.unary(w), atol=1e-5)


def photographs(seed, count, channels):
    """Blobs of flat colours, with noise of σ = 20."""
    rng = np.random.default_rng(seed)
    clean = np.stack(
        [rng.uniform(40, 215, (4, channels))[data.blobs(rng, (32, 40), 4)] for _ in range(count)]
    )
    return [np.rint(a).clip(0, 255).astype(np.uint8) for a in (clean + rng.normal(0, 20, clean.shape), clean)]


PHOTOS = {"levels": 24, "knots": 6, "data_term": "learned", "guide_bins": 3, "constraint": "increasing"}


@pytest.mark.parametrize(("channels", "more"), [(1, {"neighbours": 8}), (3, {}), (3, {"colour": "opponent"})])
def test_the_model_for_photographs_halves_the_noise_and_keeps_colour(channels, more):
    model = mrflearn.Denoiser(**PHOTOS, **more, smoothing="auto", epochs=30).fit(*photographs(0, 2, channels))
    noisy, clean = photographs(1, 2, channels)
    assert np.std(model.predict(noisy) - clean.astype(float)) < 10


@pytest.fixture(scope="module")
def fitted():
    return mrflearn.Denoiser(**PHOTOS, epochs=30).fit(*photographs(0, 2, 1))


def test_smoothing_takes_effect_after_training_or_is_refused(fitted):
    noisy, model = photographs(1, 1, 1)[0], copy.deepcopy(fitted)
    assert np.abs(model.set_params(smoothing=0).predict(noisy) - noisy.astype(int)).mean() < 8
    with pytest.raises(InputError, match=r"smoothing is 1\.0 in the weights and auto here"):
        model.set_params(smoothing="auto").predict(noisy)


def test_a_solver_without_min_marginals_denoises_too(fitted):
    noisy, clean = (images[:, :16, :16] for images in photographs(1, 1, 1))
    model = copy.deepcopy(fitted).set_params(infer_method="belief-propagation")
    assert np.std(model.predict(noisy) - clean.astype(float)) < 12


def test_tiles_leave_no_seams(fitted, monkeypatch):
    noisy = photographs(1, 1, 1)[0]
    whole = fitted.predict(noisy).astype(int)
    monkeypatch.setattr(denoise, "TILE", 16)
    assert np.abs(fitted.predict(noisy) - whole).mean() < 0.3


def test_tiles_leave_no_seams_in_the_papers_model(monkeypatch):
    noisy, clean = (images[..., 0] // 16 for images in photographs(0, 2, 1))
    model, large = mrflearn.Denoiser(labels=16, epochs=30).fit(noisy, clean), [np.tile(noisy[0], (3, 3))]
    [whole] = model.predict(large)
    monkeypatch.setattr(denoise, "TILE", 32)
    assert np.mean(model.predict(large)[0] != whole) < 0.002


def test_memory_does_not_grow_with_the_image(fitted, monkeypatch):
    monkeypatch.setattr(denoise, "TILE", 32)
    peaks, noisy = [], photographs(1, 1, 1)[0][0, :, :32]
    for copies in (1, 3, 6):
        tracemalloc.start()
        fitted.predict([np.tile(noisy, (copies, copies, 1))])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.3 * peaks[1]


def deep(seed, black, contrast, noise, dtype, channels=1):
    """Two noisy images and their clean twins, whose regions lie up to `contrast` above `black`."""
    noisy, clean = (images.astype(float) for images in photographs(seed, 2, channels))
    clean, noisy = black + contrast * clean / 255, (noisy - clean) * noise / 20
    return [images.astype(dtype).squeeze() for images in (clean + noisy, clean)]


@pytest.mark.parametrize(
    ("black", "contrast", "noise", "dtype", "suffix", "options"),
    [
        (5000, 700, 60, np.uint16, ".tif", {"knots": 6, "labels": 64}),  # A narrow band.
        (100, 3000, 200, np.uint16, ".png", PHOTOS),  # Twelve bits.
        (1000, 60000, 60, np.uint16, ".png", PHOTOS),  # The whole range, and noise below one 8-bit level.
        (0, 1, 0.6, np.float64, ".tif", PHOTOS),  # Noise far beyond black and white.
        (-1000, 300, 20, np.int16, ".tif", PHOTOS),
        (-3e-6, 1e-5, 5e-7, np.float32, ".tif", PHOTOS | {"colour": "opponent"}),
    ],
)
def test_deep_images_come_back_better_and_in_their_own_form(
    tmp_path, black, contrast, noise, dtype, suffix, options
):
    form = contrast, noise, dtype, 3 if "colour" in options else 1
    mrflearn.Denoiser(**options, epochs=30).fit(*deep(0, black, *form)).save(tmp_path / "w.npz")
    (noisy, _), (clean, _) = deep(1, black + contrast // 50, *form)
    path = tmp_path / f"a{suffix}"
    tifffile.imwrite(
        path, noisy, photometric="rgb" if noisy.ndim == 3 else None
    ) if suffix == ".tif" else path.write_bytes(imagecodecs.png_encode(noisy))
    data.command("infer", "--weights", tmp_path / "w.npz", path, "-o", tmp_path / "out")
    result = imagecodecs.imread(tmp_path / "out" / "predictions" / path.name)
    assert (result.dtype, result.shape) == (noisy.dtype, noisy.shape)
    assert np.sqrt(np.mean(np.square(result - clean.astype(float)))) < 0.6 * noise


@pytest.mark.parametrize(
    ("name", "save", "written"),
    [
        ("a.gtiff", tifffile.imwrite, "{}.tif"),
        ("a.png", tifffile.imwrite, "{}.tif"),
        ("a.dat", np.save, "{}.npy"),
        ("a.pfm", lambda file, image: file.write(b"Pf 4 3 -1\n" + image[::-1].tobytes()), "{}.npy"),
    ],
)
def test_a_result_keeps_its_floats_whatever_the_input_is_called(tmp_path, name, save, written):
    image, task = np.linspace(0, 1, 12, dtype=np.float32).reshape(3, 4), data.Kind("denoise").task
    with (tmp_path / name).open("wb") as file:
        save(file, image)
    [entry] = task.from_paths([tmp_path / name])
    sample = task.load(entry)
    task.write(sample, task.baseline(sample, None), tmp_path, "result")
    assert np.array_equal(task.read(sample, tmp_path, "result").values, image)
    assert task.outputs(entry) == [written]


@pytest.mark.usefixtures("no_figures")
@pytest.mark.parametrize("nodata", [-9999, np.nan])
def test_pixels_with_no_data_stay_so_and_touch_nothing(tmp_path, nodata):
    for role, images in zip(("noisy", "clean"), deep(0, 300, 50, 4, np.float32), strict=True):
        (tmp_path / role).mkdir()
        images[:, 5:20, 10:25] = nodata
        for i, image in enumerate(images):
            tifffile.imwrite(tmp_path / role / f"{i}.tif", image, extratags=[(42113, 2, 0, str(nodata))])
    spec = {
        "model": {"kind": "denoise", **PHOTOS},
        "data": {"train": ".", "test": "."},
        "train": {"epochs": 30},
    }
    (tmp_path / "spec.yaml").write_text(json.dumps(spec))
    data.command("run", tmp_path / "spec.yaml", "-o", tmp_path / "out")
    result, metrics = (
        tifffile.imread(tmp_path / "out/predictions/1.tif"),
        json.loads((tmp_path / "out/metrics.json").read_text()),
    )
    np.testing.assert_array_equal(result[5:20, 10:25], nodata)
    assert np.abs(result - images[1])[[4, 20], 10:25].mean() < 2.5
    assert metrics["total"]["mae"] < 1.6 < 3 < metrics["baseline"]["mae"]


def test_white_is_decided_once_for_the_training_set():
    model = mrflearn.Denoiser(**PHOTOS, epochs=20).fit(*(images / 255 for images in photographs(0, 2, 1)))
    noisy = photographs(1, 1, 1)[0] / 255
    flash = noisy.copy()
    flash[0, 0, 0] = 5
    np.testing.assert_allclose(model.predict(flash)[0, 16:], model.predict(noisy)[0, 16:], atol=0.01)


def test_an_image_in_other_units_than_the_weights_is_refused(fitted):
    narrow = deep(0, 5000, 700, 60, np.uint16)
    with pytest.raises(InputError, match=r"noisy\[0\]: .* 256 grey levels that lie 257 apart"):
        fitted.predict(narrow[0])
    model = mrflearn.Denoiser(**PHOTOS, epochs=5).fit(*narrow)
    for factor in (1 / 65535, 1000.0):
        with pytest.raises(InputError, match="in the units of the training images"):
            model.predict(narrow[0] * factor)
    with pytest.raises(InputError, match="If the extremes mark gaps"):
        model.predict([np.where(np.eye(32, 40), -3e38, narrow[0][0])])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda noisy, clean: (noisy, clean[:, ::-1]), "flipped top to bottom"),
        (lambda noisy, clean: (noisy, clean.swapaxes(1, 2)), "far better transposed"),
        (lambda noisy, clean: (noisy, 255 - clean), r"about -[01].* × clean \+25"),
        (lambda noisy, clean: (noisy, clean // 4), r"about [34].* × clean"),
        (lambda noisy, clean: (noisy, clean[::-1]), "different scenes"),
        (lambda noisy, clean: (clean, noisy), "not swapped"),
    ],
)
def test_twins_that_plainly_disagree_are_refused(spoil, message):
    with pytest.raises(InputError, match=rf"clean\[\d\]: does not go with noisy\[\d\]: .*({message})"):
        mrflearn.Denoiser(levels=8, epochs=1).fit(*spoil(*(i[:, :, :32] for i in photographs(0, 6, 1))))


@pytest.mark.parametrize("seed", range(3))
def test_heavy_noise_of_any_kind_is_no_disagreement(seed):
    rng, clean = np.random.default_rng(seed), photographs(seed, 6, 1)[1][..., 0]
    chance = rng.random(clean.shape)
    for noisy in (
        clean + rng.normal(0, 100, clean.shape),
        clean + rng.normal(0, 30, clean.shape[:2])[..., None],
        np.where(chance < 0.3, 0, np.where(chance > 0.7, 255, clean)),
        np.where(chance < 0.5, 0, clean),
        clean * rng.exponential(size=clean.shape),
        clean // 64 * 64 + 32,
        clean,
    ):
        samples = list(map(NoisyImage, noisy.clip(0, 255).astype(np.uint8), clean))
        assert data.Kind("denoise").fit(samples).is_prepared
