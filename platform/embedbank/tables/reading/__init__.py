"""Reading data as people have it: tables in memory, files, and database queries."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

import pyarrow as pa

from embedbank.errors import InputError, check_columns
from embedbank.tables.reading.conventions import Conventions
from embedbank.tables.reading.options import ReadOptions, Request
from embedbank.tables.reading.sources import distinct_files, format_of, is_url, source_files
from embedbank.tables.reading.typed import BATCH_ROWS, conform, from_memory, parquet_tables

__all__ = [
    "Conventions",
    "ReadOptions",
    "query_files",
    "read",
    "read_batches",
    "read_files",
    "read_request",
    "source_files",
]


def read(
    data: Any,
    *,
    ids: Sequence[str] = (),
    maybe_ids: Sequence[str] = (),
    times: Sequence[str] = (),
    timezone: str | None = None,
    like: pa.Schema | None = None,
    conventions: Conventions | None = None,
    **options: Unpack[ReadOptions],
) -> pa.Table:
    """All of `data` as one table.

    The columns in `ids` and `times` must exist. Times come back as timestamp[ns, UTC]. IDs in text files, those in
    `maybe_ids` too, come back as int64 if every one is a plain integer, else as text; other sources keep their types.
    `like` is the schema of earlier data that this goes with: its columns are spelled as there, and in text files its
    text columns stay text even if this file holds only digits. `conventions` say how that earlier data was read, and
    take in how this is. Files with equal content are read once.
    """
    request = Request(ids, maybe_ids, times, timezone, options, like, conventions=conventions or Conventions())
    tables = list(_tables(data, request, whole=True))
    return tables[0] if len(tables) == 1 else pa.concat_tables(tables)


def read_batches(
    data: Any,
    *,
    ids: Sequence[str] = (),
    maybe_ids: Sequence[str] = (),
    times: Sequence[str] = (),
    timezone: str | None = None,
    like: pa.Schema | None = None,
    conventions: Conventions | None = None,
    **options: Unpack[ReadOptions],
) -> Iterator[pa.Table]:
    """What `read` gives, in bounded memory: at least one table, and all with one schema."""
    request = Request(ids, maybe_ids, times, timezone, options, like, conventions=conventions or Conventions())
    return read_request(data, request)


def read_request(data: Any, request: Request) -> Iterator[pa.Table]:
    """`read_batches` with its options checked already."""
    return _in_batches(_tables(data, request, whole=False))


def read_files(paths: list[Path], request: Request, counts: list[int]) -> Iterator[pa.Table]:
    """`read_batches` of exactly these files. `counts` gets each file's number of rows before any of them comes."""
    return _in_batches(_file_tables(paths, request, counts, whole=False))


def _in_batches(tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
    for table in tables:
        for start in range(0, max(len(table), 1), BATCH_ROWS):
            yield table.slice(start, BATCH_ROWS)


def query_files(
    sql: str, sources: Mapping[str, Any], *, timezone: str | None = None, **options: Unpack[ReadOptions]
) -> pa.Table:
    """The result of one DuckDB SELECT over `sources`, each of which is read as `read` would and named by its key.

    The query sees those tables and nothing else: no other file, and no network.
    """
    from embedbank.tables.reading.database import select

    types = options.pop("types", None) or {}
    tables = {}
    for name, data in sources.items():
        request = Request((), (), (), timezone, {**options, "types": types}, types_optional=True)
        tables[name] = pa.concat_tables(_tables(data, request, whole=True))
    check_columns(types, [column for table in tables.values() for column in table.column_names], "the sources")
    return conform(select(sql, tables), Request((), (), (), None, {}), "the query's result")


def _tables(data: Any, request: Request, *, whole: bool) -> Iterator[pa.Table]:
    if is_url(data):
        from embedbank.tables.reading.database import query_tables

        yield from query_tables(data, request, whole=whole)
    elif request.options.get("query"):
        raise InputError("query needs a SQLAlchemy URL as the data, such as 'sqlite:///shop.db'.")
    elif isinstance(data, pa.RecordBatchReader):
        yield conform(data.schema.empty_table(), request, "the data")
        yield from (conform(pa.Table.from_batches([batch]), request, "the data") for batch in data)
    elif not (paths := source_files(data)):
        yield conform(from_memory(data, request), request, "the data")
    else:
        yield from _file_tables(distinct_files(paths), request, [], whole=whole)


def _file_tables(paths: list[Path], request: Request, counts: list[int], *, whole: bool) -> Iterator[pa.Table]:
    if all(format_of(path) == "parquet" for path in paths):
        yield from parquet_tables(paths, request, counts, whole=whole)
    else:
        from embedbank.tables.reading.text import text_tables

        yield from text_tables(paths, request, counts, whole=whole)
