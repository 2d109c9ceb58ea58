"""Resolved features, called joins: a class for each class of `features.py`, with nothing left to look up or default.

A table is a pinned `Table`, an embedding a `Release`, names are tuples and durations are nanoseconds. The fields have
the names of the user's options, which are also the names in a saved plan.
"""

from dataclasses import dataclass
from typing import ClassVar, Literal

from embedbank.embeddings.releases import Release
from embedbank.joins.features import AggregateName, CalendarPart
from embedbank.joins.windows.filters import Filter
from embedbank.storage.memory_cache import MemoryCache
from embedbank.tables.revisions import Table

Reads = list[tuple[Table, tuple[str | None, ...]]]
"""Tables, each with the columns that are read from it. None stands for an option that is not set."""


class Join:
    """A resolved feature, which knows what it reads and what it adds."""

    kind: ClassVar[str]
    """The feature's name in `features.KINDS`."""

    @property
    def is_lookup(self) -> bool:
        """Whether the result is the stored vectors of IDs that the label row itself holds, and so reads no table."""
        return False

    @property
    def outputs(self) -> list[str]:
        """The columns that the join adds."""
        raise NotImplementedError

    @property
    def keys(self) -> tuple[str, ...]:
        """The label columns that are matched as keys."""
        return ()

    @property
    def inputs(self) -> tuple[str, ...]:
        """All the label columns, or outputs of earlier joins, that the join reads."""
        return self.keys

    @property
    def reads(self) -> Reads:
        return []

    @property
    def tables(self) -> list[Table]:
        return [table for table, _ in self.reads]

    @property
    def release(self) -> Release | None:
        return None

    @property
    def guarded_release(self) -> Release | None:
        """The release, unless the user allowed it to leak."""
        return None


@dataclass(frozen=True, eq=False, kw_only=True)
class TableJoin(Join):
    """A join that matches the label columns `key` with the columns `by` of a table."""

    table: Table
    by: tuple[str, ...]
    key: tuple[str, ...]

    @property
    def keys(self) -> tuple[str, ...]:
        return self.key


@dataclass(frozen=True, eq=False, kw_only=True)
class ColumnsJoin(TableJoin):
    kind = "columns"
    columns: tuple[str, ...]
    prefix: str

    @property
    def outputs(self) -> list[str]:
        return [self.prefix + column for column in self.columns]

    @property
    def reads(self) -> Reads:
        return [(self.table, self.by + self.columns)]


@dataclass(frozen=True, eq=False, kw_only=True)
class WindowJoin(TableJoin):
    """`cache` is the store's, and keeps the events of the single keys that were asked about last."""

    kind = "window"
    agg: AggregateName
    column: str | None
    over: int | None
    where: Filter | None
    name: str
    cache: MemoryCache

    @property
    def outputs(self) -> list[str]:
        return [self.name]

    @property
    def reads(self) -> Reads:
        return [(self.table, (*self.by, self.column, *(self.where or ())))]


@dataclass(frozen=True, eq=False, kw_only=True)
class EmbeddingJoin(Join):
    """A join that adds a vector column and its status, from a release or from a table's vector column."""

    embedding: Release | ColumnsJoin
    name: str
    allow_leakage: bool

    @property
    def outputs(self) -> list[str]:
        return [self.name, f"{self.name}_status"]

    @property
    def is_lookup(self) -> bool:
        return not self.reads

    @property
    def reads(self) -> Reads:
        return list(self.embedding.reads)

    @property
    def release(self) -> Release | None:
        return self.embedding if isinstance(self.embedding, Release) else None

    @property
    def guarded_release(self) -> Release | None:
        return None if self.allow_leakage else self.release


@dataclass(frozen=True, eq=False, kw_only=True)
class VectorsJoin(EmbeddingJoin):
    kind = "vectors"
    embedding: Release
    key: str

    @property
    def keys(self) -> tuple[str, ...]:
        return (self.key,)


@dataclass(frozen=True, eq=False, kw_only=True)
class PoolJoin(EmbeddingJoin):
    kind = "pool"
    embedding: Release
    column: str
    agg: Literal["mean", "sum"]

    @property
    def inputs(self) -> tuple[str, ...]:
        return (self.column,)


@dataclass(frozen=True, eq=False, kw_only=True)
class HistoryJoin(EmbeddingJoin, TableJoin):
    """`column` is None where the events hold the vectors themselves."""

    kind = "history"
    column: str | None
    agg: Literal["mean", "sum"]
    weight: str | None
    half_life: int | None
    over: int | None
    where: Filter | None

    @property
    def reads(self) -> Reads:
        events = (self.table, (*self.by, self.column, self.weight, *(self.where or ())))
        return [events, *self.embedding.reads]


@dataclass(frozen=True, eq=False, kw_only=True)
class CalendarJoin(Join):
    kind = "calendar"
    parts: tuple[CalendarPart, ...]
    timezone: str
    country: str | None
    prefix: str

    @property
    def outputs(self) -> list[str]:
        return [self.prefix + part for part in self.parts]
