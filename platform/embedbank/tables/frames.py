"""Arrow columns as pandas ones, with every value kept exact."""

from typing import TYPE_CHECKING

import pyarrow as pa

if TYPE_CHECKING:
    import pandas as pd


def to_frame(rows: pa.Table) -> "pd.DataFrame":
    """Convert a table, each column as `to_series` does."""
    import pandas as pd

    return pd.DataFrame({name: to_series(rows[name]) for name in rows.column_names}, copy=False)


def to_series(column: pa.ChunkedArray) -> "pd.Series":
    """Convert a column. Integers and booleans with missing values get pandas' nullable types."""
    import pandas as pd

    kind = column.type
    if column.null_count and (pa.types.is_integer(kind) or pa.types.is_boolean(kind)):
        name = "boolean" if pa.types.is_boolean(kind) else str(kind).replace("uint", "UInt").replace("int", "Int")
        return column.to_pandas(types_mapper=lambda _: pd.api.types.pandas_dtype(name))
    series = column.to_pandas()
    return series if pa.types.is_large_string(kind) else series.copy()  # Arrow's views are read-only.
