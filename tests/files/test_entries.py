from dataclasses import replace
from functools import cache

import pytest
import yaml
from pydantic import TypeAdapter

from mrflearn.io.entries import Role, find_files, source_type
from mrflearn.runtime.errors import InputError, ResultWarning

PICTURES = (".png", ".jpg", ".nii", ".nii.gz")
ROLES = {
    "image": Role("images", PICTURES),
    "mask": Role("masks", PICTURES),
    "scores": Role("scores", (".npy",), required=False),
}


@cache
def validator():
    return TypeAdapter(source_type(ROLES))


@pytest.fixture
def root(tmp_path):
    return tmp_path / "my [data] {name}"


@pytest.fixture
def find(root):
    def find(source, files, roles=ROLES):
        for file in files.split():
            (root / file).parent.mkdir(parents=True, exist_ok=True)
            (root / file).touch()
        found = find_files(validator().validate_python(source), root, roles)
        return {
            name: " ".join(p.relative_to(root).as_posix() for p in f.values()) for name, f in found.items()
        }

    return find


def test_a_plain_folder(find):
    litter = "t/images/.DS_Store t/images/Thumbs.db t/masks/._a.png t/images/old.png/x.png"
    files = "t/images/e\u0301.JPG t/masks/é.png t/images/a.1.nii.gz t/masks/a.1.nii"
    assert list(find("t", f"{files} {litter}").items()) == [
        ("a.1", "t/images/a.1.nii.gz t/masks/a.1.nii"),
        ("é", "t/images/e\u0301.JPG t/masks/é.png"),
    ]


@pytest.mark.parametrize(
    ("images", "masks", "name", "files", "others"),
    [
        ("i/*/{name}_l.png", "m/*/{name}_ids.png", "a_1", "i/x/a_1_l.png m/x/a_1_ids.png", "m/x/a_1_rgb.png"),
        ("{name}/im.png", "{name}/{name}_gt.png", "a", "a/im.png a/a_gt.png", "a/b_gt.png notes/x.png"),
        ("i/{name}_0000.nii.gz", "m", "a_0000", "i/a_0000_0000.nii.gz m/a_0000.nii.gz", "i/a_0001.nii.gz"),
        ("i[1]/{name}.jpg", "*[1]/{name}_[m]*", "a[0]", "i[1]/a[0].JPG m[1]/a[0]_[m].png", "m1/a[0]_m.png"),
        ("i/{name}.*", "m/{name}_*.png", "a_1", "i/a_1.png m/a_1_gt_fine.png", "i/a_1.txt"),
        ("i/{name}.img", "m/*_{name}", "a", "i/a.img m/gt_fine_a.png", "i/a.hdr"),
        ("*/rgb/{name}.png", "*/gt/{name}.png", "a", "x/rgb/a.png x/gt/a.png", "x/y/rgb/b.png .x/rgb/c.png"),
    ],
)
def test_patterns(find, images, masks, name, files, others):
    assert find({"images": images, "masks": masks}, f"{files} {others}") == {name: files}


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("é\n007", "utf-8-sig"),
        ("007\r\né\r\n\r\n", "utf-16"),
        ("# fold 1\n 007 \né # hard\n007\n", "utf-8"),
        ('"007",\n"é",\n,\n', "cp1252"),
        ("i/007.png\ni\\é.png", "cp1252"),
        ("/i/007.png /m/007.png\ni/é.png,m/é.png", "utf-8"),
    ],
)
def test_lists_as_people_save_them(find, root, text, encoding):
    root.mkdir()
    (root / "list.txt").write_bytes(text.encode(encoding))
    source = {"images": "i/{name}.png", "masks": "m/{name}.png", "list": "list.txt"}
    assert list(find(source, "i/007.png i/7.png i/é.png m/007.png m/é.png m/b.png")) == ["007", "é"]


def test_a_list_with_a_column_that_might_choose_among_its_lines_is_refused(find, root):
    root.mkdir()
    (root / "list.txt").write_text("a,train\nb,test\n")
    with pytest.raises(InputError, match=r"line 1: 'a,train' .*no other column"):
        find({"images": "i", "masks": "i", "list": "list.txt"}, "i/a.png i/b.png")


def test_a_listed_name_without_a_file(find, root):
    root.mkdir()
    (root / "list.txt").write_text("frame1\n\nframe_2\n")
    with pytest.raises(InputError, match=r"list\.txt, line 3: 'frame_2' .* Did you mean 'frame2'"):
        find({"images": "i", "masks": "i", "list": "list.txt"}, "i/frame1.png i/frame2.png")


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{}.jpg", "{}_segmentation.png"),
        ("{}.png", "gt_{}.png"),
        ("{}_left.png", "{}_gt.png"),
        ("{}_0000.nii.gz", "{}.nii.gz"),
    ],
)
def test_the_source_that_a_near_match_suggests_works(find, image, mask):
    pairs = {n: f"t/images/{image.format(n)} t/masks/{mask.format(n)}" for n in ("s1", "s10", "s11", "s2")}
    with pytest.raises(InputError, match="The nearest is") as error:
        find("t", " ".join(pairs.values()))
    assert find(yaml.safe_load(str(error.value).partition("the source as ")[2]), "") == pairs


@pytest.mark.parametrize(
    ("source", "files", "message"),
    [
        ("t", "t/images/b.png", r"images.b\.png: no file of the same name in .*masks\. Add the partner"),
        ("t", "t/masks/b.png", r"masks.b\.png: no file of the same name in .*images"),
        ("t", "t/images/a.jpg", r"a\.jpg and .*a\.png are both"),
        ("t", "t/scores/a.pt", r"scores\. It holds no file ending in \.npy\. There is .*a\.pt"),
        ("t", "t/scores/zzz.npy", "no file of the same name in .*scores"),
        ("u", "", "images: no such folder"),
        ({"images": "t/images"}, "", "has no `masks`"),
        ({"images": "t/images/*.png"}, "", r"as in t/images/\{name\}\.png"),
        ({"images": "t/*/{name}.jpg", "masks": "t/masks"}, "", "matches no file"),
        ({"images": "t/images", "masks": "t/masks", "scores": "s/{name}.npy"}, "", "s: no such folder"),
    ],
)
def test_what_does_not_pair_is_named(find, source, files, message):
    with pytest.raises(InputError, match=message):
        find(source, f"t/images/a.png t/masks/a.png {files}")


def test_patterns_may_share_a_folder_between_sets(find):
    with pytest.warns(ResultWarning, match=r"m.b\.png") as warnings:
        found = find({"images": "i", "masks": "m", "scores": "s"}, "i/a.png m/a.png m/b.png s/a.npy s/b.npy")
    assert found == {"a": "i/a.png m/a.png s/a.npy"} and len(warnings) == 1


def test_roles_that_are_unwanted_partial_or_several(find):
    roles = {
        "image": replace(ROLES["image"], several=True),
        "mask": replace(ROLES["mask"], wanted=False),
        "scores": replace(ROLES["scores"], partial=True),
    }
    source = {"images": "i/{name}_*.nii", "masks": "absent", "scores": "s"}
    assert find(source, "i/a_1_0.nii i/a_1_1.nii i/b_0.nii s/b.npy", roles) == {
        "a_1": "i/a_1_0.nii i/a_1_1.nii",
        "b": "i/b_0.nii s/b.npy",
    }


def test_roles_may_share_one_folder(find):
    source = {"images": "d/{name}.png", "masks": "d/{name}_mask.png"}
    assert find(source, "d/a.png d/a_mask.png") == {"a": "d/a.png d/a_mask.png"}
    assert find(source, "", ROLES | {"mask": replace(ROLES["mask"], wanted=False)}) == {"a": "d/a.png"}


@pytest.mark.parametrize("source", ["~old", {"images": "~old/images", "masks": "~old/masks/{name}.png"}])
def test_a_tilde_that_names_no_user_is_part_of_the_path(find, source):
    files = "~old/images/a.png ~old/masks/a.png"
    assert find(source, files) == {"a": files}
