"""MAP inference on a UAI file."""

from pathlib import Path

from mrflearn.inference.options import InferOptions
from mrflearn.inference.predict import Solution


def solve_uai(path: Path | str, options: InferOptions | None = None) -> Solution:
    """The best labelling found, its energy −Σ ln(entry), and a lower bound on the least energy."""
    raise NotImplementedError
