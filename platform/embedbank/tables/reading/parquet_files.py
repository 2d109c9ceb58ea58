"""Reading users' Parquet files."""

from collections.abc import Generator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from embedbank.errors import InputError
from embedbank.tables.arrays import is_text, plain
from embedbank.tables.reading.files import LocalFile
from embedbank.tables.reading.options import ReadRequest
from embedbank.tables.reading.typed import BATCH_ROWS, apply_request, common_schema, no_rows

Tables = Generator[pa.Table, None, None]

_INT64_DIGITS = 18  # Any number of this many digits fits.


def parquet_tables(files: Sequence[LocalFile], request: ReadRequest, counts: list[int]) -> Tables:
    """The files' rows under one schema: file by file if they are wanted in memory, and otherwise in batches.

    Every file's row count is appended to `counts` before the first rows come.
    """
    try:
        schemas = []
        units = []
        for file in files:
            units.append(int96_unit(file.path))
            with _open(file.path, units[-1]) as parquet:
                counts.append(parquet.metadata.num_rows)
                schemas.append(_prepared(_typed_like(parquet), file, request).schema)
        request.all_columns([(file.where, schema.names) for file, schema in zip(files, schemas, strict=True)])
        schema = common_schema(schemas)
        for file, unit in zip(files, units, strict=True):
            with _open(file.path, unit) as parquet:
                at_once = request.in_memory or parquet.metadata.num_rows <= BATCH_ROWS
                for part in [parquet.read()] if at_once else map(pa.table, parquet.iter_batches(BATCH_ROWS)):
                    table = _prepared(part, file, request)
                    yield table if table.schema == schema else _in_schema(table, schema)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{file.where} cannot be read as Parquet: {error}") from error


def _open(path: Path, unit: str) -> pq.ParquetFile:
    return pq.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20, coerce_int96_timestamp_unit=unit)


def int96_unit(path: Path) -> str:
    """The unit in which to read Spark's and Hive's INT96 times. In nanoseconds, 9999-12-31 would wrap to 1816.

    Microseconds hold any date, so nanoseconds are only for a file that uses them and has no date beyond their range.
    """
    with _open(path, "ns") as fine, _open(path, "us") as coarse:
        names = [column.path for column in fine.schema if column.physical_type == "INT96"]
        names = [name for name in names if name in fine.schema_arrow.names]
        needs_fine = False
        batches = [file.iter_batches(BATCH_ROWS, columns=names) for file in (fine, coarse) if names]
        for one, other in zip(*batches, strict=True):
            try:
                needs_fine |= not other.cast(one.schema).equals(one)
            except pa.ArrowInvalid:
                return "us"
    return "ns" if needs_fine else "us"


def _typed_like(parquet: pq.ParquetFile) -> pa.Table:
    """No rows, in the types that the file's rows will have. Whether long decimals fit 64 bits depends on the values."""
    table = no_rows(parquet.schema_arrow)
    for position, field in enumerate(table.schema):
        if pa.types.is_decimal(field.type) and field.type.scale == 0 and field.type.precision > _INT64_DIGITS:
            batches = parquet.iter_batches(BATCH_ROWS, columns=[field.name])
            if any(is_text(plain(batch[0]).type) for batch in batches):
                table = table.set_column(position, field.name, pa.nulls(0, pa.string()))
    return table


def _in_schema(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """One file's rows under the schema of all the files. A column that it lacks is null."""
    columns = [table[name] if name in table.schema.names else pa.nulls(len(table)) for name in schema.names]
    return pa.table(columns, schema.names).cast(schema)


def _prepared(table: pa.Table, file: LocalFile, request: ReadRequest) -> pa.Table:
    """Drop pandas' unnamed index, add the columns of folders such as `country=FR`, and apply the request."""
    levels = [name for name in table.schema.names if name.startswith("__index_level_")]
    table = table.drop_columns([name for name in levels if request.earlier_type(name) == pa.null()])
    for name, value in request.new_partitions(file.partitions, table.schema.names).items():
        table = table.append_column(name, pa.repeat(pa.scalar(value, pa.string()), len(table)))
    return apply_request(table.replace_schema_metadata(), request, file.where)
