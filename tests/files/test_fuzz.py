"""Whatever the bytes, a reader gives a sound result or an InputError that names the file."""

import io
import os
import random

import numpy as np
import pytest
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
SIGNS = [bytes([c]) for c in b"\n\t ,;.#\"'[{:!%-"]


def damaged(content, rng):
    for _ in range(rng.randint(1, 3)):
        insert = rng.choice([rng.randbytes(rng.randint(0, 3)), rng.choice(WORDS + SIGNS)])
        start, removed = rng.randint(0, len(content)), rng.choice([len(insert), 0, 1, len(content)])
        content = content[:start] + insert + content[start + removed :]
    return content


@pytest.mark.parametrize("name", FORMATS)
def test_damaged_files(tmp_path, name):
    (content, read, is_sound), rng = FORMATS[name], random.Random(0)
    for i in range(40):
        (path := tmp_path / str(i)).write_bytes(damaged(content, rng))
        try:
            result = read(path)
        except InputError as error:
            assert str(path) in str(error)
        else:
            assert is_sound(result), path.read_bytes()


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
