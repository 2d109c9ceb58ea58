"""Queries and results of a search, in the forms that a store and a client share."""

from collections.abc import Collection, Mapping
from pathlib import PurePath
from typing import TYPE_CHECKING, Literal, NamedTuple, cast

import numpy as np
import pyarrow as pa

from embedbank.aliases import Array, Bools, Float32s
from embedbank.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

COLUMNS = ("query", "rank", "key", "score")


class Found(NamedTuple):
    """Scores of shape (queries, k), best first, a mask of the ranks that are filled, and the keys of those ranks."""

    scores: Float32s
    filled: Bools
    keys: pa.Array


def query_kind(queries: object, encodes_rows: bool = True) -> Literal["text", "rows", "vectors"]:
    """Tell what the first argument of `search` holds. Where rows cannot be encoded, a data frame is a matrix.

    >>> [query_kind(queries) for queries in ("card lost", [{"subject": "card lost"}], [0.5, 0.1])]
    ['text', 'rows', 'vectors']
    """
    if isinstance(queries, str | Mapping | PurePath):
        return "text" if isinstance(queries, str) else "rows"
    if hasattr(queries, "columns"):
        return "rows" if encodes_rows else "vectors"
    has_items = isinstance(queries, Collection) and getattr(queries, "shape", None) != ()
    first = next(iter(cast(Collection[object], queries)), None) if has_items else None
    return "rows" if isinstance(first, Mapping) else "text" if isinstance(first, str) else "vectors"


def as_queries(vectors: object, dim: int) -> Float32s:
    """Convert one vector or several to a float32 matrix, and refuse a wrong shape, NaN or infinity."""
    try:
        with np.errstate(over="ignore"):
            queries = np.ascontiguousarray(vectors, dtype=np.float32)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"Query vectors must each hold {dim} numbers: {error}") from error
    if queries.ndim == 1:
        queries = queries.reshape(-1, len(queries) or dim)
    if queries.ndim != 2 or queries.shape[1] != dim:
        raise InputError(f"Query vectors must have dimension {dim}; got the shape {queries.shape}.")
    finite = np.isfinite(queries)
    if not finite.all():
        row = int(np.argmin(finite.all(axis=1)))
        what = "NaN" if np.isnan(queries[row]).any() else "inf"
        raise InputError(f"Query vector {row} holds {what}. A query must be finite.")
    return queries


def to_frame(columns: Mapping[str, Array | pa.Array | pa.ChunkedArray]) -> "pd.DataFrame":
    """Make a DataFrame of the columns in COLUMNS and of any features. Integers stay exact beside nulls."""
    import pandas as pd

    data = {name: np.require(columns[name], requirements="W") for name in COLUMNS}
    for name, column in columns.items():
        if name not in COLUMNS and not isinstance(column, np.ndarray):
            data[name] = column.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get if column.null_count else None)
    return pd.DataFrame(data, copy=False)
