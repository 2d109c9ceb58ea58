"""The consumers of a name: the models that follow it, and the teams that were granted it."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import sqlalchemy as sa

from embedbank.catalog import schema


class Follower(NamedTuple):
    """One version of a model. `created_at` tells it from a deleted model that had the same name and number."""

    name: str
    number: int
    created_at: int

    @property
    def ref(self) -> str:
        return f"{self.name}@{self.number}"


@dataclass(frozen=True)
class Consumers:
    models: tuple[Follower, ...]
    teams: tuple[str, ...]

    def __bool__(self) -> bool:
        return bool(self.models or self.teams)


def find_consumers(db: sa.Connection, name: str, kind: Literal["embedding", "table"] = "embedding") -> Consumers:
    """Find every version of a model that follows the name, and every team that has a grant of it and no pin."""
    uses = schema.uses.c
    models = schema.models.c
    grants = schema.grants.c
    follows = sa.exists().where(
        uses.user_kind == "model",
        uses.user_name == models.name,
        uses.user_number == models.number,
        uses.kind == kind,
        uses.name == name,
        uses.follows,
    )
    followers = sa.select(models.name, models.number, models.created_at).where(follows)
    rows = db.execute(followers.order_by(models.name, models.number)).all()
    granted = sa.select(grants.team).filter_by(kind=kind, name=name)
    pinned = sa.select(schema.pins.c.team).filter_by(name=name)
    teams = db.scalars(granted.where(grants.team.not_in(pinned)).order_by(grants.team)).all()
    return Consumers(tuple(Follower(*row) for row in rows), tuple(teams))


def teams_granted_before(db: sa.Connection, name: str, time: int) -> set[str]:
    """Return the teams that have held their grant of an embedding, without a break, since before `time`."""
    log = schema.log.c
    about_name = (log.subject == name) & log.action.in_(("grant", "revoke", "delete"))
    events = db.execute(schema.log.select().where(about_name | (log.action == "remove team")).order_by(log.id)).all()
    since: dict[str, int] = {}
    for event in events:
        if event.action == "remove team":
            since.pop(event.subject, None)
        elif event.detail["kind"] != "embedding":
            continue
        elif event.action == "grant":
            since.setdefault(event.detail["team"], event.at)
        elif event.action == "revoke":
            since.pop(event.detail["team"], None)
        else:
            since.clear()
    return {team for team, granted_at in since.items() if granted_at < time}
