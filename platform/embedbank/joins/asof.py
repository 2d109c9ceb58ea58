"""The as-of join: find the row number of each label first, then gather each column once.

This is written by hand because a segment is already sorted and indexed, which a library's join cannot use. With its
caches built, 1M labels against 5M rows took 0.12 s on two cores, beside 1.1 s for Polars' `join_asof`, 1.2 s for
pandas' `merge_asof` and 1.45 s for DuckDB's ASOF JOIN (the benchmark suite `joins`).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from embedbank.aliases import Bools, Int32s, Int64s
from embedbank.joins.request import Output, Request, take_keys
from embedbank.joins.resolved import ColumnsJoin
from embedbank.kernels import PARALLEL_ROWS, array_kernel, in_parallel, slices
from embedbank.tables.buffers import flags, frozen, nullable
from embedbank.tables.keys import contiguous
from embedbank.tables.revisions import STATIC, Table
from embedbank.tables.segments import Runs, Segment
from embedbank.tables.sorting import counting_sort

_UNCHECKED = pc.TakeOptions(boundscheck=False)
_FEW_ROWS = 1000
"""Up to about this many rows, a call to Arrow costs more than its work, so all columns are gathered in one call."""
_SEARCH_ROWS = 1 << 14
_PIECE_ROWS = 1 << 17
"""Labels are searched, and segments compared, in pieces whose arrays stay in the processor's cache."""


@dataclass(slots=True)
class PickedRows:
    """Rows of a table: the rows `parts` of each segment, put end to end, then in `order`, then null where `null`."""

    parts: Sequence[tuple[Segment, pa.Array]]
    order: pa.Array | None = None
    null: pa.Array | None = None

    def column(self, name: str) -> pa.Array:
        return self._gather(lambda segment: contiguous(segment.columns[name]))

    def columns(self, names: Sequence[str]) -> list[pa.Array]:
        rows = sum(len(taken) for _, taken in self.parts)
        if rows <= _FEW_ROWS and len(names) > 1:
            return self._gather(lambda segment: _as_struct(segment.columns.select(names))).flatten()
        for segment, _ in self.parts:
            _ = segment.columns  # Map the file once, before the threads start.
        return in_parallel(self.column, names, rows=rows)

    def _gather(self, source: Callable[[Segment], pa.Array]) -> pa.Array:
        if self.null is not None and not self.null.false_count:
            return pa.nulls(len(self.null), source(self.parts[0][0]).type)
        taken = [_take(source(segment), rows) for segment, rows in self.parts]
        values = taken[0] if len(taken) == 1 else pa.concat_arrays(taken)
        values = values if self.order is None else _take(values, self.order)
        return values if self.null is None else _masked(values, self.null)


@dataclass(slots=True)
class Match:
    """The table row of each label, whether the label has one, and how many labels have only a row past its TTL."""

    picked: PickedRows
    found: Bools
    expired: int


def match(table: Table, by: tuple[str, ...], keys: list[pa.Array], times: Int64s) -> Match:
    """Find, for each key and time, the row with the newest time among those known by then."""
    ttl = table.definition.ttl
    all_runs = [segment.runs(by) for segment in table.segments]
    if table.definition.time is None:
        times = np.zeros(len(times), np.int64)
    if len(all_runs) == 1 and all_runs[0].starts[-1]:
        positions = _positions(all_runs[0], keys, times)
        segments = np.empty(0, np.int32)  # `_pick` needs no segment numbers here.
        rows = all_runs[0].rows(positions)
        row_times = times if ttl is None else all_runs[0].times.take(positions)
        matched = positions >= 0
    else:
        pieces = [slice(start, start + _PIECE_ROWS) for start in range(0, max(len(times), 1), _PIECE_ROWS)]
        best = in_parallel(lambda piece: _best_of(all_runs, [column[piece] for column in keys], times[piece]), pieces)
        segments, rows, row_times = map(np.concatenate, zip(*best, strict=True))
        matched = segments >= 0
    found = matched if ttl is None else matched & (row_times >= earlier_by(times, ttl))
    expired = 0 if ttl is None else int(np.count_nonzero(matched) - np.count_nonzero(found))
    return Match(_pick(table, segments, rows, found), found, expired)


def join_columns(joins: Sequence[ColumnsJoin], request: Request, output: Output) -> None:
    """Run joins that share one table and key."""
    matched = match(joins[0].table, joins[0].by, request.keys(joins[0].key), request.times)
    sources = {join.prefix + column: column for join in joins for column in join.columns}
    found = int(np.count_nonzero(matched.found))
    for name, values in zip(sources, matched.picked.columns(list(sources.values())), strict=True):
        output.add(name, values, found=found, expired=matched.expired)


def earlier_by(times: Int64s, length: int) -> Int64s:
    """Return `times - length`, stopping at the earliest time that int64 holds."""
    return np.maximum(times, STATIC + length) - length


@array_kernel
def _search(runs: Int32s, times: Int64s, starts: Int64s, usable_from: Int64s, out: Int64s) -> None:
    """Find the last position of each row's run that is usable at the row's time, or -1.

    The binary searches of many rows advance together, a step at a time, so that their cache misses overlap.
    """
    for first in range(0, len(runs), _SEARCH_ROWS):
        block = slice(first, first + _SEARCH_ROWS)
        has_run = runs[block] >= 0
        low = starts.take(runs[block] * has_run)
        size = (starts.take(runs[block] + 1) - low) * has_run
        longest = size.max()
        while longest > 1:
            half = size >> 1
            low += half * (usable_from.take(low + half) <= times[block])
            size -= half
            longest -= longest >> 1
        out[block] = (low + 1) * (has_run & (usable_from.take(low) <= times[block])) - 1


def _positions(runs: Runs, keys: list[pa.Array], times: Int64s) -> Int64s:
    """Search a segment that is not empty, on all cores."""
    positions = np.empty(len(times), np.int64)

    def search(rows: slice) -> None:
        asked = frozen(times[rows])
        found = runs.find(keys if len(asked) == len(times) else [column[rows] for column in keys], len(asked))
        _search(found, asked, runs.starts, runs.usable_from, positions[rows])

    in_parallel(search, slices(len(times)))
    return positions


def _best_of(all_runs: list[Runs], keys: list[pa.Array], times: Int64s) -> tuple[Int32s, Int64s, Int64s]:
    """Return each label's best segment or -1, its row there, and that row's time.

    The segment added last goes first, and wins ties. A segment is asked only about the labels whose row it could
    improve on, which are few where rows are appended in order of time.
    """
    segments = np.full(len(times), -1, np.int32)
    rows = np.zeros(len(times), np.int64)
    best_times = np.full(len(times), STATIC)
    best_known = np.full(len(times), STATIC)
    for number, runs in reversed(list(enumerate(all_runs))):
        labels = np.flatnonzero((times >= runs.first_time) & (best_times <= runs.last_time))
        if not len(labels) or not runs.starts[-1]:
            continue
        positions = _positions(runs, [take_keys(column, labels) for column in keys], times.take(labels))
        labels = labels[positions >= 0]
        positions = positions[positions >= 0]
        row_times = runs.times.take(positions)
        wins = row_times > best_times.take(labels)
        if runs.late:
            known = runs.known.take(positions)
            wins |= (row_times == best_times.take(labels)) & (known > best_known.take(labels))
            best_known[labels[wins]] = known[wins]
        won = labels[wins]
        segments[won] = number
        rows[won] = runs.rows(positions[wins])
        best_times[won] = row_times[wins]
    return segments, rows, best_times


def _pick(table: Table, segments: Int32s, rows: Int64s, found: Bools) -> PickedRows:
    """Labels that found nothing take the first row, and are made null afterwards."""
    null = None if np.count_nonzero(found) == len(found) else flags(~found)
    if len(table.segments) == 1:
        return PickedRows([(table.segments[0], nullable(rows if null is None else rows * found))], null=null)
    order, starts = counting_sort(segments, len(table.segments))
    inverse = np.empty_like(order)
    inverse[order] = np.arange(len(order))
    parts = zip(table.segments, np.split(rows.take(order), starts[1:]), strict=False)
    used = [(segment, nullable(own)) for segment, own in parts if len(own) or segment is table.segments[0]]
    return PickedRows(used, nullable(inverse * found), null)


def _as_struct(columns: pa.Table) -> pa.StructArray:
    """Return columns as one array, without a copy. A batch converts about 20 microseconds sooner than a table."""
    batches = columns.to_batches()
    return batches[0].to_struct_array() if len(batches) == 1 else contiguous(columns.to_struct_array())


def _take(values: pa.Array, rows: pa.Array) -> pa.Array:
    """Arrow's take is five times slower when it meets nulls, so numbers and their validity are taken apart."""
    if not (values.null_count and len(rows) >= PARALLEL_ROWS and pa.types.is_primitive(values.type)):
        return pc.call_function("take", [values, rows], _UNCHECKED)
    bare = pa.Array.from_buffers(values.type, len(values), [None, values.buffers()[1]], offset=values.offset)
    return _masked(_take(bare, rows), pc.invert(_take(values.is_valid(), rows)))


def _masked(values: pa.Array, null: pa.Array) -> pa.Array:
    """Make values null without copying them: flattening a struct hands its mask to the field."""
    if values.null_count == len(values):
        return values
    return pa.StructArray.from_arrays([values], ["values"], mask=null).flatten()[0]
