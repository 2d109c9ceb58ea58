"""Changing the owner or description of something that exists, without touching its content."""

from collections.abc import Mapping

import sqlalchemy as sa

from embedbank.catalog.ownership import OWNED
from embedbank.catalog.records import log_event, next_number


def describe(db: sa.Connection, kind: str, name: str, notes: Mapping[str, str | None]) -> None:
    """Apply the `owner` and `description` in `notes`. None clears a description, and leaves an owner as it is."""
    table = OWNED[kind]
    named = table.c.name == name
    if "description" in notes:
        newest = named & (table.c.number == next_number(db, table, name) - 1) if kind == "model" else named
        db.execute(table.update().where(newest).values(description=notes["description"]))
    owner = notes.get("owner")
    if owner is not None:
        others = named & table.c.owner.is_distinct_from(owner)
        if db.execute(table.update().where(others).values(owner=owner)).rowcount:
            log_event(db, "set owner", name, kind=kind, team=owner)
