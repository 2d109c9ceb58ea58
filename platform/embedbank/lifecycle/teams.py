"""Teams, their keys, and the grants that they hold. A key is shown once; the catalog keeps only its hash."""

import hashlib
import os
import secrets
import time

import sqlalchemy as sa

from embedbank.aliases import Json
from embedbank.catalog import schema
from embedbank.catalog.identity import last_ending, last_number_before
from embedbank.catalog.ownership import disown, left_behind, owners
from embedbank.catalog.records import check_name, log_event, not_found
from embedbank.errors import ConflictError
from embedbank.feast_registry.declared import view_created_at
from embedbank.lifecycle.usage import read_usage
from embedbank.notebook import Listing
from embedbank.storage.repository import Repository
from embedbank.tables.times import format_instant

MONITOR = "monitor"
"""The kind of grant that shows a team every team's usage, and no data."""


def key_hash(key: bytes) -> str:
    """Hash a key. Keys hold 256 random bits, so a fast hash without a salt is as safe as a slow one."""
    return hashlib.sha256(key).hexdigest()


def add_team(store: Repository, name: str, *, monitor: bool = False) -> str:
    """Add a team, which can then be granted things to read over HTTP.

    Args:
        name: The team's name.
        monitor: Let the team see every team's usage in /metrics.

    Returns:
        The team's key, which cannot be shown again.

    Raises:
        ConflictError: The team exists.
    """
    check_name(name, "team")
    with store.catalog.write() as db:
        for taken in db.scalars(sa.select(schema.teams.c.name)).all():
            if taken.casefold() == name.casefold():
                raise ConflictError(f"The team {taken!r} exists. For a new key: `embedbank team rotate {taken}`.")
        key = _new_key()
        db.execute(schema.teams.insert().values(name=name, key_hash=key_hash(key.encode()), created_at=time.time_ns()))
        if monitor:
            db.execute(schema.grants.insert().values(kind=MONITOR, name="", team=name))
        log_event(db, "add team", name, monitor=monitor)
    return key


def rotate_key(store: Repository, team: str) -> str:
    """Give a team a new key. The old key stops working.

    Args:
        team: The team's name.

    Returns:
        The new key, which cannot be shown again.

    Raises:
        NotFoundError: There is no such team.
    """
    key = _new_key()
    _set_hash(store, team, key_hash(key.encode()), "rotate key")
    return key


def revoke_key(store: Repository, team: str) -> None:
    """Stop a team's key from working. The team keeps its grants, for when `rotate_key` gives it another key.

    Args:
        team: The team's name.

    Raises:
        NotFoundError: There is no such team.
    """
    _set_hash(store, team, None, "revoke key")


def remove_team(store: Repository, team: str) -> None:
    """Remove a team with its key, grants and pins. What it owned is left without an owner.

    Args:
        team: The team's name.

    Raises:
        NotFoundError: There is no such team.
    """
    with store.writing(), store.catalog.write() as db:
        check_team(db, team)
        _disown_removed(db)
        owned = [named for named, owner in owners(db).items() if owner == team]
        db.execute(schema.grants.delete().where(schema.grants.c.team == team))
        drop_pins(db, team=team)
        db.execute(schema.teams.delete().where(schema.teams.c.name == team))
        log_event(db, "remove team", team)
        disown(db, team, owned)


def repair(store: Repository) -> None:
    """Clear the ownership of teams that an earlier embedbank removed, since it left that in place."""
    with store.catalog.read() as db:
        unfinished = left_behind(db)
    if unfinished and os.access(store.state, os.W_OK):
        with store.catalog.write() as db:
            _disown_removed(db)


def list_teams(store: Repository) -> list[Json]:
    """List the teams.

    Returns:
        A dict for each team: `team`, whether its `key` is active, `created_at`, what it `owns`, its `grants` and
        `pins`, and the `requests` and `keys_read` that servers have counted.
    """
    usage = read_usage(store).items()
    with store.catalog.read() as db:
        teams = db.execute(sa.select(schema.teams).order_by(schema.teams.c.name)).all()
        grants = valid_grants(store, db)
        owned = sorted(owners(db).items())
        pins = db.execute(schema.pins.select().order_by(schema.pins.c.name)).all()
    return Listing(
        {
            "team": team.name,
            "key": "active" if team.key_hash else "revoked",
            "created_at": format_instant(team.created_at),
            "owns": [f"{kind} {name}" for (kind, name), owner in owned if owner == team.name],
            "grants": [f"{grant.kind} {grant.name}".strip() for grant in grants if grant.team == team.name],
            "pins": [f"{pin.name}@r{pin.release}" for pin in pins if pin.team == team.name],
            "requests": sum(tally.requests for series, tally in usage if series.team == team.name),
            "keys_read": sum(tally.keys for series, tally in usage if (series.team, series.status) == (team.name, 200)),
        }
        for team in teams
    )


def valid_grants(store: Repository, db: sa.Connection) -> list[schema.Row]:
    """List the grants in order of kind and name, leaving out those of Feast views that are gone.

    A user can remove a Feast view without the catalog knowing. A later view or table of that name gets no old grant.
    """
    gone = set()
    for (name, team), granted_at in granted_views(db).items():
        declared = view_created_at(store, name)
        if declared is None or declared > granted_at or db.scalar(sa.select(schema.tables).filter_by(name=name)):
            gone.add(("table", name, team))
    rows = db.execute(schema.grants.select().order_by(schema.grants.c.kind, schema.grants.c.name))
    return [row for row in rows if (row.kind, row.name, row.team) not in gone]


def granted_views(db: sa.Connection) -> dict[tuple[str, str], int]:
    """Return the time of each grant of a Feast view, by the view's name and the team.

    The catalog records such a grant as that of a table. The log shows that no table had the name when it was granted.
    """
    held = {(row.name, row.team) for row in db.execute(schema.grants.select().filter_by(kind="table"))}
    if not held:
        return {}
    events = db.execute(schema.log.select().filter_by(action="grant").order_by(schema.log.c.id)).all()
    latest = {(event.subject, event.detail["team"]): event for event in events if event.detail["kind"] == "table"}

    def was_a_table(name: str, log_id: int) -> bool:
        deleted = last_number_before(db, "table", name, last_ending(db, "table", name))
        return last_number_before(db, "table", name, log_id) > deleted

    return {grant: event.at for grant, event in latest.items() if grant in held and not was_a_table(grant[0], event.id)}


def drop_pins(db: sa.Connection, **which: str) -> bool:
    """Remove the pins of a `team`, or its pin of one `name`, and return whether there were any.

    The log tells gc when each release went out of use.
    """
    pins = db.execute(schema.pins.select().filter_by(**which)).all()
    db.execute(schema.pins.delete().filter_by(**which))
    for pin in pins:
        log_event(db, "unpin", pin.name, team=pin.team, release=pin.release)
    return bool(pins)


def check_team(db: sa.Connection, team: str) -> None:
    if db.scalar(sa.select(schema.teams.c.name).where(schema.teams.c.name == check_name(team, "team"))) is None:
        raise not_found(db, schema.teams, "team", team)


def _disown_removed(db: sa.Connection) -> None:
    for team, things in left_behind(db).items():
        disown(db, team, things)


def _new_key() -> str:
    return f"eb_{secrets.token_hex(32)}"


def _set_hash(store: Repository, team: str, hashed: str | None, action: str) -> None:
    with store.catalog.write() as db:
        check_team(db, team)
        db.execute(schema.teams.update().where(schema.teams.c.name == team).values(key_hash=hashed))
        log_event(db, action, team)
