"""What a call of `train` names to learn from, and how an encoder, which reads its own tables, opens that."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import pyarrow as pa

from embedbank.aliases import Data, Duration, Json, Time
from embedbank.errors import InputError
from embedbank.learning.columns import is_numeric
from embedbank.learning.labels import Labels, Task, read_labels
from embedbank.storage.repository import Repository
from embedbank.tables.arrays import is_text
from embedbank.tables.definition import is_vector
from embedbank.tables.erased import erased_keys
from embedbank.tables.revisions import Table, open_table
from embedbank.trainers.advice import names_a_table
from embedbank.trainers.methods import Method, refuse_options
from embedbank.trainers.sources import Source


@dataclass(frozen=True, kw_only=True)
class Request:
    """The arguments of `train` that describe the data. `reading` has the options for reading a file of labels."""

    key: str | None
    labels: Data | None
    events: Data | None
    table: Data | None
    target: str | Sequence[str] | None
    task: Task | dict[str, Task] | None
    time: str | None
    known_at: str | None
    horizon: Duration | None
    at: Time | None
    timezone: str | None
    ids: Sequence[str]
    features: Sequence[Any]
    init: str | None
    is_backfill: bool
    seed: int
    reading: Json

    @property
    def roles(self) -> Json:
        """The arguments that give labels their times."""
        return {"time": self.time, "known_at": self.known_at, "horizon": self.horizon, "at": self.at}

    def require_key(self) -> str:
        if self.key is None:
            raise InputError("Give key, the one ID column to learn vectors for.")
        return self.key

    def one_table(self) -> str:
        """The name in `events` or `table`, for a method that reads one table."""
        names = [*table_names(self.events), *table_names(self.table)]
        if len(names) != 1:
            raise InputError(
                "events and table take the name of a stored table. Give one: only a profile reads several."
            )
        return names[0]

    def read_labels(self, store: Repository, ids: Sequence[str]) -> Labels:
        options: Json = self.roles | self.reading | {"erased": erased_keys(store)}
        return read_labels(
            self.labels, target=self.target or (), ids=ids, task=self.task, timezone=self.timezone, **options
        )

    def refuse_label_options(self) -> None:
        refuse_options("a stored table", target=self.target, **self.roles, ids=self.ids, features=self.features)


class EncoderSource(Source, Protocol):
    """What an encoder's options return from `open_source(store, method, request)`.

    Attributes:
        key: The ID column.
        method: The given method, with a trainer that reads the tables and with all that decides its space in `info`.
    """

    key: str
    method: Method


def table_names(tables: Data | None) -> list[str]:
    """Return `events` or `table` as a list of names."""
    names: list[Any] = [] if tables is None else list(tables) if isinstance(tables, list | tuple) else [tables]
    if not all(map(names_a_table, names)):
        raise InputError(
            "events and table take the name of a stored table, or for method 'profile' a list of names. "
            "Add the data with add_events first."
        )
    return names


def is_encodable(kind: pa.DataType) -> bool:
    """Whether an encoder can use a column of this type."""
    return is_numeric(kind) or is_text(kind) or is_vector(kind) or pa.types.is_boolean(kind)


def open_followed_table(store: Repository, name: str, reader: str) -> Table:
    """Open a table that an encoder will go on reading. `reader` names it in errors, such as "A profile"."""
    table = open_table(store, name)
    if name != table.name:
        raise InputError(f"{reader} reads a table's current rows at every lookup. Give {table.name!r}, not {name!r}.")
    if not table.revision:
        raise InputError(f"{name!r} is a view declared to Feast. {reader} reads stored tables: add it to the store.")
    if not table.rows:
        raise InputError(f"Table {name!r} is empty, so there is nothing to learn from. Append rows first.")
    return table
