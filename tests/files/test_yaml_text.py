import random

import pytest

from mrflearn.io.yaml_text import dump_yaml, load_yaml, read_yaml
from mrflearn.runtime.errors import InputError


def bomb(first, repeat):
    levels = [f"a{n}: &a{n} " + repeat % ", ".join([f"*a{n - 1}"] * 9) for n in range(1, 12)]
    return "\n".join([f"a0: &a0 {first}", *levels])


def test_scalars_stay_as_typed():
    typed = ["1e-3", "000046_10", "0020", "no", "1:30", "2020-01-01", "none", "~/data", "="]
    assert load_yaml("".join(f"- {text}\n" for text in typed), "s")[0] == typed
    assert load_yaml("a:\nb: ~\n1: null\nnull: 'null'", "s")[0] == {
        "a": None,
        "b": None,
        "1": None,
        "null": "null",
    }
    assert load_yaml("# nothing\n", "s") == (None, {})


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("cp1252", "\n")]
)
def test_encodings_and_lines(tmp_path, encoding, newline):
    text = "# spec\ndata:\n  train:\n    - mes données\n    - {name: b}\n"
    (tmp_path / "s.yaml").write_text(text, encoding=encoding, newline=newline)
    data, lines = read_yaml(tmp_path / "s.yaml")
    assert data == {"data": {"train": ["mes données", {"name": "b"}]}}
    assert [lines["data",], lines["data", "train", 0], lines["data", "train", 1, "name"]] == [2, 4, 5]


def test_anchors_and_merge_keys():
    data, _ = load_yaml("a: &a {x: 1, y: 1}\nb: &b {x: 2, z: 2}\nc: {y: 3, <<: [*a, *b]}\nd: *a", "s")
    assert data["c"] == {"x": "1", "y": "3", "z": "2"}
    assert data["d"] == data["a"] and data["d"] is not data["a"]


REFUSALS = {
    "repeated key": ("a:\n  mu: 1\n  mu: 2", "line 3: the key 'mu' is repeated .*line 2"),
    "tab": ("a:\n\tmu: 1", "line 2: .*tab"),
    "indentation": ("a: 1\n  b: 2", "line 2: .*indentation"),
    "open bracket": ("a: [1, 2\nb: 3", "line 2: .*line 1"),
    "windows path": ('a: "C:\\data"', "single quotes"),
    "escape": ('a: "\\UFFFFFFFF"', "escape"),
    "control character": ("a: 1\nb: \x07", "line 2: .*U\\+0007"),
    "python tag": ("a: !!python/name:len", "tag"),
    "list as key": ("[a]: 1", "key must be a name"),
    "two documents": ("a: 1\n---\nb: 2", "line 2"),
    "recursion": ("a: &a [*a]", "refers to itself"),
    "recursive merge": ("a: &a {<<: *a}", "refers to itself"),
    "nesting": ("[\n" * 50_000, "nested"),
    "nested aliases": ("a: &a " + "[" * 20 + "]" * 20 + "\nb: " + "[" * 20 + "*a" + "]" * 20, "nested"),
    "merge of text": ("a: {<<: b}", "line 1: expected a mapping"),
    "alias bomb": (bomb("x", "[%s]"), "100,000 values"),
    "merge bomb": (bomb("{}", "{<<: [%s]}"), "100,000 values"),
    "size": ("#" * 2**21, "limit"),
    "version": ("%YAML " + "1" * 5000 + ".1\n---\na: 1", "line 1"),
}


@pytest.mark.parametrize(("text", "message"), REFUSALS.values(), ids=REFUSALS)
def test_refusals(text, message):
    with pytest.raises(InputError, match=f"s.yaml.*{message}"):
        load_yaml(text, "s.yaml")


def test_round_trip():
    signs, rng = "a0 \t\n\r\0\x85\xa0\u2028\ufeff\U0001f600é:#-?'\"\\&*!|>%@`[]{},=~<", random.Random(0)
    texts = ["null", "~", "", "<<", "0020", "no", "a: b", " a", "\x85", "1e-3", *signs]
    texts += ["".join(rng.choices(signs, k=rng.randint(2, 6))) for _ in range(60)]
    for data in (None, "", {text: text for text in texts}, [{"a": [None, [], {}]}, *texts]):
        assert load_yaml(dump_yaml(data), "s")[0] == data


def test_numbers_round_trip():
    numbers = (1e-7, 0.1 + 0.2, 3, float("inf"))
    assert tuple(map(float, load_yaml(dump_yaml(numbers), "s")[0])) == numbers


@pytest.mark.parametrize("text", ["images: {name}.png", "images: */{name}.png", "a: {images: i/{name}.png}"])
def test_a_pattern_that_needs_quotes_is_told_so(text):
    with pytest.raises(InputError, match=r"line 1: .*Put the pattern in quotes"):
        load_yaml(text, "a.yaml")


def test_no_break_spaces_count_as_spaces_except_inside_a_value():
    assert load_yaml("a:\n\xa0 b:\xa0c\xa0d\n\xa0\xa0e: 1", "s")[0] == {"a": {"b": "c\xa0d", "e": "1"}}
