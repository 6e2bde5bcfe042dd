from pathlib import Path

import numpy as np
import pytest

from mrflearn.inference.solve import solve_uai
from mrflearn.io.uai import read_evidence, read_uai
from mrflearn.runtime.errors import InputError

TASK = "MARKOV\n2\n2 3\n2\n2 1 0\n0\n\n6\n1 2\n3 4\n5 0\n1 0.5\n"


@pytest.mark.parametrize(
    "text",
    [
        TASK,
        f"c made by hand\nc\n% 3 4\n// 5\n{TASK}c end",
        TASK.replace("MARKOV", "BAYES # a comment"),
        TASK.replace("\n", "\t\r\n"),
    ],
)
def test_the_last_variable_changes_fastest(tmp_path, text):
    (tmp_path / "m.uai").write_text(text)
    model = read_uai(tmp_path / "m.uai")
    assert model.label_counts.tolist() == [2, 3]
    assert [scope.tolist() for scope in model.scopes] == [[1, 0], []]
    np.testing.assert_allclose(np.exp(-model.energies[0]), [[1, 2], [3, 4], [5, 0]])
    assert model.energies[0][2, 1] == np.inf and model.energies[1] == pytest.approx(np.log(2))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("MARKOV", "MRF", "line 1: expected MARKOV or BAYES"),
        ("MARKOV\n2", "MARKOV\n9999999999", "line 2: .*number of variables"),
        ("2 3\n", "2 9999999999\n", "line 3: .*label count of variable 1"),
        ("2 3\n", "60000 60000\n", "line 5: .*GiB.*limit"),
        ("2 1 0", "2 1 2", "line 5: .*0 to 1"),
        ("2 1 0", "2 1 1", "line 5: .*twice"),
        ("\n6\n", "\n5\n", r"line 8: .*table 0 \(6\)"),
        *(("3 4", f"3 {entry}", f"line 10: .*'{entry}'") for entry in ("-4", "nan", "inf", "4,5")),
        ("1 2\n3 4\n5 0", "0 0\n0 0\n0 0", r"line 11: .*factor 0, on the variables \[1, 0\], is all zero"),
        ("1 0.5", "1", "line 12: the file ends"),
        ("0.5", "0.5\n7", "line 13: expected the end"),
    ],
)
def test_refusals_give_the_line(tmp_path, old, new, message):
    (tmp_path / "m.uai").write_text(TASK.replace(old, new))
    with pytest.raises(InputError, match=f"m.uai, {message}"):
        read_uai(tmp_path / "m.uai")


def test_a_table_whose_child_changes_slowest_is_refused_with_a_remedy_that_works(tmp_path):
    path = Path(__file__).parents[1] / "cases/bayes_tables_child_first/m.uai"
    with pytest.raises(
        InputError, match=r"table 1, .* 1\.3 over its child, variable 1.*child changing slowest"
    ):
        solve_uai(path)
    (tmp_path / "m.uai").write_text(path.read_text().replace("2 0 1", "2 1 0"))
    assert solve_uai(tmp_path / "m.uai").labels.tolist() == [0, 2]


@pytest.mark.parametrize(
    ("scope", "table", "labels"),
    [
        ("0 1", ".9 .1 .4 .6", [0, 0]),
        ("0 1", ".9 .4 .1 .6", None),
        ("1 0", ".9 .4 .1 .6", [0, 0]),  # The child comes first, in the list and in the table.
        ("1 0", ".9 .1 .4 .6", None),
        ("0 1", "0 .1 0 .6", [1, 1]),  # With evidence folded in.
        ("0 1", ".9 .4 0 0", None),
        ("0 1", "9 1 4 6", [0, 0]),  # Counts.
    ],
)
def test_only_tables_in_another_order_than_their_variables_are_refused(tmp_path, scope, table, labels):
    (path := tmp_path / "m.uai").write_text(f"BAYES 2 2 2 2 1 0 2 {scope} 2 .5 .5 4 {table}")
    if labels is None:
        with pytest.raises(InputError, match="over its child, variable 1"):
            solve_uai(path)
        path.write_text(path.read_text().replace("BAYES", "MARKOV"))
        assert read_uai(path).scopes[1].tolist() == [*map(int, scope.split())]
    else:
        assert solve_uai(path).labels.tolist() == labels


def test_the_tables_of_a_real_bayesian_network_sum_to_one(shared_data):
    model = read_uai(shared_data / "uai/water.uai")
    assert max(map(len, model.scopes)) == 6
    for table in model.energies:
        np.testing.assert_allclose(np.exp(-table).sum(axis=-1), 1, atol=1e-3)


@pytest.mark.parametrize("name", ["m.LG", "m.uai.lg"])
def test_logarithms(tmp_path, name):
    (tmp_path / name).write_text(TASK.replace("1 2\n3 4\n5 0", "-1 2 0 -inf 5 -1e37"))
    assert read_uai(tmp_path / name).energies[0].tolist() == [[1, -2], [0, np.inf], [-5, np.inf]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *((text, {}) for text in ("", "\n", "0\n", "1\n0\n")),
        *((text, {2: 1}) for text in ("1\n2 1\n", "1 2 1", "1\n1 2 1\n")),
        *((text, {1: 0, 2: 1}) for text in ("2 1 0 2 1", "2\n1 0\n2 1 # seen", "1\n2 1 0 2 1")),
    ],
)
def test_evidence_in_both_forms(tmp_path, text, expected):
    (tmp_path / "e").write_text(text)
    assert read_evidence(tmp_path / "e", np.array([2, 2, 2])) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1\n3 0", "line 2: .*variable .here 0 to 2"),
        ("1\n0 2", "line 2: .*label of variable 0"),
        ("2\n0 0\n0 1", "line 3: .*both 0 and 1"),
        ("2\n1 0 1\n1 2 0", "line 1: .*one case a file"),
        ("2 0 1 1", "line 1: .*that many pairs"),
    ],
)
def test_bad_evidence(tmp_path, text, message):
    (tmp_path / "e").write_text(text)
    with pytest.raises(InputError, match=f"e, {message}"):
        read_evidence(tmp_path / "e", np.array([2, 2, 2]))
