"""Reading users' Parquet files."""

from collections.abc import Generator
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from embedbank.errors import InputError
from embedbank.tables.reading.options import ReadRequest
from embedbank.tables.reading.sources import check_same_columns, partitions
from embedbank.tables.reading.typed import BATCH_ROWS, apply_request

Tables = Generator[pa.Table, None, None]


def parquet_tables(paths: list[Path], request: ReadRequest, counts: list[int]) -> Tables:
    """The files' rows under one schema: file by file if they are wanted in memory, and otherwise in batches.

    Every file's row count is appended to `counts` before the first rows come.
    """
    try:
        schemas = []
        for path in paths:
            counts.append(pq.read_metadata(path).num_rows)
            schemas.append(_prepared(_no_rows(pq.read_schema(path)), path, request).schema)
            check_same_columns(schemas[0].names, schemas[-1].names, str(paths[0]), str(path))
        schema = pa.unify_schemas(schemas, promote_options="permissive")
        for path in paths:
            with pq.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20) as file:
                at_once = request.in_memory or file.metadata.num_rows <= BATCH_ROWS
                for part in [file.read()] if at_once else map(pa.table, file.iter_batches(BATCH_ROWS)):
                    table = _prepared(part, path, request)
                    yield table if len(paths) == 1 else table.select(schema.names).cast(schema)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} cannot be read as Parquet: {error}") from error


def _no_rows(schema: pa.Schema) -> pa.Table:
    """`Schema.empty_table` would import pandas."""
    return pa.table([pa.nulls(0, kind) for kind in schema.types], schema=schema)


def _prepared(table: pa.Table, path: Path, request: ReadRequest) -> pa.Table:
    """Drop pandas' unnamed index, add the columns of folders such as `country=FR`, and apply the request."""
    if "__index_level_0__" in table.schema.names:
        table = table.drop_columns("__index_level_0__")
    for name, value in partitions(path):
        if name not in table.schema.names:
            text = None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
            table = table.append_column(name, pa.repeat(pa.scalar(text, pa.string()), len(table)))
    return apply_request(table.replace_schema_metadata(), request, str(path))
