"""What a table's columns mean: its keys, its time, and when each row is known."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import pyarrow as pa

from embedbank.aliases import Json
from embedbank.arguments import as_tuple

HIDDEN = "_eb_"
"""The prefix of the columns that embedbank adds to a segment."""
ROW = f"{HIDDEN}row"
"""A segment's column of row numbers, in the order in which the rows were added."""
KNOWN = f"{HIDDEN}known"
"""A segment's column of the times at which rows are known, where no column of the data says it all."""
CORRECTED = f"{HIDDEN}corrected"
"""A segment's column of the time from which each row replaces earlier ones with its ID. It is null in most rows."""


@dataclass(frozen=True)
class Related:
    """Columns that a table takes from another whenever rows are written to it.

    Attributes:
        table: The other table's name.
        columns: The columns to take.
        key: The columns of the written rows to match on.
        by: The other table's columns that they are matched with.
        prefix: Text to put before each column's name.
        drop_unmatched: Whether to leave out the rows that match nothing. It may change from write to write.
    """

    table: str
    columns: tuple[str, ...]
    key: tuple[str, ...]
    by: tuple[str, ...]
    prefix: str = ""
    drop_unmatched: bool = field(default=False, compare=False)

    @classmethod
    def from_json(cls, fields: Json) -> "Related":
        return cls(**{**fields, **{name: tuple(fields[name]) for name in ("columns", "key", "by")}})

    @property
    def names(self) -> list[str]:
        """The names that the columns get."""
        return [self.prefix + column for column in self.columns]


def joined_tables(join: str | Mapping[str, object] | Sequence[str | Mapping[str, object]] | None) -> list[str]:
    """The names of the tables in a `join=`.

    >>> joined_tables(["orders:time", "orders:customer_id", {"table": "products", "columns": "category"}])
    ['orders', 'products']
    """
    names = (one.partition(":")[0] if isinstance(one, str) else str(one.get("table")) for one in as_tuple(join))
    return list(dict.fromkeys(names))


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
        unique: The columns of a row's ID, if a later row with the same ID replaces the earlier one.
        join: What each row takes from other tables when it is written, in order.
    """

    kind: Literal["features", "events"]
    keys: tuple[str, ...]
    time: str | None = None
    known_at: str | None = None
    delay: int = 0
    ttl: int | None = None
    timezone: str | None = None
    origin: Json | None = None
    unique: tuple[str, ...] = ()
    join: tuple[Related, ...] = ()

    @classmethod
    def from_json(cls, fields: Json) -> "Definition":
        join = tuple(map(Related.from_json, fields.get("join", ())))
        return cls(**{**fields, "keys": tuple(fields["keys"]), "unique": tuple(fields.get("unique", ())), "join": join})

    @property
    def time_column(self) -> str:
        """The stored column of event times. A static table has a hidden one that is always 1970."""
        return self.time or f"{HIDDEN}time"

    @property
    def known_column(self) -> str | None:
        """The stored column of the times at which rows are known, unless they are known at once."""
        if self.time and (self.unique or self.join):  # A correction, or a row that was joined, may be known later.
            return KNOWN
        return self.known_at or (KNOWN if self.delay else None)

    @property
    def id_columns(self) -> tuple[str, ...]:
        """The columns that are stored as keys, integers or text: the keys, a row's ID, and what joins match on."""
        names = [*self.keys, *self.unique, *(name for related in self.join for name in related.key)]
        return tuple(dict.fromkeys(name for name in names if name not in self.given_times))

    @property
    def joined_columns(self) -> list[str]:
        """The columns that are taken from other tables."""
        return [name for related in self.join for name in related.names]

    @property
    def roles(self) -> tuple[str, ...]:
        """The columns that are no features: the keys, the times, and a row's ID if it is one column."""
        return self.keys + self.given_times + (self.unique if len(self.unique) == 1 else ())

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
