"""Data whose columns have types already: tables in memory, and Parquet."""

import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa

from embedbank.errors import InputError
from embedbank.tables.arrays import as_array, is_text, plain
from embedbank.tables.keys import whole as contiguous
from embedbank.tables.rare_types import storable
from embedbank.tables.reading.options import Request
from embedbank.tables.reading.sources import partitions
from embedbank.tables.times import TIMESTAMP

ARROW_TYPES = {"text": pa.string(), "integer": pa.int64(), "float": pa.float64(), "boolean": pa.bool_()}
BATCH_ROWS = 1 << 20
_FEW_CELLS = 1 << 20
_SPARSEST = 100  # Rows that are dicts may make this many cells for each value in them.
_READY = {kind.id for kind in (*ARROW_TYPES.values(), pa.large_string(), pa.int32(), pa.float32(), TIMESTAMP)}


def from_memory(data: Any, request: Request) -> pa.Table:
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
    if _is_a(data, "polars", "LazyFrame"):
        return data.collect().to_arrow()
    if _is_a(data, "polars", "DataFrame"):
        return data.to_arrow()
    if hasattr(data, "__arrow_c_stream__") and not hasattr(data, "dtype"):
        return pa.table(data)
    raise InputError(
        "Data must be a path, a pandas, Polars or Arrow table, a dict of columns or a list of dicts; "
        f"got {type(data).__name__}."
    )


def categoricals(data: Any) -> dict[str, Any]:
    """Copies of a pandas table's categorical columns, of which reading keeps only the values."""
    kinds = data.dtypes.items() if _is_a(data, "pandas", "DataFrame") else ()
    return {str(name): data[name].array.copy() for name, kind in kinds if _is_a(kind, "pandas", "CategoricalDtype")}


def _is_a(value: Any, library: str, name: str) -> bool:
    """Without importing the library, which another thread may be halfway through importing."""
    return isinstance(value, getattr(sys.modules.get(library), name, ()))


def _from_columns(columns: list[tuple[Any, Any]], request: Request) -> pa.Table:
    names = [str(name) for name, _ in columns]
    arrays = [as_array(values, f"column {name!r}", times=name in request.times) for name, values in columns]
    for name, array in zip(names, arrays, strict=True):
        if len(array) != len(arrays[0]):
            raise InputError(
                f"Columns must be equally long: {names[0]!r} has {len(arrays[0]):,} values, {name!r} {len(array):,}."
            )
    return pa.Table.from_arrays(arrays, names)


def conform(table: pa.Table, request: Request, holder: str) -> pa.Table:
    """Apply the request to a typed table. Columns that need no change are not touched."""
    found = table.schema.names
    names = request.names(found, holder)
    if names != found:
        table = table.rename_columns(names)
    for position, (name, kind) in enumerate(zip(names, table.schema.types, strict=True)):
        if request.conventions.options or kind.id not in _READY or (name in request.times and kind != TIMESTAMP):
            values = table.column(position)
            converted = _convert(values, name, request, f"{holder}, column {name!r}")
            if converted is not values:
                table = table.set_column(position, name, converted)
    return table


def _convert(values: pa.ChunkedArray, name: str, request: Request, where: str) -> pa.Array | pa.ChunkedArray:
    try:
        values = plain(storable(values, where))
        if request.null_values and is_text(values.type):
            import pyarrow.compute as pc

            values = pc.if_else(pc.is_in(values, pa.array(request.null_values)), None, values)
        if request.is_time(name) and values.type != TIMESTAMP:
            from embedbank.tables.time_parsing import parse_in_order

            time_format = request.conventions.options.get("time_format")
            orders = request.conventions.date_orders
            times, order = parse_in_order(values, where, request.timezone, time_format, orders.get(name))
            if order:
                orders[name] = order
            return times
        if request.types.get(name) == "boolean" and is_text(values.type):
            from embedbank.tables.reading.values import booleans

            return booleans(contiguous(values.cast(pa.string())), declared=True)
        wanted = ARROW_TYPES.get(request.types.get(name, ""))
        return values if wanted is None else values.cast(wanted)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise InputError(f"In {where}: {error}. Give the column another of the types.") from error


def parquet_tables(paths: list[Path], request: Request, counts: list[int], *, whole: bool) -> Iterator[pa.Table]:
    """The files' rows under one schema, file by file if `whole`, else in batches. `counts` gets each one's rows."""
    import pyarrow.parquet as pq

    path = paths[0]
    try:
        schemas = []
        for path in paths if len(paths) > 1 else []:
            schemas.append(_prepared(pq.read_schema(path).empty_table(), path, request).schema)
            check_same_columns(schemas[0].names, schemas[-1].names, str(paths[0]), str(path))
        schema = pa.unify_schemas(schemas, promote_options="permissive") if schemas else None
        for path in paths:
            with pq.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20) as file:
                counts.append(file.metadata.num_rows)
                small = whole or file.metadata.num_rows <= BATCH_ROWS
                for part in [file.read()] if small else file.iter_batches(BATCH_ROWS):
                    table = _prepared(part if small else pa.Table.from_batches([part]), path, request)
                    yield table if schema is None else table.select(schema.names).cast(schema)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} cannot be read as Parquet: {error}") from error


def parquet_rows(path: Path) -> int:
    import pyarrow.parquet as pq

    try:
        return pq.read_metadata(path).num_rows
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} cannot be read as Parquet: {error}") from error


def _prepared(table: pa.Table, path: Path, request: Request) -> pa.Table:
    """Without pandas' unnamed index, and with the columns that folders such as `country=FR` stand for."""
    if "__index_level_0__" in table.schema.names:
        table = table.drop_columns("__index_level_0__")
    for name, value in partitions(path):
        if name not in table.schema.names:
            from urllib.parse import unquote

            text = None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
            table = table.append_column(name, pa.repeat(pa.scalar(text, pa.string()), len(table)))
    return conform(table.replace_schema_metadata(), request, str(path))


def check_same_columns(first: list[str], other: list[str], first_holder: str, holder: str) -> None:
    """Files that are read together must agree on their columns, in any order."""
    if difference := sorted(set(first) ^ set(other)):
        raise InputError(
            f"{holder} and {first_holder} have different columns: only one has {', '.join(map(repr, difference))}. "
            "Read them separately, or give them the same columns."
        )
