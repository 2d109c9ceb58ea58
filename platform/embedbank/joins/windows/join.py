"""Running windows. Those over one table and key share their sorting, their bounds and their passes over the events."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import partial

import numpy as np

from embedbank.aliases import Float64s, Int64s
from embedbank.joins.request import Output, Request
from embedbank.joins.resolved import WindowJoin
from embedbank.joins.windows import cached_keys
from embedbank.joins.windows.aggregates import AGGREGATES, EventSeries, FromTree, Part, TreeInput, WindowColumn
from embedbank.joins.windows.summary_tree import SPREAD, SUM, empty_summaries, new_tree, summarise
from embedbank.joins.windows.timeline import ALL_HISTORY, EMPTY, Events, SortedRows, Sweep, Timeline
from embedbank.kernels import in_parallel

_EVENT_BYTES = 24
"""The rough size of a cached event, for each group and for each window that is not read from a tree."""
_NO_TREE = tuple(part[:0] for part in new_tree(0))
_NOTHING_CARRIED = empty_summaries(0, 0)

Columns = dict[str, WindowColumn]
"""Each window's column, by its name."""


class _Group:
    """Windows that share a filter and a column, sorted into one pass over the events for each kind of tree."""

    def __init__(self, joins: list[WindowJoin], lengths: list[int]) -> None:
        self.joins = joins
        self.where = joins[0].where
        self.column = joins[0].column
        self.from_tree: list[tuple[str, FromTree]] = []
        self.others = []
        passes: dict[tuple[TreeInput, int], list[tuple[int, int, int]]] = defaultdict(list)
        for join in joins:
            method = AGGREGATES[join.agg].method
            if isinstance(method, FromTree):
                window = (lengths.index(join.over or ALL_HISTORY), method.result, len(self.from_tree))
                passes[method.input, method.summary].append(window)
                self.from_tree.append((join.name, method))
            else:
                self.others.append((join, method))
        if ("values", SPREAD) in passes:  # That summary holds the sum too, which saves a pass.
            passes["values", SPREAD] += passes.pop(("values", SUM), [])
        self.passes = {tree: np.array(sorted(windows)) for tree, windows in passes.items()}


class _PreparedGroup:
    """A group with its events, ready for any rows in the timeline's span. One that `is_cached` has a single key."""

    def __init__(self, group: _Group, timeline: Timeline, *, is_cached: bool = False) -> None:
        events = timeline.matching(group.where, group.column)
        values = None if group.column is None else timeline.column(group.column, events)
        is_long = is_cached and len(events.times) > cached_keys.LONG_HISTORY
        self._group = group
        self._series = EventSeries(events, values, timeline.table.definition.timezone or "UTC", is_long)
        self._kept_before = EMPTY  # For each event of the timeline, how many earlier ones pass the filter.
        if events.kept is not None:
            self._kept_before = np.zeros(len(timeline.events.times) + 1, np.int64)
            self._kept_before[1:][events.kept] = 1
            self._kept_before.cumsum(out=self._kept_before)
        inputs = {which: self._series.tree_input(which) for which in {which for which, _ in group.passes}}
        self._passes = []
        for (which, summary), windows in group.passes.items():
            tree = new_tree(len(events.times)) if is_cached and (events.late or which != "events") else _NO_TREE
            self._passes.append((which, (inputs[which], summary, *tree, windows)))

    def compute(self, rows: SortedRows, bounds: Int64s, sums: Float64s = _NOTHING_CARRIED) -> Columns:
        """`bounds` are those of the whole timeline. `sums` carries sums from one part of a history to the next."""
        events = self._series.events
        sweep = Sweep(rows, events)
        results = np.zeros((len(self._group.from_tree), rows.count))
        sizes = np.zeros(results.shape, np.uint8)
        shared = (rows.numbers, rows.times, bounds, self._kept_before, events.times, events.known, events.replaced)
        for which, one_pass in self._passes:
            sweep.run(summarise, *shared, *one_pass, sums if which == "values" else _NOTHING_CARRIED, results, sizes)
        columns = {join.name: compute(self._series, rows, join.over) for join, compute in self._group.others}
        for position, (name, method) in enumerate(self._group.from_tree):
            values = method.finish(self._series, results[position], sizes[position])
            columns[name] = WindowColumn(values, sizes[position] > 0)
        return columns

    def compute_with(self, newer: "_PreparedGroup", rows: SortedRows, bounds: Int64s, newer_bounds: Int64s) -> Columns:
        """Compute over the two parts of a long history, of which this is the older."""
        sums = empty_summaries(len(self._group.from_tree), len(rows.times))
        old = self.compute(rows, bounds, sums)
        new = newer.compute(rows, newer_bounds, sums)
        columns = {}
        for join in self._group.joins:
            parts = (Part(self._series, old[join.name].values), Part(newer._series, new[join.name].values))
            values = AGGREGATES[join.agg].merge(*parts, rows, join.over)
            columns[join.name] = WindowColumn(values, old[join.name].found | new[join.name].found)
        return columns


_CachedPart = tuple[Events, list[_PreparedGroup]]


def _prepare_part(groups: list[_Group], columns: list[str], timeline: Timeline) -> _CachedPart:
    timeline.load(columns)
    return timeline.events, [_PreparedGroup(group, timeline, is_cached=True) for group in groups]


class WindowStep:
    """The step of a plan that runs windows over one table and key."""

    def __init__(self, joins: Sequence[WindowJoin]) -> None:
        self._first = joins[0]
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
        name = repr([(join.name, join.agg, join.column, join.over, join.where) for join in joins])
        event_bytes = _EVENT_BYTES * sum(1 + len(group.others) for group in self._groups)
        prepare = partial(_prepare_part, self._groups, self._columns)
        self._cache = cached_keys.KeyCache(self._first, name, prepare, self._longest, event_bytes)

    def __call__(self, request: Request, output: Output) -> None:
        rows = SortedRows.sort(request.keys(self._first.key), request.times)
        cached = self._cache.find(rows)
        if cached is None:
            by_group = self._from_table(rows)
        else:
            with cached.lock:
                by_group = self._from_cache(rows, cached.parts)
        for columns in by_group:
            for name, column in columns.items():
                output.add(name, column.values, found=int(np.count_nonzero(column.found)))

    def _from_table(self, rows: SortedRows) -> list[Columns]:
        """The cores share out the keys, or the groups if there is only one key."""
        timeline = Timeline(self._first.table, self._first.by, rows.keys, *rows.spans(self._longest))
        timeline.load(self._columns)
        bounds = Sweep(rows, timeline.events).bounds(self._lengths)
        work = rows.count if rows.key_count == 1 else 0
        return in_parallel(lambda group: _PreparedGroup(group, timeline).compute(rows, bounds), self._groups, rows=work)

    def _from_cache(self, rows: SortedRows, parts: list[_CachedPart]) -> list[Columns]:
        bounds = [Sweep(rows, events).bounds(self._lengths) for events, _ in parts]
        groups = [prepared for _, prepared in parts]
        if len(parts) == 1:
            return [group.compute(rows, bounds[0]) for group in groups[0]]
        return [older.compute_with(newer, rows, *bounds) for older, newer in zip(*groups, strict=True)]
