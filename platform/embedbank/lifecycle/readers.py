"""Who reads an embedding, table or model: what its owner should know before changing it."""

from collections import defaultdict
from collections.abc import Mapping

import sqlalchemy as sa

from embedbank.aliases import Json
from embedbank.catalog import schema
from embedbank.catalog.ownership import owners
from embedbank.lifecycle.access import Shared, SharedKind, find_shared
from embedbank.lifecycle.teams import valid_grants
from embedbank.lifecycle.usage import Tally, UsageLabels, read_usage
from embedbank.notebook import Listing
from embedbank.storage.repository import Repository
from embedbank.tables.times import format_instant


def readers(store: Repository, name: str, *, kind: SharedKind | None = None) -> list[Json]:
    """List who reads an embedding, table or model, and so whom a change to it would reach.

    Args:
        name: The embedding, table or model, without a number.
        kind: "embedding", "table" or "model", if two things have the name.

    Returns:
        A dict for each team, model, saved training set and encoder: its `kind` and `name`, and what it `reads`, which
        is "current" if a change would reach it. A team also has its `access`, and the `requests`, `keys_read` and
        `last_read` that servers have counted.

    Raises:
        NotFoundError: There is no such thing.
    """
    is_view = store.foreign_table(name) is not None
    usage = read_usage(store)
    with store.catalog.read() as db:
        shared = find_shared(db, name, kind, is_view)
        teams = reading_teams(store, db, shared, usage)
        uses = stored_readers(db, shared)

    def of_team(team: Json) -> Json:
        reads = "current" if team["pinned"] is None else f"release {team['pinned']}"
        counts = {field: team[field] for field in ("access", "requests", "keys_read", "last_read")}
        return {"kind": "team", "name": team["team"], "reads": reads} | counts

    def of_use(use: schema.Row) -> Json:
        reads = "current" if use.follows else ", ".join(f"{name}@{number}" for number in use.numbers)
        return {"kind": use.user_kind, "name": f"{use.user_name}@{use.user_number}", "reads": reads}

    return Listing([*map(of_team, teams), *map(of_use, uses)])


def reading_teams(
    store: Repository, db: sa.Connection, shared: Shared, usage: Mapping[UsageLabels, Tally]
) -> list[Json]:
    """Describe each team that may read something: its access, its pinned release, and how much it has read."""
    named = (shared.kind, shared.name)
    access = {grant.team: "granted" for grant in valid_grants(store, db) if (grant.kind, grant.name) == named}
    if owner := owners(db).get(named):
        access[owner] = "owner"
    pins = {row.team: row.release for row in db.execute(schema.pins.select().filter_by(name=shared.name))}
    totals: defaultdict[str, Tally] = defaultdict(Tally)
    for series, tally in usage.items():
        if (series.kind, series.name) == named and series.status == 200:
            totals[series.team].add(tally)
    return [
        {
            "team": team,
            "access": access[team],
            "pinned": pins.get(team) if shared.kind == "embedding" else None,
            "requests": totals[team].reads,
            "keys_read": totals[team].keys,
            "last_read": format_instant(totals[team].last_at) if totals[team].last_at else None,
        }
        for team in sorted(access)
    ]


def stored_readers(db: sa.Connection, shared: Shared) -> list[schema.Row]:
    """Return the rows of `uses` in which a model, saved training set or encoder reads something."""
    query = schema.uses.select().filter_by(kind=shared.kind, name=shared.name)
    return list(db.execute(query.order_by(schema.uses.c.id)))
