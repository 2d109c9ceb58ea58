"""Reading Delta tables, through `deltalake`."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import pyarrow as pa

from embedbank.errors import InputError
from embedbank.storage import objects
from embedbank.tables.reading.files import DataFile
from embedbank.tables.reading.options import ReadRequest
from embedbank.tables.reading.spool import Spool
from embedbank.tables.reading.typed import apply_request, no_rows

# One partition keeps the rows in the same order from one read to the next.
_SCAN = {"datafusion.execution.target_partitions": "1", "datafusion.execution.batch_size": "65536"}


def delta_table(location: str) -> DataFile:
    """The table's present version."""
    with _opened(location, None) as table:
        created = table.metadata().created_time or 0
        return DataFile(location, 0, created * 10**6, table.version(), str(table.metadata().id))


def delta_tables(file: DataFile, request: ReadRequest, counts: list[int]) -> Iterator[pa.Table]:
    """The rows that are live in the table's version. Their count is appended to `counts` before they come."""
    with closing(Spool(in_memory=request.in_memory)) as spool:
        with _opened(file.location, file.version) as table:
            batches = pa.RecordBatchReader.from_stream(table.scan(session_config=_SCAN))
            spool.add(apply_request(no_rows(batches.schema), request, file.location))
            count = 0
            for batch in batches:
                spool.add(apply_request(pa.table(batch), request, file.location))
                count += len(batch)
        counts.append(count)
        yield from spool.drain()


@contextmanager
def _opened(location: str, version: int | None) -> Iterator[Any]:
    """Yield the `DeltaTable`, and turn its errors into `InputError`."""
    try:
        import deltalake
    except ModuleNotFoundError as error:
        raise InputError(f"{location} is a Delta table. To read it, add embedbank's 'delta' extra.") from error
    server = objects.endpoint("s3") if location.startswith("s3://") else None
    options = {"aws_endpoint_url": server, "aws_allow_http": str(server.startswith("http:"))} if server else None
    try:
        yield deltalake.DeltaTable(location, version=version, storage_options=options)
    except (deltalake.exceptions.DeltaError, pa.ArrowException, OSError) as error:
        raise InputError(f"{location} cannot be read as a Delta table: {error}") from error
