"""The folders of the KITTI 2012 and 2015 stereo benchmarks."""

import re
from pathlib import Path

from mrflearn.io.folders import NAME, visible_files
from mrflearn.runtime.errors import MissingTruth

# The left and the right images of 2015, of 2012, and of 2012 in grey.
VIEWS = (("image_2", "image_3"), ("colored_0", "colored_1"), ("image_0", "image_1"))
# The truth of all pixels, and of those that are not occluded.
TRUTHS = (("disp_occ_0", "disp_noc_0"), ("disp_occ", "disp_noc"))


def views(folder: Path) -> tuple[str, str] | None:
    """The subfolders of the left and right images, if this is a KITTI folder."""
    return next((pair for pair in VIEWS if (folder / pair[0]).is_dir()), None)


def patterns(folder: Path, left: str, right: str, truth: bool) -> dict[str, str]:
    """The source that a KITTI folder stands for, relative to it."""
    source = {"left": left, "right": right}
    if truth:
        names = [name for pair in TRUTHS for name in pair]
        if not (found := [name for name in names if (folder / name).is_dir()]):
            raise MissingTruth(f"{folder}: has no true disparities, in any of {', '.join(names)}.")
        source["truth"] = found[0]
    # The download has a second frame of each scene, NNNNNN_11, which only the benchmarks of motion use.
    frames = {re.sub(r"^\d{6}_", "_", path.stem) for path in visible_files(folder / left)}
    frame = "_10" if frames == {"_10", "_11"} else ""
    return {role: f"{subfolder}/{NAME}{frame}" for role, subfolder in source.items()}


def is_truth(path: Path) -> bool:
    return path.suffix.lower() == ".png" and any(path.parent.name in pair for pair in TRUTHS)


def unoccluded_truth(path: Path) -> Path | None:
    """The file whose known pixels are those of this truth that both cameras see."""
    twins = (path.parent.with_name(pair[1]) / path.name for pair in TRUTHS if path.parent.name in pair)
    return next((twin for twin in twins if twin.is_file()), None)
