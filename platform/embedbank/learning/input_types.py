"""The input columns of a model: their types, and converting new values to the type that the labels had."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, NoReturn

import pyarrow as pa
import pyarrow.compute as pc

from embedbank.errors import InputError, shown
from embedbank.learning.columns import is_id_list, is_moment, is_numeric
from embedbank.tables import arrays
from embedbank.tables.arrays import first_refused, is_text
from embedbank.tables.definition import is_vector
from embedbank.tables.keys import INTEGER, as_keys, cast_keys
from embedbank.tables.reading import values as text_values
from embedbank.tables.time_units import SECOND
from embedbank.tables.times import duration

InputType = Literal["id", "ids", "category", "text", "number", "boolean", "time", "duration", "vector"]
_EXPECTED: dict[InputType, str] = {
    "id": "an ID (an integer or text)",
    "ids": "a list of IDs",
    "category": "a category (text)",
    "text": "text",
    "number": "a number",
    "boolean": "true or false",
    "time": "a time, such as '2025-03-01' or '2025-03-01T12:00Z'",
    "duration": "a number of seconds, or text such as '1h30m' or '01:30:00'",
    "vector": "a list of numbers",
}
_CLOCK = re.compile(r"(\d+):(\d\d)(?::(\d\d(?:\.\d+)?))?")
_CONTAINERS = (list, tuple, set, Mapping)


@dataclass(frozen=True)
class Input:
    """One input column of a model.

    Attributes:
        name: The column's name.
        type: "id", "ids" (a list of IDs), "category", "text", "number", "boolean", "time", "duration" or "vector".
        categories: For a category, the values that the model learned from.
        dim: For a vector, its length.
    """

    name: str
    type: InputType
    categories: list[str] | None = None
    dim: int | None = None

    @classmethod
    def of(cls, field: pa.Field, *, is_id: bool, categories: list[str] | None, is_prose: bool = False) -> "Input":
        """Describe a column of the labels."""
        kind = field.type
        if is_prose:
            return cls(field.name, "text")
        if is_vector(kind):
            return cls(field.name, "vector", dim=kind.list_size)
        if is_id_list(kind):
            return cls(field.name, "ids")
        if is_moment(kind):
            return cls(field.name, "time")
        if pa.types.is_temporal(kind):
            return cls(field.name, "duration")
        if categories is not None:
            return cls(field.name, "category", sorted(categories))
        return cls(field.name, "boolean" if pa.types.is_boolean(kind) else "id" if is_id else "number")

    def check_nesting(self, values: list[object]) -> None:
        """Refuse lists and objects where a single value belongs. Arrow would give each field of an object a column."""
        takes_lists = self.type in ("ids", "vector")
        if not takes_lists and not _has_containers(values):
            return
        for row, value in enumerate(values):
            if isinstance(value, _CONTAINERS) and (
                not takes_lists or isinstance(value, Mapping) or _has_containers(value)
            ):
                self._refuse(value, row)

    def convert(self, values: pa.ChunkedArray, label_type: pa.DataType, decimal: str) -> pa.Array | pa.ChunkedArray:
        """Convert values so that the model reads them as it read the labels. Times must be parsed already."""
        kind = values.type
        if kind == label_type and not (self.type == "number" and is_text(kind)):
            return values
        if values.null_count == len(values):
            return pa.nulls(len(values), label_type)
        try:
            return self._converted(values, label_type, decimal)
        except (ValueError, NotImplementedError):
            row = first_refused(lambda first: self._converted(first.drop_null(), label_type, decimal), values)
            self._refuse(values[row].as_py(), row)

    def _converted(self, values: pa.ChunkedArray, label_type: pa.DataType, decimal: str) -> pa.Array | pa.ChunkedArray:
        kind = values.type
        simple = is_numeric(kind) or pa.types.is_boolean(kind)
        if not len(values):
            return values
        match self.type:
            case "number" if simple:
                return values
            case "number" if is_text(kind):
                return _numbers(values, decimal)
            case "category" if pa.types.is_boolean(kind):
                spelt = {category.lower(): category for category in self.categories or ()}
                return pc.if_else(values, spelt.get("true", "true"), spelt.get("false", "false"))
            case "category" if simple or is_text(kind) or pa.types.is_date(kind):
                return values
            case "text" if simple or is_text(kind):
                return values
            case "id" if not (pa.types.is_nested(kind) or pa.types.is_timestamp(kind)):
                keys = as_keys(values, self.name)
                integers = keys if is_text(label_type) else cast_keys(keys, INTEGER)
                return integers if integers.null_count == keys.null_count else keys  # 'abc' is new, not null.
            case "ids" if arrays.is_list(kind) and not pa.types.is_nested(kind.value_type):
                as_keys(pc.list_flatten(values), self.name)
                return values
            case "vector" if arrays.is_list(kind) and is_numeric(kind.value_type):
                return values.cast(label_type, safe=False)
            case "boolean" if simple or is_text(kind):
                return text_values.booleans(values.cast(pa.string()).combine_chunks(), declared=True)
            case "time" if is_moment(kind):
                return values
            case "duration" if is_numeric(kind) or (pa.types.is_temporal(kind) and not is_moment(kind)):
                return values
            case "duration" if is_text(kind):
                return pa.array([text and _seconds(text) for text in values.to_pylist()], pa.float64())
        raise ValueError

    def _refuse(self, value: object, row: int) -> NoReturn:
        expected = f"a list of {self.dim} numbers" if self.dim else _EXPECTED[self.type]
        raise InputError(f"Column {self.name!r}, row {row + 1}: {shown(value)} must be {expected}, or null.")


def _has_containers(values: Iterable[object]) -> bool:
    return any(issubclass(kind, _CONTAINERS) for kind in set(map(type, values)))


def _numbers(text: pa.ChunkedArray, decimal: str) -> pa.Array:
    """Plain or formatted numbers, with blank text as null."""
    trimmed = pc.utf8_trim_whitespace(text.cast(pa.string()).combine_chunks())
    present = pc.if_else(pc.equal(trimmed, ""), None, trimmed)
    if decimal == ".":
        with suppress(ValueError):
            return present.cast(pa.float64())
    return text_values.formatted(present, decimal, pa.float64())


def _seconds(text: str) -> float:
    """Parse a duration.

    >>> _seconds("01:30:00"), _seconds("1h30m"), _seconds("5400")
    (5400.0, 5400.0, 5400.0)
    """
    if clock := _CLOCK.fullmatch(text):
        hours, minutes, seconds = map(float, clock.groups("0"))
        return hours * 3600 + minutes * 60 + seconds
    try:
        return duration(text) / SECOND
    except InputError:
        return float(text)
