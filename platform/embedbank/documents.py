"""The one loader of YAML that users write: pipelines, settings, features as text and command-line values."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from embedbank.errors import InputError, shown

MAX_BYTES = 1 << 20
MAX_VALUES = 50_000
MAX_DEPTH = 20
"""The three limits hold with every alias written out, in keys as in values."""
_MAX_NUMBER_LENGTH = 100


@dataclass(frozen=True)
class Parsed:
    """A document's content, and its nodes, which know where in the text each part stands."""

    content: Any
    node: yaml.Node | None


def load_yaml(text: str | bytes | Path, source: str, *, as_feast: bool = False) -> Any:
    """Load YAML text, or the file at a path. `source` names it in errors.

    Only true and false are booleans, and a key may be given once. `as_feast` drops those two rules, for files that
    Feast reads too.

    >>> load_yaml("{country: NO, rounds: 30}", "--set")
    {'country': 'NO', 'rounds': 30}
    """
    return parse_yaml(text, source, as_feast=as_feast).content


def parse_yaml(text: str | bytes | Path, source: str, *, as_feast: bool = False) -> Parsed:
    """Load YAML as `load_yaml` does, and keep the nodes for error messages with line numbers."""
    if isinstance(text, Path):
        try:
            with text.open("rb") as file:
                text = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise InputError(f"{source} cannot be read: {error.strerror}.") from error
    if len(text) > MAX_BYTES:
        raise InputError(f"{source} is over 1 MB, too large for YAML that embedbank reads.")
    try:
        loader = (_BoundedLoader if as_feast else _StrictLoader)(text)
        node = loader.get_single_node()
        return Parsed(None if node is None else loader.construct_document(node), node)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = f", line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        if isinstance(error, _Refused):
            raise InputError(f"{source}{place}{f' ({error.note})' if error.note else ''}: {error.problem}.") from error
        raise InputError(f"{source}{place}: this is not valid YAML: {error.problem}.") from error
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise InputError(f"{source} is not valid YAML in UTF-8: {error}") from error


class _Refused(yaml.MarkedYAMLError):
    def __init__(self, problem: str, mark: object, path: str | None = None) -> None:
        super().__init__(problem=problem, problem_mark=mark, note=path)  # type: ignore[arg-type]


@dataclass(frozen=True)
class _Size:
    values: int
    characters: int
    depth: int


class _BoundedLoader(yaml.SafeLoader):
    """Adds up what the document would be with its aliases written out, and stops as soon as that passes a limit."""

    def __init__(self, text: str | bytes) -> None:
        super().__init__(text)
        self._sizes: dict[yaml.Node, _Size] = {}
        self._values = 0
        self._characters = 0
        self._path: list[str] = []

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        event = self.peek_event()
        if isinstance(event, yaml.AliasEvent):
            node: Any = super().compose_node(parent, index)
            if node not in self._sizes:
                raise _Refused(
                    f"this alias stands inside its own anchor, so it nests over {MAX_DEPTH} deep", event.start_mark
                )
            self._add(self._sizes[node], event.start_mark)
            return node
        values = self._values
        characters = self._characters
        self._add(_Size(1, len(getattr(event, "value", "")), 0), event.start_mark)
        self._path.append(
            index.value if isinstance(index, yaml.ScalarNode) else str(index) if isinstance(index, int) else "?"
        )
        node = super().compose_node(parent, index)
        self._path.pop()
        depth = max((self._sizes[child].depth + 1 for child in _children(node)), default=0)
        self._sizes[node] = _Size(self._values - values, self._characters - characters, depth)
        return node

    def _add(self, size: _Size, mark: object) -> None:
        self._values += size.values
        self._characters += size.characters
        if len(self._path) + size.depth > MAX_DEPTH:
            raise _Refused(f"this nests over {MAX_DEPTH} deep", mark)
        if self._values > MAX_VALUES or self._characters > MAX_BYTES:
            raise _Refused(f"with its aliases written out, this holds over {MAX_VALUES:,} values or 1 MB", mark)

    def construct_object(self, node: yaml.Node, deep: bool = False) -> object:
        kind = node.tag.removeprefix("tag:yaml.org,2002:")
        if node.tag not in self.yaml_constructors:
            raise _Refused(f"the tag {shown(kind)} is unknown. Remove it, or put the text in quotes", node.start_mark)
        if kind in ("int", "float") and len(node.value) > _MAX_NUMBER_LENGTH:
            raise _Refused("this is too long for a number. Put text in quotes", node.start_mark)
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError, AttributeError, TypeError) as error:  # Each of PyYAML's types has its own.
            raise _Refused(f"{shown(node.value)} is not a valid {kind}. Put text in quotes", node.start_mark) from error


class _StrictLoader(_BoundedLoader):
    """As in YAML 1.2, `off` is a mode and `NO` a country, and no key is repeated."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        tag: str = super().resolve(kind, value, implicit)
        return self.DEFAULT_SCALAR_TAG if tag.endswith(":bool") and value.lower() not in ("true", "false") else tag

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _Refused("a key must be a name, not a list or a mapping", key.start_mark)
            if key.value in seen:
                path = ".".join([*self._path[1:], key.value])
                raise _Refused(f"{shown(key.value)} is given twice. Keep one", key.start_mark, path)
            seen.add(key.value)
        return node


def _children(node: yaml.Node) -> list[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return [child for pair in node.value for child in pair]
    return node.value if isinstance(node, yaml.SequenceNode) else []
