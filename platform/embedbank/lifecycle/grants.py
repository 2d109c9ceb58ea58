"""Finds the grants that still hold. A Feast view can be removed without the catalog knowing, which ends its grants."""

import sqlalchemy as sa

from embedbank.catalog import schema
from embedbank.catalog.identity import last_ending, last_number_before
from embedbank.feast_registry.declared import view_created_at
from embedbank.storage.repository import Repository


def valid_grants(store: Repository, db: sa.Connection) -> list[schema.Row]:
    """List the grants by kind and name, without those of a Feast view that is gone, whatever has its name now."""
    gone = set()
    for (name, team), granted_at in granted_views(db).items():
        declared = view_created_at(store, name)
        if declared is None or declared > granted_at or db.scalar(sa.select(schema.tables).filter_by(name=name)):
            gone.add(("table", name, team))
    rows = db.execute(schema.grants.select().order_by(schema.grants.c.kind, schema.grants.c.name))
    return [row for row in rows if (row.kind, row.name, row.team) not in gone]


def granted_views(db: sa.Connection) -> dict[tuple[str, str], int]:
    """Map the name and team of each grant of a Feast view to its time. Such a grant named no table of the catalog."""
    held = {(row.name, row.team) for row in db.execute(schema.grants.select().filter_by(kind="table"))}
    if not held:
        return {}
    events = db.execute(schema.log.select().filter_by(action="grant").order_by(schema.log.c.id)).all()
    latest = {(event.subject, event.detail["team"]): event for event in events if event.detail["kind"] == "table"}

    def was_a_table(name: str, log_id: int) -> bool:
        deleted = last_number_before(db, "table", name, last_ending(db, "table", name))
        return last_number_before(db, "table", name, log_id) > deleted

    return {grant: event.at for grant, event in latest.items() if grant in held and not was_a_table(grant[0], event.id)}
