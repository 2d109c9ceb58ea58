"""Reading a pipeline file, with every fault reported at its line and column before anything runs."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from embedbank.catalog.records import check_name
from embedbank.errors import EmbedbankError, InputError, suggest
from embedbank.joins.features import from_mapping
from embedbank.pipeline.schema import SECTIONS, Pipeline
from embedbank.tables.times import duration
from embedbank.trainers.methods import default_method
from embedbank.trainers.training import option_names

Place = tuple[str | int, ...]

MAX_BYTES = 1 << 20
MAX_VALUES = 50_000
MAX_DEPTH = 20


class _Loader(yaml.SafeLoader):
    """Only true and false are booleans, as in YAML 1.2: `off` is a mode, and `NO` a country."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        tag: str = super().resolve(kind, value, implicit)
        return self.DEFAULT_SCALAR_TAG if tag.endswith(":bool") and value.lower() not in ("true", "false") else tag


class Document:
    """A checked pipeline, and where in its file each part stands."""

    def __init__(self, path: str | os.PathLike[str], overrides: Mapping[str, Any]) -> None:
        self.path = Path(path).expanduser()
        self._marks: dict[Place, yaml.Mark] = {}
        content = self._parse()
        for dotted, value in overrides.items():
            _override(content, dotted, value)
        try:
            self.pipeline = Pipeline.model_validate(content)
        except ValidationError as error:
            # A misspelt field also leaves the right one missing, so it is the fault to name.
            faults = sorted(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
            raise self._invalid(faults[0]) from error
        self._check_references()

    @contextmanager
    def at(self, *place: str | int) -> Iterator[None]:
        """Begin the message of any error inside with the position of this part of the file."""
        try:
            yield
        except EmbedbankError as error:
            if not str(error).startswith(str(self.path)):
                error.args = (f"{self._position(place)}: {error}",)
            raise

    def _position(self, place: Place) -> str:
        while place and place not in self._marks:
            place = place[:-1]
        if not place:
            return str(self.path)
        mark = self._marks[place]
        return f"{self.path}, line {mark.line + 1}, column {mark.column + 1} ({'.'.join(map(str, place))})"

    def _parse(self) -> dict[str, Any]:
        try:
            if self.path.stat().st_size > MAX_BYTES:
                raise InputError(f"{self.path} is over 1 MB, too large for a pipeline file.")
            loader = _Loader(self.path.read_bytes())
            node = loader.get_single_node()
            if not isinstance(node, yaml.MappingNode):
                raise InputError(f"{self.path} must hold sections such as `tables:` and `models:`.")
            self._mark(node, ())
            return dict(loader.construct_document(node))
        except OSError as error:
            raise InputError(f"{self.path} cannot be read: {error.strerror}.") from error
        except yaml.MarkedYAMLError as error:
            mark = error.problem_mark
            where = f", line {mark.line + 1}, column {mark.column + 1}" if mark else ""
            raise InputError(f"{self.path}{where}: this is not valid YAML: {error.problem}.") from error
        except (yaml.YAMLError, ValueError, RecursionError) as error:
            raise InputError(f"{self.path} is not valid YAML in UTF-8: {error}") from error

    def _mark(self, node: yaml.Node, place: Place) -> None:
        if len(place) > MAX_DEPTH or len(self._marks) > MAX_VALUES:
            raise InputError(f"{self.path} nests over {MAX_DEPTH} deep, or holds over {MAX_VALUES:,} values.")
        children: list[tuple[Any, yaml.Node, yaml.Node]] = []
        if isinstance(node, yaml.MappingNode):
            children = [(str(key.value)[:200], key, value) for key, value in node.value]
        elif isinstance(node, yaml.SequenceNode):
            children = [(number, item, item) for number, item in enumerate(node.value)]
        for name, start, child in children:
            repeated = (*place, name) in self._marks
            self._marks[*place, name] = start.start_mark
            if repeated:
                raise InputError(f"{self._position((*place, name))}: {name!r} is given twice. Keep one.")
            self._mark(child, (*place, name))

    def _invalid(self, fault: Any) -> InputError:
        place = fault["loc"]
        if fault["type"] == "extra_forbidden":
            problem = _unknown("field", place[-1], (Pipeline if len(place) == 1 else SECTIONS[place[0]]).model_fields)
        elif fault["type"] == "missing":
            problem = f"{place[-1]!r} is required."
        elif fault["type"] == "value_error":
            problem = f"{fault['ctx']['error']}."
        else:
            wanted = "Input should be a mapping of fields" if fault["type"] == "model_type" else fault["msg"]
            problem = f"{wanted}; got {fault['input']!r:.80}."
        return InputError(f"{self._position(place)}: {problem}")

    def _check_references(self) -> None:
        pipeline = self.pipeline
        for section in list(SECTIONS)[1:]:
            for name, spec in getattr(pipeline, section).items():
                with self.at(section, name):
                    check_name(name, section.removesuffix("s").replace("_", " "))
                for field, value in sorted(spec.given().items(), key=lambda item: item[0] != "method"):
                    with self.at(section, name, field):
                        self._check_field(spec, field, value)

    def _check_field(self, spec: Any, field: str, value: Any) -> None:
        if value is None:
            return
        if field in ("labels", "source"):
            known = self.pipeline.labels if field == "labels" else self.pipeline.sources
            if value not in known:
                raise InputError(_unknown("label set" if field == "labels" else field, value, known))
        elif field in ("delay", "ttl", "horizon", "every"):
            duration(value)
        elif field == "features":
            for feature in value:
                if isinstance(feature, Mapping):
                    from_mapping(feature)
        elif field == "method":
            option_names(value)
        elif field in (spec.model_extra or ()):
            options = option_names(spec.method or default_method(spec.given()))
            if field not in options:
                raise InputError(_unknown("field", field, options))


def _unknown(what: str, name: object, known: Iterable[str]) -> str:
    names = list(known)
    return f"there is no {what} {name!r}." + (suggest(str(name), names) or f" There are: {', '.join(names) or 'none'}.")


def _override(content: dict[str, Any], dotted: str, value: Any) -> None:
    *parents, last = dotted.split(".")
    for name in parents:
        if not isinstance(content.get(name), dict):
            raise InputError(f"{dotted} cannot be set: {_unknown('section', name, map(str, content))}")
        content[name] = content = dict(content[name])  # A copy, since a YAML alias may share it.
    content[last] = value
