"""Tables in memory as Arrow tables, and applying a request to any table whose columns have types already."""

import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from embedbank.errors import InputError
from embedbank.tables.arrays import as_array, is_text, plain
from embedbank.tables.keys import contiguous
from embedbank.tables.reading.options import ReadRequest
from embedbank.tables.reading.values import booleans
from embedbank.tables.time_parsing import parse_times
from embedbank.tables.time_units import DAY, TIMESTAMP

ARROW_TYPES = {"text": pa.string(), "integer": pa.int64(), "float": pa.float64(), "boolean": pa.bool_()}
BATCH_ROWS = 1 << 20
# A list of dicts may make a table of `_FEW_CELLS`, or of `_SPARSEST` cells for each value given. This bounds the
# memory that a small request can take.
_FEW_CELLS = 1 << 20
_SPARSEST = 100
_READY = {kind.id for kind in (*ARROW_TYPES.values(), pa.large_string(), pa.int32(), pa.float32(), TIMESTAMP)}


def from_memory(data: Any, request: ReadRequest) -> pa.Table:
    """A pandas, Polars or Arrow table, a dict of columns or a list of rows, as an Arrow table."""
    if isinstance(data, pa.Table):
        return data
    if _is_a(data, "pandas", "DataFrame"):
        levels = [name for name in data.index.names if name is not None and name not in data.columns]
        return _from_columns([*((name, data.index.get_level_values(name)) for name in levels), *data.items()], request)
    if isinstance(data, Mapping):
        return _from_columns(list(data.items()), request)
    if isinstance(data, list | tuple) and all(isinstance(row, Mapping) for row in data):
        names = {name: None for row in data for name in row} if data else [*request.ids, *request.times]
        if len(data) * len(names) > max(_FEW_CELLS, _SPARSEST * sum(map(len, data))):
            raise InputError(
                f"These {len(data):,} rows have {len(names):,} different fields, and each has few of them. "
                "Give all rows the same fields."
            )
        return _from_columns([(name, [row.get(name) for row in data]) for name in names], request)
    if _is_a(data, "polars", "DataFrame") or _is_a(data, "polars", "LazyFrame"):
        return _from_columns(list(data.lazy().collect().to_dict().items()), request)
    if hasattr(data, "__arrow_c_stream__") and not hasattr(data, "dtype"):
        return pa.table(data)
    raise InputError(
        "Data must be a path, a pandas, Polars or Arrow table, a dict of columns or a list of dicts; "
        f"got {type(data).__name__}."
    )


def no_rows(schema: pa.Schema) -> pa.Table:
    """`Schema.empty_table` would import pandas."""
    return pa.table([pa.nulls(0, kind) for kind in schema.types], schema=schema)


def categoricals(data: Any) -> dict[str, Any]:
    """Copies of a pandas table's categorical columns, of which reading keeps only the values."""
    kinds = data.dtypes.items() if _is_a(data, "pandas", "DataFrame") else ()
    return {str(name): data[name].array.copy() for name, kind in kinds if _is_a(kind, "pandas", "CategoricalDtype")}


def _is_a(value: object, library: str, name: str) -> bool:
    """`isinstance` for a class of a library that may not be imported, or that another thread is still importing."""
    return isinstance(value, getattr(sys.modules.get(library), name, ()))


def _from_columns(columns: list[tuple[object, object]], request: ReadRequest) -> pa.Table:
    names = [str(name) for name, _ in columns]
    arrays = [as_array(values, f"column {name!r}", times=name in request.times) for name, values in columns]
    for name, array in zip(names, arrays, strict=True):
        if len(array) != len(arrays[0]):
            raise InputError(
                f"Columns must be equally long: {names[0]!r} has {len(arrays[0]):,} values, {name!r} {len(array):,}."
            )
    return pa.Table.from_arrays(arrays, names)


def apply_request(table: pa.Table, request: ReadRequest, where: str) -> pa.Table:
    """Rename and convert the columns of a typed table as the request asks. No other column is copied."""
    found = table.schema.names
    names = request.names(found, where)
    if names != found:
        table = table.rename_columns(names)
    for position, (name, kind) in enumerate(zip(names, table.schema.types, strict=True)):
        if request.conventions.options or kind.id not in _READY or (name in request.times and kind != TIMESTAMP):
            converted = _convert(table.column(position), name, request, f"{where}, column {name!r}")
            table = table.set_column(position, name, converted)
    return table


def _convert(values: pa.ChunkedArray, name: str, request: ReadRequest, where: str) -> pa.Array | pa.ChunkedArray:
    try:
        if request.types.get(name) == "text" and pa.types.is_decimal(values.type):
            values = values.cast(pa.string())  # with all its digits
        values = _without_null_values(plain(_storable(values, where)), request.null_values)
        if request.is_time(name) and values.type != TIMESTAMP:
            time_format = request.conventions.options.get("time_format")
            orders = request.conventions.date_orders
            times, order = parse_times(values, where, request.timezone, time_format, orders.get(name))
            if order:
                orders[name] = order
            return times
        if request.types.get(name) == "boolean":
            return booleans(contiguous(values.cast(pa.string())), declared=True)
        wanted = ARROW_TYPES.get(request.types.get(name, ""))
        return values if wanted is None else values.cast(wanted)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise InputError(f"In {where}: {error}. Give the column another of the types.") from error


def _without_null_values(values: pa.ChunkedArray, markers: list[str]) -> pa.Array | pa.ChunkedArray:
    """Make the markers null, in text and among numbers: -999 means in Parquet what it meant in CSV."""
    if not (is_text(values.type) or pa.types.is_integer(values.type) or pa.types.is_floating(values.type)):
        return values
    for marker in markers:
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):  # The marker is no number of this type.
            values = pc.if_else(pc.equal(values, pa.scalar(marker).cast(values.type)), None, values)
    return values


def common_schema(schemas: list[pa.Schema]) -> pa.Schema:
    """A schema for the rows of all these. Integers beside text, such as IDs too long for 64 bits, become text."""
    texts = {field.name: field for schema in schemas for field in schema if is_text(field.type)}
    widened = [[texts.get(one.name, one) if pa.types.is_integer(one.type) else one for one in each] for each in schemas]
    return pa.unify_schemas(list(map(pa.schema, widened)), promote_options="permissive")


def _storable(values: pa.ChunkedArray, where: str) -> pa.Array | pa.ChunkedArray:
    """The column in a type that can be sorted and written to Parquet. `where` names it in errors."""
    kind = values.type
    if pa.types.is_interval(kind):
        return _durations(values, where)
    if pa.types.is_run_end_encoded(kind):
        return _storable(pc.run_end_decode(values), where)
    if pa.types.is_nested(kind) and not _can_store(kind):
        raise InputError(f"In {where}: the type {kind} cannot be stored. Cast the column to text or leave it out.")
    return values


def _durations(intervals: pa.ChunkedArray, where: str) -> pa.Array:
    spans = intervals.to_pylist()
    if any(span and span.months for span in spans):
        raise InputError(f"In {where}: an interval of months or years has no fixed length. Give it in days.")
    lengths = [span and (span.days * DAY + span.nanoseconds) // 1000 for span in spans]
    try:
        return pa.array(lengths, pa.duration("us"))
    except OverflowError as error:
        raise InputError(f"In {where}: an interval is too long to store. Give it as a number of days.") from error


def _can_store(kind: pa.DataType) -> bool:
    if pa.types.is_union(kind) or pa.types.is_interval(kind) or pa.types.is_run_end_encoded(kind):
        return False
    empty_struct = pa.types.is_struct(kind) and not kind.num_fields
    return not empty_struct and all(_can_store(kind.field(position).type) for position in range(kind.num_fields))
