"""The as-of join: find each label's row number first, then gather each column once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from embedbank.joins.features import Columns
from embedbank.joins.request import Answer, Request
from embedbank.kernels import PARALLEL_ROWS, array_kernel, in_parallel, slices
from embedbank.tables.buffers import flags, frozen, nullable
from embedbank.tables.keys import whole
from embedbank.tables.revisions import STATIC, Table
from embedbank.tables.segments import Runs, Segment
from embedbank.tables.sorting import Indices, group

_UNCHECKED = pc.TakeOptions(boundscheck=False)
_LANES = 1 << 14
_FEW_ROWS = 1000
_PIECE_ROWS = 1 << 17
"""Segments are compared for this many labels at a time, whose arrays stay in the processor's cache."""
_structs: WeakKeyDictionary[Segment, Callable[..., pa.StructArray]] = WeakKeyDictionary()


def _take(values: pa.Array, rows: pa.Array) -> pa.Array:
    """Arrow's take is five times slower when it meets nulls, so numbers and their validity are taken apart."""
    if not (values.null_count and len(rows) >= PARALLEL_ROWS and pa.types.is_primitive(values.type)):
        return pc.call_function("take", [values, rows], _UNCHECKED)
    bare = pa.Array.from_buffers(values.type, len(values), [None, values.buffers()[1]], offset=values.offset)
    return _masked(_take(bare, rows), pc.invert(_take(values.is_valid(), rows)))


def _masked(values: pa.Array, null: pa.Array) -> pa.Array:
    if values.null_count == len(values):
        return values
    return pa.StructArray.from_arrays([values], ["values"], mask=null).flatten()[0]


def _side_by_side(segment: Segment, names: tuple[str, ...]) -> pa.StructArray:
    """Some of a segment's columns as one array, without a copy."""

    def make(names: tuple[str, ...], table: pa.Table) -> pa.StructArray:
        return pa.StructArray.from_arrays([whole(table[name]) for name in names], names)

    if (structs := _structs.get(segment)) is None:
        structs = _structs[segment] = lru_cache(64)(partial(make, table=segment.columns))
    return structs(names)


@dataclass(slots=True)
class Picked:
    """Rows of a table: some of each segment, then `order` over all of them together, then blanked where `null`."""

    parts: Sequence[tuple[Segment, pa.Array]]
    order: pa.Array | None = None
    null: pa.Array | None = None

    def column(self, name: str) -> pa.Array:
        return self._gather(lambda segment: whole(segment.columns[name]))

    def columns(self, names: Sequence[str]) -> list[pa.Array]:
        """Many rows are gathered a column at a time on all cores, and a few rows of all columns in one go."""
        rows = sum(len(taken) for _, taken in self.parts)
        if rows <= _FEW_ROWS and len(names) > 1:
            return self._gather(lambda segment: _side_by_side(segment, tuple(names))).flatten()
        for segment, _ in self.parts:
            _ = segment.columns  # Mapped once, before the threads start.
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
    """The row that each label gets, and whether it has one that is still alive, or one past its TTL."""

    picked: Picked
    found: NDArray[np.bool_]
    expired: int


@array_kernel
def _search(runs: Any, asked: Any, starts: Any, usable_from: Any, out: Any) -> None:
    """The last position of each row's run that is usable at its time, or -1.

    Rows are searched side by side, a step at a time, so that their cache misses overlap.
    """
    for block in range(0, len(runs), _LANES):
        run, times = runs[block : block + _LANES], asked[block : block + _LANES]
        known = run >= 0
        low = starts.take(run * known)
        size = (starts.take(run + 1) - low) * known
        longest = size.max()
        while longest > 1:
            half = size >> 1
            low += half * (usable_from.take(low + half) <= times)
            size -= half
            longest -= longest >> 1
        out[block : block + _LANES] = (low + 1) * (known & (usable_from.take(low) <= times)) - 1


def _positions(runs: Runs, keys: list[pa.Array], times: NDArray[np.int64]) -> Indices:
    """For runs that hold any rows."""
    positions = np.empty(len(times), np.int64)

    def search(rows: slice) -> None:
        asked = frozen(times[rows])
        found = runs.find(keys if len(asked) == len(times) else [column[rows] for column in keys], len(asked))
        _search(found, asked, runs.starts, runs.usable_from, positions[rows])

    in_parallel(search, slices(len(times)))
    return positions


def earlier_by(times: NDArray[np.int64], length: int) -> NDArray[np.int64]:
    """`times - length`, stopping at the earliest time that there is."""
    return np.maximum(times, STATIC + length) - length


def match(table: Table, by: tuple[str, ...], keys: list[pa.Array], times: NDArray[np.int64]) -> Match:
    """For each key and time, the row with the newest time among those known by then."""
    ttl, all_runs = table.definition.ttl, [segment.runs(by) for segment in table.segments]
    if table.definition.time is None:
        times = np.zeros(len(times), np.int64)
    if len(all_runs) == 1 and (runs := all_runs[0]).starts[-1]:
        positions = _positions(runs, keys, times)
        winner, rows, matched = None, runs.rows(positions), positions >= 0
        newest = times if ttl is None else runs.times.take(positions)
    else:
        pieces = [slice(start, start + _PIECE_ROWS) for start in range(0, max(len(times), 1), _PIECE_ROWS)]
        best = in_parallel(lambda piece: _best_of(all_runs, [column[piece] for column in keys], times[piece]), pieces)
        winner, rows, newest = map(np.concatenate, zip(*best, strict=True))
        matched = winner >= 0
    found = matched if ttl is None else matched & (newest >= earlier_by(times, ttl))
    expired = 0 if ttl is None else int(np.count_nonzero(matched) - np.count_nonzero(found))
    return Match(_pick(table.segments, winner, rows, found), found, expired)


def _best_of(all_runs: list[Runs], keys: list[pa.Array], times: Indices) -> tuple[NDArray[np.int32], Indices, Indices]:
    """Each label's best segment or -1, its row there, and that row's time.

    The last added segment goes first and keeps its ties. A segment is asked only about the labels whose answer it
    could improve, which are few where rows are appended in order of time.
    """
    winner, rows = np.full(len(times), -1, np.int32), np.zeros(len(times), np.int64)
    newest, known = np.full((2, len(times)), STATIC)
    for number, runs in reversed(list(enumerate(all_runs))):
        asking = np.flatnonzero((times >= runs.first_time) & (newest <= runs.last_time))
        if not len(asking) or not runs.starts[-1]:
            continue
        own_keys = keys if len(asking) == len(times) else [column.take(nullable(asking)) for column in keys]
        positions = _positions(runs, own_keys, times.take(asking))
        asking, positions = asking[positions >= 0], positions[positions >= 0]
        at, best = runs.times.take(positions), newest.take(asking)
        wins = at > best
        if runs.late:
            since = runs.known.take(positions)
            wins |= (at == best) & (since > known.take(asking))
            known[asking[wins]] = since[wins]
        won = asking[wins]
        winner[won], rows[won], newest[won] = number, runs.rows(positions[wins]), at[wins]
    return winner, rows, newest


def _pick(segments: Sequence[Segment], winner: Any, rows: Indices, found: NDArray[np.bool_]) -> Picked:
    """Labels that found nothing take the first row, and are blanked afterwards."""
    null = None if np.count_nonzero(found) == len(found) else flags(~found)
    if len(segments) == 1:
        return Picked([(segments[0], nullable(rows if null is None else rows * found))], null=null)
    order, starts = group(winner, len(segments))
    place = np.empty_like(order)
    place[order] = np.arange(len(order))
    parts = zip(segments, np.split(rows.take(order), starts[1:]), strict=False)
    used = [(segment, nullable(own)) for segment, own in parts if len(own) or segment is segments[0]]
    return Picked(used, nullable(place * found), null)


def join_columns(features: Sequence[Columns], request: Request, answer: Answer) -> None:
    """Answer features that share one table and key."""
    first: Any = features[0]
    matched = match(first.table, first.by, request.keys(first.key), request.times)
    wanted = [(feature.prefix + column, column) for feature in features for column in feature.columns or ()]
    values = matched.picked.columns([column for _, column in wanted])
    found = int(np.count_nonzero(matched.found))
    for (name, _), column in zip(wanted, values, strict=True):
        answer.add(name, column, found=found, expired=matched.expired)
