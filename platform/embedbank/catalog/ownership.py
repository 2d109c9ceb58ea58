"""Which team owns what, changing an owner or a description, and who else reads a table."""

from collections.abc import Mapping

import sqlalchemy as sa

from embedbank.catalog import schema
from embedbank.catalog.identity import Named, created_at
from embedbank.catalog.records import log_event, next_number
from embedbank.errors import ConflictError

OWNED = {"embedding": schema.embeddings, "table": schema.tables, "model": schema.models}


def owners(db: sa.Connection) -> dict[Named, str]:
    """Return the team that owns each kind and name. A model's owner is the last team that a fit named."""
    inherited = {named for things in left_behind(db).values() for named in things}
    return {named: team for named, team in _recorded_owners(db).items() if named not in inherited}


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


def disown(db: sa.Connection, team: str, things: list[Named]) -> None:
    """Clear the owner of a removed team's things, so that a later team of the same name inherits nothing."""
    for kind, name in things:
        db.execute(OWNED[kind].update().where(OWNED[kind].c.name == name).values(owner=None))
    log_event(db, "disown", team, owned=[f"{kind} {name}" for kind, name in things])


def left_behind(db: sa.Connection) -> dict[str, list[Named]]:
    """Find the things that still name a removed team as owner, for each removal that no `disown` followed.

    An earlier embedbank wrote such removals. What was made or handed over since belongs to the new team.
    """
    log = schema.log.c
    removed: dict[str, int] = {}
    handed: dict[Named, int] = {}
    events = schema.log.select().where(log.action.in_(["remove team", "disown", "set owner"])).order_by(log.id)
    for event in db.execute(events).all():
        if event.action == "remove team":
            removed[event.subject] = event.at
        elif event.action == "disown":
            removed.pop(event.subject, None)
        else:
            handed[event.detail["kind"], event.subject] = event.at

    found: dict[str, list[Named]] = {team: [] for team in removed}
    for named, team in _recorded_owners(db).items() if removed else ():
        if team in removed and max(handed.get(named, 0), _owned_since(db, *named)) < removed[team]:
            found[team].append(named)
    return found


def check_handover(db: sa.Connection, table: str, owner: str | None) -> None:
    """Refuse to replace one team's table with another team's rows while others read it under that name."""
    former = db.scalar(sa.select(schema.tables.c.owner).filter_by(name=table))
    if owner is None or former in (None, owner):
        return
    others = readers(db, table, besides=owner)
    if others:
        raise ConflictError(
            f"Table {table!r} belongs to {former!r}, so {others[0]} would get the rows of {owner!r}. Give these rows "
            f"another name, or hand the table over first with `embedbank owner {table} {owner}`."
        )


def readers(db: sa.Connection, table: str, *, besides: str | None = None) -> list[str]:
    """Describe the teams and models that read a table's current rows, except the team `besides` and its models."""
    teams = db.scalars(sa.select(schema.grants.c.team).filter_by(kind="table", name=table)).all()
    following = sa.select(*schema.uses.c["user_kind", "user_name"]).filter_by(kind="table", name=table, follows=True)
    held = owners(db)
    users = [(kind, name) for kind, name in db.execute(following.distinct())]
    others = [f"the {kind} {name!r}" for kind, name in users if besides is None or held.get((kind, name)) != besides]
    return [f"the team {team!r}" for team in teams if team != besides] + others


def _recorded_owners(db: sa.Connection) -> dict[Named, str]:
    found: dict[Named, str] = {}
    for kind, table in OWNED.items():
        query = sa.select(table.c.name, table.c.owner).where(table.c.owner.is_not(None)).order_by(*table.primary_key)
        found |= {(kind, row.name): row.owner for row in db.execute(query)}
    return found


def _owned_since(db: sa.Connection, kind: str, name: str) -> int:
    """Return the last time at which a write is known to have named the owner."""
    if kind != "model":
        return created_at(db, kind, name) or 0
    models = schema.models.c
    query = sa.select(sa.func.max(models.created_at)).where(models.name == name, models.owner.is_not(None))
    return db.scalar(query) or 0
