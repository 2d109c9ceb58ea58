"""Keys are 64-bit integers or text, whatever type they arrive in, and never pass through floats."""

import numbers
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from embedbank.errors import InputError
from embedbank.tables.arrays import check_nesting, from_polars, plain

INTEGER = pa.int64()
TEXT = pa.large_string()
_CAST_TO_TEXT = (pa.string(), pa.string_view(), pa.bool_(), pa.date32())


def contiguous(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    """One contiguous array, without a copy if it is one already."""
    if not isinstance(values, pa.ChunkedArray):
        return values
    return values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()


def as_keys(values: object, column: str) -> pa.Array:
    """Any sequence of keys as an int64 or large_string array. NaN counts as null.

    >>> as_keys([7.0, None], "user_id").to_pylist()
    [7, None]
    """
    keys = contiguous(values) if isinstance(values, pa.Array | pa.ChunkedArray) else _to_arrow(values, column)
    kind = keys.type
    if kind in (INTEGER, TEXT):
        return keys
    if kind in _CAST_TO_TEXT:
        return keys.cast(TEXT)
    if pa.types.is_dictionary(kind):
        return as_keys(keys.dictionary_decode(), column)
    if pa.types.is_floating(kind):
        return _from_floats(keys, column)
    if pa.types.is_integer(kind) or pa.types.is_null(kind) or (pa.types.is_decimal(kind) and kind.scale == 0):
        try:
            return keys.cast(INTEGER)
        except pa.ArrowInvalid:
            return keys.cast(TEXT)
    if isinstance(kind, pa.BaseExtensionType):
        return as_keys(plain(keys), column)
    raise InputError(f"Column {column!r} holds {kind}, which cannot be a key. Keys are integers or text.")


def cast_keys(keys: pa.Array, kind: pa.DataType) -> pa.Array:
    """Cast keys to the type of those they are compared with. Text that is no plain integer ('007') becomes null."""
    if keys.type == kind:
        return keys
    if kind == TEXT:
        return keys.cast(TEXT)
    fractions = keys.filter(pc.match_substring_regex(keys, r"^-?[0-9]+\.0*[1-9][0-9]*$"))
    if len(fractions):
        raise InputError(f"{fractions[0].as_py()} cannot be a key here: these keys are integers.")
    keys = pc.replace_substring_regex(keys, r"\.0+$", "")
    digits = pc.utf8_ltrim(keys, "-")
    fits = pc.or_(pc.less(pc.binary_length(digits), 19), pc.less_equal(digits, str(2**63 - 1)))
    spelt = pc.and_(pc.match_substring_regex(keys, r"^(0|-?[1-9][0-9]{0,18})$"), fits)
    return pc.if_else(spelt, keys, None).cast(INTEGER)


def _to_arrow(values: Any, column: str) -> pa.Array:
    kinds = set(map(type, values)) if isinstance(values, list) else None
    if kinds in ({int}, {str}):  # The usual lookup. Inferring the type would take longer than finding the keys.
        with suppress(OverflowError, UnicodeError):
            return contiguous(pa.array(values, INTEGER if kinds == {int} else TEXT))
    if hasattr(values, "to_arrow"):
        return contiguous(from_polars(values, f"the keys of {column!r}"))
    if hasattr(values, "detach"):
        values = values.cpu().numpy()
    if isinstance(values, str | numbers.Number):
        values = [values]
    elif isinstance(values, np.ndarray) and values.ndim != 1:
        raise InputError(f"The keys of {column!r} must be one-dimensional; got shape {values.shape}.")
    if isinstance(values, Iterable):
        values = list(values) if isinstance(values, Iterator) else values
        check_nesting(values, f"the keys of {column!r}")
    with suppress(pa.ArrowException, OverflowError, TypeError, UnicodeError):
        return contiguous(pa.array(values, from_pandas=True))
    try:
        return pa.array([_spell(key, column) for key in values], TEXT)
    except (TypeError, UnicodeError) as error:
        raise InputError(f"The keys of {column!r} must be a sequence of integers or text: {error}.") from error


def _spell(key: object, column: str) -> str | None:
    """One key of a mixed list, as text."""
    if isinstance(key, float | np.floating):
        key = _from_floats(pa.array([key]), column)[0].as_py()
    if key is None or isinstance(key, str):
        return key
    if isinstance(key, numbers.Integral):
        return str(key)
    raise TypeError(f"got {type(key).__name__}")


def _from_floats(keys: pa.Array, column: str) -> pa.Array:
    floats = keys.to_numpy(zero_copy_only=False)
    null = np.isnan(floats)
    exact_below = 2.0 ** (np.finfo(floats.dtype).nmant + 1)
    bad = ~null & (floats != np.floor(floats))
    if bad.any():
        raise InputError(f"Column {column!r}: {floats[bad][0]} cannot be a key. Keys are integers or text.")
    bad = np.abs(floats) >= exact_below
    if bad.any():
        raise InputError(
            f"Column {column!r}: the key {floats[bad][0]:.0f} is a float too large to be exact, so digits may be lost "
            "already. Read the column as integers (Int64 in pandas) or text."
        )
    return pa.array(np.where(null, 0, floats).astype(np.int64), mask=null)
