"""The output folder: what is where, and the lock that keeps other jobs out."""

import errno
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from mrflearn.io.atomic import remove_leftovers
from mrflearn.runtime.errors import InputError
from mrflearn.runtime.progress import note
from mrflearn.runtime.ranks import Communicator


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest = path / "run-manifest.json"
        self.spec = path / "spec.yaml"
        self.synthetic = path / "synthetic"
        self.checkpoint = path / "checkpoint"
        self.training = path / "training.json"
        self.weights = path / "weights.npz"
        self.history = path / "history.csv"
        self.validation = path / "validation.csv"
        self.predictions = path / "predictions"
        self.metrics = path / "metrics.json"
        self.report = path / "report.html"
        self.figures = path / "figures"

    def clear_evaluation(self) -> None:
        ours = ("weights.png", "objective.png", "sample-*.png")
        remove(self.report, *(path for name in ours for path in self.figures.glob(name)), self.metrics)

    def clear_checkpoints(self) -> None:
        remove(*self.checkpoint_parts())
        with suppress(OSError):
            self.checkpoint.rmdir()

    def checkpoint_parts(self) -> list[Path]:
        return list(self.checkpoint.glob("*-rank-*-of-*.npz"))


def remove(*paths: Path) -> None:
    for path in paths:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


class Lock:
    """Locks on files, which the system frees however the process ends.

    A job holds `.lock` throughout. A shard holds it only while it prepares the folder, which shards do in
    turn, and a lock of its own throughout. `alone` says that no other shard is at work.
    """

    def __init__(self, folder: Path, shard: int | None) -> None:
        self.folder, self.shard = folder, shard
        self._held: dict[Path, BaseFileLock] = {}
        shards = folder / ".shards"
        self._preparing = (folder / ".lock", shards / "turn")
        try:
            (folder if shard is None else shards).mkdir(parents=True, exist_ok=True)
            if shard is not None:
                self._take(shards / "turn", wait=True)
            free = self._take(folder / ".lock")
            self.alone = free and all(map(self._is_free, shards.glob("[0-9]*")))
            if not (self.alone if shard is None else free and self._take(shards / str(shard))):
                raise self.refusal()
        except BaseException as error:
            self.close()
            if isinstance(error, OSError) and error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise InputError(
                    f"{folder}: cannot be the output folder: {error.strerror}. Choose another with -o."
                ) from error
            raise

    def refusal(self) -> InputError:
        return InputError(f"{self.folder}: is in use by another job. Wait for it, or choose another with -o.")

    def admit_shards(self) -> None:
        if self.shard is not None:
            self._release(*self._preparing)

    def close(self) -> None:
        self._release(*reversed(self._held))

    def _take(self, path: Path, wait: bool = False) -> bool:
        # A lock that is the mere presence of a file would outlive a killed job.
        lock = FileLock(path, blocking=wait, thread_local=False, fallback_to_soft=False)
        try:
            lock.acquire()
        except Timeout:
            return False
        except OSError as error:
            if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                raise
            if path.parent == self.folder:
                note(f"{self.folder}: cannot be locked ({error.strerror}). Give it to no other job.")
        self._held[path] = lock
        return True

    def _is_free(self, path: Path) -> bool:
        free = self._take(path)
        self._release(path)
        return free

    def _release(self, *paths: Path) -> None:
        for path in paths:
            if lock := self._held.pop(path, None):
                lock.release()


@contextmanager
def locked(folder: Folder, comm: Communicator, shard: int | None = None) -> Iterator[Lock | None]:
    """Rank 0 holds the lock for all ranks, and the others get None."""
    if comm.rank:
        comm.gather(None)
        yield None
        return
    with closing(Lock(folder.path, shard)) as lock:
        if lock.alone:
            remove_leftovers(folder.path)
            remove(folder.path / ".scratch")
        comm.gather(None)
        yield lock
