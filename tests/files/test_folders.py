import itertools

import pytest

from mrflearn.io.folders import IMAGE_SUFFIXES, list_files, safe_name
from mrflearn.runtime.errors import InputError


def fill(folder, *names):
    folder.mkdir()
    for name in names:
        (folder / name).touch()
    return folder


def test_litter_is_ignored(tmp_path):
    folder = fill(tmp_path / "i", "b.JPG", "a.1.png", ".DS_Store", "Thumbs.db", "._b.png", "~$a.png")
    (folder / "old.png").mkdir()
    files = list_files(folder, IMAGE_SUFFIXES)
    assert list(files.items()) == [("a.1", folder / "a.1.png"), ("b", folder / "b.JPG")]


@pytest.mark.parametrize(("names", "message"), [(["a.png", "a.jpg"], "a.jpg and .*a.png"), ([], "no file")])
def test_unusable_folders(tmp_path, names, message):
    with pytest.raises(InputError, match=message):
        list_files(fill(tmp_path / "i", *names), IMAGE_SUFFIXES)


@pytest.mark.parametrize("name", ["tsukuba", "000046_10", "scène 2 (b)", "a.b-c", "mu=1"])
def test_ordinary_names_are_unchanged(name):
    assert safe_name(name) == name


def test_odd_names_stay_distinct_and_inside():
    names = {"".join(signs) for n in range(4) for signs in itertools.product("./\\%2F<\0\né\udc80", repeat=n)}
    names |= {"", "..", "../x", "a/b", "a%2Fb", "é" * 300, "é" * 301}
    stems = {safe_name(name) for name in names}
    assert len(stems) == len(names)
    for stem in stems:
        assert 0 < len(stem.encode()) <= 200 and stem[0] != "." and not set(stem) & set("/\\<\0\n")
