"""The one record of a run: what is done, from which inputs and settings.

Results are removed before the manifest forgets them, and written before it learns of them, so a kill at any
moment leaves it claiming nothing that is untrue.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Self

from filelock import FileLock

from mrflearn.experiment import migrate
from mrflearn.experiment.folder import Folder, remove
from mrflearn.experiment.formats import read_json, write_json
from mrflearn.io.reading import decoding
from mrflearn.io.yaml_text import read_yaml

Record = dict[str, Any]


@dataclass
class Manifest:
    """Each part is empty until its step has begun.

    spec:       the experiment, with every default filled in.
    synthetic:  the settings of generated data, and once it is complete its `sources`.
    training:   the `request`, a digest of the `data`, and once training has ended its summary.
    prediction: the `request`, the `weights` file and its `digest`, and the `model` and `infer` settings.
    samples:    for each prediction, digests of its input `files` and `settings`, its `outputs` and `figures`.
    """

    spec: Record = field(default_factory=dict)
    synthetic: Record = field(default_factory=dict)
    training: Record = field(default_factory=dict)
    prediction: Record = field(default_factory=dict)
    samples: dict[str, Record] = field(default_factory=dict)

    @classmethod
    def read(cls, folder: Folder) -> Self:
        if not folder.manifest.exists():
            return cls(**migrate.folder_without_manifest(folder.path))
        with decoding(folder.manifest, "a manifest"):
            return cls(**read_json(folder.manifest))

    @classmethod
    @contextmanager
    def editing(cls, folder: Folder) -> Iterator[Self]:
        """The manifest, which is saved after the block. Shards and ranks take turns."""
        with FileLock(folder.path / ".manifest.lock"):
            manifest, migrating = cls.read(folder), not folder.manifest.exists()
            replaced = migrating and manifest.prediction
            yield manifest
            write_json(folder.manifest, vars(manifest))
            if replaced:
                remove(folder.path / "inference.json", folder.path / "inference")

    def clear_predictions(self, folder: Folder) -> None:
        folder.clear_evaluation()
        if self.prediction:  # Otherwise they are another program's.
            remove(folder.predictions)
        self.prediction, self.samples = {}, {}

    def clear_training(self, folder: Folder) -> None:
        self.clear_predictions(folder)
        remove(folder.training, folder.weights, folder.history, folder.validation)
        folder.clear_checkpoints()
        self.training = {}


def has_foreign_spec(folder: Folder) -> bool:
    """Whether the folder has a spec.yaml that mrflearn did not write."""
    tree = read_yaml(folder.spec)[0] if folder.spec.exists() else {"format_version": None}
    return not isinstance(tree, dict) or "format_version" not in tree
