"""Columns that hold either one ID or a list of IDs in each row."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from embedbank.learning.preprocessing import decoded, is_list


def flat_ids(column: pa.ChunkedArray) -> pa.Array:
    """All the IDs of a column in one array."""
    values = decoded(column)
    return values.flatten() if is_list(values.type) else values


def id_rows(column: pa.ChunkedArray) -> NDArray[np.int64]:
    """The row that each of `flat_ids(column)` comes from."""
    rows = np.arange(len(column))
    return np.repeat(rows, pc.list_value_length(column).fill_null(0).to_numpy()) if is_list(column.type) else rows
