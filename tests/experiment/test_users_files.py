"""No command removes or replaces a file that it did not write, or an input, even with --force."""

import errno
import os
import shutil
import sys
from itertools import count
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pytest
from support.training_runs import contents, names

import mrflearn

pytestmark = pytest.mark.usefixtures("no_figures")

FORMATS = Path(__file__).parents[1] / "formats"
OTHER = ("--force", "--set", "train.mu=2")
RESULTS = [
    "spec.yaml",
    "weights.npz",
    "history.csv",
    "training.json",
    "run-manifest.json",
    "predictions/005.png",
    "metrics.json",
    "report.html",
    "figures/weights.png",
]


def put(*paths):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    return {Path(path): b"mine" for path in paths}


def kept(files):
    return all(path.read_bytes() == content for path, content in files.items())


def test_a_file_in_the_way_is_named_before_any_work(spec, refused):
    for i, name in enumerate([*RESULTS, "predictions", "checkpoint", "checkpoint/1-rank-0-of-1.npz"]):
        mine = put(f"{i}/{name}")
        assert f"{i}/{name}: " in refused("run", spec, "-o", i, "--force")
        assert contents(str(i)) == mine


def test_a_result_that_the_user_replaced_or_linked_is_theirs(spec, ready, refused):
    ready("run")
    before = contents("a")
    for path in (Path("a", name) for name in RESULTS):
        path.rename("moved")
        mine = put(path)
        assert f"{path}: " in refused("run", spec, "-o", "a", *OTHER)
        assert contents("a") == before | mine
        path.unlink()
        if path.name != "run-manifest.json":
            path.symlink_to("../" * len(path.parent.parts) + "moved")
            assert f"{path}: " in refused("run", spec, "-o", "a", *OTHER)
        Path("moved").replace(path)


def test_files_beside_the_results_outlive_them(spec, cli):
    mine = put(
        "predictions/004.txt", ".scratch/x", ".lock", ".shards/0", "checkpoint/net.npz", "validation.csv"
    )
    cli("run", spec, "-o", ".")
    mine |= put("predictions/notes/x.png", "figures/sample-x.png", "predictions/005.png", "report.html")
    cli("train", spec, "-o", ".", *OTHER)
    assert kept(mine)
    assert not any(
        Path(name).exists() for name in ("predictions/004.png", "figures/weights.png", "metrics.json")
    )


def test_a_networks_scores_in_predictions_are_inputs(spec, cli):
    shutil.copytree(FORMATS / "version-2/runs/data/scored", ".", dirs_exist_ok=True)
    Path("scores").rename("predictions")
    source = "{images: 'images/{name}.png', masks: 'masks/{name}.png', scores: 'predictions/{name}.npy'}"
    spec.write_text(
        f"{{model: {{kind: segment}}, data: {{train: {source}, test: {source}}}, train: {{epochs: 2}}}}"
    )
    mine = contents("predictions")
    cli("run", spec, "-o", ".")
    iio.imwrite("masks/0.png", np.roll(iio.imread("masks/0.png"), 1))
    cli("train", spec, "-o", ".", *OTHER)
    assert contents("predictions") == mine


def test_an_input_is_never_replaced_even_if_we_wrote_it(spec, ready, cli, refused):
    ready("run")
    Path("link").symlink_to("a/predictions")
    before = contents("a")
    for source in ("a/predictions", "link"):
        message = refused("infer", "--weights", "a/weights.npz", source, "-o", "a", "--force")
        assert "a/predictions/004.png: is an input" in message
    assert contents("a") == before
    before = contents("a/predictions")
    cli("train", spec, "-o", "a", *OTHER, "--set", "data.test={noisy: '../link/{name}.png'}")
    assert contents("a/predictions") == before


def test_a_spec_is_run_where_it_lies_only_if_mrflearn_saved_it(spec, ready, cli, refused):
    shutil.copy(spec, "spec.yaml")
    assert "not written by mrflearn" in refused("run", "spec.yaml", "-o", ".", "--force")
    ready("train")
    saved = Path("a/spec.yaml")
    saved.write_text(edited := saved.read_text().replace("epochs: 20", "epochs: 22  # More."))
    assert "resuming" in cli("run", saved, "-o", "a", "--resume", "--set", "infer.iterations=3").stderr
    assert saved.read_text() == edited


def test_predictions_may_lie_on_another_disk(spec, cli, monkeypatch):
    def replace(source, target, replace=os.replace):
        if "scratch" in Path(source).parts and "predictions" in Path(target).parts:
            raise OSError(errno.EXDEV, "another disk")
        replace(source, target)

    mine = put("disk/notes")
    Path("a").mkdir()
    Path("a/predictions").symlink_to("../disk")
    monkeypatch.setattr(os, "replace", replace)
    cli("run", spec, "-o", "a")
    assert len(contents("disk")) == 4
    cli("train", spec, "-o", "a", *OTHER)
    assert contents("disk") == mine and Path("a/predictions").is_symlink()


def test_another_programs_predictions_are_scored_and_kept(spec, cli, refused):
    shutil.copytree("data/test/noisy", "a/predictions")
    theirs = contents("a/predictions")
    cli("evaluate", spec, "-o", "a")
    cli("evaluate", spec, "-o", "a")
    cli("train", spec, "-o", "a")
    assert "a/predictions/004.png: " in refused("infer", spec, "-o", "a", "--force")
    assert contents("a/predictions") == theirs


@pytest.mark.parametrize("version", ["version-1", "version-2"])
def test_in_an_earlier_releases_folder_only_its_results_go(spec, cli, version):
    for name in ("data", "denoise"):
        shutil.copytree(FORMATS / version / "runs" / name, f"old/{name}")
    os.chdir("old")
    mine = put(
        *(f"denoise/finished/{name}" for name in ("predictions/000.txt", "metrics.json", "figures/x.png"))
    )
    cli("train", "denoise/spec.yaml", "-o", "denoise/finished", *OTHER, "--set", "train.epochs=2")
    assert kept(mine) and names("denoise/finished/predictions") == ["000.txt"]


def test_so_do_its_report_and_only_the_figures_that_are_in_that(spec, cli):
    for name in ("data", "denoise"):
        shutil.copytree(FORMATS / "version-1/runs" / name, f"old/{name}")
    os.chdir("old")
    folder = Path("denoise/finished")
    mine, ours = put(folder / "figures/x.png"), put(folder / "figures/weights.png")
    (folder / "figures/weights.png").write_bytes(b"ours")
    (folder / "report.html").write_text(
        '<!doctype html> A denoise model, by mrflearn 0.1 <img src="b3Vycw==">'
    )
    cli("train", "denoise/spec.yaml", "-o", folder, *OTHER, "--set", "train.epochs=2")
    assert kept(mine) and not any(path.exists() for path in (*ours, folder / "report.html"))


def test_whenever_a_run_is_killed_the_next_knows_its_files(spec, cli, fork):
    def die_at(moment):
        changes = count()

        def hook(event, arguments):
            if (
                event in ("os.rename", "os.remove")
                and ".lock" not in str(arguments[0])
                and next(changes) == moment
            ):
                os._exit(9)

        sys.addaudithook(hook)

    def results(folder):
        files = {path.relative_to(folder).as_posix(): content for path, content in contents(folder).items()}
        return {name: files[name] for name in files if name.startswith(("weights", "predictions", "metrics"))}

    spec.write_text(spec.read_text().replace("epochs: 20", "epochs: 3"))
    put("first/predictions/notes")
    cli("run", spec, "-o", "first")
    cli("run", spec, "-o", shutil.copytree("first", "whole"), *OTHER)
    for moment in count(0, 8):
        folder = shutil.copytree("first", str(moment))
        process = fork("run", spec, "-o", folder, *OTHER, before=lambda moment=moment: die_at(moment))
        process.communicate()
        cli("run", spec, "-o", folder, *OTHER, "--resume")
        assert results(folder) == results("whole")
        assert len(contents(folder)) == len(contents("whole"))
        if process.returncode == 0:
            break
    assert moment > 20


def test_compare(spec, cli, refused):
    compare = (
        "compare",
        spec,
        "--vary=train.mu=1,2",
        "--set=train.epochs=2",
        "--snapshots=1",
        "--force",
        "-o",
    )
    for i, name in enumerate(["comparison.csv", "2/history.csv", "2/figures/snapshots.png"]):
        mine = put(f"c{i}/{name}")
        assert name in refused(*compare, f"c{i}")
        assert contents(f"c{i}") == mine
    cli(*compare, "c")
    cli(*compare, "c")


def test_make_denoise_data(spec, cli, refused):
    make = ("make-denoise-data", "--train", 2, "--test", 0, "--size", 8, "-o")
    cli(*make, "g")
    cli(*make, "g", "--seed", 1)
    before = contents("g")
    assert "is an input" in refused(*make, "g", "--from", "g/train/clean", "--labels", 4)
    assert contents("g") == before
    for name in ("000.png", "cat.jpg"):
        mine = put(f"h/train/noisy/{name}")
        assert name in refused(*make, "h")
        assert contents("h") == mine
        shutil.rmtree("h")
    # An earlier release kept no record. The same images are no loss.
    Path("g/run-manifest.json").unlink()
    cli(*make, "g", "--seed", 1)
    assert "000.png: was not written by mrflearn" in refused(*make, "g")


def test_synthetic_data(spec, cli, refused):
    spec.write_text("{model: {kind: denoise, labels: 8}, train: {epochs: 2}}")
    train = ("train", spec, "-o", "a", "--force", "--set")
    cli(*train, "data.synthetic={train: 2, test: 1, size: 8}")
    mine = put("a/synthetic/notes")
    cli(*train, "data.synthetic={train: 1, test: 1, size: 8}")
    assert kept(mine) and names("a/synthetic/train/clean") == ["000.png"]
    put("a/synthetic/train/clean/000.png")
    assert "000.png: has changed" in refused(*train, "data.synthetic={train: 1, test: 1, size: 9}")


def test_an_estimator_replaces_only_weights(spec):
    model = mrflearn.load(FORMATS / "version-2/runs/denoise/finished/weights.npz")
    np.savez("graphs.npz", edges=[[0, 1]])
    before = contents(".")
    for name in ("graphs.npz", spec):
        with pytest.raises(mrflearn.InputError, match="holds no weights"):
            model.save(name)
    assert contents(".") == before
    Path("w.npz").touch()
    model.save("w.npz")
    model.set_params(iterations=7).save("w.npz")
    assert mrflearn.load("w.npz").iterations == 7


def test_solve_and_init(spec, cli, refused):
    Path("m.uai").write_text("MARKOV 2 2 3 1 2 0 1 6 9 1 1 1 1 5")
    Path("m.uai.evid").write_text("1 0 1")
    Path("link").symlink_to("nowhere")
    put("notes")
    before = contents(".")
    for name in ("m.uai", "m.uai.evid", "notes", "link", "data"):
        assert f"{name}: " in refused("solve", "m.uai", "-o", name)
        cli("init", "denoise", "-o", name, status=2)
    assert contents(".") == before
    Path("old.json").write_text('{\n  "format_version": 1,\n  "energy": 1.0,\n  "lower_bound": 1.0\n}\n')
    Path("empty").touch()
    for name in ("r.MPE", "r.MPE", "old.json", "empty"):
        cli("solve", "m.uai", "-o", name)
    cli("solve", "m.uai", "-o", "r.MPE", "--no-evidence")
    assert Path("r.MPE").read_text() == "MPE\n2 0 0\n"


def test_solve_in_a_folder_where_another_user_has_solved(spec, cli, monkeypatch):
    def theirs(*_):
        raise PermissionError(errno.EACCES, "Permission denied")

    Path("m.uai").write_text("MARKOV 2 2 3 1 2 0 1 6 9 1 1 1 1 5")
    cli("solve", "m.uai", "-o", "theirs.MPE")
    monkeypatch.setattr("filelock.FileLock.acquire", theirs)
    cli("solve", "m.uai", "-o", "mine.MPE")
    assert Path("mine.MPE").read_text() == Path("theirs.MPE").read_text()
    cli("solve", "m.uai", "-o", "theirs.MPE", status=1)


def test_solve_writes_into_a_pipe(spec, cli):
    Path("m.uai").write_text("MARKOV 2 2 3 1 2 0 1 6 9 1 1 1 1 5")
    os.mkfifo("r.MPE")
    with os.fdopen(os.open("r.MPE", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        cli("solve", "m.uai", "-o", "r.MPE")
        assert pipe.read() == b"MPE\n2 0 0\n"
