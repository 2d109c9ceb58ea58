"""The grants that hold. Deleting a thing deletes its grants, but a Feast view goes without the catalog knowing."""

from typing import Any

import sqlalchemy as sa

from embedbank.catalog import schema
from embedbank.catalog.identity import endings
from embedbank.feast_registry.identity import view_created_at
from embedbank.storage.repository import Repository


def valid_grants(store: Repository, db: sa.Connection) -> list[sa.Row[Any]]:
    """The grants by kind and name, without those of a Feast view that is gone, whatever has its name now."""
    gone = set()
    for (name, team), granted_at in granted_views(db).items():
        declared = view_created_at(store, name)
        if declared is None or declared > granted_at or db.scalar(sa.select(schema.tables).filter_by(name=name)):
            gone.add(("table", name, team))
    rows = db.execute(schema.grants.select().order_by(schema.grants.c.kind, schema.grants.c.name))
    return [row for row in rows if (row.kind, row.name, row.team) not in gone]


def granted_views(db: sa.Connection) -> dict[tuple[str, str], int]:
    """The name, team and time of each grant that was given while no table of the catalog had that name."""
    log, revisions = schema.log.c, schema.revisions.c
    held = {(row.name, row.team) for row in db.execute(schema.grants.select().filter_by(kind="table"))}
    if not held:
        return {}
    ended = endings(db)
    found = {}
    for event in db.execute(schema.log.select().where(log.action == "grant").order_by(log.id)).all():
        if event.detail["kind"] == "table" and (grant := (event.subject, event.detail["team"])) in held:
            found[grant] = event.at

    def was_a_table(name: str, at: int) -> bool:
        written = revisions.created_at.between(ended.get(("table", name), [0])[-1], at)
        return bool(db.scalar(sa.select(sa.exists().where(revisions.name == name, written))))

    return {(name, team): at for (name, team), at in found.items() if not was_a_table(name, at)}
