"""Queries and results of a search, in the forms that a store and a client share."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from embedbank.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

COLUMNS = ("query", "rank", "key", "score")


def as_queries(vectors: Any, dim: int) -> NDArray[np.float32]:
    """One vector or several, as a matrix that is safe to search with."""
    try:
        with np.errstate(over="ignore"):
            queries = np.ascontiguousarray(vectors, dtype=np.float32)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"Query vectors must each hold {dim} numbers: {error}") from error
    if queries.ndim == 1:
        queries = queries.reshape(-1, len(queries) or dim)
    if queries.ndim != 2 or queries.shape[1] != dim:
        raise InputError(f"Query vectors must have dimension {dim}; got the shape {queries.shape}.")
    if not (finite := np.isfinite(queries)).all():
        row = int(np.argmin(finite.all(axis=1)))
        what = "NaN" if np.isnan(queries[row]).any() else "inf"
        raise InputError(f"Query vector {row} holds {what}. A query must be finite.")
    return queries


def check_count(option: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < 1:
        raise InputError(f"{option} must be a whole number of at least 1; got {value!r}.")
    return int(value)


def to_frame(table: pa.Table) -> "pd.DataFrame":
    """Integer features stay exact beside nulls. Arrow's own conversion takes longer than a search does."""
    import pandas as pd

    def values(name: str) -> Any:
        column = table[name]
        if name in COLUMNS:
            return np.array(column)
        return column.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get if column.null_count else None)

    return pd.DataFrame({name: values(name) for name in table.column_names}, copy=False)
