"""Requests whose body is an Arrow stream: rows, with the request's other fields as JSON in the schema's metadata."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa
from pydantic import PrivateAttr

from embedbank.errors import InputError
from embedbank.serving.schemas.common import Strict
from embedbank.tables.arrays import is_list

_KEY_OR_TIME = (
    pa.types.is_integer,
    pa.types.is_floating,
    pa.types.is_boolean,
    pa.types.is_string,
    pa.types.is_large_string,
    pa.types.is_timestamp,
    pa.types.is_date,
)
"""The types that a body may hold, alone or in lists. A dictionary or a view can be far larger than its bytes."""


class ArrowRequest(Strict):
    """A request that may come as Arrow, in which case the middleware leaves the body in `_stream`."""

    _stream: bytearray | None = PrivateAttr(None)

    def attach(self, stream: bytearray) -> None:
        self._stream = stream

    def arrow_rows(self) -> pa.Table | None:
        """Read and validate the rows, or return None for a JSON request. This is too slow for the event loop."""
        if self._stream is None:
            return None
        with _reading():
            if any(map(_is_compressed, pa.ipc.MessageReader.open_stream(self._stream))):
                raise InputError("The Arrow stream is compressed. Send it uncompressed, so that its size is known.")
            rows = pa.ipc.open_stream(self._stream).read_all()
            rows.validate(full=True)
        return rows


def options_of(stream: bytearray) -> bytes:
    """Check the stream's schema, and return the JSON in its metadata."""
    with _reading():
        schema = pa.ipc.open_stream(stream).schema
        for field in schema:
            kind = field.type.value_type if is_list(field.type) else field.type
            if not any(test(kind) for test in _KEY_OR_TIME):
                raise InputError(
                    f"Column {field.name!r} holds {field.type}. Send only the columns that the features read, as "
                    "numbers, booleans, plain text, times, or lists of those."
                )
    options = (schema.metadata or {}).get(b"embedbank")
    if options is None:
        raise InputError(
            "An Arrow body needs the request's fields as JSON in its schema's metadata, under 'embedbank'."
        )
    return options


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise InputError(f"The body is not a whole Arrow stream: {error}.") from error


def _is_compressed(message: pa.Message) -> bool:
    """Arrow's reader would decompress a batch to any size, and has no call that says so first.

    The format's Message.fbs gives the positions: `header` is field 2 of a message, and `compression` field 3 of that.
    """
    if message.type != "record batch":
        return False
    flat = message.metadata.to_pybytes()
    header = _field(flat, _follow(flat, 0), 2)
    return header is not None and _field(flat, _follow(flat, header), 3) is not None


def _follow(flat: bytes, position: int) -> int:
    """Return the position of the FlatBuffers table to which the offset at `position` points."""
    return position + struct.unpack_from("<I", flat, position)[0]


def _field(flat: bytes, table: int, number: int) -> int | None:
    """Return the position of a field of a FlatBuffers table, or None if the field is not set."""
    vtable = table - struct.unpack_from("<i", flat, table)[0]
    slot = 4 + 2 * number
    (size,) = struct.unpack_from("<H", flat, vtable)
    offset = struct.unpack_from("<H", flat, vtable + slot)[0] if slot < size else 0
    return table + offset if offset else None
