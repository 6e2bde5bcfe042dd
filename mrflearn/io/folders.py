"""Finding samples in folders, and naming their outputs."""

import hashlib
import os
import unicodedata
from collections.abc import Collection
from pathlib import Path

from mrflearn.runtime.errors import InputError

IMAGE_SUFFIXES = (
    ".png",
    ".jpg",
    ".jpeg",
    ".pgm",
    ".ppm",
    ".pnm",
    ".pbm",
    ".bmp",
    ".tif",
    ".tiff",
    ".gif",
    ".webp",
)
# File systems allow 255 bytes, and callers add suffixes.
MAX_NAME_BYTES = 200


def visible_files(folder: Path | str) -> list[Path]:
    """The files in a folder, sorted, without hidden ones and the lock files of office programs."""
    return [Path(folder, entry.name) for entry in visible_entries(folder) if not entry.is_dir()]


def visible_entries(folder: Path | str) -> list[os.DirEntry[str]]:
    """Likewise, with the subfolders."""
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
    if files := _by_name(folder, suffixes):
        return files
    raise InputError(f"{folder}: holds no file ending in {', '.join(suffixes)}. Check the path.")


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


def _by_name(folder: Path | str, suffixes: Collection[str]) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for path in visible_files(folder):
        name, suffix = split_suffix(composed(path.name), suffixes)
        if suffix:
            if name in files:
                raise InputError(
                    f"{files[name]} and {path} are both the sample '{name}'. Rename or remove one."
                )
            files[name] = path
    return dict(sorted(files.items()))
