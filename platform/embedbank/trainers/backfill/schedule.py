"""The cut-offs of a training run: the times as of which it makes versions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from embedbank.aliases import Duration, Int64s, Time
from embedbank.errors import InputError
from embedbank.tables.periods import CalendarStep, FixedStep, Step, cutoffs_between, parse_every
from embedbank.tables.time_units import DAY, SECOND
from embedbank.tables.times import format_instant, instant, now

MOST_VERSIONS = 1000


@dataclass(frozen=True)
class Schedule:
    """The cut-offs in order. `step`, `start` and `as_of` (the last cut-off) are None unless the caller gave them."""

    cutoffs: list[int]
    step: Step | None = None
    start: int | None = None
    as_of: int | None = None

    def covers(self, time: int) -> bool:
        """Whether a time lies between `start` and `as_of`, as far as they were given."""
        return (self.start is None or self.start <= time) and (self.as_of is None or time <= self.as_of)


def plan_cutoffs(
    known: Int64s | None,
    *,
    as_of: Time | Sequence[Time] | None,
    every: Duration | None,
    start: Time | None,
    timezone: str | None,
    table_timezone: str | None = None,
) -> Schedule:
    """Plan the cut-offs: `as_of`, which may be a list and defaults to now, or with `every` a grid that leads up to it.

    The grid runs from `start`, or from the end of the period in which the first row was known, so that later rows
    never move it. Without `as_of` it ends just after the last row, so that later rows fall after every cut-off.
    Calendar periods are those of `timezone`, or else of the table's zone.
    """
    step = None if every is None else parse_every(every, timezone or table_timezone)
    if isinstance(step, CalendarStep):
        timezone = step.timezone
    listed = as_of if isinstance(as_of, list | tuple) else [] if as_of is None else [as_of]
    given = sorted({instant(time, timezone) for time in listed})
    if every is None and start is not None:
        raise InputError("start is the first cut-off of a backfill, so it needs every, such as every='30d'.")
    if known is None and (every is not None or len(given) > 1):
        raise InputError("A backfill needs data with a time. Give time, or leave out every.")
    if step is None or known is None or not len(known):
        return Schedule(given or [now()], as_of=given[-1] if given else None)
    if len(given) > 1:
        raise InputError("Give every or a list for as_of, not both.")

    first = step.after(step.floor(int(known.min()))) if start is None else instant(start, timezone)
    last = given[0] if given else _just_after(known, step)
    if start is not None and not given:
        last = max(last, min(first, now()))
    if start is not None and first > last:
        raise InputError(f"start ({format_instant(first)}) is after the last cut-off ({format_instant(last)}).")
    grid = cutoffs_between(step, first, last, most=MOST_VERSIONS, making="versions")
    return Schedule(sorted({*grid, last}), step, None if start is None else first, last if given else None)


def _just_after(known: Int64s, step: Step) -> int:
    """The end of the day or shorter step in which the last row so far became known or, if it is ahead, its second."""
    present = now()
    newest = int(known.max(where=known < present, initial=known.min()))
    day = replace(step, unit="day", count=1) if isinstance(step, CalendarStep) else FixedStep(min(step.length, DAY))
    ends = (unit.after(unit.floor(newest)) for unit in (day, FixedStep(SECOND)))
    return next((end for end in ends if end <= present), present)
