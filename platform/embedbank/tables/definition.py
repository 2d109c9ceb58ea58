"""What a table's columns mean: its keys, its time, and when each row is known."""

from dataclasses import dataclass
from typing import Literal

import pyarrow as pa

from embedbank.aliases import Json

HIDDEN = "_eb_"
"""The prefix of the columns that embedbank adds to a segment."""
ROW = f"{HIDDEN}row"
"""A segment's column of row numbers, in the order in which the rows were added."""


@dataclass(frozen=True)
class Definition:
    """How a table was defined.

    Attributes:
        kind: "features" for snapshots of entities, or "events" for things that happened.
        keys: The ID columns. Those of a features table make one key together; those of events are separate IDs.
        time: The column that says when each row happened, or None for a static table.
        known_at: The column that says when each row became known, if there is one.
        delay: Nanoseconds from a row's time until it is known, where `known_at` does not say.
        ttl: Nanoseconds from a row's time until it expires, or None for never.
        timezone: The zone of input times that name none, or None for UTC.
        origin: How a derived table, such as a text embedding, is made from its source.
    """

    kind: Literal["features", "events"]
    keys: tuple[str, ...]
    time: str | None = None
    known_at: str | None = None
    delay: int = 0
    ttl: int | None = None
    timezone: str | None = None
    origin: Json | None = None

    @classmethod
    def from_json(cls, fields: Json) -> "Definition":
        return cls(**{**fields, "keys": tuple(fields["keys"])})

    @property
    def time_column(self) -> str:
        """The stored column of event times. A static table has a hidden one that is always 1970."""
        return self.time or f"{HIDDEN}time"

    @property
    def known_column(self) -> str | None:
        """The stored column of the times at which rows are known, unless they are known at once."""
        return self.known_at or (f"{HIDDEN}known" if self.delay else None)

    @property
    def given_times(self) -> tuple[str, ...]:
        """The time columns that the data itself has."""
        return tuple(column for column in (self.time, self.known_at) if column is not None)

    @property
    def sort_key(self) -> tuple[str, ...]:
        """The columns by which segments are physically sorted, before time."""
        return self.keys if self.kind == "features" else self.keys[:1]


def is_vector(kind: pa.DataType) -> bool:
    """Whether the type is a list of floats of fixed length."""
    return bool(pa.types.is_fixed_size_list(kind) and pa.types.is_floating(kind.value_type))
