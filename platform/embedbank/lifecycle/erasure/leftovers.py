"""Removing what an erasure put out of use: files, caches, Feast's links to them, and the catalog's free pages."""

import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from embedbank import feast_registry
from embedbank.catalog.identity import NUMBERED
from embedbank.embeddings.releases import list_embeddings
from embedbank.errors import EmbedbankError
from embedbank.feast_registry import database
from embedbank.joins.encoders.reading import warm
from embedbank.lifecycle.inventory import needed_files, read_inventory, reporting_write_errors
from embedbank.storage.disk import flush, sweep_temporary_folders
from embedbank.storage.repository import Repository


def keep_text_vectors(store: Repository, changed: set[str]) -> None:
    """Let the `changed` tables' new segments take the vectors of their texts from the old caches, before those go."""
    for version in (version for release in list_embeddings(store) for version in release.versions):
        if any(table.name in changed for table, _ in version.reads):
            with suppress(EmbedbankError):
                warm(version)


def remove_leftovers(store: Repository) -> None:
    """Remove everything that the catalog does not need, however recently it was used. Call it in `store.exclusive()`.

    Nothing here is searched for keys. What is derived is made again on its next use.
    """
    files = store.files
    needed = needed_files(read_inventory(store))
    with reporting_write_errors(store.state):
        _remove(store, [database.folder(store) / "foreign"])  # The notes of the sorted copies of users' own views.
        _remove(store, [path for path in files.folder.glob("*") if path.name not in needed])
        files.cancel_cache_builds()
        _remove(store, [path for path in files.cache.glob("*") if path.name not in needed])
        # The one cache that holds another file's keys: those that a version dropped from the one before.
        _remove(store, {path.parent for path in files.cache.glob("*/*/*.parquet")})
        feast_registry.repair(store, thorough=True)  # A stock client's push may have put a file among the links.
        _remove(store, feast_registry.unused_folders(store))
        for folder in (files.folder, files.cache):
            if folder.exists():
                flush(folder)
    sweep_temporary_folders()
    store.catalog.vacuum(NUMBERED.values())


def _remove(store: Repository, paths: Iterable[Path]) -> None:
    """Each is first moved to scratch, so that a kill leaves no half of a folder in place."""
    with store.files.scratch() as scratch:
        for number, path in enumerate(path for path in paths if path.exists()):
            path.rename(scratch / str(number))
        shutil.rmtree(scratch)  # Unlike the scratch folder's own removal, this does not pass over an error.
