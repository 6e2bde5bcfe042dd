from pathlib import Path

import pytest

from mrflearn.experiment.spec import Request, bundled_specs, find_spec
from mrflearn.experiment.starter import starter_spec
from mrflearn.runtime.errors import InputError
from mrflearn.tasks import KINDS


@pytest.fixture
def load(tmp_path):
    def read(text, *overrides, data=None):
        (tmp_path / "s.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return Request(tmp_path / "s.yaml", overrides, data).load()

    return read


def test_numbers_and_names_are_read_as_typed(load):
    spec = load("model: {kind: stereo}\ndata: {train: [000046_10, 0020, no, 1:30]}\ntrain: {mu: 1e-3}")
    assert spec.data.train == ["000046_10", "0020", "no", "1:30"]
    assert spec.train.mu == 0.001
    spec = load("{name: 1e3, model: {kind: stereo}, train: {epochs: 1.5e3}}")
    assert (spec.name, spec.train.epochs) == ("1e3", 1500)


@pytest.mark.parametrize("kind", ["denoise", "pn-potts"])
def test_generated_data_has_the_models_labels(load, kind):
    text = f"model: {{kind: {kind}, labels: 3}}\ndata: {{synthetic: {{size: 9}}}}"
    assert load(text).data.synthetic.labels == 3
    assert load(text, "data.synthetic.labels=2").data.synthetic.labels == 2


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_spec_from_windows_equals_a_clean_one(load, encoding):
    text = "model:\n  kind: {}\ndata:\n  root: mes données\ntrain:\n  decomposition: {}\ninfer:\n"
    untidy = text.format("Denoise", "Rows-Columns").replace("\n", "\r\n").encode(encoding)
    assert load(untidy).plain() == load(text.format("denoise", "rows-columns")).plain()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("train:\n  epohcs: 3", "line 3: train.epohcs: unknown key. Did you mean 'epochs'?"),
        ("trian:\n  epochs: 3", "line 2: trian: unknown key. Did you mean 'train'?"),
        ("mu: 3", "line 2: mu: unknown key. Did you mean 'train.mu'?"),
        ("train:\n  method: subgradeint", "line 3: train.method: .* Did you mean 'subgradient'?"),
        ("train:\n  epochs: many", "line 3: train.epochs: should be a valid integer, but got 'many'"),
        ("train:\n  mu: -1", "line 3: train.mu: should be greater than or equal to 0"),
        ("train:\n  mu:\n  - 1\n  - x", "line 5: train.mu.1: should be a valid number"),
        ("train:\n  mu: nan", "train.mu: should be a finite number"),
        ("train:\n  mu: []", "train.mu: .*at least 1 item"),
        ("train: fast", "line 2: train: should hold `key: value` pairs"),
        ("train:\n  mu: 1\n  mu: 2", "line 4: the key 'mu' is repeated"),
        ("train:\n\tmu: 1", "line 3: YAML does not allow a tab"),
        ("data:\n  test:\n  - {lfet: a, right: b}", "line 4: data.test.0.lfet: .* Did you mean 'left'?"),
        ("data:\n  test:\n  - {right: b}", "line 4: data.test.0.left: is required"),
        ("format_version: 4\nnovelty: 1", "line 2: format_version: 4 is newer"),
    ],
)
def test_a_mistake_is_placed_and_explained(load, text, expected):
    with pytest.raises(InputError, match=f"s.yaml.*{expected}"):
        load(f"model: {{kind: stereo}}\n{text}\n")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("model: {kind: sterio}", "Did you mean 'stereo'"),
        ("model: stereo", "model.kind: is required"),
        ("modle: {kind: stereo}", "Did you mean 'model'"),
        ("- a list", "is not a spec"),
        ("model: {kind: graph}\ndata: {synthetic: {}}", "data.synthetic: is not available"),
    ],
)
def test_a_spec_without_a_usable_model_is_refused(load, text, expected):
    with pytest.raises(InputError, match=expected):
        load(text)


def test_set_reaches_sections_and_list_items(load):
    text = "model: {kind: stereo}\ndata: {test: [{left: a, right: b}]}"
    spec = load(text, "train.mu=[1, 1e2]", "data.test.0.labels=9", "name=a=b")
    assert (sorted(spec.train.mu), spec.data.test[0].labels, spec.name) == ([1, 100], 9, "a=b")
    for override, expected in [
        ("train.muu=1", "--set train.muu: unknown key. Did you mean 'mu'"),
        ("trian.mu=1", "--set trian: unknown key"),
        ("train.mu", "expected KEY=VALUE"),
        ("data.test.1.left=a", "data.test has no key or item '1'"),
    ]:
        with pytest.raises(InputError, match=expected):
            load(text, override)


def test_a_models_training_defaults_give_way_to_the_spec(load):
    assert load("model: {kind: shape}").train.regularizer == "l1"
    assert load("model: {kind: shape}\ntrain: {regularizer: L2}").train.regularizer == "l2"


def test_where_root_is(load, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/zoë")
    assert load("model: {kind: denoise}\ndata: {root: a b}").data.root == str(tmp_path / "a b")
    spec = load("model: {kind: denoise}\ndata: {root: ~/x, test: ~/y}")
    assert (spec.data.root, spec.data.test) == ("/home/zoë/x", "/home/zoë/y")
    assert load("model: {kind: denoise}\ndata: {root: a}", data=Path("/b")).data.root == "/b"
    monkeypatch.chdir(tmp_path)
    assert Request(find_spec("stereo-paper")).load().data.root == str(tmp_path / "data/middlebury2001")


@pytest.mark.parametrize("name", bundled_specs())
def test_bundled_specs_are_valid(name):
    assert Request(find_spec(name)).load().name == name


@pytest.mark.parametrize("kind", KINDS)
def test_a_starter_spec_shows_the_real_defaults(load, kind):
    text = starter_spec(kind, every_key=True)
    assert "  # mu: " in text
    assert load(text).plain() == load(text.replace("  # ", "  ")).plain()
