"""Label rows and their keys' events side by side, both in order of time: the ground that windows and pools sweep."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import methodcaller
from typing import Any

import numpy as np
import pyarrow as pa

from embedbank.joins.asof import Picked, earlier_by
from embedbank.joins.windows.filters import passing
from embedbank.kernels import in_parallel, inline, kernel
from embedbank.tables.buffers import nullable
from embedbank.tables.key_index import KeyIndex
from embedbank.tables.revisions import STATIC, Table
from embedbank.tables.sorting import Indices, group, run_ranges, sort_runs

NONE = np.empty(0, np.int64)
ALL = -1
"""The length of a window over all history."""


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
def _first_events(asked_starts: Any, starts: Any, asked: Any, overs: Any, times: Any, out: Any) -> None:
    """The first event that is at most each of `overs` before each row; for a negative one, the first of its key."""
    for key in range(len(starts) - 1):
        for at, over in enumerate(overs):
            event, end = starts[key], starts[key + 1]
            for row in range(asked_starts[key], asked_starts[key + 1]):
                bound = max(asked[row], STATIC + over) - over if over >= 0 else STATIC
                if event + 64 < end and times[event + 64] < bound:
                    event = _first_at_least(times, event + 64, end, bound)
                while event < end and times[event] < bound:
                    event += 1
                out[at, row] = event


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
    """Label rows by key and time: their numbers, their times, where each key's start, and those keys.

    Rows with a null key may be left out.
    """

    rows: Indices
    times: Indices
    starts: Indices
    keys: list[pa.Array]

    @classmethod
    def sort(cls, keys: list[pa.Array], times: Indices) -> "Asked":
        if len(times) == 1:
            return cls(np.zeros(1, np.int64), times.copy(), np.arange(2), keys)
        if keys:
            index, codes = KeyIndex.encode(keys, sort=keys[0].type == pa.int64())
            order, starts = group(codes, len(index))
        else:
            order, starts = np.arange(len(times)), np.unique([0, len(times)])
        order = order[: starts[-1]]
        ordered, firsts = sort_runs(starts, order, times), nullable(order.take(starts[:-1]))
        return cls(order, ordered, starts, [column.take(firsts) for column in keys])

    def spans(self, reach: int | None) -> tuple[Indices, Indices]:
        """For each key, the times `[since, until)` of the events that its rows see when they look `reach` back."""
        first, last = self.times.take(self.starts[:-1]), self.times.take(self.starts[1:] - 1)
        return np.full_like(first, STATIC) if reach is None else earlier_by(first, reach), last


@dataclass(frozen=True, eq=False)
class Events:
    """Events by key and time. `known` is empty where none is late. `kept` says which of the timeline's they are."""

    starts: Indices
    times: Indices
    known: Indices = field(default_factory=lambda: NONE)
    kept: Indices | None = None

    @property
    def late(self) -> bool:
        return len(self.known) > 0

    def only(self, events: Indices) -> "Events":
        """These events, whose numbers never fall. One that is named twice counts twice."""
        known = self.known.take(events) if self.late else NONE
        kept = events if self.kept is None else self.kept.take(events)
        return Events(events.searchsorted(self.starts), self.times.take(events), known, kept)


@dataclass(eq=False)
class Sweep:
    """Rows and events of the same keys, for kernels to walk together."""

    asked: Asked
    events: Events

    def run(self, loop: Callable[..., None], *arguments: Any) -> None:
        """Run a kernel over all keys, on all cores. It first gets where its keys' rows and events start."""
        rows, events = self.asked.starts, self.events.starts
        if len(events) == 2:
            loop(rows, events, *arguments)
        else:
            ranges = run_ranges(events + 8 * rows)  # A row costs about as much as 8 events.
            shares = [slice(first, end + 1) for first, end in ranges]
            in_parallel(lambda share: loop(rows[share], events[share], *arguments), shares)

    def bounds(self, overs: Indices) -> Indices:
        """For each length and row, the first event of the window. 0 gives its end, and `ALL` its key's first event."""
        bounds = np.empty((len(overs), len(self.asked.times)), np.int64)
        self.run(_first_events, self.asked.times, overs, self.events.times, bounds)
        return bounds

    def windows(self, over: int | None) -> tuple[Indices, ...]:
        """Each row's `low` and `high` bound; the events in the order in which rows come to see them, which is left
        empty where none is late; and where each row's new ones start."""
        low, high = self.bounds(np.array([over or ALL, 0]))
        if not self.events.late:
            return low, high, NONE, np.concatenate([self.events.starts[:1], high])
        first_rows = np.empty(len(self.events.times), np.int32)
        self.run(_first_rows, self.asked.times, self.events.times, self.events.known, first_rows)
        return low, high, *group(first_rows, len(self.asked.times))


class Timeline:
    """The events of some keys of a table, each key's in its own span of time. The rest is never touched."""

    def __init__(self, table: Table, by: tuple[str, ...], keys: list[pa.Array], since: Indices, until: Indices) -> None:
        parts, cuts = [], []
        for segment in table.segments:
            runs = segment.runs(by)
            firsts, starts = _cut_runs(runs.find(keys, len(since)), runs.starts, runs.times, since, until)
            _spread(firsts, starts, positions := np.empty(starts[-1], np.int64))
            sources = [runs.times, runs.known] if runs.late else [runs.times]
            parts.append((segment, nullable(runs.rows(positions))))
            cuts.append(Events(starts, *in_parallel(methodcaller("take", positions), sources, rows=len(positions))))
        used = [at for at, cut in enumerate(cuts) if len(cut.times)] or [0]
        self.events, order = (cuts[used[0]], None) if len(used) == 1 else _merge([cuts[at] for at in used])
        self._picked = Picked([parts[at] for at in used], order)
        self._columns: dict[str, pa.Array] = {}

    def load(self, names: Sequence[str]) -> None:
        """Gather several columns at once."""
        self._columns.update(zip(names, self._picked.columns(names), strict=True))

    def column(self, name: str, events: Events | None = None) -> pa.Array:
        """A column's values for some of the events, or for all."""
        if name not in self._columns:
            self.load([name])
        values = self._columns[name]
        return values if events is None or events.kept is None else values.take(nullable(events.kept))

    def matching(self, where: Mapping[str, Any] | None, filled: str | None) -> Events:
        """The events that pass a filter and have a value in the column `filled`."""
        mask = passing(where or {}, filled, self.column)
        return self.events if mask is None else self.events.only(mask.nonzero()[0])


def _merge(cuts: list[Events]) -> tuple[Events, pa.Array]:
    """Several segments' events as one, and where each came from. Ties keep the order of the segments."""
    keys = np.arange(len(cuts[0].starts) - 1, dtype=np.int32)
    order, starts = group(np.concatenate([keys.repeat(np.diff(cut.starts)) for cut in cuts]), len(keys))
    known = np.concatenate([cut.known for cut in cuts])
    if len(known):
        sort_runs(starts, order, known)
    times = sort_runs(starts, order, np.concatenate([cut.times for cut in cuts]))
    return Events(starts, times, known.take(order) if len(known) else NONE), nullable(order)
