"""The cut-offs of a train: the times as of which it makes versions."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from embedbank.errors import InputError
from embedbank.tables.times import duration, format_duration, format_instant, instant, now

DAY = 86_400 * 10**9
MOST_VERSIONS = 1000


def cutoffs(known: NDArray[np.int64] | None, *, as_of: Any, every: Any, start: Any, timezone: str | None) -> list[int]:
    """`as_of`, which may be a list and defaults to now; with `every`, a grid that leads up to it.

    The grid runs from `start`, or from one step after the day on which the first row was known, so that later rows
    never move it. Without `as_of` it ends at the first point after the last row, or now if that is sooner.
    """
    listed = as_of if isinstance(as_of, list | tuple) else [] if as_of is None else [as_of]
    given = sorted({instant(time, timezone) for time in listed})
    if every is None and start is not None:
        raise InputError("start is the first cut-off of a backfill, so it needs every, such as every='30d'.")
    if known is None and (every is not None or len(given) > 1):
        raise InputError("A backfill needs data with a time. Give time, or leave out every.")
    if every is None or known is None or not len(known):
        return given or [now()]
    if len(given) > 1:
        raise InputError("Give every or a list for as_of, not both.")
    if (step := duration(every)) <= 0:
        raise InputError("every must be longer than 0, such as '30d'.")

    earliest, unit = int(known.min()), min(step, DAY)
    first = earliest // unit * unit + step if start is None else instant(start, timezone)
    last = given[0] if given else min(now(), first + max(0, (int(known.max()) - first) // step + 1) * step)
    if start is not None and first > last:
        raise InputError(f"start ({format_instant(first)}) is after the last cut-off ({format_instant(last)}).")
    if (count := (last - first) // step + 1) > MOST_VERSIONS:
        raise InputError(
            f"every={format_duration(step)!r} would make {count:,} versions, and the most is {MOST_VERSIONS:,}. "
            "Give a longer step or a later start."
        )
    return [*range(first, last, step), last]
