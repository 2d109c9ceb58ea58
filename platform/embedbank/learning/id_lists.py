"""Columns that hold either one ID or a list of IDs in each row."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from embedbank.learning.columns import decoded, is_id_list


def flat_ids(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """All the IDs of a column, row after row."""
    values = decoded(column)
    return values.flatten() if is_id_list(values.type) else values


def ids_per_row(column: pa.Array | pa.ChunkedArray) -> NDArray[np.int64]:
    """How many of `flat_ids(column)` each row has. A null list has none."""
    if not is_id_list(column.type):
        return np.ones(len(column), np.int64)
    return np.asarray(pc.list_value_length(column).fill_null(0).to_numpy(), np.int64)


def row_of_each_id(column: pa.Array | pa.ChunkedArray) -> NDArray[np.int64]:
    """The row that each of `flat_ids(column)` comes from."""
    rows = np.arange(len(column))
    return np.repeat(rows, ids_per_row(column)) if is_id_list(column.type) else rows
