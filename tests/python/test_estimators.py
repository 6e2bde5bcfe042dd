"""What all estimators promise: the command's answers, its files, and scikit-learn's conventions."""

import copy
import functools
import inspect
import io
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import yaml
from click.testing import CliRunner
from threadpoolctl import threadpool_info, threadpool_limits

import mrflearn
from mrflearn.cli import main
from mrflearn.experiment.formats import read_json
from mrflearn.io.disparity import read_disparity, write_pfm
from mrflearn.io.images import read_image, write_png


class Case(NamedTuple):
    """`write(folder, name, x, y)` stores a sample as the command reads it, and `read` reads a prediction."""

    estimator: str
    model: dict
    sample: object
    write: object
    read: object
    metric: str


def bands(rng, labels, shape=(14, 18)):
    return np.broadcast_to(np.sort(rng.integers(labels, size=shape[1])), shape)


def noisy_image(rng):
    clean = 5 * bands(rng, 4)
    return np.rint(clean + rng.normal(0, 1.5, clean.shape)).clip(0, 15).astype("u1"), clean.astype("u1")


def chain(rng):
    labels = bands(rng, 3)[0]
    edges = mrflearn.grid_edges(1, len(labels))
    return (np.eye(3)[labels] + rng.normal(0, 0.6, (len(labels), 3)), edges), labels


def scene(rng):
    mask = bands(rng, 3)
    image = (60 * mask[..., None] + rng.integers(60, size=(*mask.shape, 3))).astype("u1")
    return (image, np.eye(3)[mask] + rng.normal(0, 0.6, (*mask.shape, 3))), mask


def write_scene(folder, name, x, y):
    write_images(folder, name, images=x[0], masks=y)
    (folder / "scores").mkdir(exist_ok=True)
    np.save(folder / "scores" / name, x[1])


def pair(rng):
    """Strips of random texture, each at a disparity of its own."""
    truth = np.repeat(rng.integers(1, 8, 3), 12)[:, None].repeat(48, axis=1)
    right = rng.integers(60, 160, truth.shape)
    left = np.take_along_axis(right, np.maximum(np.arange(48) - truth, 0), 1) + rng.normal(0, 25, truth.shape)
    return (left.clip(0, 255).astype("u1"), right.astype("u1")), truth.astype("f4")


def write_pair(folder, name, x, y):
    write_images(folder, name, left=x[0], right=x[1])
    write_pfm(folder / "truth" / f"{name}.pfm", y)


def write_images(folder, name, **images):
    for role, image in images.items():
        (folder / role).mkdir(exist_ok=True)
        write_png(folder / role / f"{name}.png", image)


CASES = {
    "denoise": Case(
        "Denoiser",
        {"labels": 16},
        noisy_image,
        lambda folder, name, x, y: write_images(folder, name, noisy=x, clean=y),
        lambda stem: read_image(stem.with_suffix(".png")),
        "psnr",
    ),
    "segment": Case(
        "Segmenter", {}, scene, write_scene, lambda stem: read_image(stem.with_suffix(".png")), "accuracy"
    ),
    "stereo": Case(
        "StereoMatcher",
        {"labels": 9},
        pair,
        write_pair,
        lambda stem: read_disparity(stem.with_suffix(".pfm")),
        "bad_all",
    ),
    "graph": Case(
        "GraphCRF",
        {"pairwise": "full"},
        chain,
        lambda folder, name, x, y: np.savez(folder / name, unary_features=x[0], edges=x[1], labels=y),
        lambda stem: np.load(stem.with_suffix(".npy")),
        "accuracy",
    ),
}
TRAIN = {"mu": 0.5, "epochs": 10}
pytestmark = pytest.mark.filterwarnings("ignore::mrflearn.ResultWarning")


@pytest.fixture(params=CASES)
def kind(request):
    return request.param


def data(kind, count, seed):
    rng = np.random.default_rng(seed)
    return [list(side) for side in zip(*(CASES[kind].sample(rng) for _ in range(count)), strict=True)]


def estimator(kind, **params):
    return getattr(mrflearn, CASES[kind].estimator)(**CASES[kind].model | TRAIN | params)


def fitted(kind):
    """A copy of the one model that the tests of a kind share."""
    return copy.copy(_fitted(kind))


@functools.cache
def _fitted(kind):
    return estimator(kind, threads=1).fit(*data(kind, 4, 0))


def command(*arguments):
    result = CliRunner().invoke(main, [*map(str, arguments), "--quiet"], catch_exceptions=False)
    assert result.exit_code == 0, result.output


def same(first, second):
    return all(np.array_equal(a, b) for a, b in zip(first, second, strict=True))


@pytest.mark.usefixtures("no_figures")
def test_the_command_gives_the_same_answers_and_each_loads_the_others_file(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    case, sets = CASES[kind], {"train": data(kind, 4, 0), "test": data(kind, 2, 1)}
    model = estimator(kind, threads=3).fit(*sets["train"])
    predicted = model.predict(sets["test"][0])
    assert not any(tmp_path.iterdir()) and np.array_equal(model.w_, fitted(kind).w_)

    for split, samples in sets.items():
        Path(split).mkdir()
        for i, sample in enumerate(zip(*samples, strict=True)):
            case.write(Path(split), str(i), *sample)
    roles = ("left", "right", "truth") if kind == "stereo" else ()
    sources = {split: {role: f"{split}/{role}" for role in roles} or split for split in sets}
    spec = {"model": {"kind": kind, **case.model}, "train": TRAIN, "data": sources}
    Path("a.yaml").write_text(yaml.safe_dump(spec))
    command("run", "a.yaml", "-o", "run")
    model.save("saved.npz")
    command("infer", "a.yaml", "--weights", "saved.npz", "-o", "again")
    loaded = mrflearn.load("run/weights.npz")

    assert type(loaded) is type(model) and model.w_.any() and np.array_equal(loaded.w_, model.w_)
    assert same(loaded.predict(sets["test"][0]), predicted)
    for folder in ("run", "again"):
        assert same([case.read(Path(folder, "predictions", name)) for name in "01"], predicted)
    total = read_json(Path("run/metrics.json"))["total"][case.metric]
    assert abs(model.score(*sets["test"])) == pytest.approx(total)
    assert loaded.get_params() == model.get_params() | {"epochs": loaded.epochs, "threads": None}


def test_it_does_better_than_nothing(kind):
    model, test = fitted(kind), data(kind, 6, 1)
    figures, metric = model.evaluate(*test), CASES[kind].metric
    assert np.sign(model.score(*test)) * (figures[metric] - figures["baseline"][metric]) > 0
    assert np.array_equal(np.concatenate([*model.weights_.values()], axis=None), model.w_)


def test_a_pickle_names_nothing_of_ours_but_the_estimator(kind):
    class Watching(pickle.Unpickler):
        def find_class(self, module, name):
            named.add((module, name))
            return super().find_class(module, name)

    model, (X, _), named = _fitted(kind), data(kind, 1, 1), set()
    restored = Watching(io.BytesIO(pickle.dumps(model))).load()
    assert {pair for pair in named if "mrflearn" in pair[0]} == {("mrflearn", CASES[kind].estimator)}
    assert same(restored.predict(X), model.predict(X))
    assert (restored.get_params(), restored.n_iter_) == (model.get_params(), model.n_iter_)
    assert repr(pickle.loads(pickle.dumps(estimator(kind)))) == repr(estimator(kind))


def test_a_pickle_keeps_a_setting_that_weights_do_not():
    X, y = data("stereo", 6, 0)
    model = estimator("stereo", rig_offset=True, epochs=2).fit(X, [truth + 0.4 for truth in y])
    X = X[:1]
    assert same(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))
    assert not same(model.predict(X), model.set_params(rig_offset=False).predict(X))


def test_one_call_takes_the_weights_that_the_file_holds_now(tmp_path):
    (((image, scores),), _), path = data("segment", 1, 1), tmp_path / "w.npz"
    fitted("segment").save(path)
    assert same([mrflearn.refine(image, scores, weights=path)], fitted("segment").predict([(image, scores)]))
    fitted("graph").save(path)
    with pytest.raises(mrflearn.InputError, match="weights of a graph model"):
        mrflearn.refine(image, scores, weights=path)
    with pytest.raises(mrflearn.InputError, match=r"none\.npz"):
        mrflearn.match(image, image, weights=tmp_path / "none.npz")


def test_an_unfitted_estimator_says_so(kind):
    model, (X, y) = estimator(kind), data(kind, 1, 0)
    for use in (
        lambda: model.predict(X),
        lambda: model.score(X, y),
        lambda: model.w_,
        lambda: model.classes_,
    ):
        with pytest.raises(mrflearn.InputError, match="not fitted yet"):
            use()
    assert not hasattr(model, "w_") and not hasattr(fitted(kind), "nothing_")


@pytest.mark.parametrize("change", [{"labels": 32}, {"mu": 7}, {"epochs": 3}])
def test_a_setting_of_training_is_refused_until_the_next_fit(change, tmp_path):
    (X, y), (name,) = data("denoise", 1, 0), change
    fitted("denoise").save(tmp_path / "w.npz")
    for model in (fitted("denoise"), mrflearn.load(tmp_path / "w.npz")):
        before, expected = {name: getattr(model, name)}, model.predict(X)
        model.set_params(**change)
        for use, argument in ((model.predict, X), (model.save, tmp_path / "other.npz")):
            with pytest.raises(mrflearn.InputError, match=f"{name}.*only in training"):
                use(argument)
        assert same(model.set_params(**before).predict(X), expected)
    assert model.set_params(**change | {"epochs": 3}).fit(X, y).predict(X)[0].shape == X[0].shape


def test_a_setting_of_prediction_takes_effect(tmp_path):
    (X, y), model = data("segment", 1, 1), fitted("segment")
    hidden = np.where(np.arange(18) < 9, y[0], 7)
    with pytest.raises(mrflearn.InputError):
        model.score(X, [hidden])
    assert model.set_params(ignore=7).score(X, [hidden]) > 0.5
    model.iterations = 3
    model.save(tmp_path / "w.npz")
    loaded = mrflearn.load(tmp_path / "w.npz")
    assert (loaded.ignore, loaded.iterations) == (7, 3)


def test_weights_that_are_all_zero_say_so_whenever_they_predict():
    X, y = data("graph", 2, 0)
    X = [(0 * features, edges[:0]) for features, edges in X]
    model = estimator("graph").fit(X, [np.arange(len(labels)) % 3 for labels in y])
    with pytest.warns(mrflearn.ResultWarning, match="all weights .* are zero"):
        model.predict(X)


def test_calls_from_two_threads_keep_their_own_threads_and_warnings():
    X, y = data("graph", 3, 0)
    together = threading.Barrier(2, timeout=60)

    def work(threads, labels):
        model, given = estimator("graph", threads=threads, labels=labels, epochs=3), []
        for _ in range(4):
            together.wait()
            given.append(any("never occur" in text for text in model.fit(X, y).training_["warnings"]))
            model.predict(X)
        return given

    with threadpool_limits(2, "blas"), ThreadPoolExecutor(2) as pool:
        before = threadpool_info()
        assert list(pool.map(work, (2, 3), (3, 5))) == [[False] * 4, [True] * 4]
        assert all(library in threadpool_info() for library in before)


def test_a_grid_search(kind):
    selection = pytest.importorskip("sklearn.model_selection")
    search = selection.GridSearchCV(estimator(kind, epochs=3), {"mu": [1e7, 0.5]}, cv=2, error_score="raise")
    assert search.fit(*data(kind, 2, 0)).best_estimator_.mu_ == search.best_params_["mu"]
    assert np.isfinite(search.cv_results_["mean_test_score"]).all()
    assert kind == "segment" or len(set(search.cv_results_["mean_test_score"])) == 2


@pytest.mark.parametrize(("kind", "keyword"), [("segment", "scores"), ("stereo", "disparities")])
def test_a_search_with_a_third_argument_works_or_stops(kind, keyword):
    sklearn, selection = pytest.importorskip("sklearn"), pytest.importorskip("sklearn.model_selection")
    pairs, truth = data(kind, 2, 0)
    first, second = map(list, zip(*pairs, strict=True))
    y, third = (truth, second) if kind == "segment" else (second, truth)
    search = selection.GridSearchCV(estimator(kind, epochs=2), {"mu": [0.5]}, cv=2, refit=False)
    with pytest.raises(ValueError, match="Give each sample of X as a pair"):
        search.fit(first, y, **{keyword: third})
    with sklearn.config_context(enable_metadata_routing=True):
        routed = search.fit(first, y, **{keyword: third}).best_score_
    assert routed == search.fit(pairs, truth).best_score_


def test_validation_chooses_mu(kind):
    model = estimator(kind, mu=np.array([1e7, 0.5])).fit(*data(kind, 3, 0), validation=data(kind, 2, 1))
    assert [row["mu"] for row in model.training_["validation"] if row["chosen"]] == [model.mu_]


def test_parameters_follow_one_another_as_in_a_spec():
    base = pytest.importorskip("sklearn.base")
    model = base.clone(mrflearn.Denoiser(levels=np.int64(32), infer_method="expansion"))
    assert (model.loss, model.method, model.infer_method) == ("hamming", "adaptive", "expansion")
    assert model.set_params(data_term="learned").get_params()["loss"] == "squared"
    assert mrflearn.Denoiser(**model.get_params()).get_params() == model.get_params()
    assert inspect.signature(mrflearn.Denoiser).parameters["labels"].default == 256
    assert repr(mrflearn.GraphCRF(mu=2)) == "GraphCRF(mu=2)"


def test_a_warning_points_at_the_caller_and_is_kept():
    X, y = data("graph", 2, 0)
    with pytest.warns(mrflearn.ResultWarning) as caught:
        model = estimator("graph", labels=5).fit(X, y)
    assert {warning.filename for warning in caught} == {__file__}
    assert "never occur" in model.training_["warnings"][0]


IMAGE = np.zeros((8, 9), np.uint8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mrflearn.Denoiser(knot=3), "no argument 'knot'. Did you mean 'knots'"),
        (lambda: mrflearn.Denoiser(mu=-1).fit([IMAGE], [IMAGE]), "mu: should be greater .* got -1"),
        (lambda: mrflearn.Denoiser(infer_method="x").fit([IMAGE], [IMAGE]), "infer_method: 'x' is not"),
        (lambda: mrflearn.Denoiser(threads=0).fit([IMAGE], [IMAGE]), "threads must be an integer"),
        (lambda: mrflearn.Denoiser().fit(IMAGE, IMAGE), r"noisy must be a list.*one image, \(8, 9\)"),
        (lambda: mrflearn.Denoiser().fit([], []), "noisy must hold at least one sample"),
        (lambda: mrflearn.Denoiser().fit("folder", "folder"), "noisy must be a list .* not str"),
        (lambda: mrflearn.Denoiser().fit([IMAGE], None), "clean must be a list .* not None"),
        (lambda: mrflearn.Denoiser().fit([IMAGE], [IMAGE] * 2), "clean must have 1 samples.* has 2"),
        (lambda: mrflearn.Denoiser().fit([IMAGE], [IMAGE.T]), r"noisy\[0\] is 8×9, clean\[0\] is 9×8"),
        (lambda: mrflearn.Denoiser().fit([IMAGE + 1j], [IMAGE]), r"noisy\[0\] must be .* complex"),
        (lambda: mrflearn.Denoiser().fit([IMAGE], [IMAGE + np.nan]), r"clean\[0\]: the image holds NaN"),
    ],
)
def test_an_error_names_the_argument(call, message):
    with pytest.raises(mrflearn.InputError, match=message):
        call()


@pytest.mark.parametrize(
    "form",
    [
        lambda a: a.astype(np.int64),
        lambda a: a / 255,
        lambda a: (a / 255).astype(np.float32).transpose(0, 3, 1, 2),
        lambda a: a * np.uint16(257),
    ],
)
def test_denoised_images_have_the_form_that_they_came_in(form):
    rng = np.random.default_rng(0)
    clean = np.stack([80 * bands(rng, 3) + 40 for _ in range(6)], axis=-1).reshape(14, 18, 2, 3)
    clean = np.moveaxis(clean, 2, 0).astype(np.uint8)
    noisy = (clean + rng.integers(-20, 20, clean.shape)).astype(np.uint8)
    plain, formed = (mrflearn.Denoiser(levels=8, epochs=5).fit(f(noisy), f(clean)) for f in (np.array, form))
    result = formed.predict(form(noisy))
    assert result.dtype == form(noisy).dtype
    np.testing.assert_allclose(result, form(plain.predict(noisy)), atol=1e-6)


def test_tensors_are_arrays():
    torch = pytest.importorskip("torch")
    noisy, clean = map(np.stack, data("denoise", 2, 0))
    model = estimator("denoise").fit(torch.tensor(noisy), torch.tensor(clean))
    assert np.array_equal(
        model.predict(torch.tensor(noisy)), estimator("denoise").fit(noisy, clean).predict(noisy)
    )


def test_a_loaders_batch_of_floats_with_channels_first():
    pairs, masks = data("segment", 4, 0)
    images, scores = (np.stack(side).transpose(0, 3, 1, 2) for side in zip(*pairs, strict=True))
    floats = np.stack(masks)[:, None].astype("f4")
    model = estimator("segment").fit(images, floats, scores=scores)
    assert np.array_equal(model.w_, fitted("segment").w_)
    assert model.score(images, floats, scores=scores) == model.score(pairs, masks)
    pairs, truth = data("stereo", 1, 1)
    assert fitted("stereo").score(pairs, np.stack(truth)[:, None]) == fitted("stereo").score(pairs, truth)


def test_scores_come_beside_the_images_in_any_layout():
    pairs, masks = data("segment", 3, 0)
    images, scores = map(np.stack, zip(*pairs, strict=True))
    plain = estimator("segment").fit(pairs, masks)
    model = estimator("segment").fit(images, np.stack(masks), scores=scores.transpose(0, 3, 1, 2))
    labels, shares = model.predict(images, scores=list(scores)), model.predict_proba(images, scores=scores)
    assert np.array_equal(model.w_, plain.w_) and np.array_equal(labels, plain.predict(pairs))
    assert shares.shape == scores.shape and np.mean(shares.argmax(axis=-1) == labels) > 0.99
    assert model.score(images, masks, scores=scores) == np.mean(labels == masks)
    with pytest.raises(mrflearn.InputError, match="scores must be given"):
        model.predict(images)
    with pytest.raises(mrflearn.InputError, match=r"scores\[0\]: holds scores of shape \(18, 14, 3\)"):
        model.predict(images, scores=scores.transpose(0, 2, 1, 3))


def test_volumes_with_stored_values_and_no_scores():
    rng = np.random.default_rng(0)
    masks = np.stack([7 + 20 * bands(rng, 2, (6, 10))[..., None].repeat(8, axis=2) for _ in range(3)])
    volumes = (100 * masks + rng.normal(0, 900, masks.shape)).astype(np.int16)
    classes = [{"name": "outside", "stored": 7}, {"name": "inside", "stored": 27}]
    model = estimator("segment", classes=classes, spacing=(2, 1, 1)).fit(volumes, masks)
    assert model.classes_.tolist() == [7, 27] and np.mean(model.predict(volumes) == masks) > 0.9


def test_stereo_pairs_come_together_or_apart():
    pairs, truth = data("stereo", 2, 0)
    left, right = map(np.stack, zip(*pairs, strict=True))
    model = estimator("stereo").fit(left / 255, right / 255, np.stack(truth))
    assert np.array_equal(model.predict(left, right), estimator("stereo").fit(pairs, truth).predict(pairs))
    with pytest.raises(mrflearn.InputError, match=r"Without `right`, left\[0\] must be a pair .* \(36, 48\)"):
        model.predict(left)
