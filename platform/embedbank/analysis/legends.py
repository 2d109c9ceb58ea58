"""The legend of a map that is coloured by a feature."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from embedbank.tables.arrays import plain
from embedbank.tables.keys import contiguous
from embedbank.tables.revisions import Table

CATEGORIES = 10
"""As many colours as a reader can tell apart, and as the explorer's palette has."""
_QUANTILES = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
"""The extremes are left out, so that a few huge values do not take a quarter of the colours."""
_SAMPLE_ROWS = 200_000


@dataclass(frozen=True)
class Legend:
    """In ascending order, a feature's commonest "categories", or quantiles of its "range" of numbers or times."""

    kind: Literal["categories", "range"]
    values: list[object]


def legend_of(table: Table, column: str) -> Legend:
    """Make a legend from all of a table's rows, so that a value has one colour in every version and at every date."""
    values = contiguous(table.scan([column]).rows[column])
    values = plain(values[:: max(1, len(values) // _SAMPLE_ROWS)]).drop_null()
    if pa.types.is_floating(values.type):
        values = values.cast(pa.float64())
        values = values.filter(pc.is_finite(values))
    if not len(values):
        return Legend("categories", [])
    counts = values.value_counts()
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_timestamp, pa.types.is_date)
    if len(counts) > CATEGORIES and any(is_kind(values.type) for is_kind in kinds):
        stops = _quantiles(values)
        return Legend("range", stops if len(stops) > 1 else _quantiles(values.unique()))
    by_count = pa.Table.from_struct_array(counts).sort_by([("counts", "descending"), ("values", "ascending")])
    return Legend("categories", by_count["values"][:CATEGORIES].sort().to_pylist())


def _quantiles(values: pa.Array) -> list[object]:
    """Return the distinct values at `_QUANTILES`."""
    ranks = np.round(_QUANTILES * (len(values) - 1)).astype(np.int64)
    return values.sort().take(ranks).unique().to_pylist()
