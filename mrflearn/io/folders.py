"""Finding samples in folders and by patterns, and naming their outputs.

In a pattern, `{name}` stands for a sample's name and `*` for anything, each within one component of a path.
"""

import fnmatch
import glob
import hashlib
import os
import unicodedata
from collections.abc import Collection, Container, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from mrflearn.runtime.errors import InputError

IMAGE_SUFFIXES = tuple(".png .jpg .jpeg .pgm .ppm .pnm .pbm .bmp .tif .tiff .gif .webp".split())  # noqa: SIM905
# File systems allow 255 bytes, and callers add suffixes.
MAX_NAME_BYTES = 200
NAME = "{name}"


def visible_files(folder: Path | str) -> list[Path]:
    """The files in a folder, sorted, without hidden ones and the lock files of office programs."""
    return [Path(folder, entry.name) for entry in _visible(folder) if not entry.is_dir()]


def _visible(folder: Path | str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            visible = [entry for entry in entries if not entry.name.startswith((".", "~$"))]
    except FileNotFoundError:
        raise InputError(f"{folder}: no such folder. Check the path.") from None
    except OSError as error:
        raise InputError(f"{folder}: cannot be read as a folder: {error.strerror}.") from error
    return sorted(visible, key=lambda entry: entry.name)


def split_suffix(name: str, suffixes: Collection[str]) -> tuple[str, str]:
    """A file name's stem, and the longest of `suffixes` that it ends in, in any case ('' if none)."""
    suffix = max((s for s in suffixes if name[-len(s) :].lower() == s), key=len, default="")
    return name[: len(name) - len(suffix)], suffix


def composed(name: str) -> str:
    """One spelling for a name. macOS spells an accent as two characters where other systems use one."""
    return unicodedata.normalize("NFC", name)


def list_files(folder: Path | str, suffixes: Collection[str]) -> dict[str, Path]:
    """The files with one of `suffixes` in any case, by stem, sorted. There must be at least one."""
    if not (found := PathPattern(Path(folder), (NAME,), suffixes).files()):
        raise InputError(f"{folder}: holds no file ending in {', '.join(suffixes)}. Check the path.")
    return {name: only(name, paths) for name, paths in found.items()}


def only(name: str, paths: Sequence[Path]) -> Path:
    """The one file of a sample."""
    if len(paths) > 1:
        raise InputError(f"{paths[0]} and {paths[1]} are both the sample '{name}'. Rename or remove one.")
    return paths[0]


def located(root: Path, path: str) -> Path:
    """A path from a spec, which is relative to `root` unless it is absolute or starts with a home's `~`."""
    return root / os.path.expanduser(path)  # noqa: PTH111 (pathlib's raises where no user has that name)


def existing(path: Path) -> Path:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder. Check the path.")
    return path


def safe_name(name: str) -> str:
    """A file stem for a sample. Ordinary names are unchanged; odd characters become %XX, as in URLs.

    % itself is escaped, so distinct names stay distinct.
    """
    escaped = "".join(
        "".join(f"%{byte:02X}" for byte in character.encode(errors="surrogatepass"))
        if character in '%/\\<>:"|?*' or not character.isprintable() or (position == 0 and character == ".")
        else character
        for position, character in enumerate(name)
    ).encode()
    if 0 < len(escaped) <= MAX_NAME_BYTES:
        return escaped.decode()
    start = escaped[: MAX_NAME_BYTES - 18].decode(errors="ignore")
    return f"{start}%-{hashlib.sha256(escaped).hexdigest()[:16]}"


@dataclass(frozen=True)
class PathPattern:
    """The files below `base` that fit `parts`. A last part without a suffix fits any of `suffixes`."""

    base: Path
    parts: tuple[str, ...]
    suffixes: Collection[str]

    def __str__(self) -> str:
        return str(self.base if self.parts == (NAME,) else self.base.joinpath(*self.parts))

    def files(self, known: Container[str] = ()) -> dict[str, list[Path]]:
        """The files of each name. Where a `*` allows several names, a `known` one wins, else the longest."""
        found: dict[str, list[Path]] = {}
        for path, outer in self.nearby():
            if names := self._file_names(composed(path.name), outer):
                name = max(names, key=lambda name: (name in known, len(name), name))
                found.setdefault(name, []).append(path)
        return dict(sorted(found.items()))

    def nearby(self) -> Iterator[tuple[Path, set[str] | None]]:
        """Every file in the folders that fit, with the names that its folder allows (None for any)."""
        folders: list[tuple[Path, set[str] | None]] = [(self.base, None)]
        for part in self.parts[:-1]:
            folders = [inner for folder, names in folders for inner in _subfolders(folder, part, names)]
        for folder, names in folders:
            yield from ((folder / e.name, names) for e in _visible(folder) if not e.is_dir())

    def _file_names(self, file: str, outer: set[str] | None) -> set[str] | None:
        part, ending = split_suffix(self.parts[-1], (*self.suffixes, ".*"))
        stem, suffix = split_suffix(file, self.suffixes)
        if suffix and ending in (suffix, ".*", ""):
            return _names(part, stem, outer)
        spells_other_suffix = not ending and not part.endswith((NAME, "*"))
        return _names(part, file, outer) if spells_other_suffix else set()


def split_pattern(text: str) -> tuple[Path, list[str]]:
    """The folder that a pattern starts with, and its further parts: none if it has no `{name}` or `*`."""
    parts = located(Path(), text).parts
    fixed = next((i for i, part in enumerate(parts) if _is_open(part)), len(parts))
    return Path(*parts[:fixed]), [composed(part) for part in parts[fixed:]]


def _is_open(part: str) -> bool:
    return NAME in part or "*" in part


def _subfolders(folder: Path, part: str, outer: set[str] | None) -> Iterator[tuple[Path, set[str] | None]]:
    if not _is_open(part) and (folder / part).is_dir():
        yield folder / part, outer
        return
    for entry in _visible(folder):
        if entry.is_dir() and (names := _names(part, composed(entry.name), outer)) != set():
            yield folder / entry.name, names


def _names(part: str, text: str, outer: set[str] | None) -> set[str] | None:
    """Those of the `outer` names (None for any) with which one component of a pattern fits `text`."""
    if NAME not in part:
        return outer if _fits(part, text) else set()
    if outer is None:
        before, after = part.split(NAME)[0], part.split(NAME, 1)[1].replace(NAME, "*")
        starts = range(len(text)) if "*" in before else [len(before)]
        ends = range(len(text) + 1) if "*" in after else [len(text) - len(after)]
        starts = [i for i in starts if _fits(before, text[:i])]
        ends = [j for j in ends if _fits(after, text[j:])]
        outer = {text[i:j] for i in starts for j in ends if i < j}
        if part.count(NAME) == 1:
            return outer
    return {name for name in outer if _fits(part, text, name)}


def _fits(part: str, text: str, name: str = "") -> bool:
    """Only the pattern's own `*` is special: brackets and question marks stand for themselves."""
    literals = [literal.replace(NAME, name) for literal in part.split("*")]
    if len(literals) == 1:
        return literals[0] == text
    return fnmatch.fnmatchcase(text, "*".join(map(glob.escape, literals)))
