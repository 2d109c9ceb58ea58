"""Writing a revision: segments first, then one transaction."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any, Literal

import pyarrow as pa
import sqlalchemy as sa
import xxhash

from embedbank.catalog import schema
from embedbank.catalog.records import check_name, claim_name, log_event, next_number, upsert_named
from embedbank.errors import ConflictError, check_choice
from embedbank.storage.repository import Repository
from embedbank.tables.batches import Digest, fitted, typed, with_hidden_times, with_new_types
from embedbank.tables.definition import Definition
from embedbank.tables.revisions import Table, revision_row, table_from_row
from embedbank.tables.segments import Segment
from embedbank.tables.times import format_duration, now

Mode = Literal["append", "replace"] | None
Rewritten = dict[tuple[str, ...], Segment]
"""New segments, by the files of those that each stands for."""

SEGMENT_BYTES = 768 << 20
"""Rows are sorted in memory, in pieces of about this size, so a write of any size needs a few times this much."""
MERGE_AT = 4


class _Incoming:
    """Rows on their way in. The last piece is not written until it is certain that the rows are new."""

    def __init__(
        self, store: Repository, name: str, definition: Definition, batches: Iterable[pa.Table], onto: Table | None
    ) -> None:
        self._store, self._name, self.definition = store, name, definition
        self._written: list[Segment] = []
        self._held: list[pa.Table] = []
        self.onto, self.schema, digest, size = onto, onto.schema if onto else None, Digest(), 0
        for batch in _cut(batches):
            rows = typed(batch, definition)
            if not (self._held or self._written):
                self.schema = with_new_types(onto.schema, rows) if onto else rows.schema
            rows = fitted(rows, self.schema, definition, name)
            digest.update(rows)
            if self._held and size + rows.nbytes > SEGMENT_BYTES:
                self._write_held()
                size = 0
            self._held.append(with_hidden_times(rows, definition))
            size += rows.nbytes
        self.batch = digest.hex(all_types=False)  # so that it stays the same when an empty column gets a type
        self.aliases = {self.batch, digest.hex()}  # A catalog may know it by either.
        self.empty = not self._written and not any(len(rows) for rows in self._held)

    def _write_held(self) -> None:
        self._written.append(Segment.write(self._store.files, self._held, self.definition))

    @cached_property
    def table(self) -> Table:
        """These rows alone, as a table."""
        self._write_held()
        digest = _chain(repr(self.definition), self.batch)
        return Table(self._name, 0, self.definition, self.schema, tuple(self._written), digest)


def _cut(batches: Iterable[pa.Table]) -> Iterator[pa.Table]:
    for batch in batches:
        pieces = -(-batch.get_total_buffer_size() // SEGMENT_BYTES)
        step = max(1, -(-len(batch) // max(1, pieces)))
        yield from (batch.slice(start, step) for start in range(0, max(1, len(batch)), step))


def _chain(*parts: str) -> str:
    return xxhash.xxh3_128_hexdigest("\n".join(parts).encode())


def detached_table(store: Repository, name: str, definition: Definition, batches: Iterable[pa.Table]) -> Table:
    """A table with its segments in the store, but no entry in the catalog."""
    return _Incoming(store, name, definition, batches, None).table


def write(
    store: Repository,
    name: str,
    definition: Definition,
    batches: Iterable[pa.Table],
    *,
    mode: Mode = None,
    owner: str | None = None,
    description: str | None = None,
) -> Table:
    """Create, append to or replace a table, and return its current revision. A known batch changes nothing."""
    check_name(name, "table")
    if mode is not None:
        check_choice("mode", mode, ("append", "replace"))
    with store.writing():
        views = store.foreign_names()
        with store.catalog.read() as db:
            claim_name(db, name, "table", views)
            row = revision_row(db, name)
        before = table_from_row(store, row) if row else None
        onto = before if mode == "append" else None
        if onto is not None:
            _check_same_definition(onto, definition)
        incoming = _Incoming(store, name, definition, batches, onto)
        with store.catalog.read() as db:
            is_new = _is_new(store, db, name, incoming, mode)
        if not is_new and before is not None and owner is None and description is None:
            return before
        rewritten = _rewritten(store, onto, incoming.schema) if onto is not None and is_new else {}
        if is_new:
            _ = incoming.table
        with store.catalog.write() as db:
            if _is_new(store, db, name, incoming, mode):
                _commit(store, db, incoming, mode, rewritten)
            row = revision_row(db, name)
            assert row is not None
            upsert_named(db, schema.tables, name, revision=row.number, owner=owner, description=description)
        return table_from_row(store, row)


def _is_new(store: Repository, db: sa.Connection, name: str, incoming: _Incoming, mode: Mode) -> bool:
    """Whether the write would change the table. Raises if it may not."""
    if (row := revision_row(db, name)) is None:
        return True
    current, revisions = table_from_row(store, row), schema.revisions.c
    if mode == "replace":
        _check_uses(db, current, incoming)
        alike = (row.base, current.definition, current.schema) == (row.number, incoming.definition, incoming.schema)
        return not (alike and row.batch in incoming.aliases)
    _check_same_definition(current, incoming.definition)
    seen = (revisions.name == name) & (revisions.number >= row.base) & revisions.batch.in_(incoming.aliases)
    if db.scalar(sa.select(sa.exists().where(seen))):
        return False
    if mode is None:
        raise ConflictError(f"Table {name!r} exists and holds other rows. Give mode='append' or mode='replace'.")
    if incoming.schema != current.schema:
        if incoming.onto is None or incoming.onto.revision != current.revision:
            raise ConflictError(f"Table {name!r} changed while these rows were being written. Append them again.")
        _check_uses(db, current, incoming)
    return not incoming.empty


def _commit(store: Repository, db: sa.Connection, incoming: _Incoming, mode: Mode, rewritten: Rewritten) -> None:
    table = incoming.table
    claim_name(db, table.name, "table")
    base = number = next_number(db, schema.revisions, table.name)
    if mode == "append" and (row := revision_row(db, table.name)) is not None:
        kept = _substituted([segment for segment in table_from_row(store, row).segments if segment.rows], rewritten)
        table = replace(table, segments=(*kept, *table.segments), digest=_chain(row.digest, incoming.batch))
        base = row.base
    fields = {"base": base, "batch": incoming.batch, "digest": table.digest, "content": table.to_json()}
    db.execute(schema.revisions.insert().values(name=table.name, number=number, created_at=now(), **fields))
    upsert_named(db, schema.tables, table.name, revision=number)
    log_event(db, mode or "create", f"{table.name}@{number}", rows=incoming.table.rows)


def _rewritten(store: Repository, table: Table, types: pa.Schema) -> Rewritten:
    """What an append writes again: every segment if a column gets its first type, and otherwise the newest ones,
    merged, once they outweigh the one before. So n appends leave about log n segments."""

    def rewrite(parts: Sequence[Segment]) -> Rewritten:
        pieces = [part.as_added() for part in parts]
        pieces = [rows.cast(pa.unify_schemas([rows.schema, types])) for rows in pieces]
        return {tuple(part.file for part in parts): Segment.write(store.files, pieces, table.definition)}

    if types != table.schema:
        return {files: new for segment in table.segments for files, new in rewrite([segment]).items()}
    for first in range(len(table.segments) - MERGE_AT + 1):
        tail = table.segments[first:]
        if 2 * tail[0].rows <= sum(part.rows for part in tail) and sum(part.size for part in tail) <= SEGMENT_BYTES:
            return rewrite(tail)
    return {}


def _substituted(segments: list[Segment], rewritten: Rewritten) -> list[Segment]:
    """The segments with the rewritten ones in place of their parts, unless another writer changed those meanwhile."""
    for parts, new in rewritten.items():
        for first in range(len(segments)):
            if tuple(segment.file for segment in segments[first : first + len(parts)]) == parts:
                segments[first : first + len(parts)] = [new]
    return segments


def _check_same_definition(table: Table, definition: Definition) -> None:
    def spell(field: str, value: Any) -> str:
        return format_duration(value) if field in ("delay", "ttl") and value is not None else repr(value)

    held, given = asdict(table.definition), asdict(definition)
    if changes := [f"{f} is {spell(f, held[f])}, not {spell(f, given[f])}" for f in held if held[f] != given[f]]:
        raise ConflictError(
            f"Table {table.name!r} is defined otherwise: its {'; its '.join(changes)}. "
            "To change that, give all the rows with mode='replace'."
        )


def _check_uses(db: sa.Connection, current: Table, incoming: _Incoming) -> None:
    """Refuse a write that would break a model, since models read the current revision."""
    uses = schema.uses.c
    readers = sa.select(schema.uses).where(uses.kind == "table", uses.name == current.name, uses.follows)
    old, new, types = current.definition, incoming.definition, incoming.schema
    assert types is not None
    for use in db.execute(readers).all():
        problem = None
        if (old.kind, old.time is None) != (new.kind, new.time is None) or (
            old.kind == "features" and old.keys != new.keys
        ):
            problem = "change its keys or kind"
        for column in use.columns:
            if column not in types.names:
                problem = f"drop column {column!r}"
            elif (was := current.schema.field(column).type) != (kind := types.field(column).type):
                problem = f"turn column {column!r} from {was} into {kind}"
        if problem:
            raise ConflictError(
                f"This write to table {current.name!r} would {problem}, which {use.user_kind} "
                f"{use.user_name}@{use.user_number} reads. Keep that as it is, use another table name, "
                "or delete the model first."
            )
