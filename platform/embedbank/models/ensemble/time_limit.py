"""Sharing out a fit's `time_limit` among the models that it has yet to fit."""

import math
import time
from collections.abc import Iterable
from dataclasses import dataclass

from embedbank.aliases import Duration
from embedbank.kernels import CORES
from embedbank.models.learners.registry import LEARNERS
from embedbank.tables.time_units import SECOND
from embedbank.tables.times import duration

FITTING_SHARE = 0.85
"""The rest of the time is kept for the report and for saving, which take up to that much on the wide suite."""


@dataclass(frozen=True)
class Deadline:
    """The `time.monotonic` by which the models should be fitted."""

    end: float = math.inf

    @classmethod
    def after(cls, limit: Duration | None) -> "Deadline":
        return cls() if limit is None else cls(time.monotonic() + FITTING_SHARE * duration(limit) / SECOND)

    @property
    def seconds_left(self) -> float:
        return max(0.0, self.end - time.monotonic())

    def part(self, share: float) -> "Deadline":
        """The deadline of work that may take this share of the time that is left."""
        return Deadline(time.monotonic() + share * self.seconds_left)

    def seconds_each(self, learners: Iterable[str], folds: float) -> dict[str, float]:
        """How long each learner may take on one fold, if all are to be fitted on this many folds of that size."""
        costs = {name: LEARNERS[name].cost for name in learners}
        total = sum(costs.values())
        return {name: self.seconds_left / folds * min(1, CORES * cost / total) for name, cost in costs.items()}
