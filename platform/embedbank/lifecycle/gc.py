"""Removing what nothing needs: first from the catalog, in one transaction, and only then from the disk."""

import shutil
import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from embedbank import feast_registry
from embedbank.aliases import Duration, Json
from embedbank.arguments import Between
from embedbank.catalog import schema
from embedbank.catalog.records import log_event
from embedbank.lifecycle.inventory import (
    Inventory,
    detach_files,
    needed_files,
    pins_of,
    read_inventory,
    reporting_write_errors,
)
from embedbank.storage.repository import Repository
from embedbank.tables.times import duration, now

Numbered = tuple[str, int]


@dataclass(frozen=True)
class GcResult:
    """What gc removed, or in a dry run would remove. `waiting_bytes` are unused too, but not yet for long enough."""

    revisions: list[str]
    versions: list[str]
    files: int
    freed_bytes: int
    waiting_bytes: int


def gc(
    store: Repository,
    *,
    older_than: Duration = "1h",
    keep_releases: Annotated[int, Between(0)] | None = None,
    dry_run: bool = False,
) -> GcResult:
    """Remove the revisions, versions, files and caches that nothing needs.

    This never removes what a model, a saved training set, a team's pin or a possible rollback needs, nor a version
    newer than the current one.

    Args:
        older_than: How long a thing must have been out of use, so that running reads can finish. 0 removes all.
        keep_releases: How many rollbacks stay possible for each embedding. The default is all.
        dry_run: Only report what would be removed.

    Returns:
        The removed `revisions` and `versions`, the number of `files`, `freed_bytes`, and the `waiting_bytes` that
        are unused but too recent.

    Raises:
        CatalogError: The store cannot be written.
    """
    grace = duration(older_than)
    with store.exclusive(), reporting_write_errors(store.state):
        inventory = read_inventory(store)
        foreign = feast_registry.foreign_files(store)
        cutoff = now() - grace
        garbage = _Garbage(inventory, cutoff, keep_releases)
        paths = garbage.paths(store, foreign)
        freed = _size(paths)
        unused = _size(_Garbage(inventory, now(), keep_releases).paths(store, foreign))
        if not dry_run:
            # What the catalog has never named goes first: a full disk may have no room for the transaction.
            named = needed_files(inventory)
            (store.state / "scratch").mkdir(exist_ok=True)
            _remove(store, [path for path in paths if path.name not in named or path.parent == store.files.cache])
            garbage.remove_from_catalog(store)
            folders = feast_registry.unused_folders(store)
            _remove(store, [*(path for path in folders if not grace or path.stat().st_mtime_ns <= cutoff), *paths])
    return GcResult(
        revisions=_refs(garbage.revisions),
        versions=_refs(garbage.versions),
        files=sum(path.parent == store.files.folder for path in paths),
        freed_bytes=freed,
        waiting_bytes=max(0, unused - freed),
    )


class _Garbage:
    """The revisions, versions and files that the store has not needed at any moment since `cutoff`."""

    def __init__(self, inventory: Inventory, cutoff: int, keep_releases: int | None) -> None:
        self._rows = inventory
        self._cutoff = cutoff
        self._releases = {row.id: row for row in self._rows[schema.releases]}
        current = self._current_releases()
        kept = {one.id: one for release in current for one in self._rollbacks(release, keep_releases)}
        # From these releases, no rollback will be possible any more.
        self.last_releases = [one.id for one in kept.values() if one.previous is not None and one.previous not in kept]
        self.revisions = self._unused_revisions()
        self.versions = self._unused_versions(current, [*kept.values(), *self._pinned_releases()])

    def _logged(self, action: str) -> list[Json]:
        return [row.detail for row in self._rows[schema.log] if row.action == action and row.at > self._cutoff]

    def _pinned(self, kind: str) -> set[Numbered]:
        """Return what models and saved training sets need, including those deleted since the cut-off."""
        released = [pin for deleted in self._logged("delete") for pin in deleted.get("pins", ())]
        pins = [*pins_of(self._rows[schema.uses]), *released]
        return {(name, number) for its_kind, name, number in pins if its_kind == kind}

    def _current_releases(self) -> list[schema.Row]:
        """Return the releases that a name has pointed to since the cut-off."""
        young = [row for row in self._releases.values() if row.created_at > self._cutoff]
        ids = {embedding.release for embedding in self._rows[schema.embeddings]}
        ids |= {row.id for row in young} | {row.previous for row in young}
        ids |= {rollback["undone"] for rollback in self._logged("rollback")}
        return [row for row in self._releases.values() if row.id in ids]

    def _pinned_releases(self) -> list[schema.Row]:
        """Return the releases that have been pinned for a team at some moment since the cut-off."""
        ids = {pin.release for pin in self._rows[schema.pins]} | {pin["release"] for pin in self._logged("unpin")}
        return [row for row in self._releases.values() if row.id in ids]

    def _rollbacks(self, release: schema.Row, limit: int | None) -> list[schema.Row]:
        """Return a release, and up to `limit` releases before it."""
        chain = [release]
        while chain[-1].previous is not None and len(chain) - 1 != limit:
            chain.append(self._releases[chain[-1].previous])
        return chain

    def _unused_revisions(self) -> set[Numbered]:
        revisions = self._rows[schema.revisions]
        superseded = {(row.name, row.number - 1) for row in revisions if row.created_at <= self._cutoff}
        current = {(row.name, row.revision) for row in self._rows[schema.tables]}
        held = {(row.name, row.number) for row in revisions if row.content is not None}
        return (held & superseded) - current - self._pinned("table")

    def _unused_versions(self, current: list[schema.Row], kept: Iterable[schema.Row]) -> set[Numbered]:
        """Find unused versions. A version newer than a current release can still be promoted, so it is in use."""
        newest: dict[str, int] = {}
        for release in current:
            last = max(release.versions)
            newest[release.name] = min(last, newest.get(release.name, last))
        released = {(release.name, number) for release in kept for number in release.versions}
        passed = {
            (row.name, row.number)
            for row in self._rows[schema.versions]
            if row.file is not None and row.created_at <= self._cutoff and row.number < newest.get(row.name, 0)
        }
        return passed - released - self._pinned("embedding")

    def paths(self, store: Repository, foreign: set[str]) -> list[Path]:
        """List the files and caches that nothing will name once the garbage has left the catalog."""
        gone = {schema.revisions: self.revisions, schema.versions: self.versions}
        left = {table: [r for r in self._rows[table] if (r.name, r.number) not in gone[table]] for table in gone}
        released = {file for deleted in self._logged("delete") for file in deleted.get("files", ())}
        needed = needed_files(self._rows | left).keys() | foreign | released
        paths = [*store.files.folder.glob("*"), *store.files.cache.glob("*")]
        return [path for path in paths if path.name not in needed and path.stat().st_mtime_ns <= self._cutoff]

    def remove_from_catalog(self, store: Repository) -> None:
        if not (self.revisions or self.versions or self.last_releases):
            return
        with store.catalog.write() as db:
            for name, number in self.revisions:
                detach_files(db, "table", name=name, number=number)
            for name, number in self.versions:
                detach_files(db, "embedding", name=name, number=number)
                db.execute(schema.uses.delete().filter_by(user_kind="embedding", user_name=name, user_number=number))
            last = schema.releases.c.id.in_(self.last_releases)
            db.execute(schema.releases.update().where(last).values(previous=None))
            log_event(db, "gc", "store", revisions=_refs(self.revisions), versions=_refs(self.versions))


def _refs(rows: set[Numbered]) -> list[str]:
    return [f"{name}@{number}" for name, number in sorted(rows)]


def _size(paths: list[Path]) -> int:
    return sum(file.stat().st_size for path in paths for file in [path, *path.rglob("*")] if file.is_file())


def _remove(store: Repository, paths: Iterable[Path]) -> None:
    """Delete files and folders. A folder is first moved to scratch, so that a crash leaves no half of it in place."""
    for path in paths:
        if path.is_dir():
            shutil.rmtree(path.rename(store.state / "scratch" / uuid.uuid4().hex), ignore_errors=True)
        else:
            path.unlink(missing_ok=True)
