"""Learning beside pystruct and CRFsuite, on one thread each. A peer that is absent is skipped.

python benchmarks/peers.py [--data DIR] [--pystruct PYTHON] [--only grid32|ocr|crfsuite ...]

pystruct needs an interpreter of its own; docs/benchmarks.md says how to make one.
"""

import importlib.util
import json
import tempfile
import time
from pathlib import Path

import numpy as np
from common import REFERENCE, arguments, history, measure, mrflearn, ocr_spec, reaching

ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
OCR_TARGET = 2470


def against_pystruct(name: str, python: Path, spec: Path, words: list[object], folder: Path) -> None:
    """pystruct runs first, and we then train until we have matched its objective."""
    script, result = Path(__file__).with_name("pystruct_peer.py"), folder / "peer.json"
    whole = measure([python, "-W", "ignore", script, result, *words], ONE_THREAD).seconds
    peer = json.loads(result.read_text())
    target = max(peer["objective"], OCR_TARGET) if name == "ocr" else peer["objective"]
    line = ("train", spec, "-o", folder / name, "--threads", 1, "--force")
    mrflearn(*line)
    ours = reaching(history(folder / name), target)
    assert ours
    command = min(mrflearn(*line, train__epochs=int(ours["epoch"])).seconds for _ in range(3))
    print(
        f"{name}, to an objective of {target:.0f}: pystruct {peer['seconds']:.1f} s, "
        f"mrflearn {ours['seconds']:.3f} s: {peer['seconds'] / ours['seconds']:.0f} times sooner, "
        f"or {(whole - peer['scoring']) / command:.0f} with start-up"
    )


def against_crfsuite(data: Path, spec: Path, folder: Path) -> None:
    import pycrfsuite

    def words(name: str) -> list[tuple[list[list[str]], list[str]]]:
        file = np.load(data / "ocr" / name)
        cuts = np.flatnonzero(np.diff(file["sample"])) + 1
        pairs = zip(np.split(file["unary_features"], cuts), np.split(file["labels"], cuts), strict=True)
        return [([list(map(str, np.flatnonzero(row))) for row in x], list(map(str, y))) for x, y in pairs]

    trainer, tagger = pycrfsuite.Trainer(verbose=False), pycrfsuite.Tagger()
    for features, labels in words("train.npz"):
        trainer.append(features, labels)
    start = time.perf_counter()
    trainer.train(str(folder / "crfsuite"))
    seconds = time.perf_counter() - start
    tagger.open(str(folder / "crfsuite"))
    right = np.concatenate([np.array(tagger.tag(x)) == y for x, y in words("test.npz")])
    print(f"ocr, CRFsuite: accuracy {right.mean():.2%} in {seconds:.1f} s")
    # CRFsuite's default penalty is ‖w‖², which is μ = 2.
    for method, mu in (("likelihood", 2), ("adaptive", 10)):
        mrflearn("run", spec, "-o", folder / method, "--threads", 1, train__method=method, train__mu=mu)
        accuracy = json.loads((folder / method / "metrics.json").read_text())["mean"]["accuracy"]
        print(f"ocr, {method}: accuracy {accuracy:.2%} in {history(folder / method)[-1]['seconds']:.1f} s")


def main() -> None:
    parser = arguments(__doc__, ["grid32", "ocr", "crfsuite"])
    parser.add_argument("--pystruct", type=Path, help="a Python interpreter that has pystruct and AD3")
    chosen = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, grid = Path(scratch), REFERENCE / "grid32"
        for part in chosen.only:
            if part != "grid32" and not chosen.data:
                print(f"{part}: skipped, for want of --data")
            elif not (importlib.util.find_spec("pycrfsuite") if part == "crfsuite" else chosen.pystruct):
                print(f"{part}: skipped, since the peer is absent")
            elif part == "grid32":
                words = [grid / "train.npz", "--mu", 100, "--grid", "--seconds", 50]
                against_pystruct(part, chosen.pystruct, grid / "spec.yaml", words, folder)
            elif part == "ocr":
                words = [
                    chosen.data / "ocr" / "train.npz",
                    "--mu",
                    10,
                    "--seconds",
                    90,
                    "--target",
                    OCR_TARGET,
                ]
                against_pystruct(part, chosen.pystruct, ocr_spec(chosen.data, folder), words, folder)
            else:
                against_crfsuite(chosen.data, ocr_spec(chosen.data, folder), folder)


if __name__ == "__main__":
    main()
