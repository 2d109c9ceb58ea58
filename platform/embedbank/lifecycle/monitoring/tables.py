"""How fresh a table was in each period, which days it lacks, and which rows came late."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from embedbank.aliases import Int64s, Json
from embedbank.catalog import schema
from embedbank.lifecycle.monitoring.periods import Alert, Period
from embedbank.storage.repository import Repository
from embedbank.tables.freshness import (
    LONG_WEEKEND,
    Hole,
    daily_counts,
    find_holes,
    is_holiday,
    newest_times,
    times_between,
)
from embedbank.tables.revisions import STATIC, Table, revision_row
from embedbank.tables.time_units import DAY

LOOK_BACK = 90 * DAY
"""A period's rows are late compared with those of this long before it, which spans the cycle of a monthly load."""


class TableCheck:
    """Checks one table with times, up to the time `end`.

    `asked` are the times of the recorded predictions, and `seen` the time of the newest row that each of them saw.
    """

    def __init__(self, store: Repository, table: Table, end: int, asked: Int64s, seen: Int64s) -> None:
        self._store = store
        self._table = table
        self._end = end
        pairs = pa.table({"asked": asked, "seen": seen}).group_by(["asked", "seen"]).aggregate([])
        pairs = pairs.sort_by([("asked", "ascending"), ("seen", "ascending")])
        self._asked = pairs["asked"].to_numpy()
        self._seen = pairs["seen"].to_numpy()
        self._days, self._counts = daily_counts(table, end + 1)

    def figures(self, period: Period, times: Int64s) -> Json:
        """The period's rows, its longest run of days without one, and the age of the newest row when last seen.

        The age is the greatest that a prediction met. `times` are those of the period's predictions, recorded or not.
        """
        inside = period.holds(self._days)
        edges = [period.start - DAY, *self._days[inside], min(period.end, self._end // DAY * DAY)]
        recorded = period.holds(self._asked)
        asked = self._asked[recorded] if recorded.any() else times if len(times) else np.array([period.start])
        seen = self._seen[recorded] if recorded.any() else newest_times(self._table, asked)
        ages = asked[seen > STATIC] - seen[seen > STATIC]
        return {
            "rows": len(times_between(self._table, period.start, min(period.end, self._end + 1))[0]),
            "silent_days": max(0, int(np.diff(edges).max()) // DAY - 1),
            "age_days": int(ages.max()) / DAY if len(ages) else None,
        }

    def alerts(self, periods: Sequence[Period]) -> list[Alert]:
        """At most one alert for each period. Rows that are still missing come before those that were late."""
        found: dict[str, Alert] = {}
        for alert in [*self._missing(periods), *self._known_late(periods), *self._added_late(periods)]:
            found.setdefault(alert.period, alert)
        return list(found.values())

    def _missing(self, periods: Sequence[Period]) -> Iterator[Alert]:
        """The table's holes, and its silence at the end. Rows that are usually still on their way do not count."""
        name = self._table.name
        due = self._end - int(self._wait(self._end - LOOK_BACK, self._end))
        days = self._days
        counts = self._counts
        if len(days) and due > days[-1]:  # A busy day at the end turns a last silence into a hole.
            days = np.append(days, due // DAY * DAY)
            counts = np.append(counts, counts.sum())
        for hole in find_holes(days, counts):
            is_last = hole.start > self._days[-1]
            message = f"Table {name!r} has no rows from {hole}" + (", and none after." if is_last else ".")
            for period in _named(hole, periods):
                yield Alert(period.name, "stale" if is_last else "hole", name, message)

    def _known_late(self, periods: Sequence[Period]) -> Iterator[Alert]:
        """Periods whose rows became known later than those before them, by the table's `known_at`."""
        if self._table.definition.known_column is None:
            return
        first = periods[0]
        length = first.end - first.start
        earlier = range(first.start - LOOK_BACK // length * length, first.start, length)
        waits = {start: self._wait(start, start + length) for start in earlier or [first.start - length]}
        for period in periods:
            wait = self._wait(period.start, period.end)
            since = period.start - max(LOOK_BACK, 2 * length)
            usual = max((past for start, past in waits.items() if start >= since), default=wait)
            if wait > usual + LONG_WEEKEND:
                message = (
                    f"Table {self._table.name!r} got this period's rows late: after {wait / DAY:.0f} days, "
                    f"against {usual / DAY:.0f} before."
                )
                yield Alert(period.name, "late", self._table.name, message, open=False)
            else:
                waits[period.start] = wait

    def _wait(self, start: int, end: int) -> float:
        """How long it took until three quarters of these rows were known. A few stragglers do not move it."""
        times, known = times_between(self._table, start, end)
        return float(np.quantile(known - times, 0.75)) if len(times) else 0.0

    def _added_late(self, periods: Sequence[Period]) -> Iterator[Alert]:
        """Periods whose rows the table has now, though a recorded prediction or an earlier revision lacked them."""
        name = self._table.name
        newest = newest_times(self._table, self._asked)
        missed = (self._seen > STATIC) & (newest - LONG_WEEKEND > self._seen)
        causes = dict.fromkeys(_earlier_holes(self._store, self._table), "after later ones")
        for seen, last in zip(self._seen[missed].tolist(), newest[missed].tolist(), strict=True):
            causes[Hole(seen // DAY * DAY + DAY, last // DAY * DAY + DAY)] = "after predictions were made without them"
        for hole, cause in causes.items():
            for period in _named(hole, periods):
                days = self._days[period.holds(self._days) & (hole.start <= self._days) & (self._days < hole.end)]
                if len(days):
                    filled = Hole(int(days[0]), int(days[-1]) + DAY)
                    message = f"Table {name!r} got its rows of {filled} late, {cause}."
                    yield Alert(period.name, "late", name, message, open=False)


def _named(hole: Hole, periods: Sequence[Period]) -> list[Period]:
    """The periods that a hole is blamed on. A neighbour that merely began or ended on closed days is not."""
    overlaps = {
        period: (max(hole.start, period.start), min(hole.end, period.end))
        for period in periods
        if hole.overlaps(period.start, period.end)
    }
    return [
        period
        for period, (start, end) in overlaps.items()
        if (start, end) == (period.start, period.end)
        or 2 * (end - start) >= hole.end - hole.start
        or (end - start > LONG_WEEKEND and not is_holiday(start, end))
    ]


def _earlier_holes(store: Repository, table: Table) -> set[Hole]:
    """The holes that the table had in the revisions since it was last replaced, as far as gc has kept them."""
    revisions = schema.revisions.c
    with store.catalog.read() as db:
        current = revision_row(db, table.name, table.revision)
        if current is None:
            return set()
        earlier = sa.select(revisions.content).where(revisions.name == table.name, revisions.number >= current.base)
        contents = db.scalars(earlier.where(revisions.number < current.number)).all()
    sizes = sorted({sum(part["rows"] for part in content["segments"]) for content in contents if content})
    if not any(sizes):
        return set()
    day_of_row = table.scan([], versions=True).times // DAY
    days = np.arange(day_of_row.min(), day_of_row.max() + 1)
    counts = np.zeros(len(days), np.int64)
    holes = set()
    for start, end in pairwise([0, *sizes]):
        counts += np.bincount(day_of_row[start:end] - days[0], minlength=len(days))
        holes.update(find_holes(days[counts > 0] * DAY, counts[counts > 0]))
    return holes
