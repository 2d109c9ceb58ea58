"""Backing up and restoring, which are one act: copying a store as it was at one moment into a new folder.

A backup is a store with an embedded catalog, whichever database the original has.
"""

import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import sqlalchemy as sa

from embedbank import feast_registry, progress
from embedbank.catalog import schema
from embedbank.catalog.database import Catalog, parse_url
from embedbank.errors import ConflictError, DamagedError, NotFoundError
from embedbank.feast_registry import database as registry
from embedbank.kernels import in_parallel
from embedbank.lifecycle.contents import Contents, fault_of, held_still, maintaining
from embedbank.storage.disk import flush, locked
from embedbank.storage.repository import SETTINGS, STATE, Repository

PathLike = str | os.PathLike[str]

_DECLARATIONS = ("*.py", "feature_store*.yaml", ".feastignore")


@dataclass(frozen=True)
class Copy:
    path: Path
    files: int
    bytes: int


def backup(store: Repository, path: PathLike, *, link_from: PathLike | None = None) -> Copy:
    """Copy the store into a new folder, while others go on reading and writing. Every file is checked on the way.

    Files that the earlier backup `link_from` holds are shared with it as hard links, so only new ones take room.
    """
    return _copy(store, path, None, None if link_from is None else open_backup(link_from))


def restore(backup: PathLike, path: PathLike, *, catalog: str | None = None) -> Copy:
    """Make a new store from a backup. `catalog` is the URL of an empty PostgreSQL database; the default is SQLite."""
    source = open_backup(backup)
    if catalog is not None:
        _check_empty(Catalog(parse_url(os.path.expandvars(catalog))))
    return _copy(source, path, catalog, None)


def open_backup(path: PathLike) -> Repository:
    if not (Path(path).expanduser() / STATE / "catalog.db").is_file():
        raise NotFoundError(f"{path} is not a backup. Give a folder that `embedbank backup` made.")
    return Repository(path)


def _check_empty(catalog: Catalog) -> None:
    with catalog.read() as db:
        present = [table for table in schema.metadata.sorted_tables if db.dialect.has_table(db, table.name)]
        if any(db.scalar(sa.select(sa.exists().select_from(table))) for table in present if table is not schema.meta):
            raise ConflictError(f"{catalog.engine.url} holds a store already. Restore into an empty database.")


def _copy(store: Repository, path: PathLike, catalog: str | None, earlier: Repository | None) -> Copy:
    """The copy is made under another name and renamed when it is whole."""
    target = Path(path).expanduser().resolve()
    if target.is_relative_to(store.root):
        raise ConflictError(f"{target} is inside the store, where Feast would read it. Choose a folder outside.")
    staging = target.with_name(f".{target.name}.partial")
    with maintaining(target.parent):
        _check_free(target)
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
    return Copy(target, len(copied), sum(copied))


def _check_free(target: Path) -> None:
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise ConflictError(f"{target} is not empty. Choose a new folder.")


def _fill(store: Repository, root: Path, catalog: str | None, earlier: Repository | None) -> list[int]:
    import yaml

    shutil.rmtree(root, ignore_errors=True)  # what a killed run left
    (root / STATE).mkdir(parents=True)
    if catalog is not None:
        (root / SETTINGS).write_text(yaml.safe_dump({"catalog": catalog}))
    copy = Repository(root)
    copy.files.folder.mkdir(exist_ok=True)
    with held_still(store) as (contents, folder), progress.task("Copying"):
        sizes = in_parallel(partial(_copy_file, folder, copy, earlier), contents.files())
    for pattern in _DECLARATIONS:
        for file in store.root.glob(pattern):
            flush(Path(shutil.copy(file, root)))
    _copy_registry(store, copy)
    _copy_catalog(contents, copy)
    for made in (copy.files.folder, copy.state, root):
        flush(made)
    return sizes


def _copy_file(folder: Path, copy: Repository, earlier: Repository | None, name: str) -> int:
    target = copy.files.path(name)
    if earlier is not None and fault_of(earlier.files.path(name)) is None:
        os.link(earlier.files.path(name), target)
        return target.stat().st_size
    with suppress(FileNotFoundError):
        shutil.copyfile(folder / name, target)
    if fault := fault_of(target):
        raise DamagedError(f"The stored file {name} is {fault}, so nothing was copied. Run `embedbank verify`.")
    flush(target)
    return target.stat().st_size


def _copy_catalog(contents: Contents, copy: Repository) -> None:
    with copy.catalog.write() as db:
        for table, rows in contents.rows.items():
            if rows and table is not schema.meta:
                db.execute(table.insert(), [row._asdict() for row in rows])
                if (counter := table.autoincrement_column) is not None and not copy.catalog.embedded:
                    sequence = sa.func.pg_get_serial_sequence(table.name, counter.name)
                    db.execute(sa.select(sa.func.setval(sequence, sa.func.max(counter))))


def _copy_registry(store: Repository, copy: Repository) -> None:
    """Feast's registry is rebuilt from the catalog, but it also holds the objects that users applied."""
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
