"""Who may read what over HTTP: owners and grants."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import sqlalchemy as sa

from embedbank.catalog import schema
from embedbank.catalog.ownership import OWNED, owners
from embedbank.catalog.records import log_event, split_ref
from embedbank.errors import ConflictError, InputError, NotFoundError, suggest
from embedbank.lifecycle.teams import check_team, drop_pins, valid_grants
from embedbank.storage.repository import Repository

SharedKind = Literal["embedding", "table", "model"]


@dataclass(frozen=True)
class Shared:
    """The `kind` and `name` of an embedding, table or model that a team owns or is granted."""

    kind: str
    name: str


@dataclass(eq=False)
class Team:
    """A team as a server sees it. The server updates it in place, so a running request sees a change."""

    name: str
    readable: frozenset[tuple[str, str]]
    """The kind and name of all that it owns or was granted."""
    pins: Mapping[str, int] = field(default_factory=dict)
    """The release that it is served of each embedding that is pinned for it."""

    def may_read(self, kind: str, name: str) -> bool:
        return (kind, name) in self.readable

    def names(self, kind: str) -> list[str]:
        return sorted(name for its_kind, name in self.readable if its_kind == kind)

    def require(self, kind: str, name: str) -> None:
        """Raise `NotFoundError`, in the same words whether the thing is another team's or does not exist."""
        if (kind, name) not in self.readable:
            hint = suggest(name, self.names(kind)) or " Ask its owner for a grant."
            raise NotFoundError(f"There is no {kind} {name!r} that the team {self.name!r} may read.{hint}")


def grant(store: Repository, name: str, team: str, *, kind: SharedKind | None = None) -> Shared:
    """Let a team read every version of an embedding, table or model over HTTP.

    Args:
        name: The embedding, table or model, without a number.
        team: The team's name.
        kind: "embedding", "table" or "model", if two things have the name. By default a model is chosen last.

    Returns:
        The `kind` and `name` of what was granted.

    Raises:
        NotFoundError: There is no such team or thing.
    """
    is_view = store.foreign_table(name) is not None
    with store.catalog.write() as db:
        shared = find_shared(db, name, kind, is_view)
        check_team(db, team)
        row = {"kind": shared.kind, "name": name, "team": team}
        db.execute(schema.grants.delete().filter_by(**row))
        db.execute(schema.grants.insert().values(row))
        log_event(db, "grant", name, kind=shared.kind, team=team)
    return shared


def revoke(store: Repository, name: str, team: str, *, kind: SharedKind | None = None) -> Shared:
    """Take a grant back, and with it the team's pin.

    Args:
        name: The embedding, table or model, without a number.
        team: The team's name.
        kind: "embedding", "table" or "model", if two things have the name.

    Returns:
        The `kind` and `name` of what was revoked.

    Raises:
        NotFoundError: There is no such team or grant.
        ConflictError: The team owns the thing.
    """
    grants = schema.grants.c
    with store.catalog.write() as db:
        check_team(db, team)
        held = db.scalars(sa.select(grants.kind).where(grants.name == name, grants.team == team)).all()
        kinds = [its_kind for its_kind in OWNED if kind in (None, its_kind)]
        owned = [its_kind for its_kind in kinds if owners(db).get((its_kind, name)) == team]
        granted = [its_kind for its_kind in kinds if its_kind in held and its_kind not in owned]
        if len(granted) > 1:
            raise InputError(f"The team {team!r} was granted the {' and the '.join(granted)} {name!r}. Give the kind.")
        if owned and not granted:
            raise ConflictError(f"The team {team!r} owns {name!r}. Give it another owner with `embedbank owner`.")
        if not granted:
            raise NotFoundError(f"The team {team!r} has no grant of {name!r}. `embedbank team list` shows the grants.")
        shared = Shared(granted[0], name)
        db.execute(schema.grants.delete().filter_by(kind=shared.kind, name=name, team=team))
        if shared.kind == "embedding":
            drop_pins(db, team=team, name=name)
        log_event(db, "revoke", name, kind=shared.kind, team=team)
    return shared


def set_owner(store: Repository, name: str, team: str, *, kind: SharedKind | None = None) -> Shared:
    """Hand an embedding, table or model to a team. The former owner keeps only what it was granted.

    Args:
        name: The embedding, table or model, without a number.
        team: The new owner.
        kind: "embedding", "table" or "model", if two things have the name.

    Returns:
        The `kind` and `name` of what was handed over.

    Raises:
        NotFoundError: There is no such team or thing.
        InputError: The name is a view declared to Feast, which has no owner.
    """
    is_view = store.foreign_table(name) is not None
    with store.writing(), store.catalog.write() as db:
        shared = find_shared(db, name, kind, is_view)
        table = OWNED[shared.kind]
        check_team(db, team)
        if not db.execute(table.update().where(table.c.name == name).values(owner=team)).rowcount:
            raise InputError(f"{name!r} is a view declared to Feast, which has no owner here. Grant it instead.")
        log_event(db, "set owner", name, kind=shared.kind, team=team)
    return shared


def teams_by_key_hash(store: Repository) -> dict[str, Team]:
    """Return the teams that have a working key, by the hash of that key."""
    with store.catalog.consistent_read() as db:
        teams = db.execute(sa.select(schema.teams).where(schema.teams.c.key_hash.is_not(None))).all()
        rights = [*owners(db).items(), *(((row.kind, row.name), row.team) for row in valid_grants(store, db))]
        pins = db.execute(schema.pins.select()).all()

    def team_of(name: str) -> Team:
        readable = frozenset(what for what, who in rights if who == name)
        return Team(name, readable, {pin.name: pin.release for pin in pins if pin.team == name})

    return {team.key_hash: team_of(team.name) for team in teams}


def find_shared(db: sa.Connection, name: str, kind: SharedKind | None, is_view: bool) -> Shared:
    """Find what a name stands for. `is_view` says that the user declared a Feast view of that name."""
    if split_ref(name)[1] is not None or ":" in name:
        raise InputError(f"Access covers all versions and columns. Give the name alone, not {name!r}.")
    names = {
        its_kind: set(db.scalars(sa.select(table.c.name)))
        for its_kind, table in OWNED.items()
        if kind in (None, its_kind)
    }
    for its_kind, taken in names.items():
        if name in taken:
            return Shared(its_kind, name)
    if "table" in names and is_view:
        return Shared("table", name)
    hint = suggest(name, set().union(*names.values()))
    raise NotFoundError(f"There is no {kind or 'embedding, table or model'} {name!r}.{hint}")
