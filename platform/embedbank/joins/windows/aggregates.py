"""Window aggregates. Windows over one table and key share their sorting, their bounds and their passes.

A few rows of one key are the usual request online. What was prepared for that key is kept for the next ones, so their
time does not grow with its history.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from embedbank.joins.request import Answer, Request
from embedbank.joins.windows.series import Results, Series, Wanted
from embedbank.joins.windows.timeline import ALL, Asked, Events, Sweep, Timeline
from embedbank.kernels import in_parallel
from embedbank.tables.revisions import STATIC
from embedbank.tables.sorting import Indices

KEPT_BYTES = 512 << 20
"""About how much memory a process gives to the keys that it was asked about last."""
_FEW_ROWS = 100
_EVENT_BYTES, _LEAST_BYTES = 24, 256 << 10
_LATEST = -(STATIC + 1)


@dataclass(frozen=True)
class _Prepared:
    """One key's events and series, from the revision with that `digest`. Its trees change, so requests take turns."""

    digest: str
    size: int
    events: Events
    series: list[Series]
    turn: threading.Lock = field(default_factory=threading.Lock)


class _Recent:
    """What was prepared last, up to `KEPT_BYTES`."""

    def __init__(self) -> None:
        self._kept: OrderedDict[Hashable, _Prepared] = OrderedDict()
        self._size, self._lock = 0, threading.Lock()

    def get(self, key: Hashable) -> _Prepared | None:
        with self._lock:
            if found := self._kept.get(key):
                self._kept.move_to_end(key)
            return found

    def put(self, key: Hashable, prepared: _Prepared) -> None:
        with self._lock:
            replaced, self._kept[key] = self._kept.pop(key, None), prepared
            self._size += prepared.size - (replaced.size if replaced else 0)
            while self._size > KEPT_BYTES:
                self._size -= self._kept.popitem(last=False)[1].size


_recent = _Recent()


class Windows:
    """Resolved windows that share one table and key."""

    def __init__(self, windows: Sequence[Any]) -> None:
        self._table, self._by, self._key = windows[0].table, windows[0].by, windows[0].key
        self._names = [str(window.name) for window in windows]
        overs = [0, *sorted({window.over or ALL for window in windows}, key=lambda over: (over == ALL, over))]
        self._overs, self._reach = np.array(overs), None if ALL in overs else int(overs[-1])
        alike: dict[Hashable, dict[int, Any]] = {}
        for place, window in enumerate(windows):
            alike.setdefault((repr(window.where), window.column), {})[place] = window
        self._wanted = [Wanted.of(some, overs) for some in alike.values()]
        self._columns = list({name for one in self._wanted for name in (one.column, *(one.where or ())) if name})
        self._purpose = repr([self._table.name, self._by, [(w.agg, w.column, w.over, w.where) for w in windows]])

    def __call__(self, request: Request, answer: Answer) -> None:
        asked = Asked.sort(request.keys(self._key), request.times)
        if len(asked.starts) == 2 and len(request) <= _FEW_ROWS:
            found = self._prepare(asked)
        else:
            found = self._timeline(asked, *asked.spans(self._reach))
        if isinstance(found, Timeline):
            self._answer(asked, found.events, lambda at: self._series(at, found, lasting=False), request, answer)
        else:
            with found.turn:
                self._answer(asked, found.events, found.series.__getitem__, request, answer)

    def _answer(
        self, asked: Asked, events: Events, series: Callable[[int], Series], request: Request, answer: Answer
    ) -> None:
        """The cores share out the keys, or the series if there is only one key."""
        bounds, results = Sweep(asked, events).bounds(self._overs), Results(len(self._names), len(request))

        def columns(at: int) -> dict[int, pa.Array]:
            return series(at).answer(asked, bounds, results)

        for part in in_parallel(columns, range(len(self._wanted)), rows=len(request) * (len(asked.starts) == 2)):
            for place, values in part.items():
                answer.add(self._names[place], values, found=int(np.count_nonzero(results.sizes[place])))

    def _timeline(self, asked: Asked, since: Indices, until: Indices) -> Timeline:
        timeline = Timeline(self._table, self._by, asked.keys, since, until)
        timeline.load(self._columns)
        return timeline

    def _series(self, at: int, timeline: Timeline, *, lasting: bool) -> Series:
        return Series(self._wanted[at], timeline, self._table.definition.timezone or "UTC", lasting=lasting)

    def _prepare(self, asked: Asked) -> _Prepared | Timeline:
        """One key's span is widened to multiples of the reach, to serve later rows too. A huge one is not kept."""
        since, until = STATIC, _LATEST
        if reach := self._reach:
            since = max(since, (int(asked.times[0]) // reach - 1) * reach)
            until = min(until, (int(asked.times[-1]) // reach + 1) * reach)
        key = (self._purpose, since, until, *(column[0].as_py() for column in asked.keys))
        if (prepared := _recent.get(key)) and prepared.digest == self._table.digest:
            return prepared
        timeline, count = self._timeline(asked, np.array([since]), np.array([until])), len(self._wanted)
        if (size := _LEAST_BYTES + _EVENT_BYTES * len(timeline.events.times) * count) > KEPT_BYTES:
            return timeline
        series = [self._series(at, timeline, lasting=True) for at in range(count)]
        _recent.put(key, prepared := _Prepared(self._table.digest, size, timeline.events, series))
        return prepared
