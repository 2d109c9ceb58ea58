"""Reading data as people have it: tables in memory, files, and database queries.

`sources` finds the files. `read` picks the reader: `typed` for tables in memory, `parquet_files`, `delta`, `database`,
or `text/` for the other files. A new option goes in `options.ReadOptions`, and a new file ending in `formats.FORMATS`.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Unpack

import pyarrow as pa

from embedbank.aliases import Data
from embedbank.errors import InputError, check_columns
from embedbank.tables.reading.conventions import Conventions
from embedbank.tables.reading.database import query_tables, select
from embedbank.tables.reading.delta import delta_tables
from embedbank.tables.reading.files import DataFile, distinct_files, local_files
from embedbank.tables.reading.formats import format_of
from embedbank.tables.reading.options import ReadOptions, ReadRequest
from embedbank.tables.reading.parquet_files import parquet_tables
from embedbank.tables.reading.sources import data_files, is_database_url
from embedbank.tables.reading.text.converting import text_tables
from embedbank.tables.reading.typed import BATCH_ROWS, apply_request, from_memory

__all__ = [
    "DataFile",
    "ReadOptions",
    "data_files",
    "query_files",
    "read",
    "read_batches",
    "read_files",
    "read_tables",
]


def read(
    data: Data,
    *,
    ids: Sequence[str] = (),
    maybe_ids: Sequence[str] = (),
    times: Sequence[str] = (),
    timezone: str | None = None,
    like: pa.Schema | None = None,
    conventions: Conventions | None = None,
    union: bool = False,
    **options: Unpack[ReadOptions],
) -> pa.Table:
    """Read all of `data` into one table. Files with equal content are read once.

    Args:
        data: A path, a glob, a folder, their s3:// or gs:// URL, a list of those, a database URL, or a table in memory.
        ids: Columns that must exist. In text files they become int64 if every value is a plain integer, and
            otherwise text. Other sources keep their types.
        maybe_ids: Like `ids`, but they may be absent.
        times: Columns that must exist, and become timestamp[ns, UTC].
        timezone: The zone of times that name none. UTC by default.
        like: The schema of earlier data. Its column names are used, and its text columns stay text.
        conventions: How earlier data was read. What this data shows is added to it.
        union: Let files differ in their columns. One that a file lacks is null there.
        **options: See `ReadOptions`.

    Raises:
        InputError: The data cannot be read, or is ambiguous. The message names the column, the row and the value.
    """
    conventions = conventions or Conventions()
    request = ReadRequest(ids, maybe_ids, times, timezone, options, like, conventions, in_memory=True, union=union)
    tables = list(read_tables(data, request))
    return tables[0] if len(tables) == 1 else pa.concat_tables(tables)


def read_batches(
    data: Data,
    *,
    ids: Sequence[str] = (),
    times: Sequence[str] = (),
    timezone: str | None = None,
    **options: Unpack[ReadOptions],
) -> Iterator[pa.Table]:
    """Read like `read`, in bounded memory. There is at least one batch, and all have one schema."""
    tables = read_tables(data, ReadRequest(ids, (), times, timezone, options))
    return (table.slice(start, BATCH_ROWS) for table in tables for start in range(0, max(len(table), 1), BATCH_ROWS))


def query_files(
    sql: str, sources: Mapping[str, Data], *, timezone: str | None = None, **options: Unpack[ReadOptions]
) -> pa.Table:
    """Run one DuckDB SELECT over `sources`, each of which is read as `read` would and named by its key.

    The query sees those tables and nothing else: no other file, and no network.
    """
    tables = {}
    for name, data in sources.items():
        request = ReadRequest(timezone=timezone, options=options, types_optional=True, in_memory=True)
        tables[name] = pa.concat_tables(read_tables(data, request))
    columns = [column for table in tables.values() for column in table.column_names]
    check_columns(options.get("types") or {}, columns, "the sources")
    return apply_request(select(sql, tables), ReadRequest(), "the query's result")


def read_tables(data: Data, request: ReadRequest) -> Iterator[pa.Table]:
    """Read `data` in the pieces that its source gives. There is at least one, and all have one schema."""
    if is_database_url(data):
        yield from query_tables(str(data), request)
    elif request.options.get("query"):
        raise InputError("query needs a SQLAlchemy URL as the data, such as 'sqlite:///shop.db'.")
    elif isinstance(data, pa.RecordBatchReader):
        yield apply_request(data.schema.empty_table(), request, "the data")
        yield from (apply_request(pa.Table.from_batches([batch]), request, "the data") for batch in data)
    elif files := data_files(data):
        yield from read_files(distinct_files(files), request, [])
    else:
        yield apply_request(from_memory(data, request), request, "the data")


def read_files(files: list[DataFile], request: ReadRequest, counts: list[int]) -> Iterator[pa.Table]:
    """Read exactly these files. Each file's row count is appended to `counts` before its rows come."""
    if delta := next((file for file in files if file.version is not None), None):
        if len(files) > 1:
            raise InputError(f"{delta.location} is a Delta table, and cannot be read together with other files.")
        yield from delta_tables(delta, request, counts)
        return
    request.several = len(files) > 1
    with local_files(files) as local:
        reader = parquet_tables if all(format_of(file.path) == "parquet" for file in local) else text_tables
        yield from reader(local, request, counts)
