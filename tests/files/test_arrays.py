import io
import zipfile

import numpy as np
import pytest

from mrflearn.io.arrays import read_npy, read_npz, write_npy, write_npz
from mrflearn.runtime import memory
from mrflearn.runtime.errors import InputError


def test_round_trip_that_numpy_reads_too(tmp_path):
    arrays = {"w": np.arange(6.0).reshape(2, 3).T, "meta": np.array('{"μ": 1}'), "file": np.zeros((0, 2))}
    write_npz(tmp_path / "a.npz", arrays)
    with np.load(tmp_path / "a.npz") as theirs:
        np.testing.assert_equal(dict(theirs), arrays)
    np.testing.assert_equal(read_npz(tmp_path / "a.npz"), arrays)


def test_foreign_byte_order_is_made_native(tmp_path):
    write_npy(tmp_path / "a.npy", np.arange(3, dtype=">i4"))
    array = read_npy(tmp_path / "a.npy")
    assert array.tolist() == [0, 1, 2] and array.dtype.isnative


def test_pickles_are_refused(tmp_path):
    np.savez(tmp_path / "a.npz", cliques=np.array([[1], [1, 2]], object))
    with pytest.raises(InputError, match=r"a\.npz: array 'cliques': holds pickled"):
        read_npz(tmp_path / "a.npz")


def test_a_header_that_claims_a_huge_array(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (2**40,)})
    (tmp_path / "a.npy").write_bytes(header.getvalue())
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("w.npy", header.getvalue())
    for read, name in ((read_npy, "a.npy"), (read_npz, "a.npz")):
        with pytest.raises(InputError, match=f"{name}.*8 TiB"):
            read(tmp_path / name)


def test_a_zip_bomb(tmp_path, monkeypatch):
    np.savez_compressed(tmp_path / "a.npz", w=np.zeros(2**20))
    monkeypatch.setattr(memory, "_tightest", lambda: (2**20, "free"))
    with pytest.raises(InputError, match=r"a\.npz.*8 MiB.*1 MiB"):
        read_npz(tmp_path / "a.npz")
