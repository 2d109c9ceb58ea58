"""Requests whose body is an Arrow stream: rows, with the request's other fields as JSON in the schema's metadata."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa
from pydantic import PrivateAttr

from embedbank.aliases import Json
from embedbank.errors import InputError
from embedbank.serving import limits
from embedbank.serving.replies import ARROW
from embedbank.serving.schemas.common import Strict
from embedbank.tables.arrays import is_list, is_text


class ArrowRequest(Strict):
    """A request that may come as Arrow, in which case the middleware leaves the body in `_stream`."""

    _stream: bytes | None = PrivateAttr(None)

    def attach(self, stream: bytes) -> None:
        self._stream = stream

    def arrow_rows(self) -> pa.Table | None:
        """Read and validate the rows, or return None for a JSON request. This is too slow for the event loop."""
        if self._stream is None:
            return None
        with _reading():
            reader = pa.ipc.open_stream(self._stream)
            _check_types(reader.schema)
            if any(map(_is_compressed, pa.ipc.MessageReader.open_stream(self._stream))):
                raise InputError("The Arrow stream is compressed. Send it uncompressed, so that its size is known.")
            rows = reader.read_all()
            rows.validate(full=True)
        return rows


def documented_body(rows: str) -> Json:
    """The `openapi_extra` of a route that takes Arrow. `rows` says what its rows are."""
    description = f"{rows}, with the other fields as JSON in the schema's metadata, under `embedbank`."
    body = {"type": "string", "format": "binary", "description": description}
    return {"requestBody": {"content": {ARROW: {"schema": body}}}}


def options_of(stream: bytes) -> bytes:
    """Return the JSON in the metadata of the stream's schema."""
    with _reading():
        schema = pa.ipc.open_stream(stream).schema
    options = (schema.metadata or {}).get(b"embedbank")
    if options is None:
        raise InputError(
            "An Arrow body needs the request's fields as JSON in its schema's metadata, under 'embedbank'."
        )
    return options


def _check_types(schema: pa.Schema) -> None:
    if len(schema) > limits.ARROW_COLUMNS:
        raise InputError(f"An Arrow body may have {limits.ARROW_COLUMNS:,} columns. Send only those that are read.")
    for field in schema:
        if not _is_plain(field.type):
            raise InputError(
                f"Column {field.name!r} holds {field.type}. Send only the columns that are read, as numbers, booleans, "
                "plain text, times, durations, or lists of numbers or text."
            )


def _is_plain(kind: pa.DataType) -> bool:
    """A dictionary, a view, or a list of nulls or booleans can be far larger than its bytes."""
    if is_list(kind):
        item = kind.value_type
        return pa.types.is_integer(item) or pa.types.is_floating(item) or is_text(item)
    return pa.types.is_primitive(kind) or pa.types.is_null(kind) or is_text(kind)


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
