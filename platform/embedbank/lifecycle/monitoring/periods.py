"""The periods that a model is watched in, and the alerts that name them."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from embedbank.aliases import Bools, Int64s, Json
from embedbank.tables.periods import CalendarStep, Step, cutoffs_between
from embedbank.tables.time_units import DAY
from embedbank.tables.times import to_datetime

MOST_PERIODS = 1000
FEWEST_ROWS = 100
"""The figures of fewer rows or labels are mostly chance, so they raise no alert and are not charted."""
AlertKind = Literal["hole", "stale", "late", "feature", "fallback", "predictions", "metric"]


@dataclass(frozen=True)
class Period:
    """The times in `[start, end)`, with a name such as "2025-03"."""

    name: str
    start: int
    end: int

    def holds(self, times: Int64s) -> Bools:
        return (self.start <= times) & (times < self.end)


@dataclass(frozen=True)
class Alert:
    """Something that went wrong in a period.

    Attributes:
        period: The period's name, such as "2025-03".
        kind: "hole", "stale" or "late" for a table, or else "feature", "fallback", "predictions" or "metric".
        subject: The table, feature or embedding, or the metric's name.
        message: What was found.
        open: Whether it still holds: the rows are still missing, or no later period has passed the same check.
    """

    period: str
    kind: AlertKind
    subject: str
    message: str
    open: bool = True

    def __str__(self) -> str:
        return f"{self.period}: {self.message}" + ("" if self.open else " (over)")


Findings = tuple[Json, list[Alert] | None]
"""A check's figures for a period, and its alerts. None means that the rows were too few to judge."""


def periods_between(step: Step, first: int, last: int) -> list[Period]:
    """The periods from the one that starts at `first` to the one that holds `last`."""
    starts = cutoffs_between(step, first, last, most=MOST_PERIODS, making="periods")
    return [
        Period(_name(step, start), start, end) for start, end in pairwise([*starts, step.after(first, len(starts))])
    ]


def _name(step: Step, start: int) -> str:
    clock = step.clock(start) if isinstance(step, CalendarStep) else to_datetime(start)
    if isinstance(step, CalendarStep) and step.unit == "month":
        return f"{clock:%Y-%m}"
    return f"{clock:%Y-%m-%d}" if step.length >= DAY else f"{clock:%Y-%m-%d %H:%M:%S}"
