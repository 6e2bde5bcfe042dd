"""The specs of docs/segmentation.md, on tiny copies of the data sets that they are for."""

import json
import re
from pathlib import Path

import nibabel
import numpy as np
import yaml
from PIL import Image
from scipy.special import softmax
from support import model_data as data

from mrflearn.io.images import read_mask, write_png
from mrflearn.tasks.pictures import class_colours

PAGE = (Path(__file__).parents[2] / "docs/segmentation.md").read_text("utf-8")


def spec(title):
    return re.search(rf"^### {title}\n.*?^```yaml\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)[1]


def made(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def scene(seed, labels):
    """An image, its labels, and noisy logits [labels, H, W]. Only the last three classes occur."""
    rng = np.random.default_rng(seed)
    mask = data.blobs(rng, (20, 28), 3) + labels - 3
    logits = 3 * np.eye(labels)[mask] + rng.normal(size=(*mask.shape, labels))
    return class_colours(labels)[mask], mask.astype(np.uint8), np.moveaxis(logits, -1, 0).astype(np.float16)


def improved(out):
    metrics = json.loads((out / "metrics.json").read_text())
    assert metrics["total"]["accuracy"] > metrics["baseline"]["accuracy"] + 0.05
    return metrics


def test_pascal_voc(tmp_path, run):
    root, names = tmp_path / "VOCdevkit/VOC2012", [f"2007_00003{i}" for i in range(5)]
    for seed, name in enumerate(names):
        image, mask, logits = scene(seed, 21)
        Image.fromarray(image).save(made(root / f"JPEGImages/{name}.jpg"))
        if seed < 4:  # Most of VOC's images have no mask.
            mask[0] = 255
            picture = Image.fromarray(mask)
            picture.putpalette(class_colours(256).tobytes())
            picture.save(made(root / f"SegmentationClass/{name}.png"))
            np.save(made(root / f"logits/{name}.npy"), logits)
    made(root / "ImageSets/Segmentation/train.txt").write_text("\n".join(names[:3]))
    made(root / "ImageSets/Segmentation/val.txt").write_text(names[3])
    metrics = improved(run(spec("Pascal VOC")))
    assert list(metrics["samples"]) == [names[3]]
    assert metrics["total"]["iou"]["tvmonitor"] > 0.7
    assert np.sum(metrics["total"]["confusion"]) == 19 * 28


def test_cityscapes(tmp_path, run):
    root, text = tmp_path / "cityscapes", spec("Cityscapes")
    ids = np.array([entry["stored"] for entry in yaml.safe_load(text)["model"]["classes"]], np.uint8)
    for seed, (split, city) in enumerate([("train", "aachen"), ("train", "ulm"), ("val", "lindau")]):
        (image, mask, logits), name = scene(seed, 19), f"{city}_000000_000019"
        stored = ids[mask]
        stored[0, :15] = sorted({*range(34)} - {*ids.tolist()})
        write_png(root / f"leftImg8bit/{split}/{city}/{name}_leftImg8bit.png", image)
        write_png(root / f"gtFine/{split}/{city}/{name}_gtFine_labelIds.png", stored)
        write_png(root / f"gtFine/{split}/{city}/{name}_gtFine_color.png", image)
        np.savez(made(root / f"logits/{name}.npz"), logits)
    out = run(text)
    assert improved(out)["total"]["iou"]["bicycle"] > 0.7
    assert np.mean(read_mask(out / f"predictions/{name}.png") == ids[mask]) > 0.9


def test_nnunet(tmp_path, run):
    raw, names = tmp_path / "nnUNet_raw/Dataset004_Hippocampus", [f"hippocampus_00{i}" for i in range(3)]
    folder = tmp_path / "nnUNet_results/Dataset004_Hippocampus/nnUNetTrainer__nnUNetPlans__3d_fullres"
    for seed, name in enumerate(names):
        image, mask, logits = data.volume(seed, (12, 14, 12))  # So that the shape cannot tell the order.
        for file, values in {
            "imagesTr/{}_0000": image,
            "imagesTr/{}_0001": -image,
            "labelsTr/{}": mask,
        }.items():
            nibabel.save(nibabel.Nifti1Image(values, np.eye(4)), made(raw / f"{file.format(name)}.nii.gz"))
        result = made(folder / f"fold_{seed}/validation/{name}.npz")
        np.savez(result, probabilities=softmax(logits, axis=-1).T)
        result.with_suffix(".pkl").touch()
        nibabel.save(nibabel.Nifti1Image(mask, np.eye(4)), result.with_suffix(".nii.gz"))
    (tmp_path / "train.txt").write_text("\n".join(names[:2]))
    (tmp_path / "test.txt").write_text(names[2])
    out = run(spec("nnU-Net"))
    assert improved(out)["baseline"]["accuracy"] == np.mean(logits.argmax(axis=-1) == mask)
    assert nibabel.load(out / f"predictions/{name}.nii.gz").shape == mask.shape
