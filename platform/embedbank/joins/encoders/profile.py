"""The profile: one vector for an entity at any time, from its own past.

Each table gives a summary of the entity. The summaries are standardised, a linear model forecasts the entity's next
events from them, and the vector is a weighted choice of the forecasts and the summaries' columns.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import cast

import numpy as np
import pyarrow as pa

from embedbank.aliases import Bools, Float32s, Int64s
from embedbank.joins.encoders.columns import Axis, CategoryColumn, NumberColumn, VectorColumn
from embedbank.joins.encoders.event_summary import EventSummary
from embedbank.joins.encoders.row_summary import RowSummary
from embedbank.joins.encoders.saving import from_bytes, to_bytes
from embedbank.joins.windows.timeline import SortedRows
from embedbank.kernels import CORES, in_parallel, kernel
from embedbank.storage.memory_cache import MemoryCache
from embedbank.tables.revisions import Table

Summary = EventSummary | RowSummary

LIMIT = 6
"""Standardised values are clipped here, so that neither an outlier nor a very long silence swamps a vector."""
_PIECE_ROWS = 1 << 14
_LOOKUP_ROWS = 1_000
"""A request of up to this many rows is taken for a lookup, which is likely to come again and so keeps checkpoints."""


@dataclass(frozen=True, eq=False)
class Profile:
    """The fitted parameters.

    Column `c` of the summaries is standardised as `(value - centres[c]) * scales[c]`, clipped to `LIMIT`, with 0
    for a missing value. A vector is the standardised row times `forecasts`, which has a column of weights for each
    forecast, followed by the standardised columns whose positions are in `kept`.
    """

    key: str
    summaries: list[Summary]
    centres: Float32s
    scales: Float32s
    forecasts: Float32s
    kept: Int64s
    axes: list[Axis]

    def encode(
        self, tables: Mapping[str, Table], keys: pa.Array, times: Int64s, out: Float32s, cache: MemoryCache
    ) -> Bools:
        """Write each key's vector at its time into `out`, and return whether any row of the key was known by then."""
        found = np.zeros(len(keys), np.bool_)

        def fill(rows: SortedRows) -> None:
            summary, known = _summarise(self.summaries, tables, self.key, rows, checkpoints)
            _project(summary, self.centres, self.scales, self.forecasts, self.kept, rows.numbers, out)
            found[rows.numbers] = known

        checkpoints = cache if len(keys) <= _LOOKUP_ROWS else None
        in_parallel(fill, _pieces(keys, times))
        return found

    def to_bytes(self) -> bytes:
        return to_bytes(self)

    @classmethod
    def from_bytes(cls, data: bytes) -> "Profile":
        parts = (cls, EventSummary, RowSummary, NumberColumn, CategoryColumn, VectorColumn, Axis)
        return cast(Profile, from_bytes(data, parts))


def summary_matrix(
    summaries: Sequence[Summary], tables: Mapping[str, Table], key: str, keys: pa.Array, times: Int64s
) -> Float32s:
    """Return the summaries of these rows side by side, as training needs them. No key may be null."""
    matrix = np.empty((len(keys), sum(len(summary.columns) for summary in summaries)), np.float32)

    def fill(rows: SortedRows) -> None:
        matrix[rows.numbers], _ = _summarise(summaries, tables, key, rows, None)

    in_parallel(fill, _pieces(keys, times))
    return matrix


def _summarise(
    summaries: Sequence[Summary], tables: Mapping[str, Table], key: str, rows: SortedRows, cache: MemoryCache | None
) -> tuple[Float32s, Bools]:
    parts = [summary.summarise(tables[summary.table], key, rows, cache) for summary in summaries]
    return np.hstack([values for values, _ in parts]), np.any([known for _, known in parts], axis=0)


def _pieces(keys: pa.Array, times: Int64s) -> Iterator[SortedRows]:
    """Yield the rows in pieces of whole entities, so that only a few entities' events are in memory at a time."""
    rows = SortedRows.sort([keys], times)
    count = len(rows.times)
    step = min(_PIECE_ROWS, max(_LOOKUP_ROWS, -(-count // CORES)))
    cuts = sorted({*rows.starts.searchsorted(np.arange(0, count, step)).tolist(), rows.key_count})
    for first, end in pairwise(cuts):
        own = slice(rows.starts[first], rows.starts[end])
        starts = rows.starts[first : end + 1] - own.start
        yield SortedRows(rows.count, rows.numbers[own], rows.times[own], starts, [rows.keys[0][first:end]])


def standardised(summary: Float32s, centres: Float32s, scales: Float32s) -> Float32s:
    """The summaries' columns as the forecasts read them."""
    out = np.empty_like(summary)
    no_forecasts = np.empty((summary.shape[1], 0), np.float32)
    _project(summary, centres, scales, no_forecasts, np.arange(summary.shape[1]), np.arange(len(summary)), out)
    return out


@kernel
def _project(
    summary: Float32s,
    centres: Float32s,
    scales: Float32s,
    forecasts: Float32s,
    kept: Int64s,
    rows: Int64s,
    out: Float32s,
) -> None:
    """Fill `out[rows]`. A BLAS product would round a row differently in different batches."""
    columns, count = forecasts.shape
    values = np.empty(columns, np.float32)
    forecast = np.empty(count, np.float32)
    for line, row in enumerate(rows):
        for column in range(columns):
            value = (summary[line, column] - centres[column]) * scales[column]
            values[column] = min(max(value, np.float32(-LIMIT)), np.float32(LIMIT)) if not np.isnan(value) else 0
        forecast[:] = 0
        for column in range(columns):
            for axis in range(count):
                forecast[axis] += values[column] * forecasts[column, axis]
        for axis in range(count):
            out[row, axis] = forecast[axis]
        for axis in range(len(kept)):
            out[row, count + axis] = values[kept[axis]]
