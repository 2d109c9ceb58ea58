"""Writing a revision: segments first, then one transaction."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from embedbank.aliases import Bools
from embedbank.catalog import schema
from embedbank.catalog.ownership import check_handover
from embedbank.catalog.records import check_name, claim_name, log_event, next_number, upsert_named
from embedbank.errors import ConflictError
from embedbank.storage.disk import locked, writing_to
from embedbank.storage.repository import Repository
from embedbank.tables.definition import Definition
from embedbank.tables.reading.conventions import Conventions
from embedbank.tables.revisions import RevisionRow, Table, revision_row, table_from_row
from embedbank.tables.segments import Segment
from embedbank.tables.times import format_duration, now
from embedbank.tables.writing import repeats
from embedbank.tables.writing.casting import with_new_types
from embedbank.tables.writing.compatibility import breaking_change
from embedbank.tables.writing.digest import chain
from embedbank.tables.writing.incoming import SEGMENT_BYTES, Incoming
from embedbank.tables.writing.loads import LoadHistory, Selection, batch_digest, format_loads

Mode = Literal["append", "replace"] | None

MERGE_AT = 4
"""The fewest segments that an append merges into one."""


def detached_table(store: Repository, name: str, definition: Definition, batches: Iterable[pa.Table]) -> Table:
    """A table with its segments in the store, but no entry in the catalog."""
    return Incoming(store, name, definition, batches, None).table


def write(
    store: Repository,
    name: str,
    definition: Definition,
    batches: Iterable[pa.Table],
    mode: Mode = None,
    owner: str | None = None,
    description: str | None = None,
    conventions: Conventions | None = None,
    selection: Selection | None = None,
) -> Table:
    """Create, append to or replace a table, and return its current revision. A retry changes nothing.

    `conventions` say how the batches were read, and `selection` from which files.
    """
    check_name(name, "table")
    with store.writing():
        views = store.foreign_names()
        with store.catalog.read() as db:
            claim_name(db, name, "table", views)
            row = revision_row(db, name)
        onto = table_from_row(store, row) if row and mode == "append" else None
        if onto is not None:
            _check_same_definition(onto, definition)
        incoming = None
        if selection is None or selection.wanted:
            counts = selection.counts if selection else ()
            incoming = Incoming(store, name, definition, batches, onto and onto.schema, counts)
        # Writers of one table read their input side by side, and then take turns to see what is new and to add it.
        with locked(_lock_file(store, name)):
            with store.catalog.read() as db:
                row = revision_row(db, name)
                history = LoadHistory.read(db, None if mode == "replace" else row)
            if selection and selection.base not in (None, row and row.base):
                raise _changed_meanwhile(name)
            change = _Change(store, name, mode, row, table_from_row(store, row) if row else None)
            change.prepare(definition, incoming, history, selection)
            if change.table and conventions:
                change.table = replace(change.table, conventions=conventions.to_json())
            return change.commit(owner, description)


def _lock_file(store: Repository, name: str) -> Path:
    path = store.state / "locks" / chain(name)
    with writing_to(store.state):
        path.parent.mkdir(exist_ok=True)
        path.touch()
    return path


@dataclass
class _Change:
    """What one write does to the `current` revision, whose catalog `row` was read under the table's lock."""

    store: Repository
    name: str
    mode: Mode
    row: RevisionRow | None
    current: Table | None
    table: Table | None = None  # the next revision, or None if no row is new
    digest: str = ""  # of the rows that were given
    load_lines: str = ""

    def prepare(
        self, definition: Definition, incoming: Incoming | None, history: LoadHistory, selection: Selection | None
    ) -> None:
        """Find the new rows, and write their segments. The catalog does not change yet."""
        onto = None if self.mode == "replace" else self.current
        if onto is not None:
            _check_same_definition(onto, definition)
        if onto is not None and self.mode is None:
            self._check_known(incoming, history)
            return
        keep = np.ones(0, bool) if incoming is None else self._keep(incoming, onto, history, selection)
        if incoming is not None and (keep.any() or onto is None) and not self._replaces_itself(incoming):
            added = incoming.only(keep)
            self.digest = incoming.all_rows.digest
            self.table = added.table if onto is None else _appended(self.store, onto, added)
        if selection and (self.table or onto):
            self.load_lines = format_loads(repeats.loads(incoming, keep, onto.rows if onto else 0, history, selection))

    def commit(self, owner: str | None, description: str | None) -> Table:
        """Record the next revision, or only the files that were met, and return the current revision."""
        if self.current and not self.table and not self.load_lines and owner is None and description is None:
            return self.current
        with self.store.catalog.write() as db:
            row = revision_row(db, self.name)
            if (row and row.number) != (self.row and self.row.number):
                raise _changed_meanwhile(self.name)
            if self.table:
                self._insert(db, self.table, owner)
            elif row and self.load_lines:
                update = schema.revisions.update().filter_by(name=self.name, number=row.number)
                db.execute(update.values(batch=row.batch + self.load_lines))
            row = revision_row(db, self.name)
            assert row is not None
            upsert_named(db, schema.tables, self.name, revision=row.number, owner=owner, description=description)
        return table_from_row(self.store, row)

    def _keep(self, incoming: Incoming, onto: Table | None, history: LoadHistory, selection: Selection | None) -> Bools:
        if onto is not None and self.row is not None:
            if with_new_types(onto.schema, incoming.schema) != incoming.schema:
                raise _changed_meanwhile(self.name)
            if onto.definition.origin is None and batch_digest(self.row.batch) in incoming.all_rows.aliases:
                return np.zeros(len(incoming), bool)  # The last write again, which needs no look at the rows.
        return repeats.new_rows(incoming, onto, history, selection)

    def _check_known(self, incoming: Incoming | None, history: LoadHistory) -> None:
        """Refuse a write without a mode, unless it repeats an earlier one as a script does when it is run again."""
        if incoming is None or incoming.all_rows.aliases & history.digests:
            return
        if not all(part.aliases & history.digests for part in incoming.parts):
            raise ConflictError(
                f"Table {self.name!r} exists and holds other rows. Give mode='append' or mode='replace'."
            )

    def _replaces_itself(self, incoming: Incoming) -> bool:
        """Whether this is a replace with the very rows and definition that the table has."""
        row = self.row
        if self.mode != "replace" or row is None or self.current is None or row.base != row.number:
            return False
        alike = (self.current.definition, self.current.schema) == (incoming.definition, incoming.schema)
        return alike and batch_digest(row.batch) in incoming.all_rows.aliases

    def _insert(self, db: sa.Connection, table: Table, owner: str | None) -> None:
        claim_name(db, table.name, "table")
        if self.current and self.mode == "replace":
            check_handover(db, table.name, owner)
        if self.current and (self.mode == "replace" or table.schema != self.current.schema):
            _check_uses(db, self.current, table)
        number = next_number(db, schema.revisions, table.name)
        base = self.row.base if self.row and self.mode == "append" else number
        batch = f"{self.digest}\n{table.rows}{self.load_lines}"
        fields = {"base": base, "batch": batch, "digest": table.digest, "content": table.to_json()}
        db.execute(schema.revisions.insert().values(name=table.name, number=number, created_at=now(), **fields))
        upsert_named(db, schema.tables, table.name, revision=number)
        held = self.current.rows if self.current and self.mode == "append" else 0
        log_event(db, self.mode or "create", f"{table.name}@{number}", rows=table.rows - held)


def _changed_meanwhile(name: str) -> ConflictError:
    return ConflictError(f"Table {name!r} changed while these rows were being written. Write them again.")


def _appended(store: Repository, table: Table, added: Incoming) -> Table:
    """The table with the added rows in new segments.

    The newest segments are merged once they outweigh the one before, so n appends leave about log n segments. If a
    column gets its first type, every segment is written again.
    """

    def rewrite(parts: Sequence[Segment]) -> Segment:
        pieces = [part.as_added() for part in parts]
        pieces = [rows.cast(pa.unify_schemas([rows.schema, added.schema])) for rows in pieces]
        return Segment.write(store.files, pieces, table.definition)

    segments = [segment for segment in table.segments if segment.rows]
    if added.schema != table.schema:
        segments = [rewrite([segment]) for segment in segments]
    for first in range(len(segments) - MERGE_AT + 1):
        tail = segments[first:]
        if 2 * tail[0].rows <= sum(part.rows for part in tail) and sum(part.size for part in tail) <= SEGMENT_BYTES:
            segments[first:] = [rewrite(tail)]
            break
    digest = chain(table.digest, added.all_rows.digest)
    return replace(table, schema=added.schema, segments=(*segments, *added.table.segments), digest=digest)


def _check_same_definition(table: Table, definition: Definition) -> None:
    def spell(source: Definition, field: str) -> str:
        value = getattr(source, field)
        return format_duration(value) if field in ("delay", "ttl") and value is not None else repr(value)

    held = table.definition
    changed = [field for field, value in asdict(held).items() if value != getattr(definition, field)]
    if changes := [f"{field} is {spell(held, field)}, not {spell(definition, field)}" for field in changed]:
        raise ConflictError(
            f"Table {table.name!r} is defined otherwise: its {'; its '.join(changes)}. "
            "To change that, give all the rows with mode='replace'."
        )


def _check_uses(db: sa.Connection, current: Table, new: Table) -> None:
    """Refuse a write that would break a model or an encoder, since they read the current revision."""
    uses = schema.uses.c
    readers = sa.select(schema.uses).where(uses.kind == "table", uses.name == current.name, uses.follows)
    for use in db.execute(readers).all():
        if problem := breaking_change(current, new, use.columns):
            raise ConflictError(
                f"This write to table {current.name!r} would {problem}, which {use.user_kind} "
                f"{use.user_name}@{use.user_number} reads. Keep that as it is, use another table name, "
                f"or delete the {use.user_kind} first."
            )
