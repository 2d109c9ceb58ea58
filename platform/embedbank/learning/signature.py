"""What a model takes and gives. Rows to predict are read here, in the way that the model's labels were read."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from datetime import date
from functools import cached_property
from typing import TypeGuard, Unpack

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from embedbank.aliases import Data, Int64s, Json, Time
from embedbank.errors import InputError, shown, suggest
from embedbank.learning.columns import by_name, categories, is_moment, is_numeric
from embedbank.learning.input_types import Input
from embedbank.learning.predictions import MOST_UNKNOWN, RowOptions, UnknownValues
from embedbank.tables.arrays import is_text
from embedbank.tables.reading import read
from embedbank.tables.reading.conventions import Conventions
from embedbank.tables.reading.options import ReadRequest
from embedbank.tables.time_units import TIMESTAMP
from embedbank.tables.times import instant_or_now, nanoseconds

Record = Mapping[str, object]

_SHARED_OPTIONS = ("null_values", "time_format", "decimal", "encoding", "separator")
_TIME_TEXT = re.compile(
    r"(?i)\s*(\d{4}[-/.年]\d\d?\b|\d\d?[-/.]\d\d?[-/.]\d\d|(19|20)\d\d[01]\d[0-3]\d(t|$)"
    r"|.{0,15}\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W.{0,6}\d\d)"
)
_TIME_NAME = re.compile(r"(?i)time|date|day|epoch|when|as.?of|(^|[\W_])(t|ts|at|dt)$")
_SMALLEST_TIME = 10_000
"""No time is a smaller number, whether as a spreadsheet's day, as 20250301 or counted from 1970."""


@dataclass(frozen=True)
class PreparedRows:
    """Rows ready for a model. `given` has them as they came, `rows` the converted inputs, and `times` their times."""

    given: pa.Table
    rows: pa.Table
    times: Int64s


@dataclass(frozen=True)
class Signature:
    """What a model takes and gives. `signature["plan"]` is the `Input` of that name.

    Attributes:
        columns: The input columns. Rows must have all of them, except the one named in `time`.
        time: The name of the column that says when each row is asked, or None for a model of static labels.
        timezone: The zone of times that have none. None means UTC.
        kind: "binary", "multiclass" or "regression".
        classes: The target's classes, in the order of the predicted probabilities.
        conventions: The formats that the labels were read with.
        sample: Some of the labels, for their types. A client has none, and leaves `read` to the server.
        label_columns: The names of all the labels' columns, inputs or not.
    """

    columns: list[Input]
    time: str | None
    timezone: str | None
    kind: str
    classes: list[bool | int | float | str]
    conventions: Json | None = field(default=None, repr=False)
    sample: pa.Table | None = field(default=None, repr=False, compare=False)
    label_columns: Sequence[str] = field(default=(), repr=False, compare=False)

    def __getitem__(self, name: str) -> Input:
        return self._by_name[name]

    @property
    def positive_class(self) -> bool | int | float | str | None:
        """The class whose probability a binary model predicts. Other models have None."""
        return self.classes[1] if self.kind == "binary" else None

    def to_json(self) -> Json:
        """The signature as JSON. It names only the input columns, so any team that may use the model may see it."""
        known = Conventions.from_json(self.conventions)
        shared = Conventions(
            {option: value for option, value in known.options.items() if option in _SHARED_OPTIONS},
            {name: order for name, order in known.date_orders.items() if name in self._by_name},
            {name: mark for name, mark in known.decimal_marks.items() if name in self._by_name},
        )
        return {
            "kind": self.kind,
            "classes": self.classes,
            "positive_class": self.positive_class,
            "columns": list(map(asdict, self.columns)),
            "time": self.time,
            "timezone": self.timezone,
            "reading": shared.to_json(),
        }

    @classmethod
    def from_json(cls, fields: Json) -> "Signature":
        """Read what `to_json` wrote."""
        columns = [Input(**column) for column in fields["columns"]]
        return cls(columns, fields["time"], fields["timezone"], fields["kind"], fields["classes"], fields["reading"])

    def read(
        self, data: Data, *, at: Time | None = None, all_columns: bool = False, **reading: Unpack[RowOptions]
    ) -> PreparedRows:
        """Read and check rows to predict.

        Args:
            data: A file, a table or a list of dicts.
            at: When to ask rows that have no time column. The default is now.
            all_columns: Whether to keep the fields of a list of dicts that are not inputs.
            **reading: How to read a file, where that differs from the labels.

        Returns:
            The rows in the labels' types, with the time of each.

        Raises:
            InputError: An input is absent or has a value of the wrong type, or the rows have both a time and `at`.
        """
        zone = reading.pop("timezone", None) or self.timezone
        conventions = Conventions.from_json(self.conventions)
        if is_records(data):
            names = self._input_fields(data)
            others = ((name, value) for row in data for name, value in row.items() if name not in names)
            inputs = self._as_columns(data, names)
            given = self._table(data if all_columns else inputs, zone, conventions, dict(reading))
            count = len(data)
        else:
            given = self._table(data, zone, conventions, dict(reading))
            others = ((name, _first(given[name])) for name in given.column_names if name not in self._by_name)
            count = len(given)
            if count:
                self._check_present(given.column_names)
        present = [name for name in given.column_names if name in self._by_name]
        rows = self._converted(given.select(present), zone, conventions)
        if self.time in present:
            if at is not None:
                raise InputError(f"The rows have their own time, in {self.time!r}. Drop that column or leave out at.")
            given = given.set_column(given.column_names.index(self.time), self.time, rows[self.time])
            return PreparedRows(given, rows, nanoseconds(rows[self.time], column=str(self.time)))
        if at is None and self.time and count:
            self._check_no_other_time(others)
            self.check_index(data)
        return PreparedRows(given, rows, np.full(count, instant_or_now(at, zone)))

    def table(self, data: Data, **reading: Unpack[RowOptions]) -> pa.Table:
        """Read a file or a table, with times in the labels' formats and zone. Its columns are not checked."""
        zone = reading.pop("timezone", None) or self.timezone
        conventions = Conventions.from_json(self.conventions)
        table = self._table(data, zone, conventions, dict(reading))
        times = [self.time] if self.time and self.time in table.column_names else []
        return read(table, times=times, timezone=zone, conventions=conventions)

    def input_columns(self, records: Sequence[Record]) -> dict[str, list[object]]:
        """The inputs of some dicts, as a list for each. A row that lacks one is refused."""
        return self._as_columns(records, self._input_fields(records))

    def check_index(self, data: Data) -> None:
        """Refuse a DataFrame whose index looks like a time. This is for rows that have no time column and no `at`."""
        self._check_no_other_time(("index", first) for first in _pandas_index(data)[:1])

    def unknown_categories(self, rows: pa.Table) -> UnknownValues:
        """By column, the categories in `rows` that the model did not learn from."""
        unknown = {}
        for column in self.columns if len(rows) else ():
            if column.categories is not None:
                distinct = pc.unique(categories(rows[column.name])).to_pylist()
                new = [value for value in distinct if value is not None and str(value) not in column.categories]
                if new:
                    unknown[column.name] = new[:MOST_UNKNOWN]
        return unknown

    @cached_property
    def _by_name(self) -> dict[str, Input]:
        return {column.name: column for column in self.columns}

    @cached_property
    def _label_types(self) -> dict[str, pa.DataType]:
        if self.sample is None:  # Text keeps whatever a file says, and the server knows what to make of it.
            as_text = ("id", "category", "text")
            return {one.name: pa.string() if one.type in as_text else pa.null() for one in self.columns}
        return dict(zip(self.sample.column_names, self.sample.schema.types, strict=True))

    @cached_property
    def _null_numbers(self) -> dict[str, list[float]]:
        """By column, the numbers that mean null. A marker such as -999 was text in a file, but is a number in JSON."""
        markers = Conventions.from_json(self.conventions).options.get("null_values", [])
        numbers = [float(marker) for marker in markers if re.fullmatch(r"-?\d+(\.\d+)?", marker)]
        if not numbers or self.sample is None:
            return {}
        numeric = [name for name, kind in self._label_types.items() if is_numeric(kind)]
        return {name: np.setdiff1d(numbers, self.sample[name].to_numpy()).tolist() for name in numeric}

    def _as_columns(self, records: Sequence[Record], names: Mapping[str, str]) -> dict[str, list[object]]:
        columns = {name: [row[field] for row in records] for field, name in names.items()}
        for name, values in columns.items():
            self[name].check_nesting(values)
        return columns

    def _input_fields(self, records: Sequence[Record]) -> dict[str, str]:
        """Refuse a row that lacks an input, and return the input's name for each field that holds one."""
        fields = list(dict.fromkeys(name for row in records for name in row))
        spelt = ReadRequest((), list(self._by_name), (), None, {}).names(fields, "the rows")
        names = {given: name for given, name in zip(fields, spelt, strict=True) if name in self._by_name}
        self._check_present(spelt)
        for number, row in enumerate(records, 1):
            if not names.keys() <= row.keys():
                name = next(name for name in names if name not in row)
                remedy = "Give every row a time, or none" if names[name] == self.time else "Give null if it is missing"
                raise InputError(f"Row {number} has no field {name!r}.{suggest(name, map(str, row))} {remedy}.")
        return names

    def _table(self, data: Data, zone: str | None, conventions: Conventions, reading: Json) -> pa.Table:
        times = [self.time] if self.time and isinstance(data, dict) and self.time in data else []
        ids = [column.name for column in self.columns if column.type == "id"]
        like = pa.schema(self._label_types.items())
        return read(data, times=times, timezone=zone, conventions=conventions, maybe_ids=ids, like=like, **reading)

    def _check_present(self, present: list[str]) -> None:
        for name in self._by_name:
            if name not in present and name != self.time:
                needed = ", ".join(name for name in self._by_name if name != self.time)
                raise InputError(
                    f"There is no column {name!r} in the rows.{suggest(name, map(str, present[:1000]))} "
                    f"The model reads {needed}. Add it, or refit with ignore={name!r} if it is an outcome."
                )

    def _check_no_other_time(self, others: Iterable[tuple[str, object]]) -> None:
        """Rows without the time column are asked now, which is wrong if they have their time under another name."""
        for name, value in others:
            if name not in self.label_columns and _looks_like_a_time(str(name), value):
                raise InputError(
                    f"The rows have no column {self.time!r}, which says when each is asked, but {shown(name)} looks "
                    f"like a time. Rename it to {self.time!r}, or give at='now' to ask every row now."
                )

    def _converted(self, rows: pa.Table, zone: str | None, conventions: Conventions) -> pa.Table:
        columns = by_name(rows)
        for name in columns.keys() & self._null_numbers.keys():
            if is_numeric(columns[name].type) and self._null_numbers[name]:
                marked = pc.is_in(columns[name].cast(pa.float64(), safe=False), pa.array(self._null_numbers[name]))
                columns[name] = pc.if_else(marked, None, columns[name])
        unparsed = {name: values for name, values in columns.items() if self._needs_parsing(name, values.type)}
        if unparsed:
            parsed = read(pa.table(unparsed), times=list(unparsed), timezone=zone, conventions=conventions)
            columns.update(by_name(parsed))
        for name, values in columns.items():
            label_type = self._label_types[name]
            if _is_zoned(values.type) and is_moment(label_type) and not _is_zoned(label_type):
                values = pc.local_timestamp(values.cast(pa.timestamp(values.type.unit, zone or "UTC")))
                values = values.cast(label_type, safe=False)  # The labels had clock times, without a zone.
            decimal = conventions.options.get("decimal") or conventions.decimal_marks.get(name, ".")
            columns[name] = self[name].convert(values, label_type, decimal)
        return pa.table(columns)

    def _needs_parsing(self, name: str, kind: pa.DataType) -> bool:
        """Whether a column of times has yet to be read in the labels' format and zone."""
        if self[name].type != "time" or kind == TIMESTAMP or pa.types.is_nested(kind):
            return False
        return name == self.time or not is_moment(kind) or _is_zoned(kind) != _is_zoned(self._label_types[name])


def is_records(data: object) -> TypeGuard[Sequence[Record]]:
    """Whether the data is a list of one or more dicts."""
    return isinstance(data, list | tuple) and len(data) > 0 and all(isinstance(row, Mapping) for row in data)


def _is_zoned(kind: pa.DataType) -> bool:
    return pa.types.is_timestamp(kind) and kind.tz is not None


def _first(values: pa.ChunkedArray) -> object:
    """A value of the column, for `_looks_like_a_time` to judge."""
    if is_moment(values.type):
        return date.min
    present = values.drop_null() if is_text(values.type) or is_numeric(values.type) else []
    return present[0].as_py() if len(present) else None


def _pandas_index(data: object) -> Sequence[object]:
    """A DataFrame's index, which is no column if it has no name. Other data has none."""
    return data.index if hasattr(data, "iloc") and hasattr(data, "index") else ()


def _looks_like_a_time(name: str, value: object) -> bool:
    """Guess from a column's name and one of its values whether the column holds times.

    >>> [_looks_like_a_time(*pair) for pair in [("d", "1/2/2025"), ("ts", 1735689600), ("days", 3), ("n", 1735689600)]]
    [True, True, False, False]
    """
    if isinstance(value, str):
        return bool(_TIME_TEXT.match(value[:60]) or (value.isdigit() and len(value) > 4 and _TIME_NAME.search(name)))
    if isinstance(value, int | float | np.integer | np.floating):
        return bool(value >= _SMALLEST_TIME and _TIME_NAME.search(name))
    return isinstance(value, date | np.datetime64)
