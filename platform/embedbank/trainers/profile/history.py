"""The rows that a profile learns from: all that a sample of the entities had by a cut-off."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from embedbank.aliases import Bools, Int64s
from embedbank.joins.windows.timeline import Timeline
from embedbank.tables.buffers import nullable
from embedbank.tables.matching import match
from embedbank.tables.revisions import STATIC, Table

STRAY_SHARE = 0.02
STRAY_DISTANCE = 3
"""Take the range of event times without that share at each end. A time is stray if it lies further outside the range
than this many times its length.
"""


@dataclass(frozen=True)
class Sources:
    """The tables that a profile reads, by the ID column `key`, and the columns that it may use of each, by name."""

    key: str
    events: Sequence[Table]
    features: Sequence[Table]
    columns: Mapping[str, list[str]]

    @property
    def tables(self) -> dict[str, Table]:
        return {table.name: table for table in (*self.events, *self.features)}


@dataclass(frozen=True, eq=False)
class EventHistory:
    """One table's events in order of entity and time. `entities` are positions among the sampled keys."""

    table: Table
    entities: Int64s
    times: Int64s
    columns: dict[str, pa.Array]

    @cached_property
    def starts_entity(self) -> Bools:
        """Whether each event is its entity's first."""
        return np.diff(self.entities, prepend=-1) > 0

    @cached_property
    def span(self) -> tuple[int, int]:
        """The first and the last time, without strays such as 1970-01-01 for an unknown date. There must be events."""
        low, high = np.quantile(self.times.astype(np.float64), [STRAY_SHARE, 1 - STRAY_SHARE])
        margin = STRAY_DISTANCE * (high - low) or np.inf
        usual = self.times[(self.times >= low - margin) & (self.times <= high + margin)]
        return int(usual.min()), int(usual.max())

    def starts_visit(self, period: int) -> Bools:
        """Whether each event is its entity's first in its day, or other period."""
        return self.starts_entity | (np.diff(self.times // period, prepend=0) > 0)


@dataclass(frozen=True, eq=False)
class Sample:
    """Some entities, and what was known of them strictly `before` a time."""

    sources: Sources
    keys: pa.Array
    before: int

    @cached_property
    def histories(self) -> list[EventHistory]:
        """One for each event table."""
        return [self._history(table) for table in self.sources.events]

    @cached_property
    def first_seen(self) -> Int64s:
        """The time of each entity's first event, or `before` if it has none."""
        first = np.full(len(self.keys), self.before)
        for history in self.histories:
            np.minimum.at(first, history.entities[history.starts_entity], history.times[history.starts_entity])
        return first

    @cached_property
    def start(self) -> int:
        """The time of the first event."""
        return min((one.span[0] for one in self.histories if len(one.times)), default=self.before)

    @cached_property
    def end(self) -> int:
        """Just after the last event. A table may end long before the cut-off, and that silence says nothing."""
        return max((one.span[1] + 1 for one in self.histories if len(one.times)), default=self.before)

    def newest_rows(self, table: Table) -> dict[str, pa.Array]:
        """A feature table's columns, in the newest row of each entity that has one."""
        matched = match(table, (self.sources.key,), [self.keys], np.full(len(self.keys), self.before - 1))
        found = nullable(np.flatnonzero(matched.found))
        return {name: matched.picked.column(name).take(found) for name in self.sources.columns[table.name]}

    def _history(self, table: Table) -> EventHistory:
        count = len(self.keys)
        timeline = Timeline(
            table, (self.sources.key,), [self.keys], np.full(count, STATIC), np.full(count, self.before)
        )
        events = timeline.events.known_by(self.before - 1)
        entities = np.arange(count).repeat(np.diff(events.starts))
        columns = {name: timeline.column(name, events) for name in self.sources.columns[table.name]}
        return EventHistory(table, entities, events.times, columns)
