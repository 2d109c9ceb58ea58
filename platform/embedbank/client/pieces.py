"""Posting a table as Arrow, in pieces that the server takes."""

from collections.abc import Iterator
from math import ceil

import pyarrow as pa

from embedbank.client.connection import ARROW, Connection, ServerError, read_table
from embedbank.kernels import ahead

_AT_ONCE = 2
"""The server works on one piece while it sends the other. It joins no more at a time for one team."""
_FRAMING = 1.02
"""The size of an Arrow stream, as a multiple of its columns' bytes."""


def post_in_pieces(
    connection: Connection, path: str, rows: pa.Table, fields: str | bytes, *, max_rows: int, max_bytes: int
) -> list[pa.Table]:
    """Post the rows, and return the reply to each piece in order. `fields` is the rest of the request, as JSON."""

    def post(piece: pa.Table) -> list[pa.Table]:
        """A piece is halved if its rows are unusually large, or if a proxy takes less than the server."""
        body = _to_stream(piece)
        try:
            if len(body) <= max_bytes or len(piece) < 2:
                return [read_table(connection.send(path, body, ARROW))]
        except ServerError as error:
            if error.status != 413 or len(piece) < 2:
                raise
        half = len(piece) // 2
        return [*post(piece.slice(0, half)), *post(piece.slice(half))]

    pieces = _cut(rows.replace_schema_metadata({"embedbank": fields}), max_rows, max_bytes)
    return [reply for replies in ahead(post, pieces, _AT_ONCE) for reply in replies]


def _cut(rows: pa.Table, max_rows: int, max_bytes: int) -> Iterator[pa.Table]:
    """Make as few even pieces as the server takes, since each reads its entities' events anew."""
    count = max(1, ceil(len(rows) / max_rows), ceil(_FRAMING * rows.nbytes / max_bytes))
    size = max(1, ceil(len(rows) / count))
    return (rows.slice(start, size) for start in range(0, max(1, len(rows)), size))


def _to_stream(rows: pa.Table) -> memoryview:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema) as writer:
        writer.write_table(rows)
    return memoryview(sink.getvalue())
