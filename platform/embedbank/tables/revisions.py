"""A table at one revision, and finding it in the catalog."""

import base64
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from embedbank.aliases import Int64s, Json
from embedbank.arguments import checked
from embedbank.catalog import schema
from embedbank.catalog.records import not_found, split_ref
from embedbank.errors import NotFoundError, check_columns
from embedbank.kernels import in_parallel
from embedbank.storage.repository import Repository
from embedbank.tables.buffers import nullable, to_numbers
from embedbank.tables.definition import Definition
from embedbank.tables.keys import contiguous
from embedbank.tables.segments import Segment
from embedbank.tables.times import nanoseconds

RevisionRow = sa.Row[Any]

STATIC = int(np.iinfo(np.int64).min)
"""The time given to rows and versions that have none. It is earlier than every other."""


@dataclass(frozen=True)
class Scan:
    """The result of `Table.scan`.

    Attributes:
        rows: The rows as an Arrow table, in the order in which they were added.
        times: Each row's time, in nanoseconds since 1970 in UTC. In a static table it is the least int64.
        known: The time from which each row is visible. It may be the same array as `times`.
    """

    rows: pa.Table
    times: Int64s
    known: Int64s


@dataclass(frozen=True, repr=False, eq=False)
class Table:
    """One immutable revision of a table, as `Store.table`, `add_features` and `add_events` return it.

    Attributes:
        name: The table's name.
        revision: The revision's number, from 1. It is 0 for a table that is not in the catalog, such as a Feast view.
        definition: The keys, time columns, delay and ttl.
        schema: The columns and their Arrow types.
        segments: The files that hold the rows.
        digest: A hash of the definition and of all the rows added.
        conventions: How the input was read, so that later input is read the same way.
        unlisted: How many of the first rows were written by an older embedbank, which kept no list of loaded files.
    """

    name: str
    revision: int
    definition: Definition
    schema: pa.Schema
    segments: tuple[Segment, ...]
    digest: str
    conventions: Json | None = None
    unlisted: int = 0

    def __repr__(self) -> str:
        return f"<Table {self.ref}: {self.rows:,} rows of {self.definition.kind} by {', '.join(self.definition.keys)}>"

    @property
    def ref(self) -> str:
        """The name with the revision, such as "usage@3"."""
        return f"{self.name}@{self.revision}" if self.revision else self.name

    @property
    def rows(self) -> int:
        """The number of rows."""
        return sum(segment.rows for segment in self.segments)

    @cached_property
    def feature_columns(self) -> list[str]:
        """The columns that are not the key or a time. An event's IDs are its key."""
        return [name for name in self.schema.names if name not in self.definition.keys + self.definition.given_times]

    def check_columns(self, columns: Sequence[str]) -> None:
        """Raise `InputError`, with a suggestion, if the table lacks any of `columns`."""
        check_columns(columns, self.schema.names, f"table {self.name!r}")

    @checked
    def scan(self, columns: Sequence[str] | None = None, *, known_before: int | None = None) -> Scan:
        """Read the rows into memory, in the order in which they were added.

        Args:
            columns: The columns to read. By default all.
            known_before: Keep only the rows known strictly before this time, in nanoseconds since 1970 in UTC.
                The rows of a static table are always known.

        Returns:
            A `Scan`, whose `rows` is an Arrow table.

        Raises:
            InputError: The table lacks one of the columns.
        """
        names = self.schema.names if columns is None else list(dict.fromkeys(columns))
        self.check_columns(names)
        parts = [self._scan(segment, names, known_before) for segment in self.segments]
        if len(parts) == 1:
            return parts[0]
        return Scan(
            pa.concat_tables(part.rows for part in parts),
            np.concatenate([part.times for part in parts]),
            np.concatenate([part.known for part in parts]),
        )

    def _scan(self, segment: Segment, names: list[str], known_before: int | None) -> Scan:
        definition = self.definition
        stored = segment.columns
        order = segment.added_order()
        clocks = []  # the times, and when rows are known if that differs
        if definition.time:
            clocks.append(nanoseconds(stored[definition.time], column=definition.time))
        if definition.known_column:
            clocks.append(np.maximum(clocks[0], nanoseconds(stored[definition.known_column], column="known_at")))
        if clocks and known_before is not None and clocks[-1].max(initial=STATIC) >= known_before:
            order = order[(clocks[-1] < known_before).take(order)]
        wanted = [*(contiguous(stored[name]) for name in names), *map(nullable, clocks)]
        rows = nullable(order)
        taken = in_parallel(lambda column: pc.take(column, rows, boundscheck=False), wanted, rows=len(order))
        clocks = [to_numbers(clock, np.int64) for clock in taken[len(names) :]] or [np.full(len(order), STATIC)]
        return Scan(pa.table(taken[: len(names)], names), clocks[0], clocks[-1])

    def to_json(self) -> Json:
        """The content of the revision, as the catalog keeps it."""
        return {
            "definition": asdict(self.definition),
            "schema": base64.b64encode(self.schema.serialize()).decode(),
            "segments": [segment.to_json() for segment in self.segments],
            "conventions": self.conventions,
            "unlisted": self.unlisted,
        }

    @classmethod
    def from_json(cls, store: Repository, name: str, revision: int, content: Json, digest: str) -> "Table":
        """Open a revision from what `to_json` gave."""
        definition = Definition.from_json(content["definition"])

        def segment(fields: Json) -> Segment:
            key = (Segment, fields["file"], definition.sort_key, definition.time_column, definition.known_column)
            return store.memory_cache.get(key, lambda: Segment(store.files, definition=definition, **fields))

        columns = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(content["schema"])))
        segments = tuple(map(segment, content["segments"]))
        unlisted = content.get("unlisted", sum(part.rows for part in segments))
        return cls(name, revision, definition, columns, segments, digest, content.get("conventions"), unlisted)


_CURRENT = sa.select(schema.revisions).join(
    schema.tables,
    (schema.tables.c.name == schema.revisions.c.name) & (schema.tables.c.revision == schema.revisions.c.number),
)


def revision_row(db: sa.Connection, name: str, number: int | None = None) -> RevisionRow | None:
    """The catalog's row for a revision, by default the current one."""
    query = _CURRENT if number is None else sa.select(schema.revisions).where(schema.revisions.c.number == number)
    return db.execute(query.where(schema.revisions.c.name == name)).first()


def table_from_row(store: Repository, row: RevisionRow) -> Table:
    """Open the revision that a row of the catalog describes."""
    if row.content is None:
        raise NotFoundError(f"Revision {row.name}@{row.number} was removed by gc. Ask for {row.name!r} instead.")
    return Table.from_json(store, row.name, row.number, row.content, row.digest)


def find_table(store: Repository, ref: str) -> Table | None:
    """A table of the catalog, or else a view that the user declared to Feast, or else None."""
    name, number = split_ref(ref)
    with store.catalog.read() as db:
        row = revision_row(db, name, number)
    if row is not None:
        return table_from_row(store, row)
    return store.foreign_table(name) if number is None else None


def open_table(store: Repository, ref: str) -> Table:
    """Open a table.

    Args:
        ref: A name for the current revision ("usage"), or a name and a number for an earlier one ("usage@3").

    Returns:
        The revision, with its `rows`, `schema`, `definition` and `scan()`.

    Raises:
        NotFoundError: There is no such table or revision, or `gc` has removed the revision.
    """
    if (table := find_table(store, ref)) is not None:
        return table
    with store.catalog.read() as db:
        raise not_found(db, schema.tables, "table", *split_ref(ref))


def list_tables(store: Repository) -> list[Table]:
    """List the store's tables.

    Returns:
        The current revision of every table, in order of name.
    """
    with store.catalog.read() as db:
        return [table_from_row(store, row) for row in db.execute(_CURRENT.order_by(schema.tables.c.name)).all()]
