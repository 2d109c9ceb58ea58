"""What `train` needs from a source of rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from embedbank.trainers.backfill.schedule import Schedule
from embedbank.trainers.protocol import TrainingData
from embedbank.types import Int64s, Json


@dataclass(frozen=True)
class Prepared:
    """A source's rows, ready for a trainer.

    Attributes:
        data: The rows of all the cut-offs.
        info: What each version records about the source. "sources" lists the refs read from the store, for lineage.
        static: Whether the rows are free of times and dates, so that what they teach holds at any time.
        columns: The columns whose change makes a repeated train fit again. None means all.
    """

    data: TrainingData
    info: Json
    static: bool
    columns: Sequence[str] | None = None


class Source(Protocol):
    """Rows to learn from. `train` plans its cut-offs from `known`, and then calls `prepare`."""

    @property
    def known(self) -> Int64s | None:
        """When each row became known, in nanoseconds, or None if the rows have no time."""
        ...

    def prepare(self, schedule: Schedule) -> Prepared:
        """Return the rows for these cut-offs. Rows known later may stay, since the backfill cuts them off."""
        ...
