"""How far a table's rows reach, and where days are missing from it."""

from dataclasses import dataclass

import numpy as np

from embedbank.aliases import Int64s
from embedbank.tables.definition import CORRECTED
from embedbank.tables.periods import CalendarStep
from embedbank.tables.revisions import STATIC, Table
from embedbank.tables.time_units import DAY
from embedbank.tables.times import to_datetime

LONG_WEEKEND = 5 * DAY
"""Any table may be silent this long, as from the Thursday before Easter to the Tuesday after."""
HOLIDAYS = 14 * DAY
"""A table may be silent this long for holidays, as a shop is that closes from Christmas to the new year."""
MARGIN = 1.5
"""A silence may be this many times an earlier one. It is under 2, so that one missed load of a series is stale."""
YEAR = 365 * DAY
_TAIL = 16
"""Of the gaps between random events, one in 100,000 exceeds the median by this many times the third quartile's lead."""
_FEWEST_ROWS = 30
"""A silence is a hole only with this many rows in as long a time on each side, so that it is no chance."""


@dataclass(frozen=True)
class Hole:
    """Whole days without a row, from the time `start` up to `end`."""

    start: int
    end: int

    def __str__(self) -> str:
        return f"{to_datetime(self.start):%Y-%m-%d} to {to_datetime(self.end - 1):%Y-%m-%d}"

    def overlaps(self, start: int, end: int) -> bool:
        return self.start < end and start < self.end


def newest_times(table: Table, asked: Int64s) -> Int64s:
    """For each time asked, the time of the newest row that was known by then, or STATIC if there was none."""
    newest = np.full(len(asked), STATIC)
    for runs in (segment.runs(()) for segment in table.segments if segment.rows):
        count = runs.usable_from.searchsorted(asked, "right")
        np.maximum(newest, runs.times[count - 1], out=newest, where=count > 0)
    return newest


def times_between(table: Table, start: int, end: int) -> tuple[Int64s, Int64s]:
    """The times of the rows in `[start, end)`, and when each became known. They are in no particular order.

    A corrected row counts as it first came, since a correction says nothing of whether the table is being filled.
    """
    times = [np.empty(0, np.int64)]
    known = [np.empty(0, np.int64)]
    for segment in table.segments:
        runs = segment.runs(())
        positions = np.arange(*runs.times.searchsorted([start, end]))
        if table.has_corrections:
            positions = positions[segment.columns[CORRECTED].take(runs.rows(positions)).is_null().to_numpy()]
        times.append(runs.times[positions])
        known.append(np.maximum(times[-1], runs.known[positions]))
    return np.concatenate(times), np.concatenate(known)


def daily_counts(table: Table, end: int) -> tuple[Int64s, Int64s]:
    """The start of each day in UTC that has rows before `end`, in order, and its number of rows."""
    days, counts = np.unique(times_between(table, STATIC, end)[0] // DAY, return_counts=True)
    return days * DAY, counts


def complete_until(table: Table, time: int, *, whole_days: bool) -> int:
    """How far the table had been filled by `time`: up to its newest row, or with `whole_days` to the end of that day.

    The day does not count as whole if the rest of it is longer than any silence of the week before.
    """
    newest = int(newest_times(table, np.array([time]))[0])
    if newest == STATIC or not whole_days:
        return newest
    days = CalendarStep("day", timezone=table.definition.timezone)
    midnight = days.after(days.floor(newest))
    since = newest - 7 * DAY
    silences = np.diff(np.sort(times_between(table, since, newest + 1)[0]), prepend=since)
    return min(midnight, time) if midnight - newest <= silences.max() else newest


def usual_silence(days: Int64s) -> float:
    """The longest gap between these days with rows that their own rhythm explains, in nanoseconds.

    >>> usual_silence(np.arange(100) * DAY) / DAY, usual_silence(np.arange(12) * 30 * DAY) / DAY
    (6.0, 45.0)
    """
    median, quartile = np.quantile(np.diff(days), [0.5, 0.75]) if len(days) > 1 else (DAY, DAY)
    return float(max(LONG_WEEKEND + DAY, MARGIN * median, median + _TAIL * (quartile - median)))


def is_holiday(start: int, end: int) -> bool:
    """Whether a silence is short enough for the holidays at the turn of the year, and falls on them."""
    first = to_datetime(start)
    last = to_datetime(end)
    return end - start <= HOLIDAYS and (first.year < last.year or (last.month == 12 and first.day <= 25 <= last.day))


def find_holes(days: Int64s, counts: Int64s) -> list[Hole]:
    """Find the silences among `daily_counts` that neither the table's rhythm nor a yearly closure explains."""
    before = np.flatnonzero(np.diff(days) > usual_silence(days))
    silences = [Hole(int(days[at]) + DAY, int(days[at + 1])) for at in before]

    def rows_in(start: int, end: int) -> int:
        return int(counts[slice(*days.searchsorted([start, end]))].sum())

    def is_hole(silence: Hole) -> bool:
        length = silence.end - silence.start
        around = min(rows_in(silence.start - length, silence.start), rows_in(silence.end, silence.end + length))
        yearly = any(
            other.overlaps(silence.start + shift, silence.end + shift) and length <= MARGIN * (other.end - other.start)
            for other in silences
            for shift in (-YEAR, YEAR)
            if other is not silence
        )
        return around >= _FEWEST_ROWS and not yearly and not is_holiday(silence.start, silence.end)

    return list(filter(is_hole, silences))
