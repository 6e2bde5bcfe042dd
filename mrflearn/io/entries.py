"""Where samples are, and sets of samples that are read only when they are needed."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from mrflearn.io.folders import existing, list_files, only, visible_files
from mrflearn.runtime.errors import InputError


@dataclass(frozen=True)
class Entry:
    """Where a sample is, before any of it is read. `files` maps roles, such as `left`, to paths.

    Whatever else decides what `load` returns belongs in `settings`, as plain values with a lasting `repr`:
    results are made again when the files or the settings change.
    """

    name: str
    files: Mapping[str, Path]
    settings: Mapping[str, Any] = field(default_factory=dict)


def _deal(items: Sequence[Any], parts: int) -> list[list[Any]]:
    return [list(items[i::parts]) for i in range(parts)]


@dataclass(frozen=True)
class Samples(Sequence[Any]):
    """`load` turns one of the `items` into a sample, and `deal` shares the items out into parts."""

    items: Sequence[Any]
    load: Callable[[Any], Any] = lambda sample: sample
    deal: Callable[[Sequence[Any], int], list[list[Any]]] = _deal

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: Any) -> Any:
        chosen = self.items[index]
        return replace(self, items=chosen) if isinstance(index, slice) else self.load(chosen)

    def divide(self, parts: int) -> list["Samples"]:
        """The shares of ranks, or the folds of a cross-validation. A part may be empty."""
        return [replace(self, items=items) for items in self.deal(self.items, parts)]


def located(root: Path, path: str) -> Path:
    """A path from a spec, which is relative to `root` unless it is absolute or starts with `~`."""
    return root / Path(path).expanduser()


def files_in(paths: Sequence[Path], suffixes: Collection[str], subfolder: str = "") -> list[tuple[str, Path]]:
    """The names and paths of the given files, and of those in the given folders or in their `subfolder`."""
    found: list[tuple[str, Path]] = []
    for path in paths:
        if path.is_dir():
            found += list_files(path / subfolder if (path / subfolder).is_dir() else path, suffixes).items()
        else:
            found.append((path.stem, existing(path)))
    return found


def distinct(entries: Iterable[Entry]) -> list[Entry]:
    """The entries, provided that no two would write the same prediction file."""
    named: dict[str, Entry] = {}
    for entry in entries:
        if entry.name in named:
            only(entry.name, [next(iter(e.files.values())) for e in (named[entry.name], entry)])
        named[entry.name] = entry
    return list(named.values())


def refuse_strangers(folder: Path, names: Collection[str], suffixes: Collection[str]) -> None:
    """Refuse to write the files `names` beside other samples, which would join the data set unnoticed."""
    for path in visible_files(folder) if folder.is_dir() else []:
        if path.suffix.lower() in suffixes and path.name not in names:
            raise InputError(f"{path}: belongs to another data set. Choose an empty folder, or remove it.")
