"""What all estimators promise: the command's answers and files, and settings that take effect."""

import io
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import yaml
from support.estimator_cases import CASES, TRAIN, data, estimator, fitted, same
from threadpoolctl import threadpool_info, threadpool_limits

import mrflearn
from mrflearn.experiment.formats import read_json

pytestmark = pytest.mark.filterwarnings("ignore::mrflearn.ResultWarning")
every_kind = pytest.mark.parametrize("kind", CASES)


@pytest.mark.usefixtures("no_figures")
@every_kind
def test_the_command_gives_the_same_answers_and_each_loads_the_others_file(kind, cli, tmp_path, monkeypatch):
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
    cli("run", "a.yaml", "-o", "run")
    model.save("saved.npz")
    cli("infer", "a.yaml", "--weights", "saved.npz", "-o", "again")
    loaded = mrflearn.load("run/weights.npz")

    assert type(loaded) is type(model) and model.w_.any() and np.array_equal(loaded.w_, model.w_)
    assert same(loaded.predict(sets["test"][0]), predicted)
    for folder in ("run", "again"):
        assert same([case.read(Path(folder, "predictions", name)) for name in "01"], predicted)
    total = read_json(Path("run/metrics.json"))["total"][case.metric]
    assert abs(model.score(*sets["test"])) == pytest.approx(total)
    assert loaded.get_params() == model.get_params() | {"epochs": loaded.epochs, "threads": None}


@every_kind
def test_it_does_better_than_nothing(kind):
    model, test = fitted(kind), data(kind, 3, 1)
    figures, metric = model.evaluate(*test), CASES[kind].metric
    assert np.sign(model.score(*test)) * (figures[metric] - figures["baseline"][metric]) > 0
    assert np.array_equal(np.concatenate([*model.weights_.values()], axis=None), model.w_)


@every_kind
def test_a_pickle_names_nothing_of_ours_but_the_estimator(kind):
    class Watching(pickle.Unpickler):
        def find_class(self, module, name):
            named.add((module, name))
            return super().find_class(module, name)

    model, (X, _), named = fitted(kind), data(kind, 1, 1), set()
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
    with pytest.raises(mrflearn.InputError, match="~nobody-here"):
        mrflearn.load("~nobody-here/w.npz")
    with pytest.raises(mrflearn.InputError, match=r"none\.npz"):
        mrflearn.match(image, image, weights=tmp_path / "none.npz")


@every_kind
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
        for _ in range(2):
            together.wait()
            given.append(any("never occur" in text for text in model.fit(X, y).training_["warnings"]))
            model.predict(X)
        return given

    with threadpool_limits(2, "blas"), ThreadPoolExecutor(2) as pool:
        before = threadpool_info()
        assert list(pool.map(work, (2, 3), (3, 5))) == [[False] * 2, [True] * 2]
        assert all(library in threadpool_info() for library in before)


@every_kind
def test_validation_chooses_mu(kind):
    model = estimator(kind, mu=np.array([1e7, 0.5]), epochs=2).fit(
        *data(kind, 1, 0), validation=data(kind, 1, 1)
    )
    assert [row["mu"] for row in model.training_["validation"] if row["chosen"]] == [model.mu_]


def test_a_warning_points_at_the_caller_and_is_kept():
    X, y = data("graph", 2, 0)
    with pytest.warns(mrflearn.ResultWarning) as caught:
        model = estimator("graph", labels=5).fit(X, y)
    assert {warning.filename for warning in caught} == {__file__}
    assert "never occur" in model.training_["warnings"][0]
