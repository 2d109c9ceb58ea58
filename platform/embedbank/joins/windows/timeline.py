"""Label rows and the events of their keys, side by side in order of time.

Anything that reads an entity's history starts here:

    rows = SortedRows.sort(keys, times)
    timeline = Timeline(table, by, rows.keys, *rows.spans(longest_window))
    Sweep(rows, timeline.events).run(kernel, ...)

Rows and events are both grouped by key, in the same order: key `k` has the items `starts[k]:starts[k + 1]`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from operator import methodcaller

import numpy as np
import pyarrow as pa

from embedbank.aliases import Int32s, Int64s
from embedbank.joins.windows.filters import Filter, passing
from embedbank.kernels import in_parallel, inline, kernel
from embedbank.tables.buffers import nullable
from embedbank.tables.key_index import KeyIndex
from embedbank.tables.matching import PickedRows, earlier_by
from embedbank.tables.revisions import STATIC, Table
from embedbank.tables.segments import Runs
from embedbank.tables.sorting import counting_sort, run_ranges, sort_runs
from embedbank.tables.time_units import NEVER

EMPTY = np.empty(0, np.int64)
"""Kernels take an empty array where Python would take None."""
ALL_HISTORY = -1
"""The length of a window without `over`."""
_EVENTS_PER_ROW = 8
"""A row is taken to cost as much as this many events when keys are shared among the cores."""
_LINEAR_STEPS = 64
"""A bound that moves further than this many events is found by binary search."""


@dataclass(frozen=True)
class SortedRows:
    """Label rows by key and time: their `numbers` in a request of `count` rows, their `times`, and the distinct `keys`.

    Rows with a null key may be left out.
    """

    count: int
    numbers: Int64s
    times: Int64s
    starts: Int64s
    keys: list[pa.Array]

    @classmethod
    def sort(cls, keys: list[pa.Array], times: Int64s) -> "SortedRows":
        """Sort rows by their key columns and times. Without key columns, all rows have the same key."""
        if len(times) == 1:
            return cls(1, np.zeros(1, np.int64), times.copy(), np.arange(2), keys)
        if keys:
            index, codes = KeyIndex.encode(keys, sort=keys[0].type == pa.int64())
            order, starts = counting_sort(codes, len(index))
        else:
            order = np.arange(len(times))
            starts = np.unique([0, len(times)])
        order = order[: starts[-1]]
        sorted_times = sort_runs(starts, order, times)
        first_rows = nullable(order.take(starts[:-1]))
        return cls(len(times), order, sorted_times, starts, [column.take(first_rows) for column in keys])

    @property
    def key_count(self) -> int:
        return len(self.starts) - 1

    def spans(self, longest: int | None) -> tuple[Int64s, Int64s]:
        """Return each key's times `[since, until)`, which cover windows up to `longest`, or all history for None."""
        first = self.times.take(self.starts[:-1])
        last = self.times.take(self.starts[1:] - 1)
        return np.full_like(first, STATIC) if longest is None else earlier_by(first, longest), last


@dataclass(frozen=True, eq=False)
class Events:
    """Events by key and time.

    `known` is when each was known, and is empty if none is late. `replaced` is when a correction replaced each, or
    NEVER, and is empty if none was. `kept` is their positions among the timeline's events, and is None if they are all
    of them.
    """

    starts: Int64s
    times: Int64s
    known: Int64s = field(default_factory=lambda: EMPTY)
    replaced: Int64s = field(default_factory=lambda: EMPTY)
    kept: Int64s | None = None

    @property
    def late(self) -> bool:
        return len(self.known) > 0

    def only(self, positions: Int64s) -> "Events":
        """Return the events at these ascending positions. A position that is given twice counts twice."""
        known = self.known.take(positions) if self.late else EMPTY
        replaced = self.replaced.take(positions) if len(self.replaced) else EMPTY
        kept = positions if self.kept is None else self.kept.take(positions)
        return Events(positions.searchsorted(self.starts), self.times.take(positions), known, replaced, kept)

    def known_by(self, time: int) -> "Events":
        """Return the events as they stood at a time: those that were known by then, and not yet replaced."""
        if not self.late:
            return self
        in_force = self.known <= time
        if len(self.replaced):
            in_force &= self.replaced > min(time, NEVER - 1)
        return self.only(np.flatnonzero(in_force))


@dataclass(eq=False)
class Sweep:
    """Rows and events of the same keys, for kernels to walk together."""

    rows: SortedRows
    events: Events

    def run(self, loop: Callable[..., None], *arguments: object) -> None:
        """Call `loop(row_starts, event_starts, *arguments)` on all cores, each with a share of the keys."""
        row_starts = self.rows.starts
        event_starts = self.events.starts
        if len(event_starts) == 2:
            loop(row_starts, event_starts, *arguments)
        else:
            shares = [slice(first, end + 1) for first, end in run_ranges(event_starts + _EVENTS_PER_ROW * row_starts)]
            in_parallel(lambda share: loop(row_starts[share], event_starts[share], *arguments), shares)

    def bounds(self, lengths: Int64s) -> Int64s:
        """Return the first event of the window for each length and row. The length 0 gives the end of every window."""
        bounds = np.empty((len(lengths), len(self.rows.times)), np.int64)
        self.run(_first_events, self.rows.times, lengths, self.events.times, bounds)
        return bounds

    def windows(self, over: int | None) -> tuple[Int64s, ...]:
        """Return the arguments from `low` to `departed` of the kernels in `sweeps.py`, which explains them."""
        low, high = self.bounds(np.array([over or ALL_HISTORY, 0]))
        events = self.events
        if not events.late:
            return low, high, EMPTY, np.concatenate([events.starts[:1], high]), EMPTY, EMPTY
        count = len(self.rows.times)
        arrivals = self._first_rows(events.known)
        if not len(events.replaced):
            return low, high, *counting_sort(arrivals, count), EMPTY, EMPTY
        departures = self._first_rows(events.replaced)
        arrivals[(departures >= 0) & (departures <= arrivals)] = -1  # No row sees these events.
        return low, high, *counting_sort(arrivals, count), *counting_sort(departures, count)

    def _first_rows(self, moments: Int64s) -> Int32s:
        """For each event, the first row that is after it and not before its moment, or -1."""
        first_rows = np.empty(len(moments), np.int32)
        self.run(_first_rows, self.rows.times, self.events.times, moments, first_rows)
        return first_rows


class Timeline:
    """The events of some keys of a table, each key's in its own span `[since, until)`. No other row is read."""

    def __init__(
        self,
        table: Table,
        by: tuple[str, ...],
        keys: list[pa.Array],
        since: Int64s,
        until: Int64s,
        segments: slice = slice(None),
    ) -> None:
        parts = []
        events = []
        for segment, replaced in zip(table.segments[segments], table.replaced[segments], strict=True):
            runs = segment.runs(by)
            firsts, starts = _find_events(runs, keys, since, until)
            positions = np.empty(starts[-1], np.int64)
            _fill_ranges(firsts, starts, positions)
            clocks = [runs.times, runs.known] if runs.late else [runs.times]
            clocks = in_parallel(methodcaller("take", positions), clocks, rows=len(positions))
            rows = runs.rows(positions)
            if table.has_corrections:
                clocks.append(replaced.of(rows))
            parts.append((segment, nullable(rows)))
            events.append(Events(starts, *clocks))
        used = [at for at, part in enumerate(events) if len(part.times)] or [0]
        self.table = table
        self.events, order = merge_events([events[at] for at in used])
        self._picked = PickedRows([parts[at] for at in used], order)
        self._columns: dict[str, pa.Array] = {}

    def load(self, names: Sequence[str]) -> None:
        """Gather several columns at once, which is quicker than one by one."""
        self._columns.update(zip(names, self._picked.columns(names), strict=True))

    def column(self, name: str, events: Events | None = None) -> pa.Array:
        """Return a column's values for some of the events, by default all."""
        if name not in self._columns:
            self.load([name])
        values = self._columns[name]
        return values if events is None or events.kept is None else values.take(nullable(events.kept))

    def matching(self, where: Filter | None, required: str | None) -> Events:
        """Return the events that pass a filter and have a value in the column `required`."""
        mask = passing(where or {}, required, self.column)
        return self.events if mask is None else self.events.only(mask.nonzero()[0])


def count_events(table: Table, by: tuple[str, ...], keys: list[pa.Array], since: Int64s, until: Int64s) -> list[int]:
    """Return how many events a `Timeline` would read from each segment."""
    return [int(_find_events(segment.runs(by), keys, since, until)[1][-1]) for segment in table.segments]


def _find_events(runs: Runs, keys: list[pa.Array], since: Int64s, until: Int64s) -> tuple[Int64s, Int64s]:
    return _cut_runs(runs.find(keys, len(since)), runs.starts, runs.times, since, until)


def merge_events(parts: list[Events]) -> tuple[Events, pa.Array | None]:
    """Merge the events of several segments, and return the order that does so. Ties keep the segments' order."""
    if len(parts) == 1:
        return parts[0], None
    keys = np.arange(len(parts[0].starts) - 1, dtype=np.int32)
    order, starts = counting_sort(np.concatenate([keys.repeat(np.diff(part.starts)) for part in parts]), len(keys))
    known = np.concatenate([part.known for part in parts])
    if len(known):
        sort_runs(starts, order, known)
    times = sort_runs(starts, order, np.concatenate([part.times for part in parts]))
    replaced = np.concatenate([part.replaced for part in parts])
    clocks = [clock.take(order) if len(clock) else EMPTY for clock in (known, replaced)]
    return Events(starts, times, *clocks), nullable(order)


@inline
def _first_at_least(values: Int64s, low: int, high: int, bound: int) -> int:
    """Return the first position in `[low, high)` whose value is at least `bound`, or else `high`."""
    return low + int(np.searchsorted(values[low:high], bound))


@kernel
def _cut_runs(runs: Int32s, starts: Int64s, times: Int64s, since: Int64s, until: Int64s) -> tuple[Int64s, Int64s]:
    """Find where each key's events in `[since, until)` start: in the segment, and with all of them put end to end."""
    firsts = np.empty(len(runs), np.int64)
    offsets = np.zeros(len(runs) + 1, np.int64)
    for key, run in enumerate(runs):
        size = 0
        if run >= 0:
            firsts[key] = _first_at_least(times, starts[run], starts[run + 1], since[key])
            size = _first_at_least(times, firsts[key], starts[run + 1], until[key]) - firsts[key]
        offsets[key + 1] = offsets[key] + size
    return firsts, offsets


@kernel
def _fill_ranges(firsts: Int64s, offsets: Int64s, out: Int64s) -> None:
    for key in range(len(firsts)):
        for at in range(offsets[key], offsets[key + 1]):
            out[at] = firsts[key] + at - offsets[key]


@kernel
def _first_events(
    row_starts: Int64s, starts: Int64s, row_times: Int64s, lengths: Int64s, times: Int64s, out: Int64s
) -> None:
    for key in range(len(starts) - 1):
        end = starts[key + 1]
        for at, length in enumerate(lengths):
            event = starts[key]
            for row in range(row_starts[key], row_starts[key + 1]):
                bound = STATIC if length == ALL_HISTORY else max(row_times[row], STATIC + length) - length
                if event + _LINEAR_STEPS < end and times[event + _LINEAR_STEPS] < bound:
                    event = _first_at_least(times, event + _LINEAR_STEPS, end, bound)
                while event < end and times[event] < bound:
                    event += 1
                out[at, row] = event


@kernel
def _first_rows(
    row_starts: Int64s, starts: Int64s, row_times: Int64s, times: Int64s, known: Int64s, out: Int32s
) -> None:
    """Find the first row that sees each event, or -1."""
    for key in range(len(starts) - 1):
        row = row_starts[key]
        end = row_starts[key + 1]
        for event in range(starts[key], starts[key + 1]):
            while row < end and row_times[row] <= times[event]:
                row += 1
            known_by_then = row == end or row_times[row] >= known[event]
            first = row if known_by_then else _first_at_least(row_times, row, end, known[event])
            out[event] = first if first < end else -1
