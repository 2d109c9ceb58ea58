"""Every aggregate that a `Window` can ask for.

To add one:

1. Add its name to `AggregateName` in `joins/features.py`, and describe it in docs/training-sets.md.
2. Add an entry to `AGGREGATES`, at the end of this file. Its `method` is one of two:
   - `FromTree`, if it follows from the count, sum, extremes or sum of squares that `summary_tree.py` keeps.
   - For anything else, such as a median, a function like `_recent`, which computes one length of window for all rows.
     Its loop goes in `sweeps.py`.
   Its `merge` joins the results for the two parts in which `cached_keys.py` keeps a long history.
3. Add its plain definition to `tests/joins/reference.py`, and its name to `WINDOWS` in `test_against_reference.py`.

Names, filters, caching and saved plans need nothing more.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from embedbank.aliases import Bools, Bytes, Float64s, Int64s
from embedbank.errors import InputError
from embedbank.joins.calendar import local_hours
from embedbank.joins.features import AggregateName
from embedbank.joins.windows.distinct import CodedValues
from embedbank.joins.windows.summary_tree import AGE, COUNT, DEVIATION, EVENT, MAX, MEAN, MIN, SPREAD, SUM, VALUE
from embedbank.joins.windows.sweeps import latest_events
from embedbank.joins.windows.timeline import ALL_HISTORY, Events, SortedRows, Sweep, merge_events
from embedbank.tables.buffers import flags, frozen, nullable, to_flags, to_numbers
from embedbank.tables.revisions import Table

RECENT_VALUES = 10
"""How many values "recent" lists."""
TreeInput = Literal["events", "values", "order"]
"""What a tree summarises: the events' positions, their values as floats, or floats that sort as the values do."""


@dataclass(eq=False)
class EventSeries:
    """The events that pass a window's filter, with their values in its column (None if it has no column).

    `is_long` marks the long history of one key, which is cached and so repays an index.
    """

    events: Events
    values: pa.Array
    timezone: str
    is_long: bool = False

    @cached_property
    def sorted_values(self) -> pa.Array | None:
        """The distinct values in order, or None if a float holds each value exactly."""
        kind = self.values.type
        if pa.types.is_floating(kind) or pa.types.is_boolean(kind):
            return None
        if pa.types.is_integer(kind) and np.abs(as_floats(self.values)).max(initial=0) < 2**53:
            return None
        return pc.unique(self.values).sort()

    @cached_property
    def coded_values(self) -> CodedValues:
        values = self.values
        if pa.types.is_floating(values.type):
            values = nullable(as_floats(values) + 0.0)  # Adding zero turns -0.0 into 0.0.
        encoded = values.dictionary_encode()
        return CodedValues(self.events, encoded.indices.to_numpy(), encoded.dictionary, is_long=self.is_long)

    @cached_property
    def coded_days(self) -> CodedValues:
        days = local_hours(self.events.times, self.timezone) // 24
        first = int(days.min()) if len(days) else 0
        days -= first
        calendar = nullable(first + np.arange(days.max(initial=0) + 1))
        return CodedValues(self.events, days, calendar, is_long=self.is_long)

    def tree_input(self, which: TreeInput) -> Float64s:
        if which == "events":
            return frozen(np.empty(0))
        if which == "values" or self.sorted_values is None:
            return as_floats(self.values)
        return as_floats(pc.index_in(self.values, self.sorted_values))


class WindowColumn(NamedTuple):
    """A window's value for each label row, and whether the row's window held an event."""

    values: pa.Array
    found: Bools


class Part(NamedTuple):
    """Some of one key's events, and the values that a window has over them alone."""

    series: EventSeries
    values: pa.Array


Compute = Callable[[EventSeries, SortedRows, int | None], WindowColumn]
"""Computes a window of some length in nanoseconds, or of all history."""
Merge = Callable[[Part, Part, SortedRows, int | None], pa.Array]
"""Gives a window's values over two parts. The second was added to the table later, but its events may be earlier."""


@dataclass(frozen=True)
class FromTree:
    """An aggregate that the kernel `summarise` computes.

    Attributes:
        input: The numbers that the tree summarises.
        summary: What each node keeps about them: SUM, MIN, MAX or SPREAD.
        result: What is read from a window's summary, such as COUNT or MEAN.
        finish: Makes the Arrow column from the series, the results, and each window's event count, capped at 2.
    """

    input: TreeInput
    summary: int
    result: int
    finish: Callable[[EventSeries, Float64s, Bytes], pa.Array]


@dataclass(frozen=True)
class Aggregate:
    """How an aggregate is computed, and which types of column it accepts."""

    method: FromTree | Compute
    merge: Merge
    accepts: Callable[[pa.DataType], bool] = lambda kind: True
    needs_column: bool = True


def check_aggregate(name: AggregateName, table: Table, column: str | None) -> None:
    """Refuse an aggregate that cannot be computed from this column."""
    if column is not None:
        table.check_columns([column])
        kind = table.schema.field(column).type
        if not AGGREGATES[name].accepts(kind):
            raise InputError(f"Column {column!r} of table {table.name!r} holds {kind}, which has no {name}.")
    elif AGGREGATES[name].needs_column:
        raise InputError(f"A Window with agg={name!r} needs column=, the column to aggregate.")


def as_floats(values: pa.Array) -> Float64s:
    """Return numbers, decimals or booleans as read-only floats, with NaN for a null."""
    floats = values if values.type == pa.float64() else values.cast(pa.float64(), safe=False)
    return frozen(floats.to_numpy(zero_copy_only=False))


def casts_to_float(kind: pa.DataType) -> bool:
    types = pa.types
    return bool(types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind) or types.is_decimal(kind))


def _is_flat(kind: pa.DataType) -> bool:
    return not pa.types.is_nested(kind)


def _count(series: EventSeries, results: Float64s, sizes: Bytes) -> pa.Array:
    return nullable(results.view(np.int64))


def _floats(least_events: int) -> Callable[[EventSeries, Float64s, Bytes], pa.Array]:
    """Give the results as they are, and null for a window with too few events."""
    return lambda series, results, sizes: nullable(results, sizes >= least_events if least_events else None)


def _last(series: EventSeries, results: Float64s, sizes: Bytes) -> pa.Array:
    return series.values.take(nullable(results.view(np.int64), sizes > 0))


def _extreme(series: EventSeries, results: Float64s, sizes: Bytes) -> pa.Array:
    """Give a minimum or maximum in the column's own type."""
    if series.sorted_values is not None:
        return series.sorted_values.take(nullable(results.astype(np.int64), sizes > 0))
    values = nullable(results, sizes > 0)
    return values if values.type == series.values.type else values.cast(series.values.type)


def _newest_events(events: Events, rows: SortedRows, over: int | None) -> Int64s:
    """Return the positions of the last events in each row's window, newest first, and -1 where there are no more."""
    positions = np.full((rows.count, RECENT_VALUES), -1)
    sweep = Sweep(rows, events)
    low, high = sweep.bounds(np.array([over or ALL_HISTORY, 0]))
    sweep.run(latest_events, rows.numbers, low, high, rows.times, events.known, events.replaced, positions)
    return positions


def _recent(series: EventSeries, rows: SortedRows, over: int | None) -> WindowColumn:
    positions = _newest_events(series.events, rows, over)
    sizes = np.count_nonzero(positions >= 0, axis=1)
    offsets = nullable(np.append(0, sizes.cumsum()).astype(np.int32))
    values = series.values.take(nullable(positions[positions >= 0]))
    return WindowColumn(pa.ListArray.from_arrays(offsets, values, mask=flags(sizes == 0)), sizes > 0)


def _counting(coded: Callable[[EventSeries], CodedValues]) -> tuple[Compute, Merge]:
    """Return the method and the merge of an aggregate that counts distinct values."""

    def compute(series: EventSeries, rows: SortedRows, over: int | None) -> WindowColumn:
        counts = coded(series).count(rows, over)
        return WindowColumn(nullable(counts), counts > 0)

    def merge(older: Part, newer: Part, rows: SortedRows, over: int | None) -> pa.Array:
        shared = coded(older.series).count_shared(coded(newer.series), rows, over)
        return nullable(to_numbers(older.values, np.int64) + to_numbers(newer.values, np.int64) - shared)

    return compute, merge


def _merge_counts(older: Part, newer: Part, rows: SortedRows, over: int | None) -> pa.Array:
    return pc.add(older.values, newer.values)


def _merge_sums(older: Part, newer: Part, rows: SortedRows, over: int | None) -> pa.Array:
    """Adding rounded sums would lose digits, so `summarise` has carried the older part's into the newer one."""
    return newer.values


def _merge_extremes(beats: str, older: Part, newer: Part, rows: SortedRows, over: int | None) -> pa.Array:
    if pa.types.is_null(older.values.type):
        return older.values
    pair = [newer.values, older.values]
    if pa.types.is_floating(older.values.type):  # Arrow cannot compare float16.
        pair = [values.cast(pa.float64()) for values in pair]
    winners = pc.if_else(pc.call_function(beats, pair), *pair)
    return pc.coalesce(winners, *pair).cast(older.values.type)


_merge_least = partial(_merge_extremes, "less")
_merge_greatest = partial(_merge_extremes, "greater")


def _merge_recent(older: Part, newer: Part, rows: SortedRows, over: int | None) -> pa.Array:
    """Put the last events of both parts in order, and take the last of those."""
    events = []
    values = []
    for series in (older.series, newer.series):
        positions = _newest_events(series.events, rows, over)
        positions = np.unique(positions[positions >= 0])
        events.append(series.events.only(positions))
        values.append(series.values.take(nullable(positions)))
    merged, order = merge_events(events)
    return _recent(EventSeries(merged, pa.concat_arrays(values).take(order), series.timezone), rows, over).values


def _merge_last(older: Part, newer: Part, rows: SortedRows, over: int | None) -> pa.Array:
    lists = _merge_recent(older, newer, rows, over)
    return lists.values.take(nullable(to_numbers(lists.offsets, np.int32)[:-1], to_flags(lists.is_valid())))


AGGREGATES: dict[AggregateName, Aggregate] = {
    # Every summary holds the count. MAX lets counts share a pass over the events with "last" and "since_last".
    "count": Aggregate(FromTree("events", MAX, COUNT, _count), _merge_counts, needs_column=False),
    "sum": Aggregate(FromTree("values", SUM, VALUE, _floats(least_events=0)), _merge_sums, casts_to_float),
    "mean": Aggregate(FromTree("values", SUM, MEAN, _floats(least_events=1)), _merge_sums, casts_to_float),
    "std": Aggregate(FromTree("values", SPREAD, DEVIATION, _floats(least_events=2)), _merge_sums, casts_to_float),
    "min": Aggregate(FromTree("order", MIN, VALUE, _extreme), _merge_least, _is_flat),
    "max": Aggregate(FromTree("order", MAX, VALUE, _extreme), _merge_greatest, _is_flat),
    "last": Aggregate(FromTree("events", MAX, EVENT, _last), _merge_last),
    "recent": Aggregate(_recent, _merge_recent, _is_flat),
    "since_first": Aggregate(
        FromTree("events", MIN, AGE, _floats(least_events=1)), _merge_greatest, needs_column=False
    ),
    "since_last": Aggregate(FromTree("events", MAX, AGE, _floats(least_events=1)), _merge_least, needs_column=False),
    "distinct": Aggregate(*_counting(lambda series: series.coded_values), _is_flat),
    "active_days": Aggregate(*_counting(lambda series: series.coded_days), needs_column=False),
}
