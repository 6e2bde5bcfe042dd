"""Graphs in .npz files, each of which may hold many."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from mrflearn.io.entries import Entry, distinct, files_in
from mrflearn.io.graphs import read_graph_file
from mrflearn.io.sources import Role, Source, find_files, source_type
from mrflearn.runtime.errors import MissingTruth
from mrflearn.tasks.base import Origin
from mrflearn.tasks.bridge import Dataset
from mrflearn.tasks.graph.model import GraphOptions, Graphs
from mrflearn.tasks.graph.splitting import graph_numbers, split

ROLES = {"graph": Role("graphs", (".npz",), folder="")}


class GraphFiles(Dataset[GraphOptions, Graphs]):
    source_type = source_type(ROLES)

    def find(self, source: Source, root: Path, truth: bool) -> list[Entry]:
        return [
            Entry(name, files, {"truth": truth}) for name, files in find_files(source, root, ROLES).items()
        ]

    def from_paths(self, paths: Sequence[Path]) -> list[Entry]:
        return distinct(Entry(name, {"graph": path}) for name, path in files_in(paths, (".npz",)))

    def divide(self, entries: Sequence[Entry], parts: int) -> list[list[Entry]]:
        """Whole files if there are enough. Otherwise each part takes every so many graphs of each file."""
        if len(entries) >= parts:
            return super().divide(entries, parts)
        shares = [share for entry in entries for share in _shares(entry, parts)]
        return super().divide(shares, parts)

    def load(self, entry: Entry) -> Graphs:
        path = entry.files["graph"]
        file = read_graph_file(path)
        if not entry.settings.get("truth"):
            file = replace(file, labels=None)
        elif file.labels is None:
            raise MissingTruth(f"{path}: has no array 'labels', which training and scoring need. Add it.")
        if "share" in entry.settings:
            [file] = split(file, np.where(np.isin(graph_numbers(file), entry.settings["share"]), 0, -1), 1)
        return Graphs(file, origin=Origin(entry.files))


def _shares(entry: Entry, parts: int) -> list[Entry]:
    """Deal out the graphs of an entry, which may be a share already, into at most `parts` entries."""
    graphs = entry.settings.get("share") or range(
        graph_numbers(read_graph_file(entry.files["graph"])).max() + 1
    )
    return [
        Entry(
            f"{entry.name} ({i + 1} of {parts})", entry.files, {**entry.settings, "share": graphs[i::parts]}
        )
        for i in range(min(parts, len(graphs)))
    ]


DATASET = GraphFiles
