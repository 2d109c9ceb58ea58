"""Reading a pipeline file, with every fault reported at its line and column before anything runs."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from embedbank.aliases import Json, PathLike
from embedbank.arguments import as_tuple, checked_value
from embedbank.catalog.records import check_name
from embedbank.documents import parse_yaml
from embedbank.errors import EmbedbankError, InputError, shown, suggest
from embedbank.joins.features import from_mapping
from embedbank.models.options import Options
from embedbank.pipeline.schema import SECTIONS, ModelSpec, Pipeline, Spec
from embedbank.tables.periods import parse_every
from embedbank.tables.reading.options import ReadOptions, checked_reading
from embedbank.tables.times import duration, instant, instant_or_now
from embedbank.trainers.methods import METHODS, choose_method, method_name, method_options
from embedbank.trainers.train import option_names

Place = tuple[str | int, ...]

_FIT_OPTIONS = {field.name for field in fields(Options)}


class Document:
    """A checked pipeline, and where in its file each part stands."""

    def __init__(self, path: PathLike, overrides: Mapping[str, object]) -> None:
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

    def _parse(self) -> Json:
        parsed = parse_yaml(self.path, str(self.path))
        if parsed.node is None or not isinstance(parsed.content, dict):
            raise InputError(f"{self.path} must hold sections such as `tables:` and `models:`.")
        self._mark(parsed.node, ())
        return parsed.content

    def _mark(self, node: yaml.Node, place: Place) -> None:
        children: list[tuple[str | int, yaml.Node, yaml.Node]] = []
        if isinstance(node, yaml.MappingNode):
            children = [(key.value[:200], key, value) for key, value in node.value]
        elif isinstance(node, yaml.SequenceNode):
            children = [(number, item, item) for number, item in enumerate(node.value)]
        for name, start, child in children:
            self._marks[*place, name] = start.start_mark
            self._mark(child, (*place, name))

    def _invalid(self, fault: ErrorDetails) -> InputError:
        place = fault["loc"]
        if fault["type"] == "extra_forbidden":
            problem = _unknown(
                "field", place[-1], (Pipeline if len(place) == 1 else SECTIONS[str(place[0])]).model_fields
            )
        elif fault["type"] == "missing":
            problem = f"{place[-1]!r} is required."
        elif fault["type"] == "value_error":
            problem = f"{fault['ctx']['error']}."
        else:
            wanted = "Input should be a mapping of fields" if fault["type"] == "model_type" else fault["msg"]
            problem = f"{wanted}; got {shown(fault['input'])}."
        return InputError(f"{self._position(place)}: {problem}")

    def _check_references(self) -> None:
        pipeline = self.pipeline
        with self.at("at"):
            instant_or_now(pipeline.at)
        for section in list(SECTIONS)[1:]:
            for name, spec in getattr(pipeline, section).items():
                with self.at(section, name):
                    check_name(name, section.removesuffix("s").replace("_", " "))
                for field, value in sorted(spec.given().items(), key=lambda item: item[0] != "method"):
                    with self.at(section, name, field):
                        self._check_field(spec, field, value)
        for name, spec in pipeline.embeddings.items():
            self._check_method_options(name, spec)

    def _check_method_options(self, name: str, spec: Spec) -> None:
        """Check the values of a built-in method's options. A user's own trainer is not made before its step."""
        method = method_name(spec.given())
        options = {field: value for field, value in (spec.model_extra or {}).items() if field in method_options(method)}
        try:
            if method in METHODS:
                choose_method(method, options)
        except InputError as error:
            blamed = [word for word in re.findall(r"\w+", str(error)) if word in options][:1]
            raise InputError(f"{self._position(('embeddings', name, *blamed))}: {error}") from error

    def _check_field(self, spec: Spec, field: str, value: Any) -> None:
        """Check what a field means, which its type in the schema does not."""
        if value is None:
            return
        if field in ("labels", "source"):
            known = self.pipeline.labels if field == "labels" else self.pipeline.sources
            if value not in known:
                raise InputError(_unknown("label set" if field == "labels" else field, value, known))
        elif field in ("delay", "ttl", "horizon"):
            duration(value)
        elif field == "every":
            parse_every(value)
        elif field in ("as_of", "start", "end"):
            for time in as_tuple(value) if field == "as_of" else [value]:
                instant(time)
        elif field in ("at", "complete_at"):
            instant_or_now(value)
        elif field == "timezone":
            instant("2000-01-15T12:00", value)
        elif isinstance(spec, ModelSpec) and field in _FIT_OPTIONS:
            Options(name="model", **{field: value})
        elif field in ("file", "first_of", "report", "out"):
            checked_value(field, value, Sequence[PathLike])
        elif field in ReadOptions.__annotations__:
            checked_reading(**{field: value})
        elif field in ("features", "outcome", "active"):
            for feature in value if isinstance(value, list) else [value]:
                if isinstance(feature, Mapping):
                    from_mapping(feature)
        elif field == "method":
            option_names(value)
        elif field in (spec.model_extra or ()):
            options = option_names(method_name(spec.given()))
            if field not in options:
                raise InputError(_unknown("field", field, options))


def _unknown(what: str, name: object, known: Iterable[str]) -> str:
    names = list(known)
    return f"there is no {what} {name!r}." + (suggest(str(name), names) or f" There are: {', '.join(names) or 'none'}.")


def _override(content: Json, dotted: str, value: object) -> None:
    """Set the value at a dotted path."""
    *parents, last = dotted.split(".")
    for name in parents:
        if not isinstance(content.get(name), dict):
            raise InputError(f"{dotted} cannot be set: {_unknown('section', name, map(str, content))}")
        content[name] = dict(content[name])  # A copy, since a YAML alias may share it.
        content = content[name]
    content[last] = value
