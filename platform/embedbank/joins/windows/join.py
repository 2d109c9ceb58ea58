"""Running windows. Those over one table and key share their sorting, their bounds and their passes over the events.

The usual online request is a few rows of one key. That key's events and trees stay in the store's cache, so the time
of its next request does not grow with its history.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np

from embedbank.aliases import Int64s
from embedbank.joins.request import Output, Request
from embedbank.joins.resolved import WindowJoin
from embedbank.joins.windows.aggregates import AGGREGATES, EventSeries, FromTree, TreeInput, WindowColumn
from embedbank.joins.windows.summary_tree import SPREAD, SUM, new_tree, summarise
from embedbank.joins.windows.timeline import ALL_HISTORY, EMPTY, Events, SortedRows, Sweep, Timeline
from embedbank.kernels import in_parallel
from embedbank.tables.revisions import STATIC

_FEW_ROWS = 100
"""A request for one key counts as an online one up to this many rows."""
_EVENT_BYTES = 24
_KEY_BYTES = 256 << 10
"""Rough sizes of what is cached: for each event of each group, and for a key however few its events."""
_LATEST = -(STATIC + 1)
_NO_TREE = tuple(part[:0] for part in new_tree(0))


class _Group:
    """Windows that share a filter and a column, sorted into one pass over the events for each kind of tree."""

    def __init__(self, joins: list[WindowJoin], lengths: list[int]) -> None:
        self.where = joins[0].where
        self.column = joins[0].column
        self.from_tree: list[tuple[str, FromTree]] = []
        self.swept = []
        passes: dict[tuple[TreeInput, int], list[tuple[int, int, int]]] = defaultdict(list)
        for join in joins:
            method = AGGREGATES[join.agg].method
            if isinstance(method, FromTree):
                window = (lengths.index(join.over or ALL_HISTORY), method.result, len(self.from_tree))
                passes[method.input, method.summary].append(window)
                self.from_tree.append((join.name, method))
            else:
                self.swept.append((join, method))
        if ("values", SPREAD) in passes:  # That summary holds the sum too, which saves a pass.
            passes["values", SPREAD] += passes.pop(("values", SUM), [])
        self.passes = {tree: np.array(sorted(windows)) for tree, windows in passes.items()}


class _PreparedGroup:
    """A group with its events, ready for any rows in the timeline's span. `keep_trees` is for a single key."""

    def __init__(self, group: _Group, timeline: Timeline, *, keep_trees: bool = False) -> None:
        events = timeline.matching(group.where, group.column)
        values = None if group.column is None else timeline.column(group.column, events)
        self._group = group
        self._series = EventSeries(events, values, timeline.table.definition.timezone or "UTC")
        self._kept_before = EMPTY  # For each event of the timeline, how many earlier ones pass the filter.
        if events.kept is not None:
            self._kept_before = np.zeros(len(timeline.events.times) + 1, np.int64)
            self._kept_before[1:][events.kept] = 1
            self._kept_before.cumsum(out=self._kept_before)
        self._computes = {prepare: prepare(self._series) for prepare in {prepare for _, prepare in group.swept}}
        inputs = {which: self._series.tree_input(which) for which in {which for which, _ in group.passes}}
        self._passes = []
        for (which, summary), windows in group.passes.items():
            tree = new_tree(len(events.times)) if keep_trees and (events.late or which != "events") else _NO_TREE
            self._passes.append((inputs[which], summary, *tree, windows))

    def compute(self, rows: SortedRows, bounds: Int64s) -> dict[str, WindowColumn]:
        """Return each window's column by name. `bounds` are those of the whole timeline."""
        events = self._series.events
        sweep = Sweep(rows, events)
        results = np.zeros((len(self._group.from_tree), rows.count))
        sizes = np.zeros(results.shape, np.uint8)
        shared = (rows.numbers, rows.times, bounds, self._kept_before, events.times, events.known, events.replaced)
        for one_pass in self._passes:
            sweep.run(summarise, *shared, *one_pass, results, sizes)
        columns = {join.name: self._computes[prepare](sweep, join.over) for join, prepare in self._group.swept}
        for position, (name, method) in enumerate(self._group.from_tree):
            values = method.finish(self._series, results[position], sizes[position])
            columns[name] = WindowColumn(values, int(np.count_nonzero(sizes[position])))
        return columns


@dataclass(frozen=True)
class _CachedKey:
    """One key's events, from the revision with that `digest`. Its trees change as they are used, hence the lock."""

    digest: str
    events: Events
    groups: list[_PreparedGroup]
    lock: threading.Lock = field(default_factory=threading.Lock)


class WindowStep:
    """The step of a plan that runs windows over one table and key."""

    def __init__(self, joins: Sequence[WindowJoin]) -> None:
        self._first = joins[0]
        self._table = joins[0].table
        lengths = [0, *sorted({join.over for join in joins if join.over})]
        if any(join.over is None for join in joins):
            lengths.append(ALL_HISTORY)
        self._lengths = np.array(lengths)
        self._longest = None if ALL_HISTORY in lengths else lengths[-1]
        alike: dict[Hashable, list[WindowJoin]] = defaultdict(list)
        for join in joins:
            alike[repr(join.where), join.column].append(join)
        self._groups = [_Group(some, lengths) for some in alike.values()]
        self._columns = list({name for join in joins for name in (join.column, *(join.where or ())) if name})
        windows = [(join.name, join.agg, join.column, join.over, join.where) for join in joins]
        self._cache_name = repr([self._table.name, self._first.by, windows])

    def __call__(self, request: Request, output: Output) -> None:
        rows = SortedRows.sort(request.keys(self._first.key), request.times)
        if rows.key_count == 1 and rows.count <= _FEW_ROWS:
            source = self._cached_key(rows)
        else:
            source = self._timeline(rows, *rows.spans(self._longest))
        if isinstance(source, Timeline):
            columns = self._compute(rows, source.events, lambda at: _PreparedGroup(self._groups[at], source))
        else:
            with source.lock:
                columns = self._compute(rows, source.events, source.groups.__getitem__)
        for name, column in columns.items():
            output.add(name, column.values, found=column.found)

    def _compute(
        self, rows: SortedRows, events: Events, prepared: Callable[[int], _PreparedGroup]
    ) -> dict[str, WindowColumn]:
        """The cores share out the keys, or the groups if there is only one key."""
        bounds = Sweep(rows, events).bounds(self._lengths)
        work = rows.count if rows.key_count == 1 else 0
        parts = in_parallel(lambda at: prepared(at).compute(rows, bounds), range(len(self._groups)), rows=work)
        return {name: column for part in parts for name, column in part.items()}

    def _timeline(self, rows: SortedRows, since: Int64s, until: Int64s) -> Timeline:
        timeline = Timeline(self._table, self._first.by, rows.keys, since, until)
        timeline.load(self._columns)
        return timeline

    def _cached_key(self, rows: SortedRows) -> _CachedKey | Timeline:
        """Return one key's prepared events, or only their timeline if they would fill half of the cache.

        The span is widened to multiples of the longest window, so that it serves later requests too.
        """
        since = STATIC
        until = _LATEST
        if self._longest:
            since = max(since, (int(rows.times[0]) // self._longest - 1) * self._longest)
            until = min(until, (int(rows.times[-1]) // self._longest + 1) * self._longest)
        cache = self._first.cache
        key = (WindowStep, self._cache_name, since, until, *(column[0].as_py() for column in rows.keys))
        cached = cache.find(key)
        if cached is not None and cached.digest == self._table.digest:
            return cached
        timeline = self._timeline(rows, np.array([since]), np.array([until]))
        size = _KEY_BYTES + _EVENT_BYTES * len(timeline.events.times) * len(self._groups)
        if size > cache.budget // 2:
            return timeline
        groups = [_PreparedGroup(group, timeline, keep_trees=True) for group in self._groups]
        cached = _CachedKey(self._table.digest, timeline.events, groups)
        cache.put(key, cached, size)
        return cached
