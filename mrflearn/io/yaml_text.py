"""YAML whose scalars stay the text that was typed.

PyYAML's own guesses are wrong for specs: `1e-3` stays a string, while the names `0020` and `no` become
16 and False. The schema knows each field's type, so conversion is left to it.
"""

import math
import re
from pathlib import Path
from typing import Any

import yaml

from mrflearn.io.reading import read_text
from mrflearn.runtime.errors import InputError
from mrflearn.runtime.settings import KeyPath

MAX_BYTES = 2**20
MAX_VALUES = 100_000
MAX_DEPTH = 32

Lines = dict[KeyPath, int]

_TAG = "tag:yaml.org,2002:"
_PLAIN_TAGS = {_TAG + name for name in ("str", "int", "float", "bool", "null", "merge", "seq", "map")}


def read_yaml(path: Path | str) -> tuple[Any, Lines]:
    """`load_yaml` of a file."""
    return load_yaml(read_text(path, MAX_BYTES), str(path))


def load_yaml(text: str, source: Path | str) -> tuple[Any, Lines]:
    """Dicts, lists, strings and None; and the line, from 1, of each key path such as ("data", "train", 0)."""
    if len(text) > MAX_BYTES:
        raise InputError(f"{source}: has {len(text):,} characters, and the limit is {MAX_BYTES:,}.")
    # Text pasted from a web page has no-break spaces where YAML needs plain ones.
    text = re.sub(r"(?m)(^ *-?|:)\xa0[ \xa0]*", lambda match: match[0].replace("\xa0", " "), text)
    lines: Lines = {}
    try:
        root = yaml.compose(text, _Loader)
        return (_plain(root, (), lines) if root else None), lines
    except yaml.MarkedYAMLError as error:
        raise InputError(_explain(error, source)) from error
    except yaml.reader.ReaderError as error:
        line = 1 + text.count("\n", 0, error.position)
        raise InputError(
            f"{source}, line {line}: remove the control character U+{error.character:04X}."
        ) from error


def dump_yaml(data: Any) -> str:
    """Plain data as YAML, keys in order. Strings read back unchanged, with other YAML readers too."""
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=math.inf)


def _error(problem: str, mark: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


def _explain(error: yaml.MarkedYAMLError, source: Path | str) -> str:
    problem = error.problem or "bad syntax"
    if "'\\t'" in problem:
        problem = "YAML does not allow a tab here. Use spaces"
    elif error.problem_mark and re.search(r"\{name\}|\s\*[/.]", _line(error.problem_mark)):
        problem = "YAML gives { and * a meaning here. Put the pattern in quotes"
    elif "mapping values are not allowed" in problem:
        problem = (
            "unexpected ':'. Check the indentation and the line above, and quote a value that holds ': '"
        )
    elif "unknown escape" in problem:
        problem += ". Put a path with backslashes in single quotes"
    elif error.context and error.context_mark:
        problem += f" ({error.context}, line {error.context_mark.line + 1})"
    where = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
    return f"{source}{where}: {problem}."


def _line(mark: Any) -> str:
    return "".join((mark.buffer or "").splitlines()[mark.line : mark.line + 1])


def _check_depth(depth: int, mark: Any) -> None:
    if depth > MAX_DEPTH:
        raise _error(f"is nested more than {MAX_DEPTH} deep", mark)


class _Loader(yaml.SafeLoader):
    """Recognises only null and the merge key, and stops parsing once a limit is passed."""

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.values = self.depth = 0
        self.sizes: dict[yaml.Node, int] = {}  # Of each finished node, with its aliases expanded.

    def compose_node(self, parent: Any, index: Any) -> Any:
        is_alias, mark, before = self.check_event(yaml.AliasEvent), self.get_mark(), self.values
        self.depth += 1
        _check_depth(self.depth, mark)
        node: Any = super().compose_node(parent, index)
        self.depth -= 1
        if is_alias and node not in self.sizes:
            raise _error("an alias refers to itself", node.start_mark)
        if node.tag not in _PLAIN_TAGS:
            raise _error(
                f"the tag {node.tag} is not supported. Remove it, or quote the value", node.start_mark
            )
        # Long text counts as several values, since aliases can multiply that too.
        own = 1 + len(node.value) // 100 * isinstance(node, yaml.ScalarNode)
        self.values += self.sizes[node] if is_alias else own
        self.sizes[node] = self.values - before
        if self.values > MAX_VALUES:
            raise _error(
                f"holds more than the limit of {MAX_VALUES:,} values, with its aliases expanded", mark
            )
        return node

    def compose_mapping_node(self, anchor: Any) -> Any:
        node, lines = super().compose_mapping_node(anchor), dict[str, int]()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _error("a key must be a name, not a list or a mapping", key.start_mark)
            if key.value in lines and key.tag != _TAG + "merge":
                problem = f"the key '{key.value}' is repeated (first on line {lines[key.value]}). Keep one"
                raise _error(problem, key.start_mark)
            lines[key.value] = key.start_mark.line + 1
        self.flatten_mapping(node)
        return node

    def fetch_more_tokens(self) -> None:
        try:
            super().fetch_more_tokens()
        except (ValueError, OverflowError) as error:  # an escape beyond Unicode
            raise _error(
                "has a bad escape. Put text with backslashes in single quotes", self.get_mark()
            ) from error


_Loader.add_implicit_resolver(_TAG + "null", re.compile(r"(~|null|Null|NULL|)\Z"), ["~", "n", "N", ""])
_Loader.add_implicit_resolver(_TAG + "merge", re.compile(r"<<\Z"), ["<"])


def _plain(node: yaml.Node, path: KeyPath, lines: Lines) -> Any:
    """Every alias becomes a copy, so changing one place changes no other."""
    _check_depth(len(path), node.start_mark)
    lines.setdefault(path, node.start_mark.line + 1)
    if isinstance(node, yaml.ScalarNode):
        return None if node.tag == _TAG + "null" else node.value
    if isinstance(node, yaml.SequenceNode):
        return [_plain(item, (*path, index), lines) for index, item in enumerate(node.value)]
    lines |= {(*path, key.value): key.start_mark.line + 1 for key, _ in node.value}
    values = {key.value: value for key, value in node.value}  # Merged keys come first, and so give way.
    return {name: _plain(value, (*path, name), lines) for name, value in values.items()}


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        # Only double quotes keep every kind of line break.
        return self.represent_scalar(_TAG + "str", text, style=None if text.isprintable() else '"')

    def represent_number(self, number: float) -> yaml.ScalarNode:
        # float() does not read YAML's spelling, `.inf`.
        return self.represent_float(number) if math.isfinite(number) else self.represent_text(str(number))


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(float, _Dumper.represent_number)
