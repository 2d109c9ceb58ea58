"""Converting between NumPy and Arrow by sharing buffers.

Arrow's own `array`, `scalar` and `to_numpy` import pandas. That takes 0.23 s of CPU, which a short command
would wait for. `to_numpy` also turns integers with nulls into floats.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from embedbank.aliases import Array, Bools, Bytes


def frozen(array: Array) -> Array:
    """A read-only view, as mapped arrays are. Kernels are compiled anew for each mix of writable arguments."""
    view = np.ascontiguousarray(array).view()
    view.setflags(write=False)
    return view


def _bitmap(bits: Bools) -> pa.Buffer:
    return pa.py_buffer(np.packbits(bits, bitorder="little"))


def nullable(values: Array, valid: Bools | None = None) -> pa.Array:
    """A contiguous array of numbers as an Arrow one, null where not `valid`."""
    bitmap = None if valid is None or np.count_nonzero(valid) == len(valid) else _bitmap(valid)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [bitmap, pa.py_buffer(values)])


def flags(values: Bools) -> pa.Array:
    """NumPy booleans as an Arrow array."""
    return pa.Array.from_buffers(pa.bool_(), len(values), [None, _bitmap(values)])


def to_numbers(values: pa.Array, dtype: DTypeLike) -> Array:
    """A view of an array's numbers, or of its times as integers. Those of nulls are arbitrary."""
    return np.frombuffer(values.buffers()[1] or b"", dtype, len(values), values.offset * np.dtype(dtype).itemsize)


def to_flags(values: pa.Array) -> Bools:
    """Arrow booleans without nulls, such as those of `is_null`, as a NumPy array."""
    return to_numbers(values.cast(pa.uint8()), np.bool_)


def text_buffers(text: pa.Array) -> tuple[Array, Bytes]:
    """Views of where each value of a text array starts, with the end of the last, and of the bytes they point into."""
    _, offsets, data = text.buffers()
    width = 8 if text.type == pa.large_string() else 4
    return np.frombuffer(offsets, f"i{width}", len(text) + 1, text.offset * width), np.frombuffer(data or b"", np.uint8)


def text_array(texts: Sequence[str] | NDArray[np.object_]) -> pa.Array:
    """Python strings, none of them None, as a large_string array."""
    encoded = [text.encode() for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)])
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.large_string(), len(encoded), buffers)
