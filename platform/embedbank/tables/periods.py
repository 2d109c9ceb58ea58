"""Regular cut-offs, as `every=` names them: a fixed length of time, or days, weeks or months of the calendar."""

import re
from calendar import monthrange
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import count, takewhile
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from embedbank.errors import InputError, shown
from embedbank.tables.time_units import DAY
from embedbank.tables.times import duration, format_duration, instant

Unit = Literal["day", "week", "month"]

_NAMES: dict[str, tuple[Unit, int]] = {
    "day": ("day", 1),
    "daily": ("day", 1),
    "week": ("week", 1),
    "weekly": ("week", 1),
    "mo": ("month", 1),
    "month": ("month", 1),
    "monthly": ("month", 1),
    "quarter": ("month", 3),
    "quarterly": ("month", 3),
    "y": ("month", 12),
    "year": ("month", 12),
    "yearly": ("month", 12),
}
_SPELLING = re.compile(r"(?P<number>[1-9]\d?)? ?(?P<calendar>calendar )?(?P<name>[a-z]+?)s?")
_USUAL_LENGTHS = {"day": DAY, "week": 7 * DAY, "month": 30 * DAY}
_YEARS = range(1679, 2261)
"""The years in which every instant fits in 64 bits of nanoseconds, with a margin for time zones."""


@dataclass(frozen=True)
class FixedStep:
    """Cut-offs that are `length` nanoseconds apart."""

    length: int

    def __str__(self) -> str:
        return format_duration(self.length)

    def to_json(self) -> int | str:
        return self.length

    def floor(self, time: int) -> int:
        """The start of the period that a time opens: the start of its day in UTC, or of its step if that is shorter."""
        unit = min(self.length, DAY)
        return time // unit * unit

    def after(self, start: int, steps: int = 1) -> int:
        """The cut-off that comes some steps after `start`."""
        return start + steps * self.length


@dataclass(frozen=True)
class CalendarStep:
    """Cut-offs that are `count` days, weeks or months apart on the clocks of a time zone."""

    unit: Unit
    count: int = 1
    timezone: str | None = None

    def __str__(self) -> str:
        return self.unit if self.count == 1 else f"{self.count} {self.unit}s"

    def to_json(self) -> int | str:
        return f"{self} in {self.timezone or 'UTC'}"

    @property
    def length(self) -> int:
        """The usual length of a step, in nanoseconds."""
        return self.count * _USUAL_LENGTHS[self.unit]

    def floor(self, time: int) -> int:
        """The start of the period that holds a time. Weeks start on Monday, and quarters and years in January."""
        day = self.clock(time).replace(hour=0, minute=0, second=0, microsecond=0)
        if self.unit == "month":
            months = (12 * day.year + day.month - 1) // self.count * self.count
            return instant(datetime(months // 12, months % 12 + 1, 1), self.timezone)
        days = self.length // DAY
        return instant(day - timedelta(days=(day.toordinal() - 1) % days), self.timezone)  # Day 1 was a Monday.

    def after(self, start: int, steps: int = 1) -> int:
        """The cut-off that comes some steps after `start`. A month that lacks its day gives its last day."""
        clock = self.clock(start)
        if self.unit == "month":
            year, month = divmod(12 * clock.year + clock.month - 1 + steps * self.count, 12)
            clock = clock.replace(year=year, month=month + 1, day=min(clock.day, monthrange(year, month + 1)[1]))
        else:
            clock += timedelta(days=steps * self.length // DAY)
        if clock.year not in _YEARS:
            raise InputError(f"every={str(self)!r} reaches the year {clock.year}, which is out of range.")
        return instant(clock, self.timezone)

    def clock(self, time: int) -> datetime:
        """What the zone's clocks show at a time."""
        zoned = pa.scalar(time // 1000, pa.timestamp("us", self.timezone or "UTC"))
        shown_there: datetime = pc.local_timestamp(zoned).as_py()
        return shown_there


Step = FixedStep | CalendarStep


def parse_every(every: object, timezone: str | None = None) -> Step:
    """Read `every`. A number of days or weeks, such as "2w", is a fixed length unless it says "calendar".

    >>> [str(parse_every(every)) for every in ("Monthly", "quarter", "6mo", "week", "2 weeks", "2 calendar weeks")]
    ['month', '3 months', '6 months', 'week', '14d', '2 weeks']
    """
    spelt = _SPELLING.fullmatch(every.strip().casefold()) if isinstance(every, str) else None
    if spelt and spelt["name"] in _NAMES:
        unit, size = _NAMES[spelt["name"]]
        if unit == "month" or spelt["calendar"] or not spelt["number"]:
            instant("2000-01-01", timezone)  # Refuses an unknown zone.
            return CalendarStep(unit, size * int(spelt["number"] or 1), timezone)
    try:
        length = duration(every)
    except InputError:
        raise InputError(
            "every must be 'day', 'week', 'month', 'quarter', 'year', a number of months such as '2 months', or a "
            f"duration such as '30d'; got {shown(every)}."
        ) from None
    if length == 0:
        raise InputError("every must be longer than 0, such as '30d'.")
    return FixedStep(length)


def cutoffs_between(step: Step, first: int, last: int, *, most: int, making: str) -> list[int]:
    """The cut-offs from `first` up to and including `last`. More than `most` are refused; `making` says of what."""
    about = (last - first) // step.length + 1
    if about > most:
        raise InputError(
            f"every={str(step)!r} would make {about:,} {making}, and the most is {most:,}. "
            "Give a longer step or a later start."
        )
    return list(takewhile(lambda cutoff: cutoff <= last, (step.after(first, steps) for steps in count())))
