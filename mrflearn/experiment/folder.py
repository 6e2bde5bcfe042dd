"""An output folder: what each step made, from which inputs, and the locks that keep other jobs out.

Every command writes through a `Folder`, so one rule holds for all. A file is removed or replaced only if a
step lists it with the content that it has now, and it is none of the command's inputs.

A change of a step is first appended to a journal, which names a file before it appears and forgets it after
it has gone. So a kill at any moment leaves no file unaccounted for. `save` folds the journal into the
manifest.
"""

import errno
import json
import os
import shutil
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from mrflearn.experiment import migrate
from mrflearn.experiment.formats import MAX_BYTES, digest_of, from_json, to_json
from mrflearn.io.reading import decoding, read_text
from mrflearn.runtime import atomic
from mrflearn.runtime.errors import InputError
from mrflearn.runtime.progress import note
from mrflearn.runtime.ranks import Communicator

Step = dict[str, Any]

SAMPLE = "sample "
# Each step's results are made from those before it, and never outlive them.
_ORDER = ("training", "snapshots", "prediction", SAMPLE, "evaluation")


class Folder:
    """`folder[step]` is a step's record, which is empty until the step has begun.

    Each record has its `files`, with their digests. While they are being written, it also has those `coming`.

    spec:        the experiment as a `tree`, with every default filled in.
    synthetic:   the `inputs` of generated data, and the `sources` that name it.
    training:    the `request`, the keys that it `stated`, the `inputs` and `limits`, and later a `summary`.
    prediction:  the `request`, the `weights` file, and as `inputs` its digest and the settings.
    sample NAME: the `inputs` of one prediction, and its `figures`.

    Other steps, such as `evaluation`, have nothing but their files.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest = path / "run-manifest.json"
        self.spec = path / "spec.yaml"
        self.checkpoint = path / "checkpoint"
        self.weights = path / "weights.npz"
        self.history = path / "history.csv"
        self.predictions = path / "predictions"
        self.alone = True  # Whether no other shard is at work.
        self._private = path / ".mrflearn"
        self._journal = self._private / "journal"
        self._inputs: set[tuple[int, int]] = set()
        self._appending = threading.Lock()
        self._preparing = ExitStack()
        self._lockable = True

    # The steps.

    @cached_property
    def steps(self) -> dict[str, Step]:
        if not self._journal.exists():
            return self._read()
        with self._lock("manifest", wait=True):
            return self._read()

    def __getitem__(self, step: str) -> Step:
        return self.steps.get(step, {})

    def reload(self) -> None:
        """See what other processes have done."""
        vars(self).pop("steps", None)

    def begin(self, step: str, **fields: Any) -> None:
        """Start a step's record again. Its earlier files stay until it has new ones."""
        self._record(step, fields | {"files": self._own(step)})

    def write(self, step: str, files: Mapping[str, bytes | Path], **fields: Any) -> None:
        """Make these all of a step's files, and add to its record. A path is moved here, from `scratch`."""
        self.require_free(step, files)
        old, new = self._own(step), {name: digest_of(content) for name, content in files.items()}
        self._record(step, self[step] | {"files": old, "coming": new})
        for name, content in files.items():
            if isinstance(content, Path):
                atomic.move(self.path / name, content)
            else:
                atomic.write_bytes(self.path / name, content)
        self._remove(old.keys() - new.keys())
        record = {key: value for key, value in self[step].items() if key != "coming"}
        self._record(step, record | fields | {"files": new})

    def is_intact(self, step: str) -> bool:
        """Whether the step has written its files, and they are all as it left them."""
        return bool(self[step]) and "coming" not in self[step] and self._own(step) == self[step]["files"]

    def clear(self, step: str) -> list[str]:
        """Forget a step, and remove those of its files that are still its own. Returns their names."""
        names = list(self._own(step))
        if self[step]:
            self._remove(names)
            self._record(step, None)
        return names

    def clear_from(self, first: str) -> None:
        """Clear a step and all that was made from it."""
        later = reversed(_ORDER[_ORDER.index(first) :])
        steps = [step for kind in later for step in self.steps if step.startswith(kind)]
        emptied = {
            parent for step in steps for name in self.clear(step) for parent in Path(name).parents[:-1]
        }
        for parent in sorted(emptied, reverse=True):
            with suppress(OSError):
                (self.path / parent).rmdir()

    def has_predictions(self) -> bool:
        return any(step.startswith(SAMPLE) for step in self.steps)

    def save(self) -> None:
        if self._journal.exists():
            with self._appending, self._lock("manifest", wait=True):
                atomic.write_text(self.manifest, to_json({"steps": self._read()}, migrate.MANIFEST))
                self._journal.unlink(missing_ok=True)

    def _read(self) -> dict[str, Step]:
        content: Step = {}
        version = 0
        if os.path.lexists(self.manifest):
            content, version = from_json(read_text(self.manifest, MAX_BYTES), self.manifest, migrate.MANIFEST)
        with decoding(self.manifest if version else self.path, "of mrflearn's making"):
            steps: dict[str, Step] = migrate.manifest(content, version, self.path)["steps"]
        for line in self._journal.read_bytes().splitlines() if self._journal.exists() else ():
            with suppress(ValueError):  # A full disk may cut a line short. What it announced never happened.
                step, record = json.loads(line)
                steps[step] = record
        return {step: record for step, record in steps.items() if record}

    def _record(self, step: str, record: Step | None) -> None:
        steps, line = self.steps, f"\n{json.dumps([step, record])}"
        self._private.mkdir(parents=True, exist_ok=True)
        with self._appending, self._lock("manifest", wait=True):
            atomic.append(self._journal, line.encode())
        if record:
            steps[step] = record
        else:
            del steps[step]

    # Whose a file is.

    def protect(self, inputs: Iterable[Path]) -> None:
        """Name files that the command reads. They are known again by any other path, link or letter case."""
        self._inputs |= {identity for path in inputs if (identity := _identity(path))}

    def is_input(self, name: str) -> bool:
        return _identity(self.path / name) in self._inputs

    def obstacle(self, step: str, name: str) -> str:
        """What forbids a step to write a file, if anything does."""
        path = self.path / name
        for parent in (self.path / parent for parent in Path(name).parents[:-1]):
            if os.path.lexists(parent) and not parent.is_dir():
                return f"{parent}: is not a folder, and the results need one of that name"
        if self.is_input(name):
            return f"{path}: is an input, and a result would replace it"
        if not os.path.lexists(path) or self._own_digest(step, name):
            return ""
        if name in self[step].get("files", ()):
            return f"{path}: has changed since mrflearn wrote it, and a result would replace it"
        return f"{path}: was not written by mrflearn, and a result would replace it"

    def require_free(self, step: str, names: Iterable[str]) -> None:
        for name in names:
            if obstacle := self.obstacle(step, name):
                raise InputError(f"{obstacle}. Move it away, or write elsewhere with -o.")

    def _own(self, step: str) -> dict[str, str]:
        names = self[step].get("files", {}) | self[step].get("coming", {})
        return {name: digest for name in names if (digest := self._own_digest(step, name))}

    def _own_digest(self, step: str, name: str) -> str | None:
        path, listed = self.path / name, {self[step].get(key, {}).get(name) for key in ("files", "coming")}
        if listed == {None} or path.is_symlink() or not path.is_file():
            return None
        return digest if (digest := digest_of(path)) in listed else None

    def _remove(self, names: Iterable[str]) -> None:
        for name in names:
            if not self.is_input(name):
                (self.path / name).unlink(missing_ok=True)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """An empty folder, for files whose names are known only once they are written."""
        (self._private / "scratch").mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._private / "scratch") as path:
            yield Path(path)

    # Locks, which the system frees however the process ends.

    @contextmanager
    def locked(self, comm: Communicator | None = None, shard: int | None = None) -> Iterator[None]:
        """Keep other jobs out during the block, and then save. Rank 0 does so for all ranks.

        A job holds the lock `job` throughout. A shard holds it only until `admit_shards`, in turn with the
        others, and a lock of its own throughout.
        """
        comm = comm or Communicator()
        with ExitStack() as held:
            self.reload()
            if not comm.rank:
                self._take_locks(held, shard)
                # Without locks, a shard cannot tell what the others are writing.
                if self._lockable or shard is None:
                    held.callback(self._save_if_possible)
                if self.alone:
                    self._sweep()
            comm.gather(None)
            yield

    def admit_shards(self) -> None:
        self._preparing.close()

    def in_use(self) -> InputError:
        return InputError(f"{self.path}: is in use by another job. Wait for it, or choose another with -o.")

    def _take_locks(self, held: ExitStack, shard: int | None) -> None:
        preparing = held if shard is None else held.enter_context(self._preparing)
        try:
            self._private.mkdir(parents=True, exist_ok=True)
            if shard is not None:
                preparing.enter_context(self._lock("turn", wait=True))
            preparing.enter_context(self._lock("job"))
            self.alone = all(self._is_free(path.stem) for path in self._private.glob("shard-*.lock"))
            if shard is not None:
                held.enter_context(self._lock(f"shard-{shard}"))
            elif not self.alone:
                raise self.in_use()
        except Timeout:
            raise self.in_use() from None
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise InputError(
                f"{self.path}: cannot be the output folder: {error.strerror}. Choose another with -o."
            ) from error
        if not self._lockable:
            note(f"note: {self.path} cannot be locked on this file system. Give it to no other job.")

    @contextmanager
    def _lock(self, name: str, wait: bool = False) -> Iterator[None]:
        # A lock that is the mere presence of a file would outlive a killed job.
        path = self._private / f"{name}.lock"
        lock = FileLock(path, blocking=wait, thread_local=False, fallback_to_soft=False)
        try:
            lock.acquire()
        except OSError as error:
            if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                raise
            self._lockable = False
        try:
            yield
        finally:
            lock.release()

    def _is_free(self, name: str) -> bool:
        with suppress(Timeout), self._lock(name):
            return True
        return False

    def _sweep(self) -> None:
        """Remove what killed jobs left half written."""
        shutil.rmtree(self._private / "scratch", ignore_errors=True)
        coming = (self.path / name for record in self.steps.values() for name in record.get("coming", ()))
        for folder in {self.path, self.checkpoint, *(path.parent for path in coming)}:
            atomic.remove_leftovers(folder)

    def _save_if_possible(self) -> None:
        """The journal is as good as the manifest, and a failure here would hide the job's own."""
        with suppress(OSError):
            self.save()


def files_below(folder: Path, prefix: str = "") -> dict[str, Path]:
    """What was written in a scratch folder, by the names that it is to have in the output folder."""
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return {prefix + path.relative_to(folder).as_posix(): path for path in paths}


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
