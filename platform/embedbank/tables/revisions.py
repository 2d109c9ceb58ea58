"""A table at one revision, and finding it in the catalog."""

import base64
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from embedbank.aliases import Bools, Int64s, Json
from embedbank.arguments import Between, checked
from embedbank.catalog import schema
from embedbank.catalog.records import not_found, split_ref
from embedbank.errors import NotFoundError, check_columns
from embedbank.kernels import in_parallel
from embedbank.notebook import Listing
from embedbank.storage.repository import Repository
from embedbank.tables.buffers import flags, nullable, to_numbers
from embedbank.tables.corrections import NOTHING_REPLACED, Replaced, find_replaced
from embedbank.tables.definition import Definition
from embedbank.tables.frames import to_frame
from embedbank.tables.keys import contiguous
from embedbank.tables.segments import Segment
from embedbank.tables.time_units import NEVER
from embedbank.tables.times import nanoseconds

if TYPE_CHECKING:
    import pandas as pd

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
        replaced: The time at which a correction replaced each row, or the greatest int64. It is None unless earlier
            versions were asked for and the table has some.
    """

    rows: pa.Table
    times: Int64s
    known: Int64s
    replaced: Int64s | None = None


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
        optional: The columns that some of the writes did not have.
    """

    name: str
    revision: int
    definition: Definition
    schema: pa.Schema
    segments: tuple[Segment, ...]
    digest: str
    conventions: Json | None = None
    unlisted: int = 0
    optional: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return f"<Table {self.ref}: {self.rows:,} rows of {self.definition.kind} by {', '.join(self.definition.keys)}>"

    @property
    def ref(self) -> str:
        """The name with the revision, such as "usage@3"."""
        return f"{self.name}@{self.revision}" if self.revision else self.name

    @property
    def rows(self) -> int:
        """The number of rows, without those that corrections replaced."""
        return self.stored_rows - sum(map(len, self.replaced))

    @property
    def stored_rows(self) -> int:
        """The number of rows in the segments, where each version of a corrected row counts."""
        return sum(segment.rows for segment in self.segments)

    @cached_property
    def replaced(self) -> list[Replaced]:
        """For each segment, the rows that corrections replaced."""
        if not self.definition.unique:
            return [NOTHING_REPLACED] * len(self.segments)
        key = (Replaced, self.definition.unique, self.definition.known_at, *(part.file for part in self.segments))
        return self.segments[0].files.memory_cache.get(
            key,
            lambda: find_replaced(self.segments, self.definition),
            lambda found: sum(one.size + one.rows.nbytes + one.times.nbytes for one in found),
        )

    @cached_property
    def has_corrections(self) -> bool:
        """Whether any row was replaced."""
        return any(self.replaced)

    @cached_property
    def feature_columns(self) -> list[str]:
        """The columns that are not the key, a time or the row's ID. An event's IDs are its key."""
        return [name for name in self.schema.names if name not in self.definition.roles]

    def check_columns(self, columns: Sequence[str]) -> None:
        """Raise `InputError`, with a suggestion, if the table lacks any of `columns`."""
        check_columns(columns, self.schema.names, f"table {self.name!r}")

    def summary(self) -> Json:
        """What a list of tables shows of this one."""
        definition = self.definition
        return {
            "table": self.name,
            "revision": self.revision,
            "kind": definition.kind,
            "rows": self.rows,
            "keys": definition.keys,
            "time": definition.time,
            "columns": self.feature_columns,
        }

    @checked
    def head(self, n: Annotated[int, Between(0, NEVER)] = 5) -> "pd.DataFrame":
        """Look at the first rows.

        Args:
            n: How many rows to read.

        Returns:
            The first `n` rows of `to_pandas`.
        """
        pieces = [self.schema.empty_table()]
        for segment, replaced in zip(self.segments, self.replaced, strict=True):
            if (left := n - sum(map(len, pieces))) > 0:
                order = segment.added_order()[: left + len(replaced)]
                order = order[replaced.of(order) == NEVER][:left]
                pieces.append(segment.columns.select(self.schema.names).take(nullable(order)))
        return to_frame(pa.concat_tables(pieces))

    def to_pandas(self) -> "pd.DataFrame":
        """Convert to pandas.

        Returns:
            The current version of each row, in the order added. Integers with missing values stay exact.
        """
        return to_frame(self.scan().rows)

    @checked
    def to_arrow(self, known_by: int | None = None) -> pa.Table:
        """Convert to Arrow, without a copy if no row has to be left out.

        Args:
            known_by: Give the table as it stood at this time, in nanoseconds since 1970 in UTC.

        Returns:
            One version of each row, by default the current one, in no particular order.
        """
        pieces = []
        for segment, replaced in zip(self.segments, self.replaced, strict=True):
            rows = segment.columns.select(self.schema.names)
            wanted = _in_force(self._clocks(segment), replaced, None if known_by is None else known_by + 1)
            pieces.append(rows if wanted is None else rows.filter(flags(wanted)))
        return pa.concat_tables(pieces)

    @checked
    def scan(
        self, columns: Sequence[str] | None = None, *, known_before: int | None = None, versions: bool = False
    ) -> Scan:
        """Read the rows into memory, in the order in which they were added.

        Args:
            columns: The columns to read. By default all.
            known_before: Give the table as it stood just before this time, in nanoseconds since 1970 in UTC.
                The rows of a static table are always known.
            versions: Keep the rows that corrections replaced too.

        Returns:
            A `Scan`, whose `rows` is an Arrow table.

        Raises:
            InputError: The table lacks one of the columns.
        """
        names = self.schema.names if columns is None else list(dict.fromkeys(columns))
        self.check_columns(names)
        parts = [self._scan(number, names, known_before, versions) for number in range(len(self.segments))]
        if len(parts) == 1:
            return parts[0]
        ends = [part.replaced for part in parts if part.replaced is not None]
        return Scan(
            pa.concat_tables(part.rows for part in parts),
            np.concatenate([part.times for part in parts]),
            np.concatenate([part.known for part in parts]),
            np.concatenate(ends) if ends else None,
        )

    def _scan(self, number: int, names: list[str], known_before: int | None, versions: bool) -> Scan:
        segment = self.segments[number]
        replaced = self.replaced[number]
        order = segment.added_order()
        clocks = self._clocks(segment)
        if (in_force := _in_force(clocks, NOTHING_REPLACED if versions else replaced, known_before)) is not None:
            order = order[in_force.take(order)]
        wanted = [*(contiguous(segment.columns[name]) for name in names), *map(nullable, clocks)]
        rows = nullable(order)
        taken = in_parallel(lambda column: pc.take(column, rows, boundscheck=False), wanted, rows=len(order))
        clocks = [to_numbers(clock, np.int64) for clock in taken[len(names) :]] or [np.full(len(order), STATIC)]
        ends = replaced.of(order) if versions and self.has_corrections else None
        return Scan(pa.table(taken[: len(names)], names), clocks[0], clocks[-1], ends)

    def _clocks(self, segment: Segment) -> list[Int64s]:
        """A segment's times, and from when its rows are visible if that differs. A static table has neither."""
        definition = self.definition
        stored = segment.columns
        clocks = []
        if definition.time:
            clocks.append(nanoseconds(stored[definition.time], column=definition.time))
        if definition.known_column:
            clocks.append(np.maximum(clocks[0], nanoseconds(stored[definition.known_column], column="known_at")))
        return clocks

    def to_json(self) -> Json:
        """The content of the revision, as the catalog keeps it."""
        return {
            "definition": asdict(self.definition),
            "schema": base64.b64encode(self.schema.serialize()).decode(),
            "segments": [segment.to_json() for segment in self.segments],
            "conventions": self.conventions,
            "unlisted": self.unlisted,
            "optional": self.optional,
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
        optional = tuple(content.get("optional", ()))
        return cls(
            name, revision, definition, columns, segments, digest, content.get("conventions"), unlisted, optional
        )


def _in_force(clocks: list[Int64s], replaced: Replaced, before: int | None) -> Bools | None:
    """Mark a segment's rows that are in force just before a time, or in the end. None means all of them."""
    before = NEVER if before is None else before
    if not clocks or (not replaced and (before == NEVER or clocks[-1].max(initial=STATIC) < before)):
        return None
    in_force = clocks[-1] < before
    in_force[replaced.rows[replaced.times < before]] = False
    return in_force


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
        rows = db.execute(_CURRENT.order_by(schema.tables.c.name)).all()
    return Listing((table_from_row(store, row) for row in rows), Table.summary)
