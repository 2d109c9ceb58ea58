"""Tells apart the things that have held one name. Deleting a thing, or removing a team, ends its identity.

The log records every such ending. Events are compared by their order in the log, and not by their times, since the
clocks of machines that share a catalog may differ.
"""

from collections import defaultdict

import sqlalchemy as sa

from embedbank.catalog import schema

Named = tuple[str, str]
"""A kind, such as "table" or "team", and a name."""

NUMBERED = {
    "table": schema.revisions,
    "embedding": schema.versions,
    "model": schema.models,
    "training_set": schema.training_sets,
}
_WRITE_ACTIONS = {"table": ("create", "append", "replace"), "embedding": ("publish",)}
"""How the log records a new number of the kinds whose numbered rows outlast a delete."""


def endings(db: sa.Connection) -> dict[Named, list[int]]:
    """Return the ids of the log lines that deleted or removed each name's former holders, oldest first."""
    log = schema.log.c
    found = defaultdict(list)
    for event in db.execute(schema.log.select().where(log.action.in_(["delete", "remove team"])).order_by(log.id)):
        if "@" not in event.subject:
            found[event.detail.get("kind", "team"), event.subject].append(event.id)
    return dict(found)


def last_ending(db: sa.Connection, kind: str, name: str) -> int:
    """Return the id of the log line that ended the name's last former holder, or 0 if it has had none."""
    return endings(db).get((kind, name), [0])[-1]


def last_number_before(db: sa.Connection, kind: str, name: str, log_id: int) -> int:
    """Return the highest revision of a table, or version of an embedding, written before a log line; 0 if none."""
    log = schema.log.c
    is_write = log.action.in_(_WRITE_ACTIONS.get(kind, ())) & log.subject.startswith(f"{name}@", autoescape=True)
    refs = (subject.partition("@") for subject in db.scalars(sa.select(log.subject).where(is_write, log.id < log_id)))
    return max((int(number) for written, _, number in refs if written == name), default=0)  # LIKE may ignore case.


def created_at(db: sa.Connection, kind: str, name: str) -> int | None:
    """Return the time at which the present holder of a name was first written, or None if there is no holder."""
    rows = NUMBERED[kind].c
    present = rows.number > _last_deleted_number(db, kind, name)
    return db.scalar(sa.select(rows.created_at).where(rows.name == name, present).order_by(rows.number).limit(1))


def is_present(db: sa.Connection, kind: str, name: str, number: int) -> bool:
    """Say whether a revision or version belongs to the present holder of its name, and not to a deleted one."""
    exists = db.scalar(sa.select(NUMBERED[kind].c.number).filter_by(name=name, number=number)) is not None
    return exists and number > _last_deleted_number(db, kind, name)


def _last_deleted_number(db: sa.Connection, kind: str, name: str) -> int:
    return last_number_before(db, kind, name, last_ending(db, kind, name))
