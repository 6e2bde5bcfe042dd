import pytest
from hypothesis import given
from hypothesis import strategies as st

from mrflearn.io.reading import read_text
from mrflearn.runtime.errors import InputError


@given(
    st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff"), min_size=1),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_unicode_is_never_taken_for_another_encoding(tmp_path_factory, text, encoding):
    path = tmp_path_factory.getbasetemp() / "text"
    path.write_bytes(text.encode(encoding))
    assert read_text(path, 2**20) == text


@pytest.mark.parametrize("text", ["é", "ÀÉÎÕÜ", "5 € – “x”"])
def test_windows_1252(tmp_path, text):
    (tmp_path / "a").write_bytes(f"{text}\r\n".encode("cp1252"))
    assert read_text(tmp_path / "a", 100) == f"{text}\n"


def test_utf16_without_a_mark_is_named(tmp_path):
    (tmp_path / "a").write_bytes("mu: 1".encode("utf-16-le"))
    with pytest.raises(InputError, match="UTF-16 without"):
        read_text(tmp_path / "a", 100)
