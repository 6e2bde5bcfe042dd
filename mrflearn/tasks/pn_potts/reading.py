"""Grids with unary costs and clique features, each in an .npz file."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mrflearn.io.arrays import read_npz
from mrflearn.io.entries import Entry, distinct, files_in
from mrflearn.io.sources import Role, Source, find_files, source_type
from mrflearn.learning.losses import UNKNOWN
from mrflearn.runtime.errors import InputError
from mrflearn.tasks.base import Origin
from mrflearn.tasks.bridge import Dataset
from mrflearn.tasks.pn_potts.model import PnPottsOptions, WindowGrid
from mrflearn.tasks.pn_potts.synthetic import PnPottsData, make_data
from mrflearn.tasks.solving import without_offsets

ROLES = {"field": Role("grids", (".npz",), folder="")}


def read_field(path: Path, truth: bool) -> WindowGrid:
    arrays = read_npz(path)

    def checked(name: str, layout: str, fits: bool) -> np.ndarray:
        array = arrays.get(name, np.empty(0))
        if not (fits and array.size and array.dtype.kind in "iuf" and np.isfinite(array).all()):
            found = f"{array.dtype} of shape {array.shape}" if name in arrays else "missing"
            raise InputError(f"{path}: array '{name}' is {found}, but must be finite numbers, {layout}.")
        return array

    def shape(name: str) -> tuple[int, ...]:
        return arrays[name].shape if name in arrays else ()

    costs = checked("unary_costs", "[H, W, L]", len(shape("unary_costs")) == 3)
    height, width, n_labels = costs.shape
    windows = [(height - s, width - s, n_labels + 1) for s in range(1, min(height, width))]
    features = checked("clique_features", "[H−s+1, W−s+1, L+1, G]", shape("clique_features")[:-1] in windows)
    labels = weights = None
    if truth:
        valid = np.isin(arrays.get("labels", 0), range(UNKNOWN, n_labels)).all()
        fits = bool(valid) and shape("labels") == (height, width)
        labels = checked("labels", f"[H, W] from -1 to {n_labels - 1}", fits).astype(np.int32)
        if "true_weights" in arrays:
            weights = checked("true_weights", "[L+1, G]", shape("true_weights") == features.shape[2:])
    costs, offsets = without_offsets(costs)
    return WindowGrid(
        costs, features.astype(np.float32), labels, weights, float(offsets.sum()), origin=Origin(field=path)
    )


class WindowGrids(Dataset[PnPottsOptions, WindowGrid]):
    source_type = source_type(ROLES)
    synthetic = (PnPottsData, make_data)

    def find(self, source: Source, root: Path, truth: bool) -> list[Entry]:
        return [
            Entry(name, files, {"truth": truth}) for name, files in find_files(source, root, ROLES).items()
        ]

    def from_paths(self, paths: Sequence[Path]) -> list[Entry]:
        return distinct(Entry(name, {"field": path}) for name, path in files_in(paths, (".npz",)))

    def load(self, entry: Entry) -> WindowGrid:
        field = read_field(entry.files["field"], entry.settings.get("truth", False))
        if self.options.labels not in (None, labels := field.unary_costs.shape[2]):
            raise InputError(
                f"{entry.files['field']}: has {labels} labels, but model.labels is {self.options.labels}. "
                "Correct it, or leave it out."
            )
        return field


DATASET = WindowGrids
