"""The events behind the windows that share a filter and a column, and those windows' values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from embedbank.joins.calendar import local_hours
from embedbank.joins.windows import summary_tree as summaries
from embedbank.joins.windows import sweeps
from embedbank.joins.windows.summary_tree import AGE, COUNT, DEVIATION, EVENT, MAX, MEAN, MIN, SPREAD, SUM, VALUE
from embedbank.joins.windows.timeline import ALL, NONE, Asked, Sweep, Timeline
from embedbank.tables.buffers import frozen, nullable
from embedbank.tables.sorting import Indices

Floats = NDArray[np.float64]

_NO_VALUES = frozen(np.empty(0))
_NO_TREE = tuple(part[:0] for part in summaries.new_tree(0))
_WAYS = {
    "count": ("events", MAX, COUNT),
    "last": ("events", MAX, EVENT),
    "since_last": ("events", MAX, AGE),
    "since_first": ("events", MIN, AGE),
    "sum": ("values", SUM, VALUE),
    "mean": ("values", SUM, MEAN),
    "std": ("values", SPREAD, DEVIATION),
    "min": ("order", MIN, VALUE),
    "max": ("order", MAX, VALUE),
}
"""For each aggregate, what is summarised, how, and what is then given."""


def as_floats(values: pa.Array) -> Floats:
    return frozen((values if values.type == pa.float64() else values.cast(pa.float64(), safe=False)).to_numpy())


@dataclass(frozen=True)
class Wanted:
    """Windows of one filter and column, each under its place in the results, and sorted into passes over the events."""

    where: Mapping[str, Any] | None
    column: str | None
    windows: dict[int, Any]
    passes: dict[tuple[str, int], Indices]
    distinct: dict[int, Any]

    @classmethod
    def of(cls, windows: dict[int, Any], overs: Sequence[int]) -> "Wanted":
        passes: dict[tuple[str, int], list[tuple[int, int, int]]] = {}
        spread = any(window.agg == "std" for window in windows.values())
        distinct = {place: window for place, window in windows.items() if window.agg not in _WAYS}
        for place in windows.keys() - distinct.keys():
            source, op, give = _WAYS[windows[place].agg]
            way = (source, SPREAD if op == SUM and spread else op)
            passes.setdefault(way, []).append((overs.index(windows[place].over or ALL), give, place))
        first, ordered = next(iter(windows.values())), {way: np.array(sorted(all_)) for way, all_ in passes.items()}
        return cls(first.where, first.column, windows, ordered, distinct)


class Results:
    """A row for each window: its values, which may be int64 in disguise, and its number of events up to 2."""

    def __init__(self, windows: int, rows: int) -> None:
        self.floats, self.sizes = np.zeros((windows, rows)), np.zeros((windows, rows), np.uint8)
        self.integers = self.floats.view(np.int64)


class Series:
    """All that is needed to answer some windows for any rows in a timeline's span. A `lasting` one keeps its trees."""

    def __init__(self, wanted: Wanted, timeline: Timeline, timezone: str, *, lasting: bool) -> None:
        self._wanted, self._events = wanted, (events := timeline.matching(wanted.where, wanted.column))
        self._ranks, self._ranked = NONE, None
        if events.kept is not None:
            self._ranks = np.zeros(len(timeline.events.times) + 1, np.int64)
            self._ranks[1:][events.kept] = 1
            self._ranks.cumsum(out=self._ranks)
        self._column: Any = wanted.column and timeline.column(wanted.column, events)
        self._values = {source: self._summarised(source) for source in {source for source, _ in wanted.passes}}
        self._codes = {agg: self._coded(agg, timezone) for agg in {one.agg for one in wanted.distinct.values()}}
        self._trees = {
            way: summaries.new_tree(len(events.times)) if lasting and (events.late or way[0] != "events") else _NO_TREE
            for way in wanted.passes
        }

    def answer(self, asked: Asked, bounds: Indices, results: Results) -> dict[int, pa.Array]:
        """Each window's values, by its place. `bounds` are those of the whole timeline."""
        events, sweep = self._events, Sweep(asked, self._events)
        shared = (asked.rows, asked.times, bounds, self._ranks, events.times, events.known)
        for (source, op), wanted in self._wanted.passes.items():
            own = (self._values[source], op, *self._trees[source, op], wanted)
            sweep.run(summaries.summarise, *shared, *own, results.floats, results.sizes)
        for place, window in self._wanted.distinct.items():
            inside, counts = np.zeros(len(events.times), np.int8), results.integers[place]
            windows = sweep.windows(window.over)
            sweep.run(sweeps.count_distinct, asked.rows, *windows, *self._codes[window.agg], inside, counts)
            results.sizes[place] = counts > 0
        return {place: self._finish(window.agg, results, place) for place, window in self._wanted.windows.items()}

    def _finish(self, agg: str, results: Results, place: int) -> pa.Array:
        if agg in ("count", "distinct", "active_days"):
            return nullable(results.integers[place])
        if agg == "sum":
            return nullable(results.floats[place])
        filled = results.sizes[place] > (agg == "std")
        if agg == "last":
            return self._column.take(nullable(results.integers[place], filled))
        if agg in ("min", "max") and self._ranked is not None:
            return self._ranked.take(nullable(results.floats[place].astype(np.int64), filled))
        values = nullable(results.floats[place], filled)
        return values.cast(self._column.type) if agg in ("min", "max") and values.type != self._column.type else values

    def _summarised(self, source: str) -> Floats:
        """Extremes of values that a float cannot hold are taken over their ranks."""
        column, types = self._column, pa.types
        if source == "events":
            return _NO_VALUES
        if source == "values" or types.is_floating(column.type) or types.is_boolean(column.type):
            return as_floats(column)
        if types.is_integer(column.type) and np.abs(floats := as_floats(column)).max(initial=0) < 2**53:
            return floats
        self._ranked = pc.unique(column).sort()
        return as_floats(pc.index_in(column, self._ranked))

    def _coded(self, agg: str, timezone: str) -> tuple[NDArray[np.int32], int]:
        """A small number for each event's value or day, and a bound on those numbers."""
        if agg == "distinct":
            floats = pa.types.is_floating(self._column.type)
            values = nullable(as_floats(self._column) + 0.0) if floats else self._column  # So that -0.0 is 0.0.
            encoded = values.dictionary_encode()
            return frozen(encoded.indices.to_numpy()), len(encoded.dictionary)
        days = local_hours(self._events.times, timezone) // 24
        days -= days.min() if len(days) else 0
        return frozen(days), int(days.max(initial=0)) + 1
