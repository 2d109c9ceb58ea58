"""Making incoming rows fit a table: their stored types and their hidden time columns."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from embedbank.aliases import Int64s
from embedbank.errors import ConflictError, InputError
from embedbank.tables.arrays import is_list, plain
from embedbank.tables.buffers import nullable
from embedbank.tables.definition import CORRECTED, HIDDEN, KNOWN, Definition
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
    _check_names(rows.column_names)
    columns = {}
    for name, column in zip(rows.column_names, rows.columns, strict=True):
        if name in definition.given_times:
            columns[name] = as_timestamps(column, column=name, timezone=definition.timezone)
        else:
            columns[name] = as_keys(column, name) if name in definition.id_columns else _stored(column)
    return pa.table(columns)


def _check_names(names: Iterable[str]) -> None:
    folded: dict[str, str] = {}
    for name in names:
        if name.startswith(HIDDEN) or not name:
            raise InputError(f"A column cannot be named {name!r}: empty names and {HIDDEN}* are reserved. Rename it.")
        if name.casefold() in folded:
            raise InputError(
                f"The columns {folded[name.casefold()]!r} and {name!r} differ in letter case at most, "
                "so Feast and DuckDB cannot tell them apart. Rename one."
            )
        folded[name.casefold()] = name


def check_ids(rows: pa.Table, definition: Definition) -> None:
    """Refuse rows that lack a part of their ID."""
    for name in definition.unique:
        if count := rows[name].null_count:
            raise InputError(
                f"Column {name!r} is empty in {count:,} of the rows, but unique= names it as their ID. "
                "Fill it in, or drop those rows."
            )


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


def cast_to_schema(rows: pa.Table, schema: pa.Schema, definition: Definition, name: str) -> tuple[pa.Table, pa.Schema]:
    """Cast rows to the types of the table `name`, and return them with the schema that the table then needs.

    That has their new columns, a type for columns that had no value yet, and wider types where integers do not do.
    A `ConflictError` names every column that does not fit.
    """
    types = dict(zip(schema.names, schema.types, strict=True))
    differences = []
    columns = {}
    for column, values in zip(rows.column_names, rows.columns, strict=True):
        kind = types.get(column, pa.null())
        if kind in (values.type, pa.null()):
            cast = values
        elif column in definition.id_columns:
            keys = cast_keys(contiguous(values), kind)
            cast = keys if keys.null_count == values.null_count else None
        elif (cast := _cast_exactly(values, kind)) is None and pa.types.is_integer(kind):
            cast = _cast_exactly(values, pa.float64() if pa.types.is_floating(values.type) else pa.int64())
        if cast is None:
            differences.append(f"column {column!r} is {_spell(values.type)}, not {_spell(kind)}")
        else:
            columns[column] = cast
            types[column] = cast.type
    if differences:
        raise ConflictError(
            f"These rows do not fit table {name!r}: {'; '.join(differences)}. "
            "Make them match, or give all the rows with mode='replace'."
        )
    _check_names(types)
    return pa.table(columns), pa.schema(types)


def in_schema(rows: pa.Table, schema: pa.Schema) -> pa.Table:
    """Rows in a schema that has grown since they were cast, with nulls where they lack a column. Hidden ones stay."""
    columns = {}
    for field in schema:
        values = rows[field.name] if field.name in rows.column_names else pa.nulls(len(rows))
        try:
            columns[field.name] = values if values.type == field.type else values.cast(field.type)
        except pa.ArrowInvalid as error:
            raise ConflictError(
                f"The new rows would turn column {field.name!r} into {field.type}, which cannot hold its earlier "
                f"values exactly. {error}."
            ) from error
    return pa.table(columns | {name: rows[name] for name in rows.column_names if name.startswith(HIDDEN)})


def describe_changes(old: pa.Schema, new: pa.Schema) -> list[str]:
    """A sentence for the columns that are new, and one for each that was widened."""
    changes = []
    if added := [repr(name) for name in new.names if name not in old.names]:
        changes.append(f"New, and empty in the earlier rows: {', '.join(added)}.")
    for field in old:
        if field.type not in (kind := new.field(field.name).type, pa.null()):
            changes.append(f"Column {field.name!r} was widened from {field.type} to {kind}.")
    return changes


def _spell(kind: pa.DataType) -> str:
    return "text" if kind == TEXT else str(kind)


def with_hidden_times(rows: pa.Table, definition: Definition, earliest: Int64s) -> pa.Table:
    """Typed rows with the time columns that segments store. A row that joins others is not known before `earliest`."""
    if definition.time is None:
        return rows.append_column(definition.time_column, nullable(np.zeros(len(rows), np.int64)).view(TIMESTAMP))
    known = _known(rows, definition)
    if definition.join:
        known = nullable(np.maximum(nanoseconds(known, column=KNOWN), earliest)).view(TIMESTAMP)
    if definition.known_column == KNOWN:
        rows = rows.append_column(KNOWN, known)
    elif definition.known_at:
        rows = rows.set_column(rows.column_names.index(definition.known_at), definition.known_at, known)
    if definition.unique:
        check_ids(rows, definition)
        rows = rows.append_column(CORRECTED, pa.nulls(len(rows), TIMESTAMP))
    return rows


def _known(rows: pa.Table, definition: Definition) -> pa.Array | pa.ChunkedArray:
    """When each row is known, by its `known_at` or else its time and the delay. Every row must have such a time."""
    times = nanoseconds(rows[definition.time], column=definition.time_column)
    if definition.delay:
        if len(times) and int(times.max()) + definition.delay >= 2**63:
            raise InputError(f"Column {definition.time!r} plus the delay passes the year 2262, the last one supported.")
        delayed = nullable(times + definition.delay).view(TIMESTAMP)
        return pc.coalesce(rows[definition.known_at], delayed) if definition.known_at else delayed
    known = rows[definition.known_at or definition.time]
    if known.null_count:
        raise InputError(
            f"Column {definition.known_at!r} is empty in {known.null_count:,} of the rows, so nothing says when they "
            "were known. Fill it in, or give a delay: such rows are then known that long after their time."
        )
    return known


def _digest(column: pa.ChunkedArray) -> str:
    digest = Digest()
    digest.update(pa.table({"": column}))
    return digest.hex()
