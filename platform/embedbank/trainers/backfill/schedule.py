"""The cut-offs of a training run: the times as of which it makes versions."""

from collections.abc import Sequence
from dataclasses import dataclass

from embedbank.aliases import Duration, Int64s, Time
from embedbank.errors import InputError
from embedbank.tables.time_units import DAY, SECOND
from embedbank.tables.times import duration, format_duration, format_instant, instant, now

MOST_VERSIONS = 1000


@dataclass(frozen=True)
class Schedule:
    """The cut-offs in order. `step`, `start` and `as_of` (the last cut-off) are None unless the caller gave them."""

    cutoffs: list[int]
    step: int | None = None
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
) -> Schedule:
    """Plan the cut-offs: `as_of`, which may be a list and defaults to now, or with `every` a grid that leads up to it.

    The grid runs from `start`, or from one step after the day on which the first row was known, so that later rows
    never move it. Without `as_of` it ends just after the last row, so that later rows fall after every cut-off.
    """
    listed = as_of if isinstance(as_of, list | tuple) else [] if as_of is None else [as_of]
    given = sorted({instant(time, timezone) for time in listed})
    if every is None and start is not None:
        raise InputError("start is the first cut-off of a backfill, so it needs every, such as every='30d'.")
    if known is None and (every is not None or len(given) > 1):
        raise InputError("A backfill needs data with a time. Give time, or leave out every.")
    if every is None or known is None or not len(known):
        return Schedule(given or [now()], as_of=given[-1] if given else None)
    if len(given) > 1:
        raise InputError("Give every or a list for as_of, not both.")
    step = duration(every)
    if step <= 0:
        raise InputError("every must be longer than 0, such as '30d'.")

    unit = min(step, DAY)
    first = int(known.min()) // unit * unit + step if start is None else instant(start, timezone)
    last = given[0] if given else _just_after(known, unit)
    if start is not None and not given:
        last = max(last, min(first, now()))
    if start is not None and first > last:
        raise InputError(f"start ({format_instant(first)}) is after the last cut-off ({format_instant(last)}).")
    count = (last - first) // step + 1
    if count > MOST_VERSIONS:
        raise InputError(
            f"every={format_duration(step)!r} would make {count:,} versions, and the most is {MOST_VERSIONS:,}. "
            "Give a longer step or a later start."
        )
    return Schedule([*range(first, last, step), last], step, None if start is None else first, last if given else None)


def _just_after(known: Int64s, unit: int) -> int:
    """The end of the `unit` in which the last row so far became known or, if that is still ahead, of its second."""
    present = now()
    newest = int(known.max(where=known < present, initial=known.min()))
    ends = ((newest // length + 1) * length for length in (unit, SECOND))
    return next((end for end in ends if end <= present), present)
