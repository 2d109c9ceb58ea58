"""Reading users' Parquet files."""

from collections.abc import Generator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from embedbank.errors import InputError
from embedbank.tables.reading.files import LocalFile
from embedbank.tables.reading.options import ReadRequest
from embedbank.tables.reading.typed import BATCH_ROWS, apply_request, no_rows

Tables = Generator[pa.Table, None, None]


def parquet_tables(files: Sequence[LocalFile], request: ReadRequest, counts: list[int]) -> Tables:
    """The files' rows under one schema: file by file if they are wanted in memory, and otherwise in batches.

    Every file's row count is appended to `counts` before the first rows come.
    """
    try:
        schemas = []
        for file in files:
            with _open(file.path) as parquet:
                counts.append(parquet.metadata.num_rows)
                schemas.append(_prepared(no_rows(parquet.schema_arrow), file, request).schema)
        request.all_columns([(file.where, schema.names) for file, schema in zip(files, schemas, strict=True)])
        schema = pa.unify_schemas(schemas, promote_options="permissive")
        for file in files:
            with _open(file.path) as parquet:
                at_once = request.in_memory or parquet.metadata.num_rows <= BATCH_ROWS
                for part in [parquet.read()] if at_once else map(pa.table, parquet.iter_batches(BATCH_ROWS)):
                    table = _prepared(part, file, request)
                    yield table if len(files) == 1 else _in_schema(table, schema)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{file.where} cannot be read as Parquet: {error}") from error


def _open(path: Path) -> pq.ParquetFile:
    """Spark's INT96 times are read in microseconds, their own unit. In nanoseconds, 9999-12-31 would wrap to 1816."""
    return pq.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20, coerce_int96_timestamp_unit="us")


def _in_schema(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """One file's rows under the schema of all the files. A column that it lacks is null."""
    columns = [table[name] if name in table.schema.names else pa.nulls(len(table)) for name in schema.names]
    return pa.table(columns, schema.names).cast(schema)


def _prepared(table: pa.Table, file: LocalFile, request: ReadRequest) -> pa.Table:
    """Drop pandas' unnamed index, add the columns of folders such as `country=FR`, and apply the request."""
    if "__index_level_0__" in table.schema.names:
        table = table.drop_columns("__index_level_0__")
    for name, value in request.new_partitions(file.partitions, table.schema.names).items():
        table = table.append_column(name, pa.repeat(pa.scalar(value, pa.string()), len(table)))
    return apply_request(table.replace_schema_metadata(), request, file.where)
