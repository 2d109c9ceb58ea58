"""What a table's columns mean: its keys, its time, and when each row is known."""

from dataclasses import dataclass
from typing import Any, Literal

import pyarrow as pa

HIDDEN = "_eb_"
ROW = f"{HIDDEN}row"
"""A segment's column of row numbers, in the order in which the rows were added."""


@dataclass(frozen=True)
class Definition:
    """The `keys` of a features table make one key together; those of an events table are separate IDs.

    `delay` and `ttl` are nanoseconds. `origin` says how a derived table is made.
    """

    kind: Literal["features", "events"]
    keys: tuple[str, ...]
    time: str | None = None
    known_at: str | None = None
    delay: int = 0
    ttl: int | None = None
    timezone: str | None = None
    origin: dict[str, Any] | None = None

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Definition":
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
    return bool(pa.types.is_fixed_size_list(kind) and pa.types.is_floating(kind.value_type))
