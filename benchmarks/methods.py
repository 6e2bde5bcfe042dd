"""How soon each learner comes within 1% of the optimum, on one thread.

python benchmarks/methods.py [--data DIR] [--only EXPERIMENT ...] [--methods NAME ...] [--patience N]

The best objective of the default within a minute stands for the optimum. Each rival gets `patience` times as
long as the default took; if that is too little, the table gives how far above the optimum it still was.
"""

import tempfile
from pathlib import Path

from common import arguments, history, mrflearn, ocr_spec, reaching

RIVALS = ["subgradient", "incremental", "stochastic", "dlpw", "solved-subgradient", "cutting-planes"]
# Each experiment's data set, if it needs one.
EXPERIMENTS = {
    "denoise": None,
    "stereo-demo": None,
    "pn-potts": None,
    "shape-demo": None,
    "stereo-paper": "middlebury2001",
    "stereo-learned": "middlebury2001",
    "shape-hands": "hands",
    "ocr": "ocr",
}


def race(name: str, words: list[object], rivals: list[str], patience: float, steps: list[float]) -> None:
    def train(method: str, seconds: float, step: float = 1, tolerance: float = 0) -> list[dict[str, float]]:
        settings = {
            "method": method,
            "max_seconds": seconds,
            "epochs": 10**6,
            "tolerance": tolerance,
            "step": step,
        }
        with tempfile.TemporaryDirectory() as folder:
            mrflearn(
                "train",
                *words,
                "-o",
                folder,
                "--threads",
                1,
                **{f"train__{k}": v for k, v in settings.items()},
            )
            return history(Path(folder))

    default = train("adaptive", 60, tolerance=0.001)
    optimum = default[-1]["best_objective"]
    ours = reaching(default, 1.01 * optimum)
    assert ours
    print(
        f"{name}: optimum {optimum:.6g}; adaptive takes {ours['seconds']:.2f} s, {ours['epoch']:.0f} epochs",
        flush=True,
    )
    for method in rivals:
        for step in steps:
            rows = train(method, patience * ours["seconds"], step)
            if theirs := reaching(rows, 1.01 * optimum):
                verdict = f"{theirs['seconds'] / ours['seconds']:.1f} times as long"
            else:
                excess = rows[-1]["best_objective"] / optimum - 1
                verdict = f"over {patience:g} times as long, then {excess:.1%} above"
            print(f"  {method:20} step {step:<5g} {verdict}", flush=True)


if __name__ == "__main__":
    parser = arguments(__doc__, list(EXPERIMENTS))
    parser.add_argument("--methods", nargs="*", choices=RIVALS, default=RIVALS)
    parser.add_argument("--patience", type=float, default=1)
    parser.add_argument("--steps", nargs="+", type=float, default=[1], help="values of train.step to try")
    chosen = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in chosen.only:
            words: list[object] = [name]
            if data_set := EXPERIMENTS[name]:
                if not chosen.data:
                    print(f"{name}: skipped, for want of --data")
                    continue
                words = (
                    [ocr_spec(chosen.data, Path(scratch))]
                    if name == "ocr"
                    else [name, "--data", chosen.data / data_set]
                )
            race(name, words, chosen.methods, chosen.patience, chosen.steps)
