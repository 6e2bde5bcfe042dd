"""Where samples are: files paired by name into entries, and sets that are read only when needed."""

import difflib
import re
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import Field, create_model

from mrflearn.io.folders import (
    NAME,
    PathPattern,
    composed,
    existing,
    list_files,
    located,
    only,
    split_pattern,
    split_suffix,
)
from mrflearn.io.reading import read_text
from mrflearn.runtime.errors import InputError, MissingTruth, warn
from mrflearn.runtime.settings import Settings

MAX_LIST_BYTES = 2**26

Source = str | Mapping[str, str | None] | Settings
Files = dict[str, list[Path]]


@dataclass(frozen=True)
class Entry:
    """Where a sample is, before any of it is read. `files` maps roles, such as `left`, to paths.

    Whatever else decides what `load` returns belongs in `settings`, as plain values with a lasting `repr`:
    results are made again when the files or the settings change.
    """

    name: str
    files: Mapping[str, Path]
    settings: Mapping[str, Any] = field(default_factory=dict)
    problem: str = ""  # Why its files make no sample, which is no reason to stop the others.


@dataclass(frozen=True)
class Samples(Sequence[Any]):
    """`load` turns one of the `items` into a sample, and `cut` into at most so many smaller items."""

    items: Sequence[Any]
    load: Callable[[Any], Any] = lambda sample: sample
    cut: Callable[[Any, int], list[Any]] = lambda item, _: [item]

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: Any) -> Any:
        chosen = self.items[index]
        return replace(self, items=chosen) if isinstance(index, slice) else self.load(chosen)

    def divide(self, parts: int) -> list["Samples"]:
        """The shares of ranks, or the folds of a cross-validation. A part may be empty."""
        items = self.items
        if len(items) < parts:
            items = [piece for item in items for piece in self.cut(item, parts)]
        return [replace(self, items=items[i::parts]) for i in range(parts)]


@dataclass(frozen=True)
class Role:
    """One of the files that make a sample."""

    key: str  # in a mapping of patterns
    suffixes: Collection[str]
    required: bool = True  # otherwise a source may lack the role altogether
    folder: str | None = None  # the subfolder of a plain folder, if that is not `key`
    wanted: bool = True  # otherwise it is passed over
    partial: bool = False  # some samples may lack it
    several: bool = False  # a `*` may match several files of one folder, such as a volume's channels
    usual: Collection[str] = ()  # a folder with any files of these suffixes has its others passed over

    @property
    def subfolder(self) -> str:
        return self.key if self.folder is None else self.folder

    def name_of(self, path: Path) -> str:
        return split_suffix(composed(path.name), (*self.suffixes, path.suffix.lower()))[0]

    def within(self, base: Path, *parts: str) -> PathPattern:
        """The role's files in a folder, or those below it that fit the `parts` of a pattern."""
        usual = PathPattern(base, parts or (NAME,), self.usual)
        return (
            usual
            if self.usual and base.is_dir() and usual.files()
            else replace(usual, suffixes=self.suffixes)
        )


def files_in(paths: Sequence[Path], role: Role) -> list[tuple[str, Path]]:
    """The names and paths of the given files, and of those in the given folders or their role's subfolder."""
    found = []
    for path in map(existing, paths):
        if path.is_dir():
            folder = path / role.subfolder if (path / role.subfolder).is_dir() else path
            found += [*list_files(folder, role.within(folder).suffixes).items()]
        else:
            found.append((role.name_of(path), path))
    return found


def paired(given: Mapping[str, Path], roles: Mapping[str, Role]) -> list[Entry]:
    """The samples of a command that takes a file for each role, or a folder for each."""
    (first, lead), *others = given.items()
    for path in given.values():
        if existing(path).is_dir() != lead.is_dir():
            raise InputError(f"{lead} and {path}: one is a folder and one a file. Give two of a kind.")
    if not lead.is_dir():
        return [Entry(roles[first].name_of(lead), given)]
    found = {role: roles[role].within(folder).files() for role, folder in given.items()}
    # nnU-Net names the channels of an image NAME_0000, NAME_0001 and so on.
    partners = found[others[0][0]]
    if any(name.endswith("_0000") for name in found[first]) and not found[first].keys() & partners:
        found[first] = roles[first].within(lead, f"{NAME}_0*").files(known=partners)
    for role, files in found.items():
        if not files.keys() & found[first]:
            raise InputError(
                f"{given[role]}: holds no file ending in {', '.join(roles[role].suffixes)}"
                + f" that has the name of one in {lead}" * (role != first)
                + ". Check the path and the names."
            )

    def entry(name: str) -> Entry:
        own = {role: files[name][0] for role, files in found.items() if name in files}
        try:
            for role, folder in others:
                if role not in own and not roles[role].partial:
                    raise InputError(f"{own[first]}: no file of the same name in {folder}. Add it.")
                if role in own and own[role].resolve() == own[first].resolve():
                    raise InputError(f"{own[first]}: would be its own {role}. Put those in {folder} too.")
            return Entry(name, _sample(name, found, roles))
        except InputError as error:
            return Entry(name, own, problem=str(error))

    return [entry(name) for name in found[first]]


def distinct(entries: Iterable[Entry]) -> list[Entry]:
    """The entries, provided that no two would write the same prediction file."""
    named: dict[str, Entry] = {}
    for entry in entries:
        if entry.name in named:
            only(entry.name, [next(iter(e.files.values())) for e in (named[entry.name], entry)])
        named[entry.name] = entry
    return list(named.values())


def source_type(roles: Mapping[str, Role]) -> Any:
    """For a spec: a path, or a mapping from the roles to patterns."""
    keys: dict[str, Any] = {}
    for role in roles.values():
        field = Field(None if keys else ..., description=f"The pattern or folder of the {role.key}.")
        keys[role.key] = (str | None if keys else str, field)
    keys["list"] = (str | None, Field(None, description="A text file of the names to take, one a line."))
    return str | create_model("Patterns", __base__=Settings, **keys)


def find_files(source: Source, root: Path, roles: Mapping[str, Role]) -> dict[str, dict[str, Path]]:
    """Each sample's files by role, sorted by name. The first role's files say which samples there are.

    The further files of a role that may have several are `ROLE 2`, `ROLE 3` and so on.
    If there is only one role, the source may be one file.
    """
    given = source.model_dump() if isinstance(source, Settings) else source
    if isinstance(given, str) and len(roles) == 1 and not (path := located(root, given)).is_dir():
        return {path.stem: dict.fromkeys(roles, existing(path))}
    patterns = _patterns(given, root, roles)
    first, *others = (role for role in patterns if roles[role].wanted)
    for role in others if isinstance(given, str) and patterns[first].base.exists() else ():
        if not patterns[role].base.exists():
            raise MissingTruth(f"{patterns[role].base}: no such folder. It should hold the {role} files.")
    found = _matches(patterns)
    if not found[first]:
        raise InputError(f"{patterns[first]}: {_nothing_fits(patterns[first])}")
    names: Collection[str] = found[first]
    if listing := None if isinstance(given, str) else given.get("list"):
        names = _listed(located(root, listing), found[first], patterns[first])
    for role in others:
        files = found[role]
        alone = [name for name in names if name not in files]
        if alone and not (roles[role].partial and len(alone) < len(names)):
            advice = _near_match(alone[0], (first, role), patterns, roles, found[first], root)
            if advice or len(alone) == len(names) or all(each.wanted for each in roles.values()):
                raise InputError(
                    f"{_some(found[first][name][0] for name in alone)}: no file of the same name "
                    f"in {patterns[role]}. {advice or _remedy(patterns[role], roles[role], files)}"
                )
            # Without truth they are to be predicted. Each is refused when it is read, and the others go on.
            for name in alone:
                parts = (part.replace(NAME, name) for part in patterns[role].parts)
                files[name] = [patterns[role].base.joinpath(*parts)]
        extra = [paths[0] for name, paths in files.items() if name not in found[first]]
        if extra and not listing:
            problem = f"{_some(extra)}: no file of the same name in {patterns[first]}."
            # Patterns may well share one folder of scores or masks between training and test.
            if isinstance(given, str):
                raise InputError(f"{problem} Add the partner or remove the file.")
            if roles[role].required:
                warn(f"{problem} Left out: add the partner, or choose the samples with `list`.")
    wanted = {role: found[role] for role in (first, *others)}
    return {name: _sample(name, wanted, roles) for name in sorted(names)}


def _patterns(
    source: str | Mapping[str, Any], root: Path, roles: Mapping[str, Role]
) -> dict[str, PathPattern]:
    patterns = {}
    for name, role in roles.items():
        if isinstance(source, str):
            folder = located(root, source) / role.subfolder
            if role.required or folder.exists():
                patterns[name] = role.within(folder)
        elif text := source.get(role.key):
            base, parts = split_pattern(text)
            patterns[name] = role.within(root / base, *parts)
            if not any(NAME in part for part in patterns[name].parts):
                raise InputError(
                    f"{role.key}: {text} does not say which part of a path is the sample's name. "
                    f"Put {NAME} there, as in {NAME.join(text.rsplit('*', 1))}."
                )
        elif role.required and role.wanted:
            stated = ", ".join(f"{key}: {text}" for key, text in source.items() if text)
            raise MissingTruth(f"The source with {stated} has no `{role.key}`. Add a pattern for them.")
    # A role that is not wanted stays only so that its files are not taken for another's.
    return {name: p for name, p in patterns.items() if roles[name].wanted or p.base.is_dir()}


def _matches(patterns: Mapping[str, PathPattern]) -> dict[str, Files]:
    """A file that fits both `{name}.png` and `{name}_mask.png` belongs to the one that says more of it."""
    found: dict[str, Files] = {}
    shortest: dict[Path, int] = {}
    for role, pattern in patterns.items():
        found[role] = pattern.files(known=next(iter(found.values()), ()))
        for name, paths in found[role].items():
            shortest |= {path: min(len(name), shortest.get(path, len(name))) for path in paths}
    return {
        role: {name: paths for name, paths in files.items() if len(name) == shortest[paths[0]]}
        for role, files in found.items()
    }


def _listed(path: Path, files: Files, pattern: PathPattern) -> Collection[str]:
    lines = _read_list(path, files, pattern.suffixes)
    if missing := [name for name in lines if name not in files]:
        near = "".join(f" Did you mean '{name}'?" for name in difflib.get_close_matches(missing[0], files, 1))
        more = f", nor have {len(missing) - 1} more" if len(missing) > 1 else ""
        raise InputError(
            f"{path}, line {lines[missing[0]]}: '{missing[0][:100]}' has no file in {pattern}{more}.{near} "
            f"A line holds what {NAME} stands for, such as '{next(iter(files))}', and no other column. "
            "Start other lines with #."
        )
    return lines


def _read_list(path: Path, known: Container[str], suffixes: Collection[str]) -> dict[str, int]:
    """The line on which each name first stands. One that is not among the `known` names is kept as typed."""
    lines: dict[str, int] = {}
    for number, line in enumerate(composed(read_text(path, MAX_LIST_BYTES)).split("\n"), 1):
        name = next((name for name in _readings(line, suffixes) if name in known), line.strip())
        if name in known or (name.strip(',;"') and not name.startswith("#")):
            lines.setdefault(name, number)
    if not lines:
        raise InputError(f"{path}: lists no sample. Write one name a line.")
    return lines


def _readings(line: str, suffixes: Collection[str]) -> Iterator[str]:
    """The line as it is, then without what editors, spreadsheets and `ls` add around a name."""
    yield line
    yield line.strip()
    cell = line.split(" #")[0].split("\t#")[0].strip().rstrip(",;\t").strip("\"'").strip()
    if not cell.startswith("#"):
        yield cell
        for cells in ([cell], re.split(r"""[\s,;"']+""", cell)):
            names = {split_suffix(path.replace("\\", "/").rpartition("/")[2], suffixes)[0] for path in cells}
            # An image and its mask name one sample. Any other column might say to leave the sample out.
            yield from names if len(names) == 1 else ()


def _sample(name: str, found: Mapping[str, Files], roles: Mapping[str, Role]) -> dict[str, Path]:
    sample: dict[str, Path] = {}
    for role, files in found.items():
        paths = files.get(name, [])
        stems = {roles[role].name_of(path) for path in paths}
        are_channels = len(stems) == len(paths) and len({path.parent for path in paths}) == 1
        if paths and not (roles[role].several and are_channels):
            paths = [only(name, paths)]
        sample |= {f"{role} {i}" if i > 1 else role: path for i, path in enumerate(paths, 1)}
    return sample


def _near_match(
    name: str,
    pair: tuple[str, str],
    patterns: Mapping[str, PathPattern],
    roles: Mapping[str, Role],
    samples: Files,
    root: Path,
) -> str:
    """The source to write instead, if other patterns for the `pair` of roles would pair more of the files."""
    first, role = pair
    ours, theirs = patterns[first], patterns[role]
    nearby = {split_suffix(composed(path.name), theirs.suffixes): path for path, _ in theirs.nearby()}
    stems = {stem: path for (stem, suffix), path in nearby.items() if suffix}
    to_beat = max(len(samples.keys() & theirs.files(known=samples)), len(samples) / 2)
    for stem, our_part, their_part in _pairing_parts(name, stems):
        endings = {suffix for _, suffix in nearby if suffix}
        their_part += endings.pop() if len(endings) == 1 else ""
        better = {
            **patterns,
            first: PathPattern(
                ours.base, tuple(p.replace(NAME, our_part) for p in ours.parts), ours.suffixes
            ),
            role: PathPattern(theirs.base, (*theirs.parts[:-1], their_part), theirs.suffixes),
        }
        renamed = better[first].files()
        if len(renamed.keys() & better[role].files(known=renamed)) > to_beat:
            keys = ", ".join(f"{roles[r].key}: '{_as_typed(pattern, root)}'" for r, pattern in better.items())
            return f"The nearest is {stems[stem].name}. To pair such names, give the source as {{{keys}}}"
    return ""


def _pairing_parts(name: str, stems: Collection[str]) -> Iterator[tuple[str, str, str]]:
    """Guesses at why no stem is `name`: a near stem, and the patterns for the two that would pair them."""
    holding = sorted((stem for stem in stems if name in stem), key=len)[:5]
    yield from ((stem, NAME, stem.replace(name, NAME, 1)) for stem in holding)
    for stem in difflib.get_close_matches(name, stems, n=5, cutoff=0.2):
        match = difflib.SequenceMatcher(None, name, stem).find_longest_match()
        shared = name[match.a : match.a + match.size].strip("_-. ")
        if shared:
            yield stem, name.replace(shared, NAME, 1), stem.replace(shared, NAME, 1)


def _as_typed(pattern: PathPattern, root: Path) -> str:
    path = pattern.base.joinpath(*pattern.parts)
    return (path.relative_to(root) if path.is_relative_to(root) else path).as_posix().replace("'", "''")


def _remedy(pattern: PathPattern, role: Role, files: Files) -> str:
    if files:
        return "Add the partner, remove the file, or give patterns with a `list` of the samples to take."
    return f"It {_nothing_fits(pattern)}" + ("" if role.required else f" Or do without `{role.key}`.")


def _nothing_fits(pattern: PathPattern) -> str:
    seen = "".join(f" There is {path}." for path, _ in list(pattern.nearby())[:1])
    if pattern.parts == (NAME,):
        return f"holds no file ending in {', '.join(pattern.suffixes)}.{seen} Check the path and the format."
    return f"matches no file.{seen} Check the pattern."


def _some(paths: Iterable[Path]) -> str:
    names = list(map(str, paths))
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
