"""Hashes of label rows. Stored versions hold some of them, so the hash of a number or a text must never change."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from embedbank.learning.columns import categories, decoded, is_numeric, numbers
from embedbank.tables.arrays import is_list

Hashes = NDArray[np.uint64]
_MIX = np.uint64(0x9E3779B97F4A7C15)


def value_hashes(values: pa.Array | pa.ChunkedArray) -> Hashes:
    """A hash of each value. Equal numbers hash alike whatever their type, and so do lists with the same members."""
    from pandas.util import hash_array

    values = decoded(values)
    if is_list(values.type) or pa.types.is_fixed_size_list(values.type):
        sums = np.zeros(len(values), np.uint64)
        rows = np.arange(len(values)).repeat(pc.list_value_length(values).fill_null(0).to_numpy())
        np.add.at(sums, rows, value_hashes(values.flatten()))
        return sums
    if pa.types.is_nested(values.type):
        values = pa.array(map(str, values.to_pylist()), pa.string())
    if is_numeric(values.type):
        return hash_array(numbers(values, "values"))
    if pa.types.is_binary(values.type) or pa.types.is_large_binary(values.type):
        return hash_array(values.fill_null(b"").to_numpy(zero_copy_only=False))
    coded = categories(values).cast(pa.large_string()).fill_null("").dictionary_encode()
    return hash_array(coded.dictionary.to_numpy(zero_copy_only=False), categorize=False)[coded.indices.to_numpy()]


def row_hashes(rows: pa.Table, columns: Sequence[str]) -> Hashes:
    """A hash of each row's values in these columns."""
    hashes = np.zeros(rows.num_rows, np.uint64)
    for name in columns:
        hashes = hashes * _MIX + value_hashes(rows[name])
    return hashes


def with_outcomes(hashes: Hashes, y: NDArray[np.float64] | NDArray[np.int64]) -> Hashes:
    """Row hashes that also cover each row's target value."""
    from pandas.util import hash_array

    return hash_array(hashes * _MIX + hash_array(y.astype(np.float64)))
