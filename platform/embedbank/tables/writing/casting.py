"""Making incoming rows fit a table: their stored types and their hidden time columns."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from embedbank.errors import ConflictError, InputError, check_columns
from embedbank.tables.arrays import is_list, plain
from embedbank.tables.buffers import nullable
from embedbank.tables.definition import HIDDEN, Definition
from embedbank.tables.keys import TEXT, as_keys, cast_keys, contiguous
from embedbank.tables.time_units import TIMESTAMP
from embedbank.tables.times import as_timestamps, nanoseconds
from embedbank.tables.writing.digest import Digest


def _stored(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """The column in its stored type, which is the same whichever library the rows came from."""
    column = plain(column)
    kind = column.type
    if kind == pa.string():
        return column.cast(TEXT)
    if not is_list(kind):
        return column
    item = TEXT if kind.value_type == pa.string() else kind.value_type
    if pa.types.is_floating(item):
        sizes = pc.min_max(pc.list_value_length(column)).as_py()
        size = getattr(kind, "list_size", sizes["min"] if sizes["min"] == sizes["max"] else 0)
        if size:  # Lists of floats that are all equally long are vectors.
            return column.cast(pa.list_(pa.field("element", item), size))
    return column.cast(pa.large_list(pa.field("element", item)))


def with_stored_types(rows: pa.Table, definition: Definition) -> pa.Table:
    """Rows with their keys and times checked, and every column in its stored type."""
    check_columns(definition.keys + definition.given_times, rows.column_names, "the data")
    folded: dict[str, str] = {}
    columns = {}
    for name, column in zip(rows.column_names, rows.columns, strict=True):
        if name.startswith(HIDDEN) or not name:
            raise InputError(f"A column cannot be named {name!r}: empty names and {HIDDEN}* are reserved. Rename it.")
        if name.casefold() in folded:
            raise InputError(
                f"The columns {folded[name.casefold()]!r} and {name!r} differ in letter case at most, "
                "so Feast and DuckDB cannot tell them apart. Rename one."
            )
        folded[name.casefold()] = name
        if name in definition.given_times:
            columns[name] = as_timestamps(column, column=name, timezone=definition.timezone)
        else:
            columns[name] = as_keys(column, name) if name in definition.keys else _stored(column)
    return pa.table(columns)


def _cast_exactly(column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray | None:
    """The column as `kind`, if that loses nothing and turns no text into numbers."""
    if column.null_count == len(column):
        return pa.chunked_array([pa.nulls(len(column), kind)])
    numbers = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    related = (
        all(any(check(one) for check in numbers) for one in (column.type, kind))
        or (pa.types.is_integer(column.type) and kind == TEXT)
        or (is_list(column.type) and is_list(kind))
        or (column.type.id == kind.id and getattr(column.type, "tz", None) == getattr(kind, "tz", None))
    )
    try:
        cast = column.cast(kind) if related else None
        if cast is None or _digest(cast.cast(column.type)) == _digest(column):
            return cast
        return cast if _same_digits(cast, column) else None
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError):
        return None


def _same_digits(narrow: pa.ChunkedArray, wide: pa.ChunkedArray) -> bool:
    """Whether float32 values print as the doubles do, as happens when they come back from a text file."""
    if is_list(narrow.type):
        return _same_digits(pc.list_flatten(narrow), pc.list_flatten(wide))
    floats = (narrow.type, wide.type) == (pa.float32(), pa.float64())
    return floats and bool(narrow.cast(TEXT).cast(pa.float64()).equals(wide))


def cast_to_schema(rows: pa.Table, schema: pa.Schema, definition: Definition, name: str) -> pa.Table:
    """Cast rows to the schema of the table `name`, or raise a `ConflictError` that names every difference."""
    if rows.schema == schema:
        return rows
    differences = [f"column {column!r} is missing" for column in schema.names if column not in rows.column_names]
    differences += [f"column {column!r} is new" for column in rows.column_names if column not in schema.names]
    columns = {}
    for field in schema:
        if field.name not in rows.column_names:
            continue
        column = cast = rows[field.name]
        if field.name in definition.keys:
            keys = cast_keys(contiguous(column), field.type)
            cast = keys if keys.null_count == column.null_count else None
        elif column.type != field.type:
            cast = _cast_exactly(column, field.type)
        if cast is None:
            differences.append(f"column {field.name!r} is {_spell(column.type)}, not {_spell(field.type)}")
        columns[field.name] = cast
    if differences:
        raise ConflictError(
            f"These rows do not fit table {name!r}: {'; '.join(differences)}. "
            "Make them match, or give all the rows with mode='replace'."
        )
    return pa.table(columns)


def with_new_types(schema: pa.Schema, new: pa.Schema) -> pa.Schema:
    """A table's schema, where columns that have had no value, and so no type, take their type in `new`."""
    untyped = {field.name for field in schema if field.type == pa.null()} & set(new.names)
    return pa.schema(new.field(field.name) if field.name in untyped else field for field in schema)


def _spell(kind: pa.DataType) -> str:
    return "text" if kind == TEXT else str(kind)


def with_hidden_times(rows: pa.Table, definition: Definition) -> pa.Table:
    """Typed rows with the time columns that segments store. Every row must have a time at which it is known."""
    if definition.time is None:
        return rows.append_column(definition.time_column, nullable(np.zeros(len(rows), np.int64)).view(TIMESTAMP))
    times = nanoseconds(rows[definition.time], column=definition.time)
    if definition.delay:
        if len(times) and int(times.max()) + definition.delay >= 2**63:
            raise InputError(f"Column {definition.time!r} plus the delay passes the year 2262, the last one supported.")
        delayed = nullable(times + definition.delay).view(TIMESTAMP)
        if definition.known_at is None:
            return rows.append_column(definition.known_column, delayed)
        filled = pc.coalesce(rows[definition.known_at], delayed)
        return rows.set_column(rows.column_names.index(definition.known_at), definition.known_at, filled)
    count = rows[definition.known_at].null_count if definition.known_at else 0
    if count:
        raise InputError(
            f"Column {definition.known_at!r} is empty in {count:,} of the rows, so nothing says when they were known. "
            "Fill it in, or give a delay: such rows are then known that long after their time."
        )
    return rows


def _digest(column: pa.ChunkedArray) -> str:
    digest = Digest()
    digest.update(pa.table({"": column}))
    return digest.hex()
