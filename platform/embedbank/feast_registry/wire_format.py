"""Encodes Arrow columns as Feast's protobuf `Value` messages and Redis keys, a whole column at a time.

This is written by hand because Feast builds one Python message for each value. With it, materializing 250,000 keys to
Redis took 1.31 s against Feast's 9.11 s for vectors, and 2.25 s against 18.5 s for 10 columns (measured on two cores
with simulated data). tests/feast/test_wire_format.py holds the output equal to Feast's.

A function that returns `pa.Array` gives a binary array with the bytes of one message, or part of one, for each row.
"""

import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from embedbank.aliases import Array, Int64s
from embedbank.errors import InputError
from embedbank.tables.arrays import is_list
from embedbank.tables.keys import contiguous

BYTES, STRING, INT32, INT64, DOUBLE, FLOAT, BOOL, TIME = range(1, 9)
LIST = 10
"""Feast's numbers for its types, which are also the field numbers in `Value`. Add `LIST` for a list of one."""

_STORED = {INT32: pa.int64(), INT64: pa.int64(), DOUBLE: pa.float64(), FLOAT: pa.float32(), BOOL: pa.int64()}
_DELIMITED = 2
_WIRE_TYPES = {BYTES: _DELIMITED, STRING: _DELIMITED, DOUBLE: 1, FLOAT: 5}
"""Protobuf's wire type of each Feast type. The others are varints, whose wire type is 0."""
_BINARY = pa.large_binary()


def _scalar_type(kind: pa.DataType) -> int | None:
    if pa.types.is_integer(kind):
        return INT32 if kind.bit_width < 32 or kind == pa.int32() else INT64
    if pa.types.is_floating(kind):
        return DOUBLE if kind == pa.float64() else FLOAT
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return TIME
    if kind in (pa.binary(), _BINARY):
        return BYTES
    return {pa.bool_(): BOOL, pa.string(): STRING, pa.large_string(): STRING}.get(kind)


def _native_type(kind: pa.DataType) -> int | None:
    """The Feast type of a scalar or a list of scalars. None for structs, maps and deeper lists."""
    if not is_list(kind):
        return _scalar_type(kind)
    element = _scalar_type(kind.value_type)
    return element and element + LIST


def feast_type(kind: pa.DataType) -> int:
    """The Feast type of a column. A column that has no native type is served online as JSON text."""
    return _native_type(kind) or STRING


def as_native(column: pa.Array) -> pa.Array:
    """The column in a type that Feast has. The HTTP route starts from this too, so the two give equal values."""
    if _native_type(column.type) is not None:
        return column
    texts = [None if value is None else json.dumps(value, default=str) for value in column.to_pylist()]
    return pa.array(texts, pa.large_string())


def whole_seconds(times: pa.Array) -> Int64s:
    """Times or dates of any year as Feast holds them. A null becomes the least int64, as in Feast."""
    return times.to_numpy(zero_copy_only=False).astype("datetime64[s]").view(np.int64)


def encode(column: pa.Array) -> pa.Array:
    """Each value as a `Value` message. A null is the empty message."""
    column = as_native(column)
    number = feast_type(column.type)
    if is_list(column.type):
        values = delimited(number, _list_bodies(column, number - LIST))
    else:
        values = join(_varint(number << 3 | _WIRE_TYPES.get(number, 0)), _scalars(column, number))
    return pc.if_else(column.is_valid(), values, pa.scalar(b"", _BINARY)) if column.null_count else values


def timestamps(nanoseconds: Int64s) -> pa.Array:
    """Each time as a `Timestamp` message."""
    seconds, rest = np.divmod(nanoseconds, 10**9)
    return join(b"\x08", varints(seconds), b"\x10", varints(rest))


def entity_keys(keys: dict[str, pa.Array], project: str) -> pa.Array:
    """The Redis key of each row, in version 3 of Feast's format: the key columns' names, their values, the project."""

    def word(number: int) -> bytes:
        return number.to_bytes(4, "little")

    parts: list[pa.Array | bytes] = [word(len(keys))]
    parts += [word(STRING) + word(len(name.encode())) + name.encode() for name in sorted(keys)]
    for name in sorted(keys):
        if keys[name].type == pa.int64():
            parts += [word(INT64) + word(8), _fixed(keys[name].to_numpy())]
        else:
            text = keys[name].cast(_BINARY)
            parts += [word(STRING), _fixed(_lengths(text).astype("<u4")), text]
    return join(*parts, project.encode())


def join(*parts: pa.Array | bytes) -> pa.Array:
    """Concatenate the parts row by row. A `bytes` part is the same in every row."""
    arrays = [pa.scalar(part, _BINARY) if isinstance(part, bytes) else part for part in (*parts, b"")]
    return pc.binary_join_element_wise(*arrays)  # The last argument is the separator.


def delimited(field: int, bodies: pa.Array) -> pa.Array:
    """Each body as the field of that number in a message."""
    return join(_varint(field << 3 | _DELIMITED), varints(_lengths(bodies)), bodies)


def contents(parts: pa.Array) -> bytes:
    """All the rows of a binary array, end to end."""
    offsets = _offsets(parts)
    return parts.buffers()[2][offsets[0] : offsets[-1]].to_pybytes()


def varints(numbers: Array) -> pa.Array:
    """Each number in seven-bit groups, lowest first, with the top bit set on all but the last."""
    unsigned = numbers.astype(np.int64).view(np.uint64)
    width = max(1, -(-int(unsigned.max(initial=0)).bit_length() // 7))
    shifted = unsigned[:, None] >> np.arange(0, 7 * width, 7, dtype=np.uint64)
    groups = (shifted & 0x7F).astype(np.uint8) | ((shifted > 0x7F).view(np.uint8) << 7)
    kept = shifted > 0
    kept[:, 0] = True
    return _binary(_starts(kept.sum(axis=1)), groups[kept])


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)


def _scalars(column: pa.Array, number: int) -> pa.Array:
    """The values as they follow their field's tag. Feast's lists have no nulls: those become NaN, 0 or empty."""
    if number in (BYTES, STRING):
        text = column.cast(_BINARY).fill_null(b"")
        return join(varints(_lengths(text)), text)
    if number == TIME:
        return varints(whole_seconds(column))
    if column.type == pa.uint64() and (largest := pc.max(column).as_py() or 0) >= 2**63:
        raise InputError(f"Feast's integers end at 2**63 - 1, so it cannot serve {largest}. Store that column as text.")
    stored = column.cast(_STORED[number])
    if number in (DOUBLE, FLOAT):
        return _fixed(stored.to_numpy(zero_copy_only=False))
    return varints(stored.fill_null(0).to_numpy())


def _list_bodies(column: pa.Array, number: int) -> pa.Array:
    """Each list as a message. Its one field is repeated for text and bytes, and packed for numbers."""
    starts = _starts(pc.list_value_length(column).fill_null(0).to_numpy())
    elements = _scalars(contiguous(column.flatten()), number)
    repeated = number in (BYTES, STRING)
    if repeated:
        elements = join(b"\x0a", elements)
    bodies = _binary(_offsets(elements)[starts], elements.buffers()[2])
    return bodies if repeated else delimited(1, bodies)


def _fixed(numbers: Array) -> pa.Array:
    """Each number's bytes as they are in memory."""
    return _binary(np.arange(len(numbers) + 1) * numbers.itemsize, np.ascontiguousarray(numbers))


def _binary(offsets: Int64s, data: Array | pa.Buffer) -> pa.Array:
    return pa.Array.from_buffers(_BINARY, len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)])


def _starts(lengths: Array) -> Int64s:
    return np.concatenate([[0], lengths]).cumsum(dtype=np.int64)


def _offsets(parts: pa.Array) -> Int64s:
    return np.frombuffer(parts.buffers()[1], np.int64, len(parts) + 1, 8 * parts.offset)


def _lengths(parts: pa.Array) -> Int64s:
    return np.diff(_offsets(parts))
