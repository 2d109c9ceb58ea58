"""Checks all of a store against its checksums, and repairs what can be repaired."""

import os
import shutil
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from embedbank import feast_registry, progress
from embedbank.aliases import PathLike
from embedbank.catalog import schema
from embedbank.embeddings.releases import list_embeddings
from embedbank.errors import DamagedError
from embedbank.kernels import in_parallel
from embedbank.lifecycle.backup import opened_backup
from embedbank.lifecycle.inventory import Inventory, linked_files, needed_files, pins_of
from embedbank.storage.files import Files, file_problem
from embedbank.storage.repository import Repository
from embedbank.tables.revisions import list_tables


@dataclass(frozen=True)
class Verification:
    """The number of `files` checked, the `problems` that remain and the `repairs` made. It is true if `ok`."""

    files: int
    problems: list[str]
    repairs: list[str]

    @property
    def ok(self) -> bool:
        """Whether no problem remains."""
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok


def verify(store: Repository, *, backup: PathLike | None = None) -> Verification:
    """Check the catalog, and every file and cache against its checksum.

    Damaged caches and Feast's view of the store are rebuilt.

    Args:
        backup: A backup from which to replace missing or damaged files.

    Returns:
        A `Verification` with `ok`, the `problems` that remain and what needs each file, and the `repairs` made.

    Raises:
        NotFoundError: `backup` is not a backup.
    """
    with nullcontext() if backup is None else opened_backup(backup) as opened:
        return _verify(store, opened.files if opened else None)


def _verify(store: Repository, spare: Files | None) -> Verification:
    with linked_files(store) as (inventory, folder), progress.task("Verifying"):
        needs = needed_files(inventory)
        faults = in_parallel(file_problem, [folder / name for name in needs])
    problems = [*_database_faults(store), *_dangling(inventory)]
    problems += [
        f"The erasure {row.id} was interrupted, so old files or Redis may still hold its keys. Run it again."
        for row in inventory[schema.erasures]
        if not row.finished
    ]
    repairs = []
    for (name, users), fault in zip(needs.items(), faults, strict=True):
        if fault and spare and file_problem(spare.path(name)) is None:
            with store.writing():
                store.files.put(partial(shutil.copyfile, spare.path(name)), "".join(Path(name).suffixes))
            repairs.append(f"{store.files.path(name)} was {fault}, and is restored from the backup.")
        elif fault:
            more = f" and {len(users) - 5} more" if len(users) > 5 else ""
            problems.append(f"{store.files.path(name)} is {fault}. It is needed by {', '.join(users[-5:])}{more}.")
    caches = sorted(store.files.cache.glob("*/*"))
    are_whole = in_parallel(partial(store.files.cache_is_whole, thorough=True), caches)
    for cache, whole in zip(caches, are_whole, strict=True):
        if not whole and cache.exists():
            shutil.rmtree(cache, ignore_errors=True)
            if cache.exists():
                problems.append(f"The cache {cache} is damaged and cannot be removed.")
            else:
                repairs.append(f"The cache {cache} was damaged, and is built anew.")
    if repairs:
        store.memory_cache.clear()
    if not problems and os.access(store.state, os.W_OK):
        with store.writing():
            _build_caches(store)
            feast_registry.repair(store, thorough=bool(repairs))
    return Verification(len(needs), problems, repairs)


def _database_faults(store: Repository) -> list[str]:
    if not store.catalog.embedded:
        return []
    with store.catalog.read() as db:
        found = db.exec_driver_sql("PRAGMA integrity_check").scalars().all()
    return [f"The catalog is damaged: {line}. Restore the store from a backup." for line in found if line != "ok"]


def _dangling(inventory: Inventory) -> Iterator[str]:
    """Describe each reference to a revision, release or version that the catalog does not hold."""
    held = {("table", row.name, row.number) for row in inventory[schema.revisions] if row.content is not None}
    held |= {("embedding", row.name, row.number) for row in inventory[schema.versions] if row.file is not None}
    wanted = {("table", row.name, row.revision): f"table {row.name}" for row in inventory[schema.tables]}
    releases = {row.id: row for row in inventory[schema.releases]}
    for embedding in inventory[schema.embeddings]:
        at = embedding.release
        while at in releases:
            release = releases.pop(at)
            wanted |= {("embedding", release.name, n): f"release {at} of {release.name}" for n in release.versions}
            at = release.previous
        if at is not None:
            yield f"The catalog lacks release {at} of {embedding.name}."
    for use in inventory[schema.uses]:
        wanted |= dict.fromkeys(pins_of([use]), f"{use.user_kind.replace('_', ' ')} {use.user_name}@{use.user_number}")
    for kind, name, number in sorted(wanted.keys() - held):
        yield f"The catalog lacks {kind} {name}@{number}. It is needed by {wanted[kind, name, number]}."


def _build_caches(store: Repository) -> None:
    """Build the caches of the current tables and releases. Other caches are built on first use."""
    with suppress(DamagedError):
        for table in list_tables(store):
            for segment in table.segments:
                _ = segment.columns, segment.runs(table.definition.sort_key)
        for release in list_embeddings(store):
            _ = [version.contents for version in release.versions]
