"""Finding and comparing rows by their values: by the ID that `unique=` names, or by whole rows."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from embedbank.aliases import Array, Bytes, Int64s, UInt64s
from embedbank.kernels import kernel_sized_by
from embedbank.tables.arrays import vector_items
from embedbank.tables.buffers import frozen, nullable, text_array, text_buffers, to_numbers
from embedbank.tables.definition import is_vector
from embedbank.tables.keys import TEXT, contiguous
from embedbank.tables.sorting import concatenated_ranges

_FNV_OFFSET = 0xCBF29CE484222325
_FNV_PRIME = 0x100000001B3
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
"""2**64 over the golden ratio, the usual multiplier for spreading integers."""
_SEARCH_STEPS = 40
"""The two binary searches for one fingerprint cost about as much as walking past this many."""


def fingerprints(ids: pa.Table) -> Int64s:
    """A number for each row of integers, times and text. Equal rows get equal numbers, and others very rarely do.

    A lone integer is its own fingerprint, so segments whose IDs count upwards rule each other out by their ranges.
    The numbers are part of the cache layout.
    """
    combined = np.zeros(len(ids), np.uint64)
    for column in map(contiguous, ids.columns if len(ids) else ()):
        combined *= _GOLDEN
        combined += _hash_text(*map(frozen, text_buffers(column))) if column.type == TEXT else to_numbers(column, "u8")
    return combined.view(np.int64)


@kernel_sized_by("data", few=100_000)
def _hash_text(starts: Int64s, data: Bytes) -> UInt64s:
    """The 64-bit FNV-1a hash of each text."""
    hashes = np.empty(len(starts) - 1, np.uint64)
    for row in range(len(hashes)):
        state = np.uint64(_FNV_OFFSET)
        for at in range(starts[row], starts[row + 1]):
            state = (state ^ np.uint64(data[at])) * np.uint64(_FNV_PRIME)
        hashes[row] = state
    return hashes


class RowIndex:
    """A segment's row numbers in the order of their fingerprints.

    A `KeyIndex` of each segment would cost an append one cache miss for each of its rows and each segment. Two sorted
    arrays are compared in one pass.
    """

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        self._fingerprints: Int64s = frozen(arrays["fingerprints"])
        self._rows = arrays["rows"]

    @staticmethod
    def arrays(ids: pa.Table) -> dict[str, Array]:
        """The arrays to cache, from a segment's ID columns."""
        values = fingerprints(ids)
        order = values.argsort()
        return {"fingerprints": values.take(order), "rows": order.astype(np.int32)}

    def find(self, wanted: Int64s) -> Int64s:
        """The rows whose fingerprint is among `wanted`, which are sorted."""
        held = self._fingerprints
        if not len(held):
            return np.zeros(0, np.int64)
        wanted = wanted[wanted.searchsorted(held[0]) : wanted.searchsorted(held[-1], "right")]
        if len(wanted) * _SEARCH_STEPS > len(held):
            positions = _intersect(frozen(wanted), held)
        else:
            wanted = np.unique(wanted)
            positions = concatenated_ranges(held.searchsorted(wanted), held.searchsorted(wanted, "right"))
        return np.asarray(self._rows.take(positions), np.int64)


@kernel_sized_by("held")
def _intersect(wanted: Int64s, held: Int64s) -> Int64s:
    """The positions in `held` of the values in `wanted`. Both are sorted, and are walked side by side."""
    found = np.empty(len(held), np.int64)
    count = position = at = 0
    while position < len(held) and at < len(wanted):
        found[count] = position
        count += held[position] == wanted[at]
        is_behind = held[position] <= wanted[at]  # No branch depends on this, since none could be predicted.
        position += is_behind
        at += not is_behind
    return found[:count]


def row_codes(rows: pa.Table) -> Int64s:
    """A number below `len(rows)` for each row, which is the same for equal rows only."""
    codes = np.zeros(len(rows), np.int64)
    for column in rows.columns:
        if column.null_count < len(column):
            codes = _numbered(nullable(codes * len(rows) + _numbered(_hashable(contiguous(column)))))
    return codes


def _numbered(values: pa.Array) -> Int64s:
    return to_numbers(pc.dictionary_encode(values, null_encoding="encode").indices, np.int32).astype(np.int64)


def _hashable(values: pa.Array) -> pa.Array:
    """The values in a type that Arrow can dictionary-encode: vectors as bytes, and other nested values as text."""
    kind = values.type
    if is_vector(kind) and not values.flatten().null_count:
        numbers = vector_items(values)
        width = kind.value_type.byte_width
        data = numbers.buffers()[1].slice(numbers.offset * width)
        vectors = pa.Array.from_buffers(pa.binary(width * kind.list_size), len(values), [None, data])
        return pc.if_else(values.is_valid(), vectors, pa.NA)
    if pa.types.is_nested(kind) or pa.types.is_float16(kind) or isinstance(kind, pa.BaseExtensionType):
        return text_array([repr(value) for value in values.to_pylist()])
    return values
