import json

import nibabel
import numpy as np
import pytest
import tifffile
from scipy.special import softmax
from support import model_data as data

from mrflearn.io.raster import read_raster

AFFINE = np.array([[-0.8, 0, 0, 10], [0, 0.8, 0, -20], [0, 0, 1.6, 5], [0, 0, 0, 1]])
SPEC = "model: {kind: segment, confidence: true}\ndata: {train: train, test: test}"


def save(path, values, affine=AFFINE):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".npy":
        np.save(path, values)
    elif path.suffix == ".tif":
        tifffile.imwrite(path, values, photometric="minisblack")
    else:
        volume = nibabel.Nifti1Image(values, affine)
        volume.header["descrip"] = b"a scanner"
        nibabel.save(volume, path)


def write_volumes(folder, suffix, seed=0, count=2):
    for i in range(count):
        image, mask, logits = data.volume(seed + i)
        save(folder / "images" / f"{i}{suffix}", image * 100**i)
        save(folder / "masks" / f"{i}{suffix}", mask)
        save(folder / "scores" / f"{i}{'.npy' if suffix == '.tif' else suffix}", softmax(logits, axis=-1))


@pytest.mark.parametrize("suffix", [".nii.gz", ".tif", ".npy"])
def test_volumes_are_refined_and_written_in_their_own_format(tmp_path, run, suffix):
    write_volumes(tmp_path / "train", suffix)
    write_volumes(tmp_path / "test", suffix, 5)
    out = run(SPEC)
    metrics = json.loads((out / "metrics.json").read_text())
    assert metrics["total"]["foreground_dice"] > metrics["baseline"]["foreground_dice"] + 0.15
    labels = read_raster(out / f"predictions/0{suffix}", volumes=True).values
    assert np.mean(labels == data.volume(5)[1]) == pytest.approx(metrics["samples"]["0"]["accuracy"])
    [file] = out.glob("predictions/probabilities/0.*")
    np.testing.assert_allclose(read_raster(file, volumes=True).values.sum(axis=-1), 1, atol=1e-5)
    if suffix == ".nii.gz":
        written = nibabel.load(out / "predictions/0.nii.gz")
        np.testing.assert_allclose(written.affine, AFFINE, atol=1e-6)
        assert (written.header["descrip"], written.get_data_dtype()) == (b"a scanner", np.uint8)
