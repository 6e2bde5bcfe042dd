import json

import nibabel
import numpy as np
import pytest
import tifffile
from scipy.special import softmax
from support import model_data as data

from mrflearn.io.raster import read_raster
from mrflearn.runtime.errors import InputError
from mrflearn.tasks.segment.options import SegmentOptions
from mrflearn.tasks.segment.scene import make_scene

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
    out = run(SPEC, report=suffix == ".nii.gz")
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


@pytest.mark.parametrize("role", ["masks", "scores"])
@pytest.mark.parametrize(
    ("change", "cut", "message"),
    [
        (np.diag([-1, 1, 1, 1]), 0, "orientations are RAS and LAS"),
        (np.diag([1, 1, 2, 1]), 0, "spacings are 0.8×0.8×3.2 and 0.8×0.8×1.6"),
        (np.eye(4) + 3 * np.eye(4, k=3), 0, r"origins are \(7.6, -20, 5\) and \(10, -20, 5\)"),
        (np.eye(4), 1, "11×14×10 and 12×14×10"),
    ],
)
def test_another_grid_is_refused_with_the_difference(tmp_path, load, role, change, cut, message):
    write_volumes(tmp_path, ".nii", count=1)
    path = tmp_path / role / "0.nii"
    save(path, nibabel.load(path, mmap=False).get_fdata()[cut:], AFFINE @ change)
    with pytest.raises(InputError, match=rf"{role}.0\.nii and .*different grids.*{message}"):
        load()


def test_scores_may_lie_on_a_coarser_grid(tmp_path, load):
    write_volumes(tmp_path, ".nii", count=1)
    halving = np.diag([2.0, 2, 2, 1])
    halving[:3, 3] = 0.5
    save(tmp_path / "scores/0.nii", data.volume(0)[2][::2, ::2, ::2], AFFINE @ halving)
    assert load()[0].full_scores().shape == (12, 14, 10, 3)


@pytest.mark.parametrize(("neighbours", "directions"), [(None, 3), (18, 9), (26, 13)])
def test_longer_edges_count_for_less(neighbours, directions):
    kind, (image, mask, logits) = (
        data.Kind("segment", neighbours=neighbours, pairwise="potts"),
        data.volume(0),
    )
    sample = make_scene(kind.options, image, logits, mask, spacing=(1, 1, 4))
    [edges] = kind.fit([sample]).graph(sample).potentials
    steps = np.diff(np.unravel_index(edges.cliques, mask.shape), axis=2)[..., 0].T
    assert len(np.unique(steps, axis=0)) == directions
    np.testing.assert_allclose(edges.features[:, 0, 0], 1 / np.linalg.norm(steps * [1, 1, 4], axis=1), 1e-6)


@pytest.mark.parametrize("options", [{}, {"superpixels": [4]}])
def test_several_channels_without_scores(options):
    kind, samples = data.Kind("segment", **options), []
    for seed in range(3):
        image, mask, logits = data.volume(seed)
        samples.append(make_scene(kind.options, np.concatenate([logits, image[..., None]], -1), mask=mask))
    w = data.learn(kind, samples[:2], epochs=40).w
    assert data.mean_scores(kind, samples[2:], w)["accuracy"] > np.mean(logits.argmax(axis=-1) == mask)


def test_the_scale_of_intensities_does_not_matter():
    (image, mask, logits), kind = data.volume(0), data.Kind("segment")
    samples = [make_scene(kind.options, values, logits, mask) for values in (image, 3000 * image - 1000)]
    first, second = map(kind.fit(samples).graph, samples)
    for a, b in zip([*first.unaries, *first.potentials], [*second.unaries, *second.potentials], strict=True):
        np.testing.assert_allclose(a.features, b.features, atol=1e-3)


def test_a_sample_of_another_form_is_refused():
    (image, mask, logits), options = data.volume(0), SegmentOptions()
    model = data.Kind("segment").fit([make_scene(options, image, mask=mask)])
    with pytest.raises(InputError, match="has 2 dimensions"):
        model.validate(make_scene(options, image[0]))
    with pytest.raises(InputError, match="has 3 channels"):
        model.validate(make_scene(options, logits))
