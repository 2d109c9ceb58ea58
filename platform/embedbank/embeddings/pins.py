"""Reading an embedding at an earlier release: the one that "user@r12" names, or the one that is pinned for a team."""

import re

import sqlalchemy as sa

from embedbank.catalog import schema
from embedbank.embeddings.releases import Release, head, load_release
from embedbank.errors import NotFoundError
from embedbank.storage.repository import Repository


class NoSuchRelease(NotFoundError):
    """An embedding lacks a release. The message names nothing else, so a server may pass it on."""


def split_release(ref: str) -> tuple[str, int | None]:
    """Take the number of a release off a reference.

    >>> split_release("user@r12"), split_release("user@3")
    (('user', 12), ('user@3', None))
    """
    match = re.fullmatch(r"([^@:]+)@r([0-9]{1,9})", ref)
    return (match[1], int(match[2])) if match else (ref, None)


def release_by_number(store: Repository, db: sa.Connection, name: str, number: int | None) -> Release:
    """Load one of an embedding's releases with all its versions. None stands for the current release."""
    current = head(db, name)
    if number is None:
        return load_release(store, db, current)
    versions = db.scalar(sa.select(schema.releases.c.versions).filter_by(name=name, id=number))
    if versions is None:
        raise NoSuchRelease(f"{name!r} has no release {number}. Its current release is {current.release}.")
    try:
        return load_release(store, db, current, versions, id=number)
    except NotFoundError as error:
        raise NoSuchRelease(
            f"Release {number} of {name!r} was removed by gc. The current release is {current.release}, and "
            f"`embedbank pin {name} TEAM` would keep that one."
        ) from error


def open_release_by_number(store: Repository, name: str, number: int | None) -> Release:
    """Like `release_by_number`, outside a transaction."""
    with store.catalog.read() as db:
        return release_by_number(store, db, name, number)
