import random

import pytest

from mrflearn.io.reading import read_text
from mrflearn.runtime.errors import InputError


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_unicode_is_never_taken_for_another_encoding(tmp_path, encoding):
    rng, ranges = random.Random(0), [(14, 0x80), (0x80, 0x100), (0x100, 0xD800), (0x10000, 0x110000)]
    for length in [1, 2, 3, 8, 30] * 4:
        text = "".join(chr(rng.randrange(*rng.choice(ranges))) for _ in range(length))
        (tmp_path / "text").write_bytes(text.encode(encoding))
        assert read_text(tmp_path / "text", 2**20) == text


@pytest.mark.parametrize("text", ["é", "ÀÉÎÕÜ", "5 € – “x”"])
def test_windows_1252(tmp_path, text):
    (tmp_path / "a").write_bytes(f"{text}\r\n".encode("cp1252"))
    assert read_text(tmp_path / "a", 100) == f"{text}\n"


def test_utf16_without_a_mark_is_named(tmp_path):
    (tmp_path / "a").write_bytes("mu: 1".encode("utf-16-le"))
    with pytest.raises(InputError, match="UTF-16 without"):
        read_text(tmp_path / "a", 100)
