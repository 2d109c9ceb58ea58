"""A model's parts as bytes: JSON and plain arrays in a safetensors file."""

import json
from typing import Any

import numpy as np
import pyarrow as pa
import safetensors.numpy

from embedbank.types import Array


def pack(document: Any, arrays: dict[str, Any]) -> bytes:
    """`arrays` may also hold bytes, which come back as arrays of uint8."""
    parts = {**arrays, "document": json.dumps(document).encode()}
    return safetensors.numpy.save(
        {
            name: np.ascontiguousarray(part) if isinstance(part, np.ndarray) else np.frombuffer(part, np.uint8)
            for name, part in parts.items()
        }
    )


def unpack(data: Any) -> tuple[Any, dict[str, Array]]:
    arrays = safetensors.numpy.load(bytes(data))
    return json.loads(arrays.pop("document").tobytes()), arrays


def table_bytes(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


def bytes_table(data: Any) -> pa.Table:
    return pa.ipc.open_stream(bytes(data)).read_all()
