"""Backup and restore. Both copy a store, as it was at one moment, into a new folder.

A backup is a store with a SQLite catalog, whichever database the original has.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import sqlalchemy as sa

from embedbank import feast_registry, progress
from embedbank.aliases import PathLike
from embedbank.catalog import schema
from embedbank.catalog.database import Catalog
from embedbank.catalog.urls import parse_url, printable
from embedbank.errors import ConflictError, DamagedError, InputError, NotFoundError
from embedbank.feast_registry import database as registry
from embedbank.kernels import in_parallel
from embedbank.lifecycle.inventory import Inventory, linked_files, needed_files, reporting_write_errors
from embedbank.storage import objects
from embedbank.storage.disk import TemporaryFolder, flush, locked
from embedbank.storage.files import file_problem
from embedbank.storage.repository import STATE, Repository, mark_as_store
from embedbank.tables.reading.sources import exists

_DECLARATIONS = ("*.py", "feature_store*.yaml", ".feastignore")
_CATALOG = f"{STATE}/catalog.db"


@dataclass(frozen=True)
class StoreCopy:
    """The `path` of a backup or restored store, and how many stored `files` and `bytes` it holds."""

    path: Path | str
    files: int
    bytes: int


def backup(store: Repository, path: PathLike, *, link_from: PathLike | None = None) -> StoreCopy:
    """Copy the store into a new folder, while others go on reading and writing. Every file is checked on the way.

    Args:
        path: A new or empty folder outside the store, or its s3:// or gs:// URL.
        link_from: An earlier backup on the same disk. Its files are shared as hard links, so only new ones take room.

    Returns:
        The backup's `path`, and its number of `files` and `bytes`.

    Raises:
        ConflictError: The folder is not empty, or is inside the store.
        DamagedError: A stored file is missing or damaged. Nothing is copied then.
    """
    target = objects.as_location(path)
    if link_from is not None and (isinstance(target, str) or objects.is_object_url(link_from)):
        raise InputError("link_from shares files on one disk, so it does not work with object storage. Leave it out.")
    if isinstance(target, str):
        return _upload(store, target)
    with nullcontext() if link_from is None else opened_backup(link_from) as earlier:
        return _copy(store, target, None, earlier)


def restore(backup: PathLike, path: PathLike, *, catalog: str | None = None) -> StoreCopy:
    """Make a new store from a backup. `catalog` is the URL of an empty PostgreSQL database; the default is SQLite."""
    with opened_backup(backup) as source:
        if catalog is not None:
            _check_empty(Catalog(parse_url(catalog)))
        return _copy(source, path, catalog, None)


@contextmanager
def opened_backup(path: PathLike) -> Iterator[Repository]:
    """Yield a backup. One in object storage is downloaded to a temporary folder, for as long as the block lasts."""
    location = objects.as_location(path)
    if not exists(f"{location}/{_CATALOG}"):
        raise NotFoundError(
            f"{location} is not a backup, or not a whole one. Give a folder that `embedbank backup` made."
        )
    if isinstance(location, Path):
        yield Repository(location)
        return
    names = [name for name in objects.files_under(location) if ".." not in name.split("/")]
    with TemporaryFolder() as folder:
        objects.concurrently(lambda name: objects.download(f"{location}/{name}", Path(f"{folder}/{name}")), names)
        yield Repository(folder)


def _upload(store: Repository, url: str) -> StoreCopy:
    """Back up to a temporary folder, and upload that. The catalog goes last, and without it a folder is no backup."""
    if objects.info(url).is_file or objects.files_under(url):
        raise ConflictError(f"{url} is not empty. Choose a new folder.")
    with TemporaryFolder() as folder:
        root = Path(folder, "backup")
        copy = _copy(store, root, None, None)
        names = {str(file.relative_to(root)) for file in root.rglob("*") if file.is_file()}
        try:
            objects.concurrently(lambda name: objects.upload(root / name, f"{url}/{name}"), names - {_CATALOG})
            objects.upload(root / _CATALOG, f"{url}/{_CATALOG}")
        except BaseException:
            with suppress(InputError):  # The server may be gone.
                objects.concurrently(objects.delete, [f"{url}/{name}" for name in names & {*objects.files_under(url)}])
            raise
    return replace(copy, path=url)


def _check_empty(catalog: Catalog) -> None:
    with catalog.read() as db:
        present = [table for table in schema.metadata.sorted_tables if db.dialect.has_table(db, table.name)]
        if any(db.scalar(sa.select(sa.exists().select_from(table))) for table in present if table is not schema.meta):
            raise ConflictError(
                f"{printable(catalog.engine.url)} holds a store already. Restore into an empty database."
            )


def _copy(store: Repository, path: PathLike, catalog: str | None, earlier: Repository | None) -> StoreCopy:
    """Copy a store under a temporary name, and rename the copy when it is complete."""
    target = Path(path).expanduser().resolve()
    if target.is_relative_to(store.root):
        raise ConflictError(f"{target} is inside the store, where Feast would read it. Choose a folder outside.")
    staging = target.with_name(f".{target.name}.partial")
    with reporting_write_errors(target.parent):
        if target.exists() and (not target.is_dir() or any(target.iterdir())):
            raise ConflictError(f"{target} is not empty. Choose a new folder.")
        staging.mkdir(parents=True, exist_ok=True)
        with locked(staging, wait=False) as ours:
            if not ours:
                raise ConflictError(f"Another backup or restore is writing {target}.")
            try:
                copied = _fill(store, staging / "store", catalog, earlier)
                (staging / "store").rename(target)
                flush(target.parent)
            finally:
                shutil.rmtree(staging, ignore_errors=True)
    feast_registry.repair(Repository(target))
    return StoreCopy(target, len(copied), sum(copied))


def _fill(store: Repository, root: Path, catalog: str | None, earlier: Repository | None) -> list[int]:
    """Copy the files, Feast's settings and registry, and the catalog into `root`. Return the size of each file."""
    shutil.rmtree(root, ignore_errors=True)  # A killed run may have left it.
    mark_as_store(root, catalog)
    copy = Repository(root)
    copy.files.folder.mkdir(exist_ok=True)
    with linked_files(store) as (inventory, folder), progress.task("Copying"):
        sizes = in_parallel(partial(_copy_file, folder, copy, earlier), needed_files(inventory))
    for pattern in _DECLARATIONS:
        for file in store.root.glob(pattern):
            flush(Path(shutil.copy(file, root)))
    _copy_registry(store, copy)
    _copy_catalog(inventory, copy)
    for made in (copy.files.folder, copy.state, root):
        flush(made)
    return sizes


def _copy_file(folder: Path, copy: Repository, earlier: Repository | None, name: str) -> int:
    target = copy.files.path(name)
    if earlier is not None and file_problem(earlier.files.path(name)) is None:
        os.link(earlier.files.path(name), target)
        return target.stat().st_size
    with suppress(FileNotFoundError):
        shutil.copyfile(folder / name, target)
    problem = file_problem(target)
    if problem:
        raise DamagedError(f"The stored file {name} is {problem}, so nothing was copied. Run `embedbank verify`.")
    flush(target)
    return target.stat().st_size


def _copy_catalog(inventory: Inventory, copy: Repository) -> None:
    with copy.catalog.write() as db:
        for table, rows in inventory.items():
            if rows and table is not schema.meta:
                db.execute(table.insert(), [row._asdict() for row in rows])
                counter = table.autoincrement_column
                if counter is not None and not copy.catalog.embedded:
                    sequence = sa.func.pg_get_serial_sequence(table.name, counter.name)
                    db.execute(sa.select(sa.func.setval(sequence, sa.func.max(counter))))


def _copy_registry(store: Repository, copy: Repository) -> None:
    """Copy Feast's registry. It could be rebuilt from the catalog, but for the objects that users applied."""
    if not registry.folder(store).exists():
        return
    with registry.connect(store) as db:
        tables = [table for table in registry.schema().sorted_tables if db.dialect.has_table(db, table.name)]
        rows = {table: [row._asdict() for row in db.execute(sa.select(table))] for table in tables}
    registry.folder(copy).mkdir()
    with registry.connect(copy) as db, registry.transaction(db):
        registry.schema().create_all(db)
        for table in tables:
            db.execute(table.delete())
            if rows[table]:
                db.execute(table.insert(), rows[table])
