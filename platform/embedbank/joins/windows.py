"""Window aggregates. Windows over one table and key share their sorting, their bounds and their sweeps."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from embedbank.joins import sweeps
from embedbank.joins.calendar import local_clocks
from embedbank.joins.features import Window
from embedbank.joins.request import Answer, Request
from embedbank.joins.timeline import Events, Timeline
from embedbank.tables.buffers import frozen, nullable
from embedbank.tables.sorting import Indices
from embedbank.tables.times import DAY, SECOND

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class _Folded:
    """For each label row, how many events its window has, and their summary."""

    counts: Indices
    values: NDArray[Any]


def as_floats(values: pa.Array) -> Floats:
    return frozen((values if values.type == pa.float64() else values.cast(pa.float64(), safe=False)).to_numpy())


def sweep_arguments(events: Events, over: int | None) -> tuple[Indices, ...]:
    return events.asked.rows, events.low(over), events.high, *events.arrivals


class _Windows:
    def __init__(self, timeline: Timeline, times: Indices) -> None:
        self._timeline, self._times = timeline, times
        self._done: dict[Hashable, Any] = {}

    def _once(self, make: Callable[..., Any], *arguments: Hashable) -> Any:
        if (key := (make.__name__, *arguments)) not in self._done:
            self._done[key] = make(*arguments)
        return self._done[key]

    def compute(self, window: Window) -> tuple[pa.Array, int]:
        """A window's values, and for how many rows it held any event."""
        if (key := (repr(window.where), window.column)) not in self._done:
            self._done[key] = self._timeline.matching(window.where, window.column)
        events, over, column, agg = self._done[key], window.over, window.column, window.agg
        if agg in ("distinct", "active_days"):
            distinct = self._distinct(events, over, column if agg == "distinct" else None)
            return nullable(distinct), int(np.count_nonzero(distinct))
        if agg in ("count", "last", "since_first", "since_last"):
            folded = self._once(self._ends, events, over, sweeps.MIN if agg == "since_first" else sweeps.MAX)
        else:
            op = {"min": sweeps.MIN, "max": sweeps.MAX, "std": sweeps.SPREAD}.get(agg, sweeps.SUM)
            folded = self._once(self._summary, events, over, column, op)
        return self._finish(window, events, folded), int(np.count_nonzero(folded.counts))

    def _finish(self, window: Window, events: Events, folded: _Folded) -> pa.Array:
        counts, values = folded.counts, folded.values
        match window.agg:
            case "count":
                return nullable(counts)
            case "sum":
                return nullable(values)
            case "mean":
                return nullable(values / np.maximum(counts, 1), counts > 0)
            case "std":
                return nullable(np.sqrt(values / np.maximum(counts * (counts - 1.0), 1)), counts > 1)
            case "since_first" | "since_last":
                happened = events.times.take(values, mode="clip") if len(events.times) else self._times
                return nullable((self._times - happened) / SECOND, counts > 0)
        assert window.column is not None
        column = self._once(self._column, events, window.column)
        if window.agg == "last":
            return column.take(nullable(values, counts > 0))
        if (ranked := self._once(self._ranked, events, window.column)) is not None:
            return ranked.take(nullable(values.astype(np.int64), counts > 0))
        extremes = nullable(values, counts > 0)
        return extremes if column.type == extremes.type else extremes.cast(column.type)

    def _column(self, events: Events, column: str) -> pa.Array:
        return self._timeline.column(column, events)

    def _ranked(self, events: Events, column: str) -> pa.Array | None:
        """A column's distinct values in order, if a float cannot hold them: extremes are then taken over ranks."""
        values = self._once(self._column, events, column)
        exact = pa.types.is_floating(values.type) or pa.types.is_boolean(values.type)
        if exact or (pa.types.is_integer(values.type) and np.abs(as_floats(values)).max(initial=0) < 2**53):
            return None
        return pc.unique(values).sort()

    def _floats(self, events: Events, column: str, ranks: bool) -> Floats:
        values = self._once(self._column, events, column)
        return as_floats(pc.index_in(values, self._once(self._ranked, events, column)) if ranks else values)

    def _summary(self, events: Events, over: int | None, column: str, op: int) -> _Folded:
        ranks = op in (sweeps.MIN, sweeps.MAX) and self._once(self._ranked, events, column) is not None
        return self._fold(events, over, self._once(self._floats, events, column, ranks), op)

    def _fold(self, events: Events, over: int | None, values: Floats, op: int) -> _Folded:
        folded = _Folded(np.zeros(events.asked.count, np.int64), np.zeros(events.asked.count))
        own = (events.asked.times, events.known, values, op, folded.counts, folded.values)
        events.sweep(sweeps.fold, *sweep_arguments(events, over), *own)
        return folded

    def _numbers(self, events: Events) -> Floats:
        return frozen(np.arange(len(events.times), dtype=np.float64))

    def _ends(self, events: Events, over: int | None, op: int) -> _Folded:
        """The number of each window's first (MIN) or last (MAX) event."""
        if events.late:
            folded = self._fold(events, over, self._once(self._numbers, events), op)
            return _Folded(folded.counts, folded.values.astype(np.int64))
        rows, low, high = events.asked.rows, events.low(over), events.high
        counts, ends = np.zeros((2, events.asked.count), np.int64)
        counts[rows], ends[rows] = high - low, low if op == sweeps.MIN else high - 1
        return _Folded(counts, ends)

    def _codes(self, events: Events, column: str | None) -> tuple[NDArray[np.int32], int]:
        """A small number for each event's value, or without a column for its day, and a bound on those numbers."""
        if column is not None:
            values = self._once(self._column, events, column)
            if pa.types.is_floating(values.type):
                values = nullable(as_floats(values) + 0.0)  # So that -0.0 is 0.0.
            encoded = values.dictionary_encode()
            return frozen(encoded.indices.to_numpy()), len(encoded.dictionary)
        zone = self._timeline.table.definition.timezone or "UTC"
        clocks = local_clocks(events.times, zone).view(pa.int64()).to_numpy()
        days = np.floor_divide(clocks, DAY, out=np.empty(len(clocks), np.int32), casting="unsafe")
        days -= days.min() if len(days) else 0
        return frozen(days), int(days.max(initial=0)) + 1

    def _distinct(self, events: Events, over: int | None, column: str | None) -> Indices:
        codes, kinds = self._once(self._codes, events, column)
        inside, distinct = np.zeros(len(codes), np.int8), np.zeros(events.asked.count, np.int64)
        events.sweep(sweeps.count_distinct, *sweep_arguments(events, over), codes, kinds, inside, distinct)
        return distinct


def join_windows(windows: Sequence[Window], request: Request, answer: Answer) -> None:
    """Answer windows that share one table and key."""
    first: Any = windows[0]
    reach = None if any(window.over is None for window in windows) else max(window.over for window in windows)
    timeline = Timeline(first.table, first.by, request.keys(first.key), request.times, reach)
    timeline.load({column for window in windows for column in (window.column, *(window.where or ())) if column})
    shared = _Windows(timeline, request.times)
    for window in windows:
        values, found = shared.compute(window)
        answer.add(str(window.name), values, found=found)
