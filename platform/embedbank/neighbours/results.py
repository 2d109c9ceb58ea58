"""Queries and results of a search, in the forms that a store and a client share."""

from collections.abc import Mapping
from functools import cache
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


def to_frame(columns: Mapping[str, Any]) -> "pd.DataFrame":
    """Of NumPy or Arrow columns: those of COLUMNS, then any features. Integers stay exact beside nulls.

    The first four are put together from blocks, as Arrow does it, since pandas' constructor outlasts a search.
    """
    import pandas as pd
    from pandas.core.internals import BlockManager, blocks

    arrays = [one if isinstance(one := columns[name], np.ndarray) else np.array(one) for name in COLUMNS]
    parts = tuple(blocks.new_block_2d(array[None], blocks.BlockPlacement(at)) for at, array in enumerate(arrays))
    axes = [_header().view(), pd.RangeIndex(len(arrays[0]))]
    frame = pd.DataFrame._from_mgr(BlockManager(parts, axes, verify_integrity=False), axes)
    shown = {
        name: column.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get if column.null_count else None)
        for name, column in columns.items()
        if name not in COLUMNS
    }
    return pd.concat([frame, pd.DataFrame(shown)], axis=1) if shown else frame


@cache
def _header() -> "pd.Index":
    import pandas as pd

    return pd.Index(COLUMNS)
