"""Telling apart the things that have held one name. Deleting a thing, or removing a team, ends its identity.

The log records every such ending, so whatever refers to a name can ask whether it still means the same thing.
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


def endings(db: sa.Connection) -> dict[Named, list[int]]:
    """The times at which each name's former holders were deleted or removed, oldest first."""
    log = schema.log.c
    found = defaultdict(list)
    for event in db.execute(schema.log.select().where(log.action.in_(["delete", "remove team"])).order_by(log.id)):
        if "@" not in event.subject:
            found[event.detail.get("kind", "team"), event.subject].append(event.at)
    return dict(found)


def ended_at(db: sa.Connection, kind: str, name: str) -> int:
    """When the name's last former holder was deleted, or 0 if it has had none."""
    return endings(db).get((kind, name), [0])[-1]


def created_at(db: sa.Connection, kind: str, name: str) -> int | None:
    """When the present holder of a name was first written, if there is one."""
    rows = NUMBERED[kind].c
    since = rows.created_at > ended_at(db, kind, name)
    return db.scalar(sa.select(sa.func.min(rows.created_at)).where(rows.name == name, since))


def is_present(db: sa.Connection, kind: str, name: str, number: int) -> bool:
    """Whether a revision or version belongs to the present holder of its name, and not to one that was deleted."""
    written = db.scalar(sa.select(NUMBERED[kind].c.created_at).filter_by(name=name, number=number))
    return written is not None and written > ended_at(db, kind, name)
