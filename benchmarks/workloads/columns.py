"""Building and comparing the Arrow columns that the workloads share."""

import numpy as np
import pyarrow as pa

START = np.datetime64("2024-01-01", "s")
YEAR = 365 * 86_400


def timestamps(seconds: np.ndarray) -> pa.Array:
    """Times that many seconds after START."""
    return pa.array(START + seconds).cast(pa.timestamp("us", "UTC"))


def vector_column(matrix: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(matrix.reshape(-1), matrix.shape[1])


def vector_matrix(column: pa.ChunkedArray) -> np.ndarray:
    """A row for each vector, with NaN for a null one."""
    vectors = column.combine_chunks()
    present = vectors.is_valid().to_numpy(zero_copy_only=False)
    values = vectors.flatten().to_numpy().reshape(present.sum(), -1)
    matrix = np.full((len(vectors), values.shape[1]), np.nan, np.float32)
    matrix[present] = values
    return matrix


def sample(table: pa.Table, columns: list[str]) -> np.ndarray:
    """Up to 20,000 evenly spread rows of numbers and vectors, to check that contenders agree. Nulls are NaN."""
    rows = table.select(columns).take(np.arange(0, len(table), len(table) // 20_000 + 1))
    parts = [
        vector_matrix(column) if pa.types.is_nested(column.type) else column.cast(pa.float64()).to_numpy()
        for column in rows.columns
    ]
    return np.column_stack(parts)
