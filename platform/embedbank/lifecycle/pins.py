"""Pinning a release for a team: the server goes on serving it to that team, and gc keeps all its versions."""

from dataclasses import dataclass

import sqlalchemy as sa

from embedbank.catalog import schema
from embedbank.catalog.ownership import owners
from embedbank.catalog.records import log_event, split_ref
from embedbank.embeddings.pins import release_by_number, split_release
from embedbank.embeddings.releases import Release
from embedbank.errors import ConflictError, InputError, NotFoundError
from embedbank.lifecycle.gate import is_another_space
from embedbank.lifecycle.teams import check_team, drop_pins
from embedbank.storage.repository import Repository
from embedbank.tables.times import now


@dataclass(frozen=True)
class Pin:
    """The `release` of the embedding `name` that a `team` is served, with its `space` and its `versions`."""

    name: str
    team: str
    release: int | None
    space: int
    versions: tuple[int, ...]


def pin(store: Repository, ref: str, team: str, *, force: bool = False) -> Pin:
    """Keep serving a team one release of an embedding, whatever is promoted later.

    `gc` keeps every version of that release, and `delete` refuses the embedding. The gate no longer holds a promotion
    back for this team. A team has one pin for each embedding, so pinning again moves it.

    Args:
        ref: An embedding's name for its current release, or "user@r12" for the release that a reply named.
        team: A team that owns the embedding or was granted it.
        force: Move a pin to the current release even if that is of another space.

    Returns:
        The pin, with its `release`, `space` and `versions`.

    Raises:
        NotFoundError: There is no such team, embedding or release, or `gc` has removed the release.
        ConflictError: The team may not read the embedding, or would get vectors of another space.
        InputError: `ref` names a single version.
    """
    name, number = split_release(ref)
    if split_ref(name)[1] is not None:
        raise InputError(
            f"A pin keeps a release with all its versions, and {ref!r} is one version. Give the name alone for the "
            "current release, or the `release` of a reply, as in 'user@r12'."
        )
    with store.writing(), store.catalog.write() as db:
        check_team(db, team)
        release = release_by_number(store, db, name, number)
        granted = db.execute(schema.grants.select().filter_by(kind="embedding", name=name, team=team)).first()
        if not granted and owners(db).get(("embedding", name)) != team:
            raise ConflictError(f"The team {team!r} may not read {name!r}. First run `embedbank grant {name} {team}`.")
        if number is None and not force:
            _check_space_stays(store, db, team, release)
        drop_pins(db, team=team, name=name)
        db.execute(schema.pins.insert().values(team=team, name=name, release=release.id, created_at=now()))
        log_event(db, "pin", name, team=team, release=release.id)
    return Pin(name, team, release.id, release.space, release.numbers)


def unpin(store: Repository, name: str, team: str, *, force: bool = False) -> None:
    """Serve a team the current release of an embedding again.

    Args:
        name: The embedding's name.
        team: The team's name.
        force: Go ahead even if the current release is of another space than the pinned one.

    Raises:
        NotFoundError: There is no such team, embedding or pin.
        ConflictError: The team would get vectors of another space.
    """
    with store.writing(), store.catalog.write() as db:
        check_team(db, team)
        current = release_by_number(store, db, name, None)
        if not force:
            _check_space_stays(store, db, team, current)
        if not drop_pins(db, team=team, name=name):
            raise NotFoundError(f"The team {team!r} has no pin of {name!r}. `embedbank team list` shows the pins.")


def _check_space_stays(store: Repository, db: sa.Connection, team: str, current: Release) -> None:
    """The gate let `current` pass without regard to a pinned team, so its check of the space is made up for here."""
    number = db.scalar(sa.select(schema.pins.c.release).filter_by(team=team, name=current.name))
    if number not in (None, current.id) and is_another_space(
        release_by_number(store, db, current.name, number), current
    ):
        raise ConflictError(
            f"{current.name!r} has moved to another space since release {number}, which the team {team!r} reads. "
            "What the team fitted on those vectors would break. Once it is ready, give force=True (--force)."
        )
