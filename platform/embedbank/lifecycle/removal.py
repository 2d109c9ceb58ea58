"""Deleting what is no longer wanted. The files go at the next garbage collection."""

from typing import Any, Literal

import sqlalchemy as sa

from embedbank.catalog import schema
from embedbank.catalog.identity import NUMBERED
from embedbank.catalog.ownership import owners
from embedbank.catalog.records import log_event, next_number, not_found, split_ref
from embedbank.errors import ConflictError, InputError
from embedbank.lifecycle.contents import files_of, pins_of
from embedbank.storage.repository import Repository

Kind = Literal["table", "embedding", "model", "training_set"]
_HOLDERS = {
    "table": schema.tables,
    "embedding": schema.embeddings,
    "model": schema.models,
    "training_set": schema.training_sets,
}


def delete(store: Repository, kind: Kind, ref: str) -> None:
    """Delete a table, an embedding, a model or a saved training set, with all its numbers and grants.

    `"churn@2"` deletes one earlier model or training set. A table or embedding that one of those reads is refused.
    """
    (name, number), holder, uses = split_ref(ref), _HOLDERS[kind], schema.uses.c
    chosen = holder.c.name == name
    with store.writing(), store.catalog.write() as db:
        if number is not None:
            _check_earlier(db, kind, name, number)
            chosen &= holder.c.number == number
            if kind == "model":  # Its owner may be written only in the version that goes.
                db.execute(holder.update().where(holder.c.name == name).values(owner=owners(db).get((kind, name))))
        released = _held(db, kind, name, number)
        if not db.execute(holder.delete().where(chosen)).rowcount:
            raise not_found(db, holder, kind.replace("_", " "), name, number)
        if kind in ("table", "embedding"):
            _empty(db, kind, name)
        else:
            own = (uses.user_kind == kind) & (uses.user_name == name)
            db.execute(schema.uses.delete().where(own if number is None else own & (uses.user_number == number)))
        if number is None:
            db.execute(schema.grants.delete().where(schema.grants.c.kind == kind, schema.grants.c.name == name))
        log_event(db, "delete", ref, kind=kind, **released)


def _held(db: sa.Connection, kind: Kind, name: str, number: int | None) -> dict[str, Any]:
    """The files, revisions and versions that this keeps in use. From the log, gc learns when that ended."""
    rows = NUMBERED[kind].select().filter_by(name=name)
    uses = schema.uses.select().filter_by(user_kind=kind, user_name=name)
    if number is not None:
        rows = rows.filter_by(number=number)
        uses = uses.filter_by(user_number=number)
    files = {file for row in db.execute(rows) for file in files_of(NUMBERED[kind], row)}
    return {"files": sorted(files), "pins": pins_of(db.execute(uses))}


def _check_earlier(db: sa.Connection, kind: Kind, name: str, number: int) -> None:
    if kind in ("table", "embedding"):
        raise InputError(f"Only a whole {kind} can be deleted. `gc` removes the earlier numbers that nothing needs.")
    if number == next_number(db, _HOLDERS[kind], name) - 1:
        raise InputError(
            f"{name}@{number} is the newest, and its number would be given out again. Delete {name!r} whole."
        )


def _empty(db: sa.Connection, kind: Kind, name: str) -> None:
    """Let go of the files, and keep the numbered rows so that no number comes back with other content."""
    uses = schema.uses.c
    if reader := db.execute(sa.select(schema.uses).where(uses.kind == kind, uses.name == name)).first():
        what = reader.user_kind.replace("_", " ")
        raise ConflictError(f"The {what} {reader.user_name}@{reader.user_number} reads {name!r}. Delete that first.")
    if kind == "table":
        db.execute(schema.revisions.update().where(schema.revisions.c.name == name).values(content=None))
    else:
        db.execute(schema.versions.update().where(schema.versions.c.name == name).values(file=None, attachments={}))
        db.execute(schema.releases.delete().where(schema.releases.c.name == name))
