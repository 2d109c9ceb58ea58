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
from embedbank.kernels import PARALLEL_ROWS, array_kernel, in_parallel, kernel_sized_by, slices
from embedbank.tables.buffers import flags, frozen, nullable
from embedbank.tables.corrections import Replaced
from embedbank.tables.keys import contiguous
from embedbank.tables.revisions import STATIC, Table
from embedbank.tables.segments import Runs, Segment
from embedbank.tables.sorting import counting_sort
from embedbank.tables.time_units import NEVER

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


def match(table: Table, by: tuple[str, ...], keys: list[pa.Array], times: Int64s, *, hindsight: bool = False) -> Match:
    """Find, for each key and time, the row with the newest time among those in force then.

    With `hindsight` the current version of every row counts, however late it became known.
    """
    ttl = table.definition.ttl
    searches = [
        _Search(part.runs(by), gone, hindsight) for part, gone in zip(table.segments, table.replaced, strict=True)
    ]
    runs = searches[0].runs
    if table.definition.time is None:
        times = np.zeros(len(times), np.int64)
    if len(searches) == 1 and runs.starts[-1]:
        positions = searches[0].positions(keys, times)
        segments = np.empty(0, np.int32)  # `_pick` needs no segment numbers here.
        rows = runs.rows(positions)
        row_times = times if ttl is None else runs.times.take(positions)
        matched = positions >= 0
    else:
        pieces = [slice(start, start + _PIECE_ROWS) for start in range(0, max(len(times), 1), _PIECE_ROWS)]
        best = in_parallel(lambda piece: _best_of(searches, [column[piece] for column in keys], times[piece]), pieces)
        segments, rows, row_times = map(np.concatenate, zip(*best, strict=True))
        matched = segments >= 0
    found = matched if ttl is None else matched & (row_times >= earlier_by(times, ttl))
    expired = 0 if ttl is None else int(np.count_nonzero(matched) - np.count_nonzero(found))
    return Match(_pick(table, segments, rows, found), found, expired)


def take_keys(keys: pa.Array, rows: Int64s) -> pa.Array:
    """Return the keys of `rows`, which are distinct and ascending."""
    return keys if len(rows) == len(keys) else keys.take(nullable(rows))


def rows_in_force(table: Table, by: tuple[str, ...], time: int) -> list[Int64s]:
    """For each segment, the number of one row of each key that has a row in force there at `time`."""
    found = []
    for segment, replaced in zip(table.segments, table.replaced, strict=True):
        runs = segment.runs(by)
        positions = runs.starts[:-1]
        if replaced:
            numbers = np.arange(len(positions), dtype=np.int32)
            positions = np.empty(len(numbers), np.int64)
            _Search(runs, replaced, hindsight=False).search(numbers, frozen(np.full(len(numbers), time)), positions)
            positions = positions[positions >= 0]
        elif table.definition.time:
            positions = positions[runs.usable_from[positions] <= time]
        found.append(runs.rows(positions))
    return found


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


@kernel_sized_by("labels")
def _step_back(
    labels: Int64s, firsts: Int64s, known_by: Int64s, known: Int64s, order: Int64s, replaced_rows: Int64s,
    replaced_times: Int64s, positions: Int64s,
) -> None:  # fmt: skip
    """Move each label's position back to the last row in force, or to -1 if it passes `firsts`, the start of its run.

    `order` is empty if positions are row numbers.
    """
    for at, label in enumerate(labels):
        position = positions[label] - 1
        while position >= firsts[at]:
            row = order[position] if len(order) else position
            place = min(np.searchsorted(replaced_rows, row), len(replaced_rows) - 1)
            replaced = replaced_rows[place] == row and replaced_times[place] <= known_by[at]
            if known[position] <= known_by[at] and not replaced:
                break
            position -= 1
        positions[label] = position if position >= firsts[at] else -1


@dataclass(slots=True)
class _Search:
    """The search of one segment, which is not empty."""

    runs: Runs
    replaced: Replaced
    hindsight: bool

    def positions(self, keys: list[pa.Array], times: Int64s) -> Int64s:
        """Find each label's position in the runs, or -1, on all cores."""
        positions = np.empty(len(times), np.int64)

        def search(rows: slice) -> None:
            asked = frozen(times[rows])
            found = self.runs.find(keys if len(asked) == len(times) else [column[rows] for column in keys], len(asked))
            self.search(found, asked, positions[rows])

        in_parallel(search, slices(len(times)))
        return positions

    def search(self, found: Int32s, times: Int64s, out: Int64s) -> None:
        """Write the position of each label, given its run. Few labels land on a replaced row, and those step back."""
        runs = self.runs
        _search(found, times, runs.starts, runs.times if self.hindsight else runs.usable_from, out)
        if self.replaced:
            known_by = np.minimum(np.full(len(times), NEVER) if self.hindsight else times, NEVER - 1)
            labels = np.flatnonzero((out >= 0) & (self.replaced.of(runs.rows(out)) <= known_by))
            if len(labels):
                firsts = runs.starts.take(found.take(labels))
                order = frozen(np.zeros(0, np.int64) if runs.order is None else runs.order)
                replaced = (self.replaced.rows, self.replaced.times)
                _step_back(labels, firsts, known_by.take(labels), runs.known, order, *replaced, out)


def _best_of(searches: list[_Search], keys: list[pa.Array], times: Int64s) -> tuple[Int32s, Int64s, Int64s]:
    """Return each label's best segment or -1, its row there, and that row's time.

    The segment added last goes first, and wins ties. A segment is asked only about the labels whose row it could
    improve on, which are few where rows are appended in order of time.
    """
    segments = np.full(len(times), -1, np.int32)
    rows = np.zeros(len(times), np.int64)
    best_times = np.full(len(times), STATIC)
    best_known = np.full(len(times), STATIC)
    for number, search in reversed(list(enumerate(searches))):
        runs = search.runs
        labels = np.flatnonzero((times >= runs.first_time) & (best_times <= runs.last_time))
        if not len(labels) or not runs.starts[-1]:
            continue
        positions = search.positions([take_keys(column, labels) for column in keys], times.take(labels))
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
