"""Telling an event table that has stopped being filled from one that is merely quiet.

To a model, rows asked long after a table's last event look like entities who have all left.
"""

from functools import partial

import numpy as np
import pyarrow as pa

from embedbank.aliases import Int64s
from embedbank.joins.plan import Plan
from embedbank.learning.predictions import StaleTable
from embedbank.storage.repository import Repository
from embedbank.tables.revisions import STATIC, Table
from embedbank.tables.time_units import DAY
from embedbank.tables.times import format_instant, nanoseconds, now

LONG_WEEKEND = 5 * DAY
"""Any table may be silent this long, as from the Thursday before Easter to the Tuesday after."""
HOLIDAYS = 14 * DAY
"""A table that rests at weekends may be silent this long, as a shop is that closes from Christmas to the new year."""
WEEKEND_GAP = DAY
MARGIN = 1.5
"""A silence may be this many times an earlier one. It is under 2, so that one missed load of a series is stale."""
_YEAR = 365 * DAY
_HOUR = DAY // 24


def _activity(table: Table) -> tuple[Int64s, Int64s]:
    """For each hour in which events became known, in order: the last moment that one did, and the newest one's time."""
    definition = table.definition
    parts = []
    for segment in table.segments:
        times = nanoseconds(segment.columns[definition.time_column], column=definition.time_column)
        column = definition.known_column or definition.time_column
        known = np.maximum(times, nanoseconds(segment.columns[column], column=column))
        parts.append(pa.table({"hour": known // _HOUR, "known": known, "time": times}))
    hours = pa.concat_tables(parts).group_by("hour").aggregate([("known", "max"), ("time", "max")]).sort_by("hour")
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
    seasonal = gaps[np.abs(known[:-1] - (known[-1] - _YEAR)) < HOLIDAYS].max(initial=0)
    return max(HOLIDAYS if recurring > WEEKEND_GAP else LONG_WEEKEND, float(MARGIN * max(recurring, seasonal)))


class StalenessCheck:
    """Finds the stale event tables of a plan. A table's times are read only if a row is well after its last event."""

    def __init__(self, store: Repository, plan: Plan) -> None:
        self._cache = store.memory_cache
        self._tables = [table for table in plan.tables if table.definition.kind == "events"]
        self._fresh_until = {table.name: _surely_fresh_until(table) for table in self._tables}

    def stale_tables(self, times: Int64s) -> list[StaleTable]:
        """The tables that ended long before the latest of these times."""
        latest = int(times.max(initial=STATIC))
        checked = (self._check(table, latest) for table in self._tables if latest > self._fresh_until[table.name])
        return [stale for stale in checked if stale]

    def _check(self, table: Table, asked: int) -> StaleTable | None:
        if not table.rows:
            return StaleTable(table.name)
        known, times = self._cache.get((_activity, table.name, table.digest), partial(_activity, table))
        # An event dated in the future, by plan or by mistake, does not show that the table is still being filled.
        count = int(known.searchsorted(max(asked, now()) + _HOUR))
        if count == 0:
            return None
        key = (tolerated_silence, table.name, table.digest, count)
        if asked - int(known[count - 1]) <= self._cache.get(key, partial(tolerated_silence, known[:count])):
            return None
        return StaleTable(table.name, format_instant(times[count - 1]))


def _surely_fresh_until(table: Table) -> int:
    """The time until which a table cannot be stale. This reads only its segments' indexes."""
    key = table.definition.sort_key
    last = max((segment.runs(key).last_time for segment in table.segments if segment.rows), default=STATIC)
    return last + LONG_WEEKEND if table.rows and last <= now() else STATIC
