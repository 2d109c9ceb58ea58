"""Label rows and their keys' events side by side, both in order of time: the ground that windows and pools sweep."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from embedbank.joins.asof import Picked, earlier_by
from embedbank.joins.filters import passing
from embedbank.kernels import in_parallel, inline, kernel
from embedbank.tables.buffers import nullable
from embedbank.tables.key_index import KeyIndex
from embedbank.tables.revisions import STATIC, Table
from embedbank.tables.sorting import Indices, group, run_ranges, sort_runs

_NONE = np.empty(0, np.int64)


@inline
def _first_at_least(values: Any, low: int, high: int, bound: int) -> int:
    while low < high:
        middle = (low + high) >> 1
        if values[middle] < bound:
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def _cut_runs(runs: Any, starts: Any, times: Any, since: Any, until: Any) -> Any:
    """Where each asked run's part in `[since, until)` starts: in the segment, and with the parts put end to end."""
    firsts, offsets = np.empty(len(runs), np.int64), np.empty(len(runs) + 1, np.int64)
    offsets[0] = 0
    for key, run in enumerate(runs):
        size = 0
        if run >= 0:
            firsts[key] = _first_at_least(times, starts[run], starts[run + 1], since[key])
            size = _first_at_least(times, firsts[key], starts[run + 1], until[key]) - firsts[key]
        offsets[key + 1] = offsets[key] + size
    return firsts, offsets


@kernel
def _spread(firsts: Any, offsets: Any, out: Any) -> None:
    for key in range(len(firsts)):
        for at in range(offsets[key], offsets[key + 1]):
            out[at] = firsts[key] + at - offsets[key]


@kernel
def _first_events(asked_starts: Any, starts: Any, asked: Any, over: int, times: Any, out: Any) -> None:
    """The first event that is at most `over` before each row; for a negative one, the first of its key."""
    for key in range(len(starts) - 1):
        event, end = starts[key], starts[key + 1]
        for row in range(asked_starts[key], asked_starts[key + 1]):
            bound = max(asked[row], STATIC + over) - over if over >= 0 else STATIC
            if event + 64 < end and times[event + 64] < bound:
                event = _first_at_least(times, event + 64, end, bound)
            while event < end and times[event] < bound:
                event += 1
            out[row] = event


@kernel
def _first_rows(asked_starts: Any, starts: Any, asked: Any, times: Any, known: Any, out: Any) -> None:
    """The first row that sees each event, or -1."""
    for key in range(len(starts) - 1):
        row, end = asked_starts[key], asked_starts[key + 1]
        for event in range(starts[key], starts[key + 1]):
            while row < end and asked[row] <= times[event]:
                row += 1
            sees = row if row == end or asked[row] >= known[event] else _first_at_least(asked, row, end, known[event])
            out[event] = sees if sees < end else -1


@dataclass(frozen=True)
class Asked:
    """Label rows by key and time: their numbers, their times, and where each key's start. Null keys are left out."""

    rows: Indices
    times: Indices
    starts: Indices
    count: int


@dataclass(frozen=True, eq=False)
class Events:
    """Events by key and time. `known` is empty where none is late. `kept` says which of the timeline's they are."""

    asked: Asked
    starts: Indices
    times: Indices
    known: Indices
    kept: Indices | None = None
    _lows: dict[int | None, Indices] = field(default_factory=dict)

    @property
    def late(self) -> bool:
        return len(self.known) > 0

    def only(self, events: Indices) -> "Events":
        """These events, whose numbers never fall. One that is named twice counts twice."""
        known = self.known.take(events) if self.late else _NONE
        kept = events if self.kept is None else self.kept.take(events)
        return Events(self.asked, events.searchsorted(self.starts), self.times.take(events), known, kept)

    def sweep(self, loop: Callable[..., None], *arguments: Any) -> None:
        """Run a kernel over all keys, on all cores. It first gets where its keys' rows and events start."""

        if len(self.starts) == 2:
            loop(self.asked.starts, self.starts, *arguments)
        else:
            in_parallel(lambda share: loop(*share, *arguments), self._shares)

    @cached_property
    def _shares(self) -> list[tuple[Indices, Indices]]:
        ranges = run_ranges(self.starts + 8 * self.asked.starts)  # A row costs about as much as 8 events.
        return [(self.asked.starts[first : end + 1], self.starts[first : end + 1]) for first, end in ranges]

    def low(self, over: int | None) -> Indices:
        """For each row, the first event of its window."""
        if over not in self._lows:
            self._lows[over] = np.empty(len(self.asked.times), np.int64)
            self.sweep(_first_events, self.asked.times, -1 if over is None else int(over), self.times, self._lows[over])
        return self._lows[over]

    @property
    def high(self) -> Indices:
        """For each row, the first event that is not before it."""
        return self.low(0)

    @cached_property
    def arrivals(self) -> tuple[Indices, Indices]:
        """The events in the order in which rows come to see them, and where each row's new ones start.

        Where none is late that is their own order, and the first array is empty.
        """
        if not self.late:
            return _NONE, np.concatenate([self.starts[:1], self.high])
        first_rows = np.empty(len(self.times), np.int32)
        self.sweep(_first_rows, self.asked.times, self.times, self.known, first_rows)
        return group(first_rows, len(self.asked.times))


class Timeline:
    """The events of a table that some rows can see, no further than `reach` back. The rest is never touched."""

    def __init__(
        self, table: Table, by: tuple[str, ...], keys: list[pa.Array], times: NDArray[np.int64], reach: int | None
    ) -> None:
        self.table = table
        self.asked, distinct = _sort_asked(keys, times)
        until, since = self.asked.times.take(self.asked.starts[1:] - 1), self.asked.times.take(self.asked.starts[:-1])
        since = np.full_like(since, STATIC) if reach is None else earlier_by(since, reach)
        parts, cuts = [], []
        for segment in table.segments:
            runs = segment.runs(by)
            firsts, starts = _cut_runs(runs.find(distinct, len(since)), runs.starts, runs.times, since, until)
            _spread(firsts, starts, positions := np.empty(starts[-1], np.int64))
            sources = [runs.times, runs.known] if runs.late else [runs.times]
            event_times, *known = in_parallel(partial(np.take, indices=positions), sources, rows=starts[-1])
            parts.append((segment, nullable(runs.rows(positions))))
            cuts.append(Events(self.asked, starts, event_times, known[0] if known else _NONE))
        used = [at for at, cut in enumerate(cuts) if len(cut.times)] or [0]
        self.events, order = (cuts[used[0]], None) if len(used) == 1 else _merge([cuts[at] for at in used])
        self._picked = Picked([parts[at] for at in used], order)
        self._columns: dict[str, pa.Array] = {}

    def load(self, names: set[str]) -> None:
        """Gather several columns at once, on all cores."""
        new = list(names - self._columns.keys())
        self._columns.update(zip(new, in_parallel(self._picked.column, new, rows=len(self.events.times)), strict=True))

    def column(self, name: str, events: Events | None = None) -> pa.Array:
        """A column's values for some of the events, or for all."""
        if name not in self._columns:
            self.load({name})
        values = self._columns[name]
        return values if events is None or events.kept is None else values.take(nullable(events.kept))

    def matching(self, where: Mapping[str, Any] | None, filled: str | None) -> Events:
        """The events that pass a filter and have a value in the column `filled`."""
        mask = passing(where or {}, filled, self.column)
        return self.events if mask is None else self.events.only(np.flatnonzero(mask))


def _sort_asked(keys: list[pa.Array], times: NDArray[np.int64]) -> tuple[Asked, list[pa.Array]]:
    """The rows in order, and their distinct keys."""
    if len(times) == 1:
        return Asked(np.zeros(1, np.int64), times.copy(), np.arange(2), 1), keys
    if keys:
        index, codes = KeyIndex.encode(keys, sort=keys[0].type == pa.int64())
        order, starts = group(codes, len(index))
    else:
        order, starts = np.arange(len(times)), np.unique([0, len(times)])
    order = order[: starts[-1]]
    asked = Asked(order, sort_runs(starts, order, times), starts, len(times))
    return asked, [column.take(nullable(order.take(starts[:-1]))) for column in keys]


def _merge(cuts: list[Events]) -> tuple[Events, pa.Array]:
    """Several segments' events as one, and where each came from. Ties keep the order of the segments."""
    keys = np.arange(len(cuts[0].starts) - 1, dtype=np.int32)
    order, starts = group(np.concatenate([keys.repeat(np.diff(cut.starts)) for cut in cuts]), len(keys))
    known = np.concatenate([cut.known for cut in cuts])
    if len(known):
        sort_runs(starts, order, known)
    times = sort_runs(starts, order, np.concatenate([cut.times for cut in cuts]))
    return Events(cuts[0].asked, starts, times, known.take(order) if len(known) else _NONE), nullable(order)
