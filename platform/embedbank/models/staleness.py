"""Telling an event table that has stopped being filled from one that is merely quiet.

To a model, rows asked long after a table's last event, or deep in a hole of it, look like entities who have all left.
"""

from functools import partial

import numpy as np
import pyarrow as pa

from embedbank.aliases import Int64s
from embedbank.joins.plan import Plan
from embedbank.learning.predictions import StaleTable
from embedbank.storage.repository import Repository
from embedbank.tables.freshness import HOLIDAYS, LONG_WEEKEND, MARGIN, YEAR, times_between
from embedbank.tables.revisions import STATIC, Table
from embedbank.tables.time_units import DAY, NEVER
from embedbank.tables.times import format_instant, now

WEEKEND_GAP = DAY
"""A table with gaps longer than this rests at weekends, and so may close for holidays too."""
_HOUR = DAY // 24


def _activity(table: Table) -> tuple[Int64s, Int64s]:
    """For each hour in which events became known, in order: the last moment that one did, and the newest one's time."""
    times, known = times_between(table, STATIC, NEVER)
    events = pa.table({"hour": known // _HOUR, "known": known, "time": times})
    hours = events.group_by("hour").aggregate([("known", "max"), ("time", "max")]).sort_by("hour")
    return hours["known_max"].to_numpy(), np.maximum.accumulate(hours["time_max"].to_numpy())


def tolerated_silence(known: Int64s) -> float:
    """How long after the last of these sorted times a table can be taken to be merely quiet.

    The longest gap is passed over, since it may be an outage or the way to one stray old event, unless it fell in the
    same season a year before.

    >>> tolerated_silence(np.arange(100) * DAY // 2) / DAY, tolerated_silence(np.arange(12) * 30 * DAY) / DAY
    (5.0, 45.0)
    """
    gaps = np.diff(known)
    if len(gaps) < 2:
        return max(HOLIDAYS, MARGIN * gaps.max(initial=0))
    recurring = np.partition(gaps, -2)[-2]
    seasonal = gaps[np.abs(known[:-1] - (known[-1] - YEAR)) < HOLIDAYS].max(initial=0)
    return max(HOLIDAYS if recurring > WEEKEND_GAP else LONG_WEEKEND, float(MARGIN * max(recurring, seasonal)))


def _outage(known: Int64s) -> tuple[int, float] | None:
    """If the table was once silent for too long: the position of the time before that, and the silence tolerated."""
    if len(known) < 2:
        return None
    before = int(np.diff(known).argmax())
    tolerated = max(tolerated_silence(known), tolerated_silence(known[: before + 1]))
    return (before, tolerated) if int(known[before + 1]) - int(known[before]) > tolerated else None


class StalenessCheck:
    """Finds the stale event tables of a plan. Rows asked just after a table's last event cost no read of its times."""

    def __init__(self, store: Repository, plan: Plan) -> None:
        self._cache = store.memory_cache
        self._tables = [table for table in plan.tables if table.definition.kind == "events"]
        self._fresh = {table.name: _surely_fresh(table) for table in self._tables}

    def stale_tables(self, times: Int64s) -> list[StaleTable]:
        """The tables that had long been silent at one of these times, whether or not events came afterwards."""
        if not len(times):
            return []
        span = (int(times.min()), int(times.max()))
        doubtful = [table for table in self._tables if not all(time in self._fresh[table.name] for time in span)]
        return [stale for table in doubtful if (stale := self._check(table, times))]

    def _check(self, table: Table, asked: Int64s) -> StaleTable | None:
        if not table.rows:
            return StaleTable(table.name)
        known, times = self._cache.get((_activity, table.name, table.digest), partial(_activity, table))
        latest = int(asked.max())
        # An event dated in the future, by plan or by mistake, does not show that the table is still being filled.
        count = int(known.searchsorted(max(latest, now()) + _HOUR))
        if count == 0:
            return None
        key = (table.name, table.digest, count)
        tolerated = self._cache.get((tolerated_silence, *key), partial(tolerated_silence, known[:count]))
        if latest - int(known[count - 1]) > tolerated:
            return StaleTable(table.name, format_instant(times[count - 1]))
        if outage := self._cache.get((_outage, *key), partial(_outage, known[:count])):
            before, tolerated = outage
            # The events resumed at some moment of the hour that ends with the next of the known times.
            resumed = known[before + 1] // _HOUR * _HOUR
            if ((asked > known[before] + tolerated) & (asked <= resumed)).any():
                return StaleTable(table.name, format_instant(times[before]))
        return None


def _surely_fresh(table: Table) -> range:
    """The times at which a table cannot be stale. This reads only its segments' indexes."""
    key = table.definition.sort_key
    last = int(max((segment.runs(key).last_time for segment in table.segments if segment.rows), default=STATIC))
    return range(last + 1, last + LONG_WEEKEND + 1) if table.rows and last <= now() else range(0)
