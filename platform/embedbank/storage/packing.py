"""A model's parts as bytes: JSON and plain arrays in a safetensors file."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import safetensors.numpy

from embedbank.aliases import Array


def pack(document: object, arrays: Mapping[str, Array | bytes | bytearray]) -> bytes:
    """Serialize a JSON document and named arrays. A value of bytes comes back as an array of uint8."""
    parts = {**arrays, "document": json.dumps(document).encode()}
    return safetensors.numpy.save(
        {
            name: np.ascontiguousarray(part) if isinstance(part, np.ndarray) else np.frombuffer(part, np.uint8)
            for name, part in parts.items()
        }
    )


def unpack(data: bytes | Array) -> tuple[Any, dict[str, Array]]:
    """Return the document and the arrays that `pack` wrote."""
    arrays = safetensors.numpy.load(bytes(data))
    return json.loads(arrays.pop("document").tobytes()), arrays


def pack_table(table: pa.Table) -> bytes:
    """Serialize a table as compressed Arrow IPC."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


def unpack_table(data: bytes | Array) -> pa.Table:
    """Read the table that `pack_table` wrote."""
    return pa.ipc.open_stream(bytes(data)).read_all()
