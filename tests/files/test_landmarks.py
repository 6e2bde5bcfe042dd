import numpy as np
import pytest

from mrflearn.io.landmarks import read_landmarks, write_landmarks
from mrflearn.runtime.errors import InputError


@pytest.mark.parametrize(
    "text",
    [
        "1.5,2\n3,-4.25",
        "x;y\r\n1,5;2\r\n3;-4,25\r\n",
        'x,y\r"1,5",2\r3,"-4,25"\r',
        "Hand 12, 2 points\n\nX (px), Y (px)\n1.5, 2\n,\n\n3, \N{MINUS SIGN}4.25\nExported by Zoë\n",
        "Left hand\n1,5\t2\n3\t-4,25\n",
        "sep=;\nid;y;x;\n1;2;1.5;\n2;-4.25;3;\n",
        "row,col\n2,1.5\n-4.25,3\n",
        ",x,y\n0,1.5,2\n1,3,-4.25\n",
        "# x y\n  1.5e+00   2.0e+00\n# 7 8\n  3.0e+00  -4.25e+00\n",
        "wrist,1.5,2\nleft thumb,3,-4.25\n",
        "id,x,y\n1,1.5,2\n2,3,-4.25\nTotal,4.5,-2.25\n",
        " ,Label,X,Y\n1,,1.5,2\n2,,3,-4.25\n3,Mean,2.25,-1.1\n4,SD,1.1,4.4\n",
        "x,y\npx,px\n\uff11\uff0e\uff15,2\n3,-4.25\n",
        "Points,2\nx,y\n1.5,2\nx,y\n3,-4.25\n",
    ],
)
def test_dialects_give_the_same_points(tmp_path, text):
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        (tmp_path / "a.csv").write_bytes(text.encode(encoding))
        assert read_landmarks(tmp_path / "a.csv").tolist() == [[1.5, 2], [3, -4.25]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n", "no points"),
        ("x,y\n1,2\n3\n", "line 3.*nothing"),
        ("1,oops\n3,4\n5,6", "line 1.*oops"),
        ("1px,2px\n3,4", "line 1.*1px"),
        ("1,2\nlost,lost\n5,6", "line 2.*lost"),
        ("x,y\n1,2\nNaN,NaN\n", "line 3.*NaN"),
        ("x,y\n1,2\n#N/A,#N/A\n3,4", "line 3.*N/A"),
        ("x,y\n1,2\n1e999,2\n", "line 3"),
        ("x,y\n1,5,2,5\n", "line 2.*semicolons"),
        ("1,10,20\n2,30,40\n", "line 1.*header"),
        ("x;y\n1.234;2,5\n", "thousands"),
        ("id,x\n1,10\n2,30\n", "line 1.*only one"),
        ("0,1\n1.5,2\n", "pandas"),
    ],
)
def test_a_doubtful_point_is_never_dropped_or_guessed(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=f"a.csv.*{message}"):
        read_landmarks(tmp_path / "a.csv")


def test_round_trip(tmp_path):
    numbers = np.frombuffer(np.random.default_rng(0).bytes(3200)).reshape(-1, 2)
    for points in ([[0, 1]], [[-0.0, 5e-324], [0.1, 1e22]], numbers[np.isfinite(numbers).all(axis=1)]):
        write_landmarks(tmp_path / "a.csv", np.array(points))
        np.testing.assert_array_equal(read_landmarks(tmp_path / "a.csv"), points)


@pytest.mark.parametrize(
    "text",
    [
        "version: 1\nn_points:  2\n{\n1.1 3\n4 61.881\n}\n",
        "// Hand 3\r\nversion : 1\r\nn_points : 2\r\nimage_size_x: 640\r\n{\r\n 1.1\t3 \r\n 4\t61.881\r\n}",
        "n_points: 2\n{ 1,1 3\n\n4 61,881 }",
    ],
)
def test_pts_files_count_from_1(tmp_path, text):
    (tmp_path / "a.PTS").write_bytes(text.encode())
    assert read_landmarks(tmp_path / "a.PTS").tolist() == [[0.1, 2], [3, 60.881]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 2\n3 4\n", "name it .csv"),
        ("version: 1\nn_points: 2\n{\n1 2\n3 4", "between { and }"),
        ("n_points: 1\n{\n1 2\n}\n{\n3 4\n}", "one list"),
        ("version: 1\nn_points: 3\n{\n1 2\n3 4\n}", "n_points: 3, but holds 2"),
        ("version: 1\nn_points: 2\n{\n1 2\nnan nan\n}", "line 5.*nan"),
    ],
)
def test_a_damaged_pts_file_is_named(tmp_path, text, message):
    (tmp_path / "a.pts").write_text(text)
    with pytest.raises(InputError, match=f"a.pts.*{message}"):
        read_landmarks(tmp_path / "a.pts")


@pytest.mark.parametrize(("header", "separator"), [*zip(["x;y\n", "", "", "x;y\n"], ";\t| ", strict=True)])
def test_rows_are_never_split_at_their_decimal_commas(tmp_path, header, separator):
    path = tmp_path / "a.csv"
    path.write_text(f"{header}10,5;20,25\n30,5;40,75\n1.250,5;12,5\n15,25;33,5".replace(";", separator))
    with pytest.raises(InputError, match=r"found '1\.250,5'"):
        read_landmarks(path)
