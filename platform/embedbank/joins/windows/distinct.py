"""Counting the distinct values in windows.

Many rows are answered by one sweep over the events. A few rows of a long history would not repay a sweep. For those,
each value gets the spans of time at which a row's window holds it. The count at a time is then the number of spans that
have begun less the number that have ended, which takes two binary searches.
"""

from functools import cached_property

import numpy as np
import pyarrow as pa

from embedbank.aliases import Int32s, Int64s
from embedbank.joins.windows.sweeps import count_distinct
from embedbank.joins.windows.timeline import Events, SortedRows, Sweep
from embedbank.kernels import inline, kernel
from embedbank.tables.buffers import frozen
from embedbank.tables.key_index import KeyIndex
from embedbank.tables.keys import INTEGER, TEXT
from embedbank.tables.sorting import counting_sort, sort_runs
from embedbank.tables.time_units import NEVER


class CodedValues:
    """The events' values, each as its position in `dictionary`. `is_long` marks the cached history of one key."""

    def __init__(self, events: Events, codes: Int32s, dictionary: pa.Array, *, is_long: bool) -> None:
        self._events = events
        self._codes = frozen(codes)
        self._dictionary = dictionary
        self._is_long = is_long
        self._spans: dict[int | None, _Spans] = {}
        if is_long:
            _ = self._index  # Build it now, so that the first request after an append need not.

    def count(self, rows: SortedRows, over: int | None) -> Int64s:
        """Count the distinct values in each row's window."""
        counts = np.zeros(rows.count, np.int64)
        if self._is_long:
            counts[rows.numbers] = self._spans_of(over).count(_asked(rows))
        else:
            sweep = Sweep(rows, self._events)
            inside = np.zeros(len(self._codes), np.int8)
            inputs = (self._codes, len(self._dictionary))
            sweep.run(count_distinct, rows.numbers, *sweep.windows(over), *inputs, inside, counts)
        return counts

    def count_shared(self, few: "CodedValues", rows: SortedRows, over: int | None) -> Int64s:
        """Count the values that each row's window holds both here and among a `few` other events of the same key."""
        counts = np.zeros(rows.count, np.int64)
        codes = self._index.find([_as_keys(few._dictionary)])
        spans = (*few._spans_of(over).by_code, *self._spans_of(over).by_code)
        _count_shared(_asked(rows), frozen(rows.numbers), codes, *spans, counts)
        return counts

    @cached_property
    def _index(self) -> KeyIndex:
        return KeyIndex.build([_as_keys(self._dictionary)])

    def _spans_of(self, over: int | None) -> "_Spans":
        if over not in self._spans:
            self._spans[over] = _Spans(self._events, self._codes, len(self._dictionary), over)
        return self._spans[over]


class _Spans:
    """The times `[since, until)` at which a row's window holds each value, for one key and one length of window.

    `by_code` is `starts`, `since` and `until`. Code `c` has the spans `starts[c]:starts[c + 1]`, in order and apart.
    """

    def __init__(self, events: Events, codes: Int32s, code_count: int, over: int | None) -> None:
        since = np.maximum(events.times + 1, events.known) if events.late else events.times + 1
        until = np.minimum(events.times, NEVER - over - 1) + over + 1 if over else np.full(len(codes), NEVER)
        if len(events.replaced):
            np.minimum(until, events.replaced, out=until)
        order, starts = counting_sort(codes, code_count)
        since = sort_runs(starts, order, since)
        until = until.take(order)
        _join_overlaps(starts, since, until)
        self.by_code = (starts, since[: starts[-1]].copy(), until[: starts[-1]].copy())
        self._beginnings = np.sort(since[: starts[-1]])
        self._ends = np.sort(until[: starts[-1]])

    def count(self, times: Int64s) -> Int64s:
        return self._beginnings.searchsorted(times, "right") - self._ends.searchsorted(times, "right")


def _asked(rows: SortedRows) -> Int64s:
    """The rows' times, kept short of NEVER, which stands for no end."""
    return np.minimum(rows.times, NEVER - 1)


def _as_keys(values: pa.Array) -> pa.Array:
    """Integers or text that are equal exactly where the values are, made from their bits."""
    kind = values.type
    if pa.types.is_boolean(kind) or pa.types.is_null(kind):
        return values.cast(INTEGER)
    if pa.types.is_primitive(kind):
        return values.view(pa.type_for_alias(f"int{kind.bit_width}")).cast(INTEGER)
    return values.cast(pa.large_binary()).view(TEXT)


@kernel
def _join_overlaps(starts: Int64s, since: Int64s, until: Int64s) -> None:
    """In place, drop the empty spans and join those of a code that overlap. Each code's are in order of `since`."""
    kept = 0
    for code in range(len(starts) - 1):
        first = starts[code]
        starts[code] = kept
        for span in range(first, starts[code + 1]):
            if kept > starts[code] and since[span] <= until[kept - 1]:
                until[kept - 1] = max(until[kept - 1], until[span])
            elif since[span] < until[span]:
                since[kept] = since[span]
                until[kept] = until[span]
                kept += 1
    starts[-1] = kept


@inline
def _holds(starts: Int64s, since: Int64s, until: Int64s, code: int, time: int) -> bool:
    begun = np.searchsorted(since[starts[code] : starts[code + 1]], time, "right")
    return bool(begun > 0 and time < until[starts[code] + begun - 1])


@kernel
def _count_shared(
    times: Int64s, numbers: Int64s, other_codes: Int32s, starts: Int64s, since: Int64s, until: Int64s,
    other_starts: Int64s, other_since: Int64s, other_until: Int64s, counts: Int64s,
) -> None:  # fmt: skip
    """Count the codes that both sets of spans hold at each time. Code `c` is `other_codes[c]` in the other, or -1."""
    for row, time in enumerate(times):
        for code, other in enumerate(other_codes):
            if other >= 0 and _holds(starts, since, until, code, time):
                counts[numbers[row]] += _holds(other_starts, other_since, other_until, other, time)
