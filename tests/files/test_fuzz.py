"""Whatever the bytes, a reader gives a sound result or an InputError that names the file."""

import io
import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from mrflearn.io.arrays import read_npy, read_npz
from mrflearn.io.disparity import read_disparity
from mrflearn.io.images import read_image
from mrflearn.io.landmarks import read_landmarks
from mrflearn.io.uai import read_uai
from mrflearn.io.yaml_text import dump_yaml, load_yaml, read_yaml
from mrflearn.runtime.errors import InputError

ARRAY = np.arange(6, dtype=np.uint8).reshape(2, 3)


def saved(save):
    buffer = io.BytesIO()
    save(buffer)
    return buffer.getvalue()


def sound_image(image):
    return image.size > 0 and image.min() >= 0 and image.max() <= 255


def sound_model(model):
    return all(
        table.shape == tuple(model.label_counts[scope]) and (table > -np.inf).all()
        for scope, table in zip(model.scopes, model.energies, strict=True)
    )


def intact(arrays):
    return all(np.array_equal(array, ARRAY) for array in arrays.values())


# A valid file, its reader, and what holds for any result.
FORMATS = {
    "pfm": (b"Pf\n2 1\n-1.0\n" + bytes(8), read_disparity, lambda d: d.ndim == 2 and not np.isinf(d).any()),
    "pgm": (b"P2 # c\n2 1\n15\n3 9\n", read_image, sound_image),
    "ppm": (b"P6\n1 1\n300\n\0a\0b\0c", read_image, sound_image),
    "png": (saved(lambda file: Image.fromarray(ARRAY).save(file, "PNG")), read_image, sound_image),
    "npy": (saved(lambda file: np.save(file, ARRAY)), read_npy, lambda array: array.nbytes < 1000),
    "npz": (saved(lambda file: np.savez(file, w=ARRAY)), read_npz, intact),
    "deflated": (saved(lambda file: np.savez_compressed(file, w=ARRAY)), read_npz, intact),
    "uai": (b"MARKOV\n2\n2 1\n2\n1 0\n2 0 1\n2 .5 0\n2 1 2\n", read_uai, sound_model),
    "csv": (b"Hand\nx;y\n1,5;2\n3;4\n", read_landmarks, lambda p: p.shape[1] == 2 and np.isfinite(p).all()),
    "yaml": (
        b'a: &a {b: [1, "c\\n"]}\nd:\n  <<: *a\n  e: |\n    f\n',
        read_yaml,
        lambda result: load_yaml(dump_yaml(result[0]), "dumped")[0] == result[0],
    ),
}
WORDS = [b"-1", b"0", b"9" * 12, b"9" * 5000, b"1e999", b"nan", b"*a", b"\xff\xff\xff\xff", "²".encode()]
INSERTS = st.binary(max_size=3) | st.sampled_from(WORDS + [bytes([c]) for c in b"\n\t ,;.#\"'[{:!%-"])


@pytest.mark.parametrize("name", FORMATS)
@given(data=st.data())
def test_damaged_files(tmp_path_factory, name, data):
    content, read, is_sound = FORMATS[name]
    for insert in data.draw(st.lists(INSERTS, min_size=1, max_size=3)):
        start = data.draw(st.integers(0, len(content)))
        removed = data.draw(st.sampled_from([len(insert), 0, 1, len(content)]))
        content = content[:start] + insert + content[start + removed :]
    path = tmp_path_factory.getbasetemp() / "damaged"
    path.write_bytes(content)
    try:
        result = read(path)
    except InputError as error:
        assert str(path) in str(error)
    else:
        assert is_sound(result)


@pytest.mark.parametrize("name", FORMATS)
def test_only_a_real_file_is_read(tmp_path, name):
    content, read, is_sound = FORMATS[name]
    (tmp_path / "good").write_bytes(content)
    assert is_sound(read(tmp_path / "good"))
    (tmp_path / "empty").touch()
    (tmp_path / "folder").mkdir()
    os.mkfifo(tmp_path / "pipe")
    for kind in ("empty", "folder", "pipe", "no such file"):
        with pytest.raises(InputError, match=f"{kind}: .*{kind}"):
            read(tmp_path / kind)
