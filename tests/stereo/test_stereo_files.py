"""Stereo data as it is published, and as people get it wrong."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import model_data as data
from support.stereo_scenes import scene, write_scene

from mrflearn import InputError, ResultWarning
from mrflearn.io.disparity import read_disparity, write_kitti
from mrflearn.io.images import write_png
from mrflearn.io.middlebury import read_nonocc
from mrflearn.runtime.errors import MissingTruth
from mrflearn.tasks.base import Origin
from mrflearn.tasks.stereo.pair import pair_of, visible_pixels

CASES = Path(__file__).parents[1] / "cases"
BRIEFLY = "--set=train.epochs=8"
KITTI_2015 = "image_2", "image_3", "disp_occ_0", "disp_noc_0"
KITTI_2012 = "colored_0", "colored_1", "disp_occ", "disp_noc"
LEFT, RIGHT, TRUTH = scene()
GOOD = pair_of(LEFT, RIGHT, TRUTH, Origin())
HOLES = np.random.default_rng(0).random(TRUTH.shape)


def write_kitti_folder(folder, layout=KITTI_2015, count=2):
    """As the download has it, with second frames that lack truth. The pairs differ in size."""
    for i in range(count):
        pair = data.write_pair(Path("pair"), i, (24 + i, 48 + 3 * i))
        for role, subfolder in zip(("left", "right"), layout, strict=False):
            Path(folder, subfolder).mkdir(parents=True, exist_ok=True)
            for frame in (10, 11):
                shutil.copy(pair[role], Path(folder, subfolder, f"{i:06}_{frame}.png"))
        for hidden, subfolder in zip((0, 5), layout[2:], strict=False):
            truth = read_disparity(pair["truth"])
            truth[::2] = truth[:, :hidden] = np.nan
            write_kitti(Path(folder, subfolder, f"{i:06}_10.png"), truth)


def metrics(folder):
    return json.loads(Path(folder, "metrics.json").read_text())


@pytest.mark.parametrize("layout", [KITTI_2015, KITTI_2012])
def test_kitti_folders_and_their_patterns(layout):
    write_kitti_folder("training", layout)
    kind = data.Kind("stereo")
    assert [entry.name for entry in data.find(kind, "training", Path())] == ["000000_10", "000001_10"]
    Path("list.txt").write_text("000001_10\n")
    patterns = {
        role: f"training/{layout[i]}/{{name}}.png" for i, role in enumerate(("left", "right", "truth"))
    }
    for source in ("training", ["training"], patterns | {"list": "list.txt"}):
        pair = data.load(kind, source, Path())[-1]
        assert pair.truth[1, 0] == 2
        assert np.array_equal(pair.visible, np.isfinite(pair.truth) & (np.arange(51) >= 5))


def test_only_a_set_with_no_truth_at_all_may_do_without():
    write_kitti_folder("testing", KITTI_2015[:2])
    kind = data.Kind("stereo")
    with pytest.raises(MissingTruth, match="disp_noc_0"):
        data.find(kind, "testing", Path())
    with pytest.raises(InputError) as refusal:
        data.find(kind, ["testing", data.write_pair(Path("a"))], Path())
    assert not isinstance(refusal.value, MissingTruth)


def test_kittis_format_keeps_what_it_can_and_marks_the_rest_unknown():
    write_kitti("a.png", np.array([[0, 100.5, 255.99, 256, -1, np.nan]]))
    assert np.array(Image.open("a.png")).tolist() == [[1, 25728, 65533, 0, 0, 0]]


def test_a_bare_spec_on_kitti_folders_and_then_many_pairs(cli):
    write_kitti_folder("train")
    write_kitti_folder("test", count=1)
    Path("s.yaml").write_text("model: {kind: stereo}\ndata: {train: train, test: test}")
    cli("run", "s.yaml", "-o", "out", BRIEFLY)
    assert metrics("out")["total"]["d1"] < 5
    disparity = read_disparity("out/predictions/000000_10.pfm")
    np.testing.assert_allclose(
        read_disparity("out/predictions/disp_0/000000_10.png", 256), disparity, atol=0.004
    )
    images = [f"train/{side}/00000{i}_10.png" for i in (0, 1) for side in KITTI_2015[:2]]
    cli("infer", "--weights", "out/weights.npz", *images, "-o", "new")
    assert np.array_equal(read_disparity("new/predictions/000000_10.pfm"), disparity)
    assert read_disparity("new/predictions/000001_10.pfm").shape == (25, 51)
    # As a shell expands left/*.png right/*.png.
    pairs = [write_scene(seed, *scene(seed)) for seed in range(2)]
    images = [pair[side] for side in ("left", "right") for pair in pairs]
    assert "unrelated" in cli("infer", "--weights", "out/weights.npz", *images, "-o", "no", status=2)
    assert not list(Path("no").rglob("*.pfm"))


def test_a_kitti_folder_is_predicted_and_a_submission_is_scored():
    write_kitti_folder("testing", KITTI_2015[:2], count=1)
    task = data.Kind("stereo").task
    [entry] = task.from_paths([Path("testing")])
    write_kitti(f"theirs/disp_0/{entry.name}.png", submitted := np.full((24, 48), 2.25))
    assert np.array_equal(task.read(task.load(entry), Path("theirs"), "000000_10").values, submitted)


def test_the_range_of_training_covers_that_of_each_pair():
    own = replace(GOOD, labels=20, min_disparity=-4), replace(GOOD, labels=30)
    for pairs, expected in ((own, (-4, 34)), ([GOOD], (0, 22))):  # The second by its truth, with room.
        found = data.Kind("stereo").fit(pairs).statistics
        assert (found.min_disparity, found.labels) == expected


def test_a_scene_with_several_lightings():
    pair = data.write_pair(Path("pair"))
    write_png("Art/disp1.png", 3 * read_disparity(pair["truth"]))
    for lighting in ("Illum1/Exp0", "Illum1/Exp1", "Illum2/Exp1"):
        Path("Art", lighting).mkdir(parents=True)
        shutil.copy(pair["left"], f"Art/{lighting}/view1.png")
        shutil.copy(pair["right"], f"Art/{lighting}/view5.png")
    entries = data.find(data.Kind("stereo"), ["Art", "Art/Illum2/Exp1"], Path())
    found = [(e.name, e.files["left"].parent.as_posix(), e.settings["scale"]) for e in entries]
    assert found == [("Art", "Art/Illum1/Exp1", 3), ("Art-Illum2-Exp1", "Art/Illum2/Exp1", 3)]


@pytest.mark.parametrize("values", [np.uint8([0, 1]), np.uint16([0, 1]), np.uint8([128, 255]), [False, True]])
def test_masks_in_any_coding(values):
    Image.fromarray(np.array([values])).save("mask.png")
    assert read_nonocc("mask.png").tolist() == [[False, True]]


def test_an_empty_mask_is_refused():
    write_png("mask.png", np.zeros((2, 2)))
    with pytest.raises(InputError, match=r"mask\.png: has no white pixel"):
        read_nonocc("mask.png")


def write_spec(truth, **keys):
    """The pair with this truth is a test pair, so it must be found before training."""
    pairs = [write_scene("good", LEFT, RIGHT, TRUTH), write_scene("odd", LEFT, RIGHT, truth) | keys]
    train, test = (json.dumps([pair]) for pair in pairs)
    Path("s.yaml").write_text(
        f"model: {{kind: stereo}}\ndata: {{train: {train}, test: {test}}}\n"
        "train: {epochs: 8, crops: {size: [20, 32], count: 2}}"
    )


@pytest.mark.parametrize(
    ("truth", "cause"),
    [
        (np.where(HOLES < 0.6, 0, TRUTH), "`unknown: 0`"),
        (np.where(HOLES < 0.03, 0, TRUTH), "`unknown: 0`"),
        (np.where(HOLES < 0.03, -1, TRUTH), "`unknown`"),
        (np.where(HOLES < 0.03, 1e4, TRUTH), "`unknown`"),
        (2 * TRUTH, "`scale` by 2"),
        (np.where(HOLES < 0.8, np.nan, TRUTH / 4), "`scale` by 0.2"),
        (256 * TRUTH, "`scale` by 2"),
        (-TRUTH, "opposite sign"),
        (90 / TRUTH, "seems to be depth"),
        (TRUTH + 20, "more than the disparities"),
        (40 * HOLES + 20 * np.sin(np.arange(96) / 5) + 20, "does not carry"),
    ],
)
def test_truth_that_does_not_fit_its_images_is_refused_for_that_cause(truth, cause):
    task = data.Kind("stereo").fit([GOOD])
    with pytest.raises(InputError, match=f"odd.pfm: .*{cause}"):
        task.validate(pair_of(LEFT, RIGHT, truth, Origin(truth="odd.pfm")))


def test_such_truth_is_refused_before_training_until_keys_say_how_to_read_it(cli):
    write_spec(np.where(HOLES < 0.6, 0, 2 * TRUTH))
    assert "odd.pfm: " in cli("run", "s.yaml", "-o", "refused", status=2)
    assert not Path("refused/weights.npz").exists()
    write_spec(np.where(HOLES < 0.6, 0, 2 * TRUTH), unknown=0, scale=2)
    cli("run", "s.yaml", "-o", "out")
    assert metrics("out")["total"]["bad2_nonocc"] < 5
    assert "other settings" in cli("evaluate", "s.yaml", "-o", "out", "--set=data.test.0.labels=20", status=2)


def test_a_true_disparity_of_zero_is_no_hole_and_truth_must_lie_in_a_stated_range():
    pair = pair_of(*scene(shift=-13.6, near=13.6), Origin())
    assert (pair.truth == 0).mean() > 0.1
    data.Kind("stereo", min_disparity=-12).fit([pair]).validate(pair)
    pair = pair_of(LEFT, RIGHT, TRUTH.copy(), Origin())
    with pytest.raises(InputError, match=r"3\.3 to 13.6.*0 to 9"):
        data.Kind("stereo", labels=10).fit([pair]).validate(pair)
    pair.truth[0] = 40
    task = data.Kind("stereo", labels=16).fit([pair])
    with pytest.warns(ResultWarning, match="96 pixels.*model.labels"):
        task.validate(pair)
    task.validate(replace(pair, labels=41))  # A pair's own range wins.


def test_negative_disparities_are_named_and_then_matched_by_both_energies(cli):
    spec = CASES / "mixed_sign_disparities/case/spec.yaml"
    message = cli("run", spec, "-o", "refused", status=2)
    assert all(word in message for word in ("d0.pfm", "sign", "min_disparity"))
    common = BRIEFLY, "--set=model.min_disparity=-5", "--set=train.crops={size: [16, 32], count: 2}"
    for out, keys in (("real", []), ("paper", ["model.matching=[gradient]", "model.occlusions=true"])):
        cli("run", spec, "-o", out, *common, *(f"--set={key}" for key in keys))
        assert metrics(out)["mean"]["bad_nonocc"] < 5


def test_unknown_truth_leaves_training(tmp_path):
    pair = data.write_pair(tmp_path) | {"truth": "kitti.png", "scale": 256}
    write_png(tmp_path / "kitti.png", np.tile([0, 700], (24, 24)))
    kind = data.Kind("stereo", energy="paper", labels=9)
    [example] = kind.task.examples(*data.load(kind, [pair], tmp_path))
    assert example.truth[:2].tolist() == [-1, 3]


def test_images_of_different_sizes_are_named(tmp_path):
    pair = data.write_pair(tmp_path)
    write_png(tmp_path / "right.png", np.zeros((3, 4)))
    with pytest.raises(InputError, match=r"left\.png is 24×48.*right\.png is 3×4"):
        data.load(data.Kind("stereo", labels=9), [pair], tmp_path)


def test_paths_come_in_pairs(tmp_path):
    data.write_pair(tmp_path)
    kind, paths = data.Kind("stereo"), [tmp_path / "left.png", tmp_path / "right.png"]
    assert list(kind.task.from_paths(paths)[0].files.values()) == paths
    with pytest.raises(InputError, match="left then right"):
        kind.task.from_paths(paths[:1])


def test_the_demo_trains_and_tests_on_separate_rows(tmp_path):
    kind = data.Kind("stereo")
    sources = kind.task.synthetic[1](kind.task.synthetic[0](shrink=10), tmp_path)
    [train], [test] = (data.load(kind, sources[part], tmp_path) for part in ("train", "test"))
    assert train.left.shape == test.left.shape == (25, 74, 3)
    assert not np.array_equal(train.left, test.left)


def test_a_scene_is_predicted_without_reading_its_truth(shared_data, tmp_path):
    for name in ("im2.ppm", "im6.ppm"):
        shutil.copy(shared_data / "middlebury2001/venus" / name, tmp_path)
    (tmp_path / "disp2.pgm").write_text("not an image")
    [sample] = data.load(data.Kind("stereo"), ["."], tmp_path, truth=False)
    assert sample.labels == 24


def test_published_pairs_of_each_layout_pass_and_are_told_from_their_swapped_twins(shared_data):
    kind, names = data.Kind("stereo"), ("tsukuba", "poster", "teddy", "Art", "Motorcycle")
    scenes = [str(folder) for name in names for folder in shared_data.glob(f"midd*/{name}")]
    hardest_street = data.find(kind, "kitti2015/train", shared_data)[-1]
    labels = {}
    for entry in [*data.find(kind, scenes, shared_data), hardest_street]:
        task = kind.fit([pair := kind.task.load(entry)])
        task.validate(pair)
        labels[entry.name] = pair.labels
        if entry.name == "teddy":  # Occlusion, as the truth implies it, agrees with the official mask.
            assert np.mean(visible_pixels(pair.truth) == pair.visible) > 0.99
        with pytest.raises(InputError, match="swapped"):
            task.validate(replace(pair, left=pair.right, right=pair.left, truth=None))
    assert labels.items() >= {"tsukuba": 16, "poster": 24, "teddy": 60, "Art": 80, "Motorcycle": 70}.items()
