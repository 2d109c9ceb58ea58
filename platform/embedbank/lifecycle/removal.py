"""Deleting what is no longer wanted. The files go at the next garbage collection."""

from typing import Literal

import sqlalchemy as sa

from embedbank.catalog import schema
from embedbank.catalog.identity import NUMBERED
from embedbank.catalog.ownership import OWNED, owners
from embedbank.catalog.records import log_event, next_number, not_found, split_ref
from embedbank.errors import ConflictError, InputError
from embedbank.lifecycle.inventory import detach_files, files_of, pins_of
from embedbank.storage.repository import Repository

DeletableKind = Literal["table", "embedding", "model", "training_set"]
_HOLDERS = OWNED | {"training_set": schema.training_sets}


def delete(store: Repository, kind: DeletableKind, ref: str) -> None:
    """Delete something with all its numbers and grants. The next `gc` frees its files.

    Args:
        kind: "table", "embedding", "model" or "training_set".
        ref: Its name. "churn@2" deletes only that earlier model or training set.

    Raises:
        NotFoundError: There is no such thing.
        ConflictError: A model or a saved training set reads the table or embedding, or a team has pinned it.
        InputError: `ref` numbers a table, an embedding, or the newest model or training set.
    """
    name, number = split_ref(ref)
    holder = _HOLDERS[kind]
    chosen = {"name": name} if number is None else {"name": name, "number": number}
    own_uses = {"user_kind": kind} | {f"user_{column}": value for column, value in chosen.items()}
    with store.writing(), store.catalog.write() as db:
        if number is not None:
            _check_earlier(db, kind, name, number)
            if kind == "model":  # Its owner may be written only in the version that goes.
                db.execute(holder.update().where(holder.c.name == name).values(owner=owners(db).get((kind, name))))
        # The log says what this kept in use, so that gc can tell when that ended.
        rows = db.execute(NUMBERED[kind].select().filter_by(**chosen))
        files = sorted({file for row in rows for file in files_of(NUMBERED[kind], row)})
        pins = pins_of(db.execute(schema.uses.select().filter_by(**own_uses)))
        if not db.execute(holder.delete().filter_by(**chosen)).rowcount:
            raise not_found(db, holder, kind.replace("_", " "), name, number)
        if kind in ("table", "embedding"):
            _check_unread(db, kind, name)
            detach_files(db, kind, name=name)
        if kind == "embedding":
            db.execute(schema.releases.delete().filter_by(name=name))
        db.execute(schema.uses.delete().filter_by(**own_uses))
        if number is None:
            db.execute(schema.grants.delete().where(schema.grants.c.kind == kind, schema.grants.c.name == name))
        log_event(db, "delete", ref, kind=kind, files=files, pins=pins)


def _check_earlier(db: sa.Connection, kind: DeletableKind, name: str, number: int) -> None:
    if kind in ("table", "embedding"):
        raise InputError(f"Only a whole {kind} can be deleted. `gc` removes the earlier numbers that nothing needs.")
    if number == next_number(db, _HOLDERS[kind], name) - 1:
        raise InputError(
            f"{name}@{number} is the newest, and its number would be given out again. Delete {name!r} whole."
        )


def _check_unread(db: sa.Connection, kind: DeletableKind, name: str) -> None:
    reader = db.execute(schema.uses.select().filter_by(kind=kind, name=name)).first()
    if reader:
        what = reader.user_kind.replace("_", " ")
        raise ConflictError(f"The {what} {reader.user_name}@{reader.user_number} reads {name!r}. Delete that first.")
    pin = db.execute(schema.pins.select().filter_by(name=name)).first() if kind == "embedding" else None
    if pin:
        raise ConflictError(
            f"{name!r} is pinned for the team {pin.team!r}. First run `embedbank unpin {name} {pin.team}`."
        )
