"""Telling what an Arrow column holds, and converting it to numbers or to categories."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from embedbank.embeddings.versions import to_matrix
from embedbank.errors import InputError
from embedbank.tables.arrays import is_list, is_text, plain
from embedbank.tables.definition import is_vector
from embedbank.tables.keys import INTEGER, TEXT, contiguous

_FROM_JOINS = {pa.float64().id, pa.int64().id}
_TICKS_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


def decoded(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """The column as one array, neither chunked nor dictionary-encoded."""
    return contiguous(plain(column))


def by_name(table: pa.Table) -> dict[str, pa.ChunkedArray]:
    """A table's columns as a dict."""
    return dict(zip(table.column_names, table.columns, strict=True))


def is_moment(kind: pa.DataType) -> bool:
    """Whether the type is a timestamp or a date."""
    return bool(pa.types.is_timestamp(kind) or pa.types.is_date(kind))


def is_numeric(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def is_id_list(kind: pa.DataType) -> bool:
    """Whether each row holds a list of IDs. A list of fixed length that holds floats is a vector instead."""
    return is_list(kind) and not is_vector(kind)


def is_quantity(kind: pa.DataType) -> bool:
    """Whether a model should take the column as numbers, not as categories."""
    return bool(is_numeric(kind) or is_vector(kind) or pa.types.is_boolean(kind) or pa.types.is_temporal(kind))


def numbers(column: pa.Array | pa.ChunkedArray, name: str) -> NDArray[np.float64]:
    """A column as float64, with NaN for nulls and blank text, and times and durations in seconds."""
    if isinstance(column, pa.Array) and column.type.id in _FROM_JOINS:  # A one-row prediction converts a hundred.
        return np.asarray(column.to_numpy(zero_copy_only=False), np.float64)
    values = decoded(column)
    if pa.types.is_date(values.type):
        values = values.cast(pa.timestamp("s"))
    if pa.types.is_temporal(values.type):
        ticks = values.view(pa.int64() if values.type.bit_width == 64 else pa.int32())
        return numbers(ticks, name) / _TICKS_PER_SECOND[values.type.unit]
    if is_text(values.type):
        trimmed = pc.utf8_trim_whitespace(values)
        values = pc.if_else(pc.equal(trimmed, ""), None, trimmed)
    try:
        return np.asarray(values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise InputError(f"Column {name!r} must hold numbers: {error}. Correct the value or make it null.") from error


def number_matrix(rows: pa.Table, names: list[str]) -> NDArray[np.float64]:
    """These columns side by side, with a vector column spread over its dimensions."""
    blocks = [np.empty((0, rows.num_rows))]
    for name in names:
        values = decoded(rows[name])
        blocks.append(to_matrix(values).T if is_vector(values.type) else numbers(values, name)[None])
    return np.concatenate(blocks).T


def categories(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """A column as int64 or text, the two types that vocabularies hold. Whole floats are integers; NaN is null."""
    if column.type in (INTEGER, TEXT):
        return contiguous(column)
    values = decoded(column)
    if pa.types.is_floating(values.type):
        values = pc.if_else(pc.is_nan(values), None, values)
    if is_numeric(values.type) or pa.types.is_null(values.type):
        try:
            return values.cast(INTEGER)
        except pa.ArrowInvalid:
            pass
    return values.cast(TEXT)


def is_missing(column: pa.Array | pa.ChunkedArray) -> NDArray[np.bool_]:
    """Which rows are null or NaN."""
    return np.asarray(decoded(column).is_null(nan_is_null=True).to_numpy(zero_copy_only=False))


def partly_null(column: pa.Array | pa.ChunkedArray) -> bool:
    """Whether some rows are null and others are not. Only then can a model learn an effect for null."""
    return bool(0 < column.null_count < len(column))
