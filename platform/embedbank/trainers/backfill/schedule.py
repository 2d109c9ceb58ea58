"""The cut-offs of a train: the times as of which it makes versions."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embedbank.errors import InputError
from embedbank.tables.times import duration, format_duration, format_instant, instant, now

SECOND = 10**9
DAY = 86_400 * SECOND
MOST_VERSIONS = 1000


@dataclass(frozen=True)
class Schedule:
    """The cut-offs in order, and those of the step, the first cut-off and the last that the caller gave."""

    cutoffs: list[int]
    step: int | None = None
    start: int | None = None
    as_of: int | None = None


def plan_cutoffs(
    known: NDArray[np.int64] | None, *, as_of: Any, every: Any, start: Any, timezone: str | None
) -> Schedule:
    """`as_of`, which may be a list and defaults to now; with `every`, a grid that leads up to it.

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
    if (step := duration(every)) <= 0:
        raise InputError("every must be longer than 0, such as '30d'.")

    earliest, unit = int(known.min()), min(step, DAY)
    first = earliest // unit * unit + step if start is None else instant(start, timezone)
    last = given[0] if given else _just_after(known, unit)
    if start is not None and not given:
        last = max(last, min(first, now()))
    if start is not None and first > last:
        raise InputError(f"start ({format_instant(first)}) is after the last cut-off ({format_instant(last)}).")
    if (count := (last - first) // step + 1) > MOST_VERSIONS:
        raise InputError(
            f"every={format_duration(step)!r} would make {count:,} versions, and the most is {MOST_VERSIONS:,}. "
            "Give a longer step or a later start."
        )
    return Schedule([*range(first, last, step), last], step, None if start is None else first, last if given else None)


def _just_after(known: NDArray[np.int64], unit: int) -> int:
    """The end of the day, or shorter unit, of the last row known by now. Until that has come, the end of its second."""
    present = now()
    newest = int(known.max(where=known < present, initial=known.min()))
    ends = ((newest // length + 1) * length for length in (unit, SECOND))
    return next((end for end in ends if end <= present), present)
