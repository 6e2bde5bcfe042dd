"""What the learner does at its defaults: features in any units, class weights, and the paper's denoiser.

python benchmarks/learning.py [--data DIR] [--only units|classes|denoise ...] [--earlier COMMAND]

`denoise` compares its time with that of an earlier release, if --earlier names its `mrflearn` command.
"""

import json
import tempfile
import warnings
from pathlib import Path

import numpy as np
from common import arguments, history, measure, mrflearn

from mrflearn import GraphCRF, ResultWarning


def units(data: Path, folder: Path) -> None:
    (spec := folder / "ocr.yaml").write_text(
        "model: {kind: graph, pairwise: full}\ndata: {train: train.npz, test: test.npz}\n"
    )
    for ink in (1, 255, 0.01):
        for split in ("train.npz", "test.npz"):
            arrays = dict(np.load(data / "ocr" / split))
            np.savez(
                folder / split, **arrays | {"unary_features": arrays["unary_features"] * np.float32(ink)}
            )
        mrflearn("run", spec, "-o", output := folder / f"ink-{ink}", "--threads", 1)
        accuracy = json.loads((output / "metrics.json").read_text())["total"]["accuracy"]
        mu = json.loads((output / "training.json").read_text())["mu"]
        print(f"OCR, pixels 0 and {ink}: accuracy {accuracy:.2%}, with μ = {mu:g}", flush=True)


def overlapping(seed: int, count: int) -> tuple[list[tuple[np.ndarray, np.ndarray]], list[np.ndarray]]:
    """Chains of 100 nodes, of which a tenth lie one standard deviation from the rest."""
    rng, edges = np.random.default_rng(seed), np.column_stack([np.arange(99), np.arange(1, 100)])
    truths = [(rng.random(100) < 0.1).astype(int) for _ in range(count)]
    return [(np.column_stack([y + rng.normal(size=100), np.ones(100)]), edges) for y in truths], truths


def classes() -> None:
    warnings.simplefilter("ignore", ResultWarning)  # The extreme weights rightly predict only one class.
    test, truth = overlapping(1, 1000)
    for weights in ("equal", [1, 6], "balanced", [1, 14], [1, 100]):
        labels = np.array(GraphCRF(class_weights=weights).fit(*overlapping(0, 30)).predict(test))
        common, rare = (np.mean(labels[np.equal(truth, label)] == label) for label in (0, 1))
        print(f"class_weights {weights}: recall {rare:.3f}, balanced accuracy {(common + rare) / 2:.3f}")


def denoise(earlier: str | None, folder: Path) -> None:
    def report(name: str, seconds: float) -> float:
        last, mean = (
            history(folder / name)[-1],
            json.loads((folder / name / "metrics.json").read_text())["mean"],
        )
        print(
            f"denoise, {name}: {seconds:.1f} s, {last['epoch']:.0f} epochs, objective "
            f"{last['best_objective']:.0f}, mean error {mean['mae']:.3f}, PSNR {mean['psnr']:.2f} dB"
        )
        return seconds

    words = ("run", "denoise", "--threads", 1, "--quiet", "--force", "-o")
    # The first run of each may have to compile.
    now = report("now", min(mrflearn(*words, folder / "now").seconds for _ in range(2)))
    if earlier:
        then = report(
            "earlier", min(measure([earlier, *words, folder / "earlier"]).seconds for _ in range(2))
        )
        print(f"denoise takes {now / then:.2f} of the earlier time")


if __name__ == "__main__":
    parser = arguments(__doc__, ["units", "classes", "denoise"])
    parser.add_argument("--earlier", help="the mrflearn command of an earlier release")
    chosen = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if "units" in chosen.only:
            if chosen.data:
                units(chosen.data, Path(scratch))
            else:
                print("units: skipped, for want of --data")
        if "classes" in chosen.only:
            classes()
        if "denoise" in chosen.only:
            denoise(chosen.earlier, Path(scratch))
