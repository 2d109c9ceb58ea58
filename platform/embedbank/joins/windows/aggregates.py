"""Every aggregate that a `Window` can ask for.

To add one:

1. Add its name to `AggregateName` in `joins/features.py`, and describe it in docs/training-sets.md.
2. Add an entry to `AGGREGATES`, at the end of this file. Its `method` is one of two:
   - `FromTree`, if it follows from the count, sum, extremes or sum of squares that `summary_tree.py` keeps.
   - For anything else, such as a median, a function like `_distinct`. It gets an `EventSeries`, and returns a function
     that computes one window length for all rows. Its loop goes in `sweeps.py`: see `count_distinct`.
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

from embedbank.aliases import Bytes, Float64s, Int32s
from embedbank.errors import InputError
from embedbank.joins.calendar import local_hours
from embedbank.joins.features import AggregateName
from embedbank.joins.windows.summary_tree import AGE, COUNT, DEVIATION, EVENT, MAX, MEAN, MIN, SPREAD, SUM, VALUE
from embedbank.joins.windows.sweeps import count_distinct, latest_events
from embedbank.joins.windows.timeline import ALL_HISTORY, Events, Sweep
from embedbank.tables.buffers import flags, frozen, nullable
from embedbank.tables.revisions import Table

RECENT_VALUES = 10
"""How many values "recent" lists."""
TreeInput = Literal["events", "values", "order"]
"""What a tree summarises: the events' positions, their values as floats, or floats that sort as the values do."""


@dataclass(eq=False)
class EventSeries:
    """The events that pass a window's filter, with their values in its column (None if it has no column)."""

    events: Events
    values: pa.Array
    timezone: str

    @cached_property
    def sorted_values(self) -> pa.Array | None:
        """The distinct values in order, or None if a float holds each value exactly."""
        kind = self.values.type
        if pa.types.is_floating(kind) or pa.types.is_boolean(kind):
            return None
        if pa.types.is_integer(kind) and np.abs(as_floats(self.values)).max(initial=0) < 2**53:
            return None
        return pc.unique(self.values).sort()

    def tree_input(self, which: TreeInput) -> Float64s:
        if which == "events":
            return frozen(np.empty(0))
        if which == "values" or self.sorted_values is None:
            return as_floats(self.values)
        return as_floats(pc.index_in(self.values, self.sorted_values))


class WindowColumn(NamedTuple):
    """A window's value for each label row, and the number of rows whose window held an event."""

    values: pa.Array
    found: int


Compute = Callable[[Sweep, int | None], WindowColumn]
"""Computes a window of some length in nanoseconds, or of all history, for the rows of a sweep."""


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

    method: FromTree | Callable[[EventSeries], Compute]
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


def _recent(series: EventSeries) -> Compute:
    def compute(sweep: Sweep, over: int | None) -> WindowColumn:
        events = np.full((sweep.rows.count, RECENT_VALUES), -1)
        low, high = sweep.bounds(np.array([over or ALL_HISTORY, 0]))
        clocks = (sweep.rows.times, sweep.events.known, sweep.events.replaced)
        sweep.run(latest_events, sweep.rows.numbers, low, high, *clocks, events)
        sizes = np.count_nonzero(events >= 0, axis=1)
        offsets = nullable(np.append(0, sizes.cumsum()).astype(np.int32))
        values = series.values.take(nullable(events[events >= 0]))
        lists = pa.ListArray.from_arrays(offsets, values, mask=flags(sizes == 0))
        return WindowColumn(lists, int(np.count_nonzero(sizes)))

    return compute


def _distinct(series: EventSeries) -> Compute:
    values = series.values
    if pa.types.is_floating(values.type):
        values = nullable(as_floats(values) + 0.0)  # Adding zero turns -0.0 into 0.0.
    encoded = values.dictionary_encode()
    return partial(_count_codes, frozen(encoded.indices.to_numpy()), len(encoded.dictionary))


def _active_days(series: EventSeries) -> Compute:
    days = local_hours(series.events.times, series.timezone) // 24
    days -= days.min() if len(days) else 0
    return partial(_count_codes, frozen(days), int(days.max(initial=0)) + 1)


def _count_codes(codes: Int32s, code_count: int, sweep: Sweep, over: int | None) -> WindowColumn:
    """Count each window's distinct codes. Each event has a code in `range(code_count)`."""
    counts = np.zeros(sweep.rows.count, np.int64)
    inside = np.zeros(len(codes), np.int8)
    sweep.run(count_distinct, sweep.rows.numbers, *sweep.windows(over), codes, code_count, inside, counts)
    return WindowColumn(nullable(counts), int(np.count_nonzero(counts)))


AGGREGATES: dict[AggregateName, Aggregate] = {
    # Every summary holds the count. MAX lets counts share a pass over the events with "last" and "since_last".
    "count": Aggregate(FromTree("events", MAX, COUNT, _count), needs_column=False),
    "sum": Aggregate(FromTree("values", SUM, VALUE, _floats(least_events=0)), accepts=casts_to_float),
    "mean": Aggregate(FromTree("values", SUM, MEAN, _floats(least_events=1)), accepts=casts_to_float),
    "std": Aggregate(FromTree("values", SPREAD, DEVIATION, _floats(least_events=2)), accepts=casts_to_float),
    "min": Aggregate(FromTree("order", MIN, VALUE, _extreme), accepts=_is_flat),
    "max": Aggregate(FromTree("order", MAX, VALUE, _extreme), accepts=_is_flat),
    "last": Aggregate(FromTree("events", MAX, EVENT, _last)),
    "recent": Aggregate(_recent, accepts=_is_flat),
    "since_first": Aggregate(FromTree("events", MIN, AGE, _floats(least_events=1)), needs_column=False),
    "since_last": Aggregate(FromTree("events", MAX, AGE, _floats(least_events=1)), needs_column=False),
    "distinct": Aggregate(_distinct, accepts=_is_flat),
    "active_days": Aggregate(_active_days, needs_column=False),
}
