"""Stereo data as it is published, and as people get it wrong."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import model_data as data

from mrflearn.experiment.spec.loading import Request
from mrflearn.io.disparity import read_disparity, write_kitti, write_pfm
from mrflearn.io.images import write_png
from mrflearn.io.middlebury import read_nonocc
from mrflearn.runtime.errors import InputError, MissingTruth, ResultWarning, recording

CASES = Path(__file__).parents[1] / "cases"
BRIEFLY = "--set=train.epochs=15"
KITTI_2015 = "image_2", "image_3", "disp_occ_0", "disp_noc_0"
KITTI_2012 = "colored_0", "colored_1", "disp_occ", "disp_noc"


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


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
    cli("run", "s.yaml", "-o", "out")
    assert "energy: real-scenes" in Path("out/spec.yaml").read_text()
    assert metrics("out")["total"]["d1"] < 5
    disparity = read_disparity("out/predictions/000000_10.pfm")
    np.testing.assert_allclose(
        read_disparity("out/predictions/disp_0/000000_10.png", 256), disparity, atol=0.004
    )
    images = [f"train/{side}/00000{i}_10.png" for i in (0, 1) for side in KITTI_2015[:2]]
    cli("infer", "--weights", "out/weights.npz", *images, "-o", "new")
    assert np.array_equal(read_disparity("new/predictions/000000_10.pfm"), disparity)
    assert read_disparity("new/predictions/000001_10.pfm").shape == (25, 51)


@pytest.mark.parametrize(
    ("model", "train", "energy"),
    [
        ("", "[kitti]", "real-scenes"),
        ("", "{left: a, right: b}", "real-scenes"),
        ("", "[tsukuba, {left: a, right: b}]", "paper"),
        ("small_jumps: true", "kitti", "paper"),
    ],
)
def test_only_sources_that_the_first_release_lacked_change_the_energy(model, train, energy):
    Path("kitti/image_2").mkdir(parents=True)
    Path("s.yaml").write_text(f"model: {{kind: stereo, {model}}}\ndata: {{train: {train}}}")
    assert Request(Path("s.yaml")).load().model.energy == energy


def test_a_key_of_the_other_energy_is_refused(refused):
    assert "`occlusions` belongs to" in refused("run", "stereo-kitti", "--set", "model.occlusions=true")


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


def test_an_empty_mask_is_named():
    write_png("mask.png", np.zeros((2, 2)))
    with pytest.warns(ResultWarning, match="mask.png: has no white pixel"):
        read_nonocc("mask.png")


def test_a_swapped_pair_gets_a_warning(cli):
    folder = CASES / "swapped_pair/clean"
    assert "swapped" not in cli("run", folder / "spec.yaml", "-o", "out", BRIEFLY).stderr
    swapped = cli("infer", "--weights", "out/weights.npz", folder / "r2.png", folder / "l2.png", "-o", "new")
    assert (
        f"warning: {folder / 'r2.png'} and {folder / 'l2.png'} match better the other way" in swapped.stderr
    )


def test_real_pairs_are_told_from_swapped_ones(shared_data):
    kind = data.Kind("stereo")
    pairs = data.load(kind, ["kitti2015/train", *map(str, shared_data.glob("midd*/*/"))], shared_data)
    model = kind.fit(pairs)
    for pair in pairs:
        with recording() as given:
            model.validate(pair)
            assert not given
            model.validate(replace(pair, left=pair.right, right=pair.left))
        assert "swapped" in given[0]


@pytest.mark.parametrize("more", [[], ["model.matching=[gradient]", "model.occlusions=true"]])
def test_negative_disparities_are_named_and_then_matched(cli, refused, more):
    spec = CASES / "mixed_sign_disparities/case/spec.yaml"
    message = refused("run", spec, "-o", "refused")
    assert all(word in message for word in ("d0.pfm", "sign", "min_disparity"))
    cli("run", spec, "-o", "out", BRIEFLY, *(f"--set={key}" for key in ["model.min_disparity=-5", *more]))
    assert metrics("out")["mean"]["bad_nonocc"] < 5


@pytest.mark.parametrize("key", ["labels=12", "min_disparity=-1"])
def test_predictions_go_stale_with_a_pairs_range(cli, refused, key):
    spec = CASES / "swapped_pair/clean/spec.yaml"
    cli("run", spec, "-o", "out", BRIEFLY)
    assert "other settings" in refused("evaluate", spec, "-o", "out", "--set", f"data.test.0.{key}")


def test_a_bad_test_pair_is_found_before_training(refused):
    shutil.copytree(CASES / "swapped_pair/clean", "case")
    write_pfm("case/d2.pfm", read_disparity("case/d2.pfm") + 50)
    assert "d2.pfm" in refused("run", "case/spec.yaml", "-o", "out")
    assert not Path("out/weights.npz").exists()
