"""Reading data as people have it: tables in memory, files, and database queries."""

from collections.abc import Iterator, Sequence
from typing import Any, Unpack

import pyarrow as pa

from embedbank.errors import InputError
from embedbank.tables.reading.options import ReadOptions, Request
from embedbank.tables.reading.sources import format_of, is_url, source_files
from embedbank.tables.reading.typed import BATCH_ROWS, conform, from_memory, parquet_tables

__all__ = ["ReadOptions", "read", "read_batches", "source_files"]


def read(
    data: Any,
    *,
    ids: Sequence[str] = (),
    maybe_ids: Sequence[str] = (),
    times: Sequence[str] = (),
    timezone: str | None = None,
    **options: Unpack[ReadOptions],
) -> pa.Table:
    """All of `data` as one table.

    The columns in `ids` and `times` must exist. Times come back as timestamp[ns, UTC]. IDs in text files, those in
    `maybe_ids` too, come back as int64 if every one is a plain integer, else as text; other sources keep their types.
    """
    tables = list(_tables(data, Request(ids, maybe_ids, times, timezone, options), whole=True))
    return tables[0] if len(tables) == 1 else pa.concat_tables(tables)


def read_batches(
    data: Any,
    *,
    ids: Sequence[str] = (),
    maybe_ids: Sequence[str] = (),
    times: Sequence[str] = (),
    timezone: str | None = None,
    **options: Unpack[ReadOptions],
) -> Iterator[pa.Table]:
    """What `read` gives, in bounded memory: at least one table, and all with one schema."""
    for table in _tables(data, Request(ids, maybe_ids, times, timezone, options), whole=False):
        for start in range(0, max(len(table), 1), BATCH_ROWS):
            yield table.slice(start, BATCH_ROWS)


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
    elif all(format_of(path) == "parquet" for path in paths):
        yield from parquet_tables(paths, request, whole=whole)
    else:
        from embedbank.tables.reading.text import text_tables

        yield from text_tables(paths, request, whole=whole)
