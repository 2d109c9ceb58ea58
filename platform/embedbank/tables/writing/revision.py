"""Writing a revision: segments first, then one transaction."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from embedbank.aliases import Bools
from embedbank.catalog import schema
from embedbank.catalog.ownership import check_handover
from embedbank.catalog.records import check_name, claim_name, log_event, next_number, upsert_named
from embedbank.errors import ConflictError, TableWarning, warn
from embedbank.storage.disk import locked, writing_to
from embedbank.storage.repository import Repository
from embedbank.tables.definition import Definition
from embedbank.tables.reading.conventions import Conventions
from embedbank.tables.revisions import RevisionRow, Table, revision_row, table_from_row
from embedbank.tables.times import format_duration, now
from embedbank.tables.writing import repeats
from embedbank.tables.writing.casting import describe_changes
from embedbank.tables.writing.compatibility import breaking_change
from embedbank.tables.writing.digest import chain
from embedbank.tables.writing.incoming import Incoming, Patch
from embedbank.tables.writing.loads import LoadHistory, Selection, batch_digest, format_loads
from embedbank.tables.writing.merging import appended
from embedbank.tables.writing.versions import new_versions, only_slots_of, with_unique

Mode = Literal["append", "replace", "sync"] | None
ALL_ROWS = ("replace", "sync")
"""The modes that are given all of a table's rows, and so start its list of loaded files afresh."""
BUILDING_ON = ("append", "sync")
"""The modes that keep a table's definition and columns."""


def detached_table(store: Repository, name: str, definition: Definition, batches: Iterable[pa.Table]) -> Table:
    """A table with its segments in the store, but no entry in the catalog."""
    incoming = Incoming(store, name, definition, batches, None)
    return incoming.table(np.ones(len(incoming), bool))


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
        onto = table_from_row(store, row) if row and mode in BUILDING_ON else None
        with_ids = None
        if onto is not None and definition.unique and not onto.definition.unique:
            _check_same_definition(onto, replace(definition, unique=()))
            onto = with_ids = with_unique(store, onto, definition)
        elif onto is not None:
            _check_same_definition(onto, definition)
        incoming = None
        if selection is None or selection.wanted:
            counts = selection.counts if selection else ()
            incoming = Incoming(store, name, definition, batches, onto and onto.schema, counts)
        # Writers of one table read their input side by side, and then take turns to see what is new and to add it.
        with locked(_lock_file(store, name)):
            with store.catalog.read() as db:
                row = revision_row(db, name)
                history = LoadHistory.read(db, row)
            if selection and selection.base not in (None, row and row.base):
                raise _changed_meanwhile(name)
            if with_ids and with_ids.revision != (row and row.number):
                raise _changed_meanwhile(name)
            change = _Change(store, name, mode, row, table_from_row(store, row) if row else None)
            change.table = with_ids
            change.prepare(definition, incoming, history, selection)
            if change.table and conventions:
                change.table = replace(change.table, conventions=conventions.to_json())
            table = change.commit(owner, description)
    if change.notices:
        warn(f"Table {table.ref}: {' '.join(change.notices)}", TableWarning)
    return table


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
    table: Table | None = None  # the next revision, or None if nothing changes
    digest: str = ""  # of the rows that were given
    added: int = 0  # how many of them are stored
    load_lines: str = ""
    gone: set[str] = field(default_factory=set)  # the columns that go missing in some of the rows
    notices: list[str] = field(default_factory=list)

    def prepare(
        self, definition: Definition, incoming: Incoming | None, history: LoadHistory, selection: Selection | None
    ) -> None:
        """Find the new rows, and write their segments. The catalog does not change yet."""
        onto = None if self.mode == "replace" else self.table or self.current
        if onto is not None:
            _check_same_definition(onto, definition)
        if onto is not None and self.mode is None:
            self._check_known(incoming, history)
            return
        loaded = history
        history = LoadHistory() if self.mode in ALL_ROWS else loaded
        keep = np.ones(0, bool)
        if incoming is not None:
            if onto is not None and onto.schema not in (incoming.onto, incoming.schema):
                raise _changed_meanwhile(self.name)
            if onto is not None and self.mode == "sync" and (rest := only_slots_of(self.store, onto, incoming)) != onto:
                onto = self.table = rest
            keep, patch = self._keep(incoming, onto, history, selection)
            if onto is not None and not keep.any():
                self.notices += incoming.notices  # Every row may have been left out for want of a match.
            elif table := self._new_rows(incoming, keep, patch):
                optional = self._note_columns(incoming, onto, loaded, selection)
                self.table = replace(table if onto is None else appended(self.store, onto, table), optional=optional)
        if selection and (self.table or onto):
            held = onto.stored_rows if onto else 0
            self.load_lines = format_loads(repeats.loads(incoming, keep, held, history, selection))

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

    def _new_rows(self, incoming: Incoming, keep: Bools, patch: Patch | None) -> Table | None:
        """Write the rows to keep as a table of their own, unless they would replace the table with itself."""
        same_rows = self._replaces_itself(incoming)
        # The same rows may now take other values from joined tables, which only their digest can tell.
        table = None if same_rows and not incoming.definition.join else incoming.table(keep, patch)
        if table is None or (same_rows and self.current and self.current.digest == table.digest):
            self.notices.clear()
            return None
        self.digest = incoming.all_rows.digest
        self.added = int(keep.sum())
        self.notices += incoming.notices
        return table

    def _keep(
        self, incoming: Incoming, onto: Table | None, history: LoadHistory, selection: Selection | None
    ) -> tuple[Bools, Patch | None]:
        """Mark the new rows. Where rows have IDs, also give what makes some of them corrections."""
        definition = incoming.definition
        last_write = batch_digest(self.row.batch) if onto is not None and self.row is not None else None
        if last_write in incoming.all_rows.aliases and not definition.unique:
            return np.zeros(len(incoming), bool), None  # A retry, which needs no look at the rows.
        keep = repeats.new_rows(incoming, onto, history, selection)
        if not definition.unique:
            return keep, None
        files = zip(incoming.parts, selection.wanted if selection and not selection.rereading else (), strict=False)
        reloaded = [(part, loads) for part, file in files if (loads := history.by_location.get(file.location))]
        versions = new_versions(incoming, keep, onto, reloaded, selection.lacking if selection else ())
        if versions.conflicting and versions.keep.any():
            self.notices.append(
                f"{versions.conflicting:,} of the rows have the {', '.join(definition.unique)} of an earlier row that "
                "came with them, and other values. The last of each counts. If they are separate rows, replace the "
                "table with another unique=."
            )
        return versions.keep, versions.patch

    def _note_columns(
        self, incoming: Incoming, onto: Table | None, loaded: LoadHistory, selection: Selection | None
    ) -> tuple[str, ...]:
        """Note how the rows' columns differ from those of `onto` and from file to file. Return the optional ones."""
        names = incoming.schema.names
        optional = set(incoming.absent)
        if onto is not None:
            _check_same_kind_of_rows(onto, incoming)
            self.notices += describe_changes(onto.schema, incoming.schema)
            optional.update(onto.optional, names[len(onto.schema) :])
        missing = {"the new rows": incoming.absent}
        self.gone.update(incoming.absent)
        told: set[str] = set()
        for file, lacks in zip(selection.wanted, selection.lacking, strict=False) if selection else ():
            missing[file.path] = [name for name in names if name in lacks - told]
            told |= lacks
            # An old file that comes again with all the others may still lack a column that only later ones brought.
            is_old = self.mode in ALL_ROWS and loaded.knows(file)
            self.gone |= lacks.difference(self.current.optional if self.current and is_old else ())
        for where, columns in missing.items():
            if columns:
                self.notices.append(f"Missing from {where}: {', '.join(map(repr, columns))}.")
        return tuple(name for name in names if name in optional | told)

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
        if self.current and self.mode in ALL_ROWS:
            check_handover(db, table.name, owner)
        if self.current and (self.mode in ALL_ROWS or table.schema != self.current.schema or self.gone):
            _check_uses(db, self.current, table, self.gone)
        number = next_number(db, schema.revisions, table.name)
        base = self.row.base if self.row and self.mode == "append" else number
        batch = f"{self.digest}\n{table.stored_rows}{self.load_lines}"
        values = {"base": base, "batch": batch, "digest": table.digest, "content": table.to_json()}
        db.execute(schema.revisions.insert().values(name=table.name, number=number, created_at=now(), **values))
        upsert_named(db, schema.tables, table.name, revision=number)
        log_event(db, self.mode or "create", f"{table.name}@{number}", rows=self.added)


def _changed_meanwhile(name: str) -> ConflictError:
    return ConflictError(f"Table {name!r} changed while these rows were being written. Write them again.")


def _check_same_definition(table: Table, definition: Definition) -> None:
    def spell(source: Definition, name: str) -> str:
        value = getattr(source, name)
        if name == "join":
            return repr([f"{related.table}:{column}" for related in value for column in related.columns])
        if name == "keys":
            return ", ".join(map(repr, value))
        return format_duration(value) if name in ("delay", "ttl") and value is not None else repr(value)

    held = table.definition
    changed = [one.name for one in fields(held) if getattr(held, one.name) != getattr(definition, one.name)]
    subjects = {"keys": "ids are" if held.kind == "events" else "key is"}
    changes = [
        f"{subjects.get(name, f'{name} is')} {spell(held, name)}, not {spell(definition, name)}" for name in changed
    ]
    if changes:
        raise ConflictError(
            f"Table {table.name!r} is defined otherwise: its {'; its '.join(changes)}. "
            "To change that, give all the rows with mode='replace'."
        )


def _check_same_kind_of_rows(table: Table, incoming: Incoming) -> None:
    """Refuse rows that have other columns in place of all of the table's own. One column may have been renamed."""
    absent = incoming.absent
    if len(absent) > 1 and absent == table.feature_columns and len(incoming.schema) > len(table.schema):
        raise ConflictError(
            f"These rows do not fit table {table.name!r}: they have other columns, and none of its own "
            f"({', '.join(absent[:30])}). Add them to another table, or give all the rows with mode='replace'."
        )


def _check_uses(db: sa.Connection, current: Table, new: Table, absent: Collection[str]) -> None:
    """Refuse a write that would break a model or an encoder, since they read the current revision."""
    uses = schema.uses.c
    readers = sa.select(schema.uses).where(uses.kind == "table", uses.name == current.name, uses.follows)
    for use in db.execute(readers).all():
        problem = breaking_change(current, new, use.columns)
        remedy = "Write it without that change"
        if not problem and (left_out := [repr(name) for name in use.columns if name in absent]):
            columns = "column" if len(left_out) == 1 else "columns"
            problem = f"add rows without {columns} {', '.join(left_out)}"
            remedy = f"Give the {columns}, with nulls where there is no value"
        if problem:
            raise ConflictError(
                f"This write to table {current.name!r} would {problem}, which {use.user_kind} "
                f"{use.user_name}@{use.user_number} reads. {remedy}, use another table name, "
                f"or delete the {use.user_kind} first."
            )
