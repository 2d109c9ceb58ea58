"""Between NumPy and Arrow by sharing buffers.

Arrow's own `array`, `scalar` and `to_numpy` import pandas, which would be a third of the time of a short command.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

_arrow_type = functools.cache(pa.from_numpy_dtype)


def frozen(array: NDArray[Any]) -> NDArray[Any]:
    """A read-only view, as mapped arrays are. Kernels are compiled anew for each mix of writable arguments."""
    view = np.ascontiguousarray(array).view()
    view.setflags(write=False)
    return view


def _bitmap(bits: NDArray[np.bool_]) -> pa.Buffer:
    return pa.py_buffer(np.packbits(bits, bitorder="little"))


def nullable(values: NDArray[Any], valid: NDArray[np.bool_] | None = None) -> pa.Array:
    """A contiguous array of numbers as an Arrow one, null where not `valid`."""
    bitmap = None if valid is None or np.count_nonzero(valid) == len(valid) else _bitmap(valid)
    return pa.Array.from_buffers(_arrow_type(values.dtype), len(values), [bitmap, pa.py_buffer(values)])


def flags(values: NDArray[np.bool_]) -> pa.Array:
    return pa.Array.from_buffers(pa.bool_(), len(values), [None, _bitmap(values)])


def to_numbers(values: pa.Array, dtype: DTypeLike) -> NDArray[Any]:
    """A view of an array's numbers, or of its times as integers. Those of nulls are arbitrary."""
    return np.frombuffer(values.buffers()[1] or b"", dtype, len(values), values.offset * np.dtype(dtype).itemsize)


def to_flags(values: pa.Array) -> NDArray[np.bool_]:
    """Booleans without nulls, such as those of `is_null`."""
    return to_numbers(values.cast(pa.uint8()), np.bool_)


def text_array(texts: Sequence[str] | NDArray[np.object_]) -> pa.Array:
    encoded = [text.encode() for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)])
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.large_string(), len(encoded), buffers)
