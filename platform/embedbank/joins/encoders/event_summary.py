"""What a profile reads from one event table: timing, activity, amounts, cycles, vectors and topics."""

import math
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from embedbank.aliases import Bools, Float32s, Int64s
from embedbank.joins.encoders.checkpoints import long_histories
from embedbank.joins.encoders.columns import Axis, CategoryColumn, NumberColumn, VectorColumn
from embedbank.joins.encoders.event_kernel import RECENCY_COLUMN, EventArrays, EventTotals, Parameters, summarise
from embedbank.joins.windows.aggregates import as_floats
from embedbank.joins.windows.timeline import SortedRows, Timeline
from embedbank.storage.memory_cache import MemoryCache
from embedbank.tables.buffers import frozen
from embedbank.tables.revisions import STATIC, Table
from embedbank.tables.time_units import DAY, NEVER, SECOND
from embedbank.tables.times import format_duration

PERIODS = {DAY: "day", 3_600 * SECOND: "hour", 60 * SECOND: "minute", SECOND: "second"}
KNOTS = 32
"""How many quantiles of a number column are kept."""
_CHECKPOINT_BYTES = 16 << 10


@dataclass(frozen=True, eq=False)
class EventSummary:
    """The fitted parameters for one table.

    Events in one `period`, such as a day, count as one visit. `half_lives` are in nanoseconds. `loadings` has a row
    for each value of each of `categories` in turn, and a column for each topic: a group of values that the same
    entities have. `topics` names them.
    """

    table: str
    period: int
    half_lives: list[int]
    numbers: list[NumberColumn]
    categories: list[CategoryColumn]
    vectors: list[VectorColumn]
    loadings: Float32s
    topics: list[Axis]

    @property
    def reads(self) -> list[str]:
        return [column.name for columns in (self.numbers, self.categories, self.vectors) for column in columns]

    @cached_property
    def columns(self) -> list[Axis]:
        """What each column of a summary measures, in the order in which the loop writes them."""
        visit = f"active {PERIODS[self.period]}"
        spans = [*(f"half-life {format_duration(life)}" for life in self.half_lives), "in all"]

        def group(title: str, names: list[str]) -> list[Axis]:
            return [Axis(f"{self.table}: {name}", f"{self.table}: {title}") for name in names]

        columns = group("recency", ["time since the last"])
        columns += group("tenure", ["time since the first", "time from the first to the last"])
        columns += group("rhythm", ["usual gap", "time since the last, against the usual gap", f"events per {visit}"])
        columns += group("activity", [f"{what}, {span}" for what in ("events", f"{visit}s") for span in spans])
        for name in (number.name for number in self.numbers):
            sums = [f"sum of {name}, {span}" for span in spans]
            columns += group(
                name, [*sums, f"recent {name}", f"usual {name}", f"{name} per {visit}", f"negative {name}"]
            )
        cycles = [f"{cycle} ({part})" for cycle in ("time of day", "day of the week") for part in ("cosine", "sine")]
        columns += group("hours and weekdays", cycles)
        return columns + [axis for column in self.vectors for axis in column.axes(self.table)] + self.topics

    def summarise(self, table: Table, key: str, rows: SortedRows, cache: MemoryCache | None) -> tuple[Float32s, Bools]:
        """Return a summary for each of the rows, and whether any event went into it.

        With a `cache`, an entity with a long history starts from a checkpoint.
        """
        since, until = rows.spans(None)
        earlier = [self._no_totals(1)]
        earlier_rows = np.zeros(rows.key_count, np.int64)
        if cache is not None:
            for entity, history in long_histories(table, key, rows):
                make = partial(self._totals_before, table, key, rows.keys[0][entity : entity + 1], history.before)
                totals, known = cache.get((self, history), make, lambda _: _CHECKPOINT_BYTES)
                if known <= rows.times[rows.starts[entity]]:
                    since[entity] = history.before
                    earlier_rows[entity] = len(earlier)
                    earlier.append(totals)
        events = self._read(Timeline(table, (key,), rows.keys, since, until))
        start = EventTotals(*map(np.concatenate, zip(*earlier, strict=True)))
        summary, _ = self._run(events, rows.starts, rows.times, start, earlier_rows)
        return summary, ~np.isnan(summary[:, RECENCY_COLUMN])

    def _totals_before(self, table: Table, key: str, entity: pa.Array, time: int) -> tuple[EventTotals, int]:
        """Return the totals of one entity's events before a time, and when the last became known or was replaced."""
        events = self._read(Timeline(table, (key,), [entity], np.array([STATIC]), np.array([time])))
        known = int(events.replaced.max(initial=events.known.max(initial=time), where=events.replaced < NEVER))
        _, totals = self._run(events, np.arange(2), np.array([known]), self._no_totals(1), np.zeros(1, np.int64))
        return totals, known

    def _read(self, timeline: Timeline) -> EventArrays:
        """The columns of a timeline's events, as the loop takes them."""
        timeline.load(self.reads)
        events = timeline.events
        count = len(events.times)
        numbers = np.empty((len(self.numbers), count))
        for row, number in enumerate(self.numbers):
            numbers[row] = as_floats(timeline.column(number.name))
        ids = np.empty((len(self.categories), count), np.int32)
        first_code = 0
        for row, category in enumerate(self.categories):
            codes = category.codes(timeline.column(category.name))
            ids[row] = np.where(codes < 0, -1, codes + first_code)
            first_code += len(category.values)
        parts = [column.components(timeline.column(column.name)) for column in self.vectors]
        vectors = np.hstack([np.empty((count, 0), np.float32), *parts])
        known = events.known if events.late else events.times
        clocks = (frozen(events.times), frozen(known), frozen(events.replaced))
        return EventArrays(frozen(events.starts), *clocks, numbers, ids, vectors)

    @cached_property
    def _parameters(self) -> Parameters:
        # The power favours a topic's core values over the many that belong to it a little.
        memberships = np.ascontiguousarray(np.maximum(self.loadings, 0) ** np.float32(1.5))
        return Parameters(
            self.period,
            np.array([*(math.log(2) / life for life in self.half_lives), 0.0]),
            np.array([number.unit for number in self.numbers], np.float64),
            np.array([number.quantiles for number in self.numbers], np.float64).reshape(-1, KNOTS),
            np.array([number.scores for number in self.numbers], np.float64).reshape(-1, KNOTS),
            memberships,
        )

    def _no_totals(self, entities: int) -> EventTotals:
        components = sum(column.directions.shape[1] for column in self.vectors)
        return EventTotals.empty(entities, len(self.numbers), components, len(self.topics))

    def _run(
        self, events: EventArrays, row_starts: Int64s, times: Int64s, earlier: EventTotals, earlier_rows: Int64s
    ) -> tuple[Float32s, EventTotals]:
        """Return the summaries, and the totals behind the last of them."""
        work = self._no_totals(2)
        out = np.empty((len(times), len(self.columns)), np.float32)
        summarise(self._parameters, events, frozen(row_starts), frozen(times), earlier, earlier_rows, work, out)
        return out, EventTotals(work.times[:1], work.decayed[:1], work.sums[:1])
