"""Making incoming rows fit a table: their types, their times, and a digest of their content."""

from collections import defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from embedbank.errors import ConflictError, InputError, check_columns
from embedbank.tables.arrays import is_list, plain
from embedbank.tables.buffers import nullable, to_flags, to_numbers
from embedbank.tables.definition import HIDDEN, Definition
from embedbank.tables.keys import TEXT, as_keys, conform, whole
from embedbank.tables.times import TIMESTAMP, as_timestamps, nanoseconds


def _stored(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """One type for each kind of content, so that it does not matter which library the rows came from."""
    column = plain(column)
    if (kind := column.type) == pa.string():
        return column.cast(TEXT)
    if kind == pa.binary_view():
        return column.cast(pa.large_binary())
    if not is_list(kind):
        return column
    item = TEXT if kind.value_type == pa.string() else kind.value_type
    if pa.types.is_floating(item):
        sizes = pc.min_max(pc.list_value_length(column)).as_py()
        if size := getattr(kind, "list_size", sizes["min"] == sizes["max"] and sizes["min"]):
            return column.cast(pa.list_(pa.field("element", item), size))
    return column.cast(pa.large_list(pa.field("element", item)))


def typed(rows: pa.Table, definition: Definition) -> pa.Table:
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
    """Whether float32 values are written as these doubles are. So it is when they come back from a text file."""
    if is_list(narrow.type):
        return _same_digits(pc.list_flatten(narrow), pc.list_flatten(wide))
    floats = (narrow.type, wide.type) == (pa.float32(), pa.float64())
    return floats and bool(narrow.cast(TEXT).cast(pa.float64()).equals(wide))


def fitted(rows: pa.Table, schema: pa.Schema, definition: Definition, name: str) -> pa.Table:
    """Typed rows in the schema of the table `name`, or an error that names every difference."""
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
            keys = conform(whole(column), field.type)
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


def with_new_types(schema: pa.Schema, rows: pa.Table) -> pa.Schema:
    """A table's schema, where columns that have had no value, and so no type, take their type in `rows`."""
    untyped = {field.name for field in schema if field.type == pa.null()} & set(rows.column_names)
    return pa.schema(rows.field(field.name) if field.name in untyped else field for field in schema)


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
    if definition.known_at and (count := rows[definition.known_at].null_count):
        raise InputError(
            f"Column {definition.known_at!r} is empty in {count:,} of the rows, so nothing says when they were known. "
            "Fill it in, or give a delay: such rows are then known that long after their time."
        )
    return rows


class Digest:
    """A hash of rows that depends on their values and order, not on how they are cut up or laid out."""

    def __init__(self) -> None:
        self._streams: dict[tuple[str, ...], xxhash.xxh3_128] = defaultdict(xxhash.xxh3_128)
        self._types: dict[str, str] = {}
        self._filled: set[str] = set()

    def update(self, rows: pa.Table) -> None:
        for name, column in zip(rows.column_names, rows.columns, strict=True):
            self._types[name] = str(column.type)
            if column.null_count < len(column):
                self._filled.add(name)
            for chunk in column.chunks:
                if len(chunk):
                    self._update((name,), chunk)

    def hex(self, *, all_types: bool = True) -> str:
        """Without `all_types`, a column that holds only nulls counts as one that has no type."""
        types = {name: kind if all_types or name in self._filled else "null" for name, kind in self._types.items()}
        streams = self._streams | {typed: xxhash.xxh3_128() for typed in types.items()}
        parts = sorted((repr(path), stream.hexdigest()) for path, stream in streams.items())
        return xxhash.xxh3_128_hexdigest(repr(parts).encode())

    def _update(self, path: tuple[str, ...], values: pa.Array) -> None:
        self._streams[*path, "nulls"].update(to_flags(values.is_null()).data)
        values, kind = values.drop_null(), values.type
        stream = self._streams[*path, "values"]
        if not len(values):
            return
        if is_list(kind):
            stream.update(to_numbers(pc.list_value_length(values).cast(pa.int64()), np.int64).data)
            self._update((*path, "items"), values.flatten())
        elif kind == TEXT:
            offsets = np.frombuffer(values.buffers()[1], np.int64, len(values) + 1, values.offset * 8)
            self._streams[*path, "sizes"].update(np.diff(offsets).data)
            stream.update(values.buffers()[2][offsets[0] : offsets[-1]])
        elif pa.types.is_boolean(kind):
            stream.update(to_flags(values).data)
        elif pa.types.is_primitive(kind):
            stream.update(values.buffers()[1].slice(values.offset * kind.byte_width, len(values) * kind.byte_width))
        else:
            stream.update("".join(f"{value!r}\n" for value in values.to_pylist()).encode())


def _digest(column: pa.ChunkedArray) -> str:
    digest = Digest()
    digest.update(pa.table({"": column}))
    return digest.hex()
