import json

import nibabel
import numpy as np
import pytest
import tifffile
from scipy.special import softmax
from support import model_data as data

from mrflearn.io.raster import read_raster

AFFINE = np.array([[-0.8, 0, 0, 10], [0, 0.8, 0, -20], [0, 0, 1.6, 5], [0, 0, 0, 1]])
SPEC = (
    "model: {kind: segment, confidence: true}\ndata: {train: train, test: [test.nii.gz, test.tif, test.npy]}"
)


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


def write_volume(folder, suffix, seed):
    image, mask, logits = data.volume(seed)
    save(folder / "images" / f"{seed}{suffix}", image * 100**seed)
    save(folder / "masks" / f"{seed}{suffix}", mask)
    save(folder / "scores" / f"{seed}{'.npy' if suffix == '.tif' else suffix}", softmax(logits, axis=-1))
    return mask


def test_volumes_are_refined_and_written_in_their_own_format(tmp_path, run):
    suffixes, masks = [".nii.gz", ".tif", ".npy"], []
    for seed, suffix in enumerate(suffixes):
        masks.append(write_volume(tmp_path / f"test{suffix}", suffix, seed))
    for seed in (3, 4):
        write_volume(tmp_path / "train", ".nii.gz", seed)
    out = run(SPEC)
    metrics = json.loads((out / "metrics.json").read_text())
    assert metrics["total"]["foreground_dice"] > metrics["baseline"]["foreground_dice"] + 0.15
    for seed, (suffix, mask) in enumerate(zip(suffixes, masks, strict=True)):
        name = f"{seed + 1}-{seed}"
        labels = read_raster(out / f"predictions/{name}{suffix}", volumes=True).values
        assert np.mean(labels == mask) == pytest.approx(metrics["samples"][name]["accuracy"])
        assert np.mean(labels == mask) > np.mean(data.volume(seed)[2].argmax(axis=-1) == mask) + 0.1
        [file] = out.glob(f"predictions/probabilities/{name}.*")
        np.testing.assert_allclose(read_raster(file, volumes=True).values.sum(axis=-1), 1, atol=1e-5)
    written = nibabel.load(out / "predictions/1-0.nii.gz")
    np.testing.assert_allclose(written.affine, AFFINE, atol=1e-6)
    assert (written.header["descrip"], written.get_data_dtype()) == (b"a scanner", np.uint8)
