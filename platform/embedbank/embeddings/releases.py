"""A release: the versions of one space, in order of `as_of`. An embedding's name points to one."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import sqlalchemy as sa

from embedbank.aliases import Int32s, Int64s
from embedbank.catalog import schema
from embedbank.catalog.records import not_found, split_ref
from embedbank.embeddings.encoder_tables import open_tables
from embedbank.embeddings.versions import Version
from embedbank.errors import NotFoundError
from embedbank.notebook import Listing
from embedbank.storage.repository import Repository
from embedbank.tables.revisions import Table
from embedbank.tables.times import format_instant

Row = sa.Row[Any]


@dataclass(frozen=True, eq=False, repr=False)
class Release:
    """The versions that an embedding serves. They share one space, and each time gets the newest that it may see.

    Attributes:
        name: The embedding's name.
        key: The ID column that joins match on.
        versions: The versions, in order of `as_of`.
        id: The release's number in the catalog, or None if the catalog does not hold this list of versions.
        pinned: Whether this is a single version that was asked for by number, as in "user@3".
    """

    name: str
    key: str
    versions: Sequence[Version]
    id: int | None = None
    pinned: bool = False

    def __repr__(self) -> str:
        versions = f"{len(self.versions)} versions up to {self.newest.ref}" if self.versions[1:] else self.newest.ref
        return f"<Release {self.name}: {versions}, by {self.key}, {self.dim} dimensions>"

    @property
    def newest(self) -> Version:
        """The version with the latest `as_of`."""
        return self.versions[-1]

    @property
    def dim(self) -> int:
        """The length of each vector."""
        return self.newest.dim

    @property
    def space(self) -> int:
        """The number of the first version of the space, or 0 for a new space that is not stored yet."""
        return self.newest.space

    @property
    def numbers(self) -> tuple[int, ...]:
        """The numbers of the versions."""
        return tuple(version.number for version in self.versions)

    @property
    def is_stored(self) -> bool:
        """Whether every version is in the store, and none is a draft."""
        return all(self.numbers)

    @property
    def reads(self) -> list[tuple[Table, tuple[str, ...]]]:
        """The tables that its encoders read, each with its columns. Stored vectors read none."""
        return list(dict.fromkeys(read for version in self.versions for read in version.reads))

    @cached_property
    def _as_of(self) -> list[int]:
        return [version.as_of_ns for version in self.versions]

    def visible(self, times: Int64s) -> Int32s:
        """Find the version that each of many times may see.

        Args:
            times: Nanoseconds since 1970.

        Returns:
            Positions in `versions`, with -1 for a time before the first version.
        """
        return np.subtract(np.array(self._as_of).searchsorted(times, side="right"), 1, dtype=np.int32)

    def at(self, time: int) -> Version | None:
        """Find the version that one time may see.

        Args:
            time: Nanoseconds since 1970.

        Returns:
            The newest version whose `as_of` is not later, or None.
        """
        count = bisect_right(self._as_of, time)
        return self.versions[count - 1] if count else None


def _version_from_row(store: Repository, row: Row, tables: Mapping[str, Table], *, promoted: bool) -> Version:
    if row.file is None:
        raise NotFoundError(f"Version {row.name}@{row.number} was removed by gc. Ask for {row.name!r} instead.")
    return Version(
        name=row.name,
        number=row.number,
        space=row.space,
        as_of_ns=row.as_of,
        rows=row.rows,
        fallback=np.array(row.fallback, np.float32),
        info=row.info,
        promoted=promoted,
        file=row.file,
        files=store.files,
        attachments=row.attachments,
        tables=tables,
    )


_HEADS = sa.select(schema.embeddings, schema.releases.c.versions, schema.releases.c.previous).join(
    schema.releases, schema.releases.c.id == schema.embeddings.c.release
)


def find_head(db: sa.Connection, name: str) -> Row | None:
    """Return an embedding's catalog row, with the `versions` and `previous` of its current release."""
    return db.execute(_HEADS.where(schema.embeddings.c.name == name)).first()


def head(db: sa.Connection, name: str) -> Row:
    """Like `find_head`, but raise `NotFoundError` if there is no such embedding."""
    row = find_head(db, name)
    if row is None:
        raise not_found(db, schema.embeddings, "embedding", name)
    return row


def load_release(
    store: Repository,
    db: sa.Connection,
    current: Row,
    numbers: Sequence[int] | None = None,
    *,
    id: int | None = None,
    pinned: bool = False,
) -> Release:
    """Load some versions of the embedding whose `head` row is `current`. By default, load its current release."""
    if numbers is None:
        return load_release(store, db, current, current.versions, id=current.release)
    columns = schema.versions.c
    found = db.execute(sa.select(schema.versions).where(columns.name == current.name, columns.number.in_(numbers)))
    rows = {row.number: row for row in found}
    absent = set(numbers) - rows.keys()
    if absent:
        raise not_found(db, schema.versions, "version", current.name, min(absent))
    tables = open_tables(store, db, (row.info for row in rows.values()))
    versions = tuple(
        _version_from_row(store, rows[number], tables, promoted=number in current.versions) for number in numbers
    )
    return Release(current.name, current.key, versions, id, pinned)


def open_release(store: Repository, ref: str) -> Release:
    """Open an embedding's current release (`"user"`), or one version of it, pinned (`"user@3"`)."""
    name, number = split_ref(ref)
    with store.catalog.read() as db:
        return load_release(store, db, head(db, name), None if number is None else [number], pinned=number is not None)


def list_versions(store: Repository, name: str) -> list[Version]:
    """List the versions of an embedding, promoted or not.

    Args:
        name: The embedding's name.

    Returns:
        The versions by number, without those that `gc` removed.

    Raises:
        NotFoundError: There is no such embedding.
    """
    columns = schema.versions.c
    kept = sa.select(columns.number).where(columns.name == name, columns.file.is_not(None)).order_by(columns.number)
    with store.catalog.read() as db:
        return Listing(load_release(store, db, head(db, name), db.scalars(kept).all()).versions, version_summary)


def list_embeddings(store: Repository) -> list[Release]:
    """List the embeddings.

    Returns:
        The current release of each, by name.
    """
    with store.catalog.read() as db:
        releases = [load_release(store, db, row) for row in db.execute(_HEADS.order_by(schema.embeddings.c.name)).all()]
    return Listing(releases, lambda release: {"key": release.key} | version_summary(release.newest))


def as_of_text(version: Version) -> str | None:
    return None if version.as_of is None else format_instant(version.as_of_ns)


def version_summary(version: Version) -> dict[str, object]:
    """Describe a version in one row, for a notebook or the command line."""
    about = {"ref": version.ref, "name": version.name, "version": version.number, "as_of": as_of_text(version)}
    return about | {"count": version.rows, "dim": version.dim, "promoted": version.promoted}
