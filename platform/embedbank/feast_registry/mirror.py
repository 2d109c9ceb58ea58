"""Keeps Feast's registry, and the folders that its views read, equal to the catalog.

A view's folder is named after its content, so a view is up to date exactly when its message holds that folder's
path. That one test finds a new write, a crash, a moved store, and a `feast apply` that raced with a write.
"""

import logging
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import sqlalchemy as sa

from embedbank.errors import DamagedError, EmbedbankError
from embedbank.feast_registry import database, settings, views
from embedbank.feast_registry.views import Entry, View
from embedbank.storage.disk import locked, writing_to
from embedbank.storage.repository import FEAST_SETTINGS, SETTINGS, Repository
from embedbank.tables.revisions import open_table

_log = logging.getLogger(__name__)


def configure(store: Repository) -> None:
    """Make a new store a Feast repository. A user's own configuration is kept as it is."""
    with writing_to(store.root):
        _update(store)


def repair(store: Repository, *, thorough: bool = False) -> None:
    """Put right whatever differs from the catalog. `thorough` also links every view's files afresh."""
    with suppress(OSError):
        if not thorough and _stamp_file(store).read_text("utf-8") == _stamp(store, store.catalog.generation()):
            return
    if os.access(store.state, os.W_OK):
        with _forgiving(store):
            _update(store, thorough=thorough)


def sync(store: Repository) -> None:
    """Show Feast what has been committed."""
    with _forgiving(store):
        _update(store)


def unused_folders(store: Repository) -> list[Path]:
    """The folders of links that no view reads any more. Call it, and remove them, inside `store.exclusive()`."""
    with turn(store):
        _mirror(store)
        with database.connect(store) as db:
            protos = b"".join(database.read(db, database.VIEWS, settings.project(store)).values())
        current = {entry.folder for entry in views.entries(store).values()}
        folders = sorted(views.views_folder(store).iterdir())
        return [folder for folder in folders if folder.name not in current and folder.name.encode() not in protos]


@contextmanager
def turn(store: Repository) -> Iterator[None]:
    """Have the registry to oneself. Whoever reads the catalog last also writes last."""
    views.views_folder(store).mkdir(parents=True, exist_ok=True)
    with locked(database.folder(store)):
        yield


@contextmanager
def _forgiving(store: Repository) -> Iterator[None]:
    """The catalog is the truth: a committed write stands, and a store opens, though its mirror cannot be written."""
    try:
        yield
    except (OSError, EmbedbankError, sa.exc.DBAPIError) as error:
        cause = getattr(error, "orig", error)
        _log.warning("Feast's view of %s is out of date; the next open or write tries again. %s", store.root, cause)


def _update(store: Repository, *, thorough: bool = False) -> None:
    with turn(store):
        generation = store.catalog.generation()
        settings.write_files(store)
        try:
            _mirror(store, thorough=thorough)
        except sa.exc.DatabaseError as error:
            if not database.is_corrupt(error):
                raise
            database.sqlite_file(store).replace(database.folder(store) / "registry.damaged")
            _mirror(store, thorough=thorough)
        _stamp_file(store).write_text(_stamp(store, generation), "utf-8")


def _mirror(store: Repository, *, thorough: bool = False) -> None:
    project, parent = settings.project(store), views.views_folder(store)
    entries, folders = views.entries(store), set(os.listdir(parent))  # noqa: PTH208
    rows: dict[database.Kind, dict[str, bytes]] = defaultdict(dict)
    current, damage = set(), None
    with database.connect(store) as db:
        database.ensure_project(db, project)
        held = database.read(db, database.VIEWS, project)
        for name, entry in entries.items():
            path = f"{parent}/{entry.folder}".encode()
            if not thorough and entry.folder in folders and path in held.get(name, b""):
                current.add(name)
                continue
            try:
                for view in _prepare(store, entry, afresh=thorough):
                    for kind, objects in views.objects(view, entry, parent / entry.folder).items():
                        rows[kind] |= objects
            except DamagedError as error:
                damage = error
        gone = [
            name
            for name, proto in held.items()
            if name not in entries and name not in rows[database.VIEWS] and views.is_ours(name, proto)
            if name.partition("__by_")[0] not in current
        ]
        if gone or rows[database.VIEWS]:
            with database.transaction(db):
                database.delete(db, database.VIEWS, project, gone)
                database.delete(db, database.SOURCES, project, gone + [f"{name}__files" for name in gone])
                for kind, objects in rows.items():
                    database.put(db, kind, project, objects)
    if damage:
        raise damage


def _prepare(store: Repository, entry: Entry, *, afresh: bool) -> list[View]:
    """Give an entry its folder of hard links, and describe its views.

    Even a lone file gets a folder, because a stock client's offline push would rewrite a file in place.
    """
    if entry.kind == "table":
        table = open_table(store, f"{entry.name}@{entry.number}")
        files, described = [segment.file for segment in table.segments], views.table_views(table)
    else:
        files, described = list(entry.files), [views.embedding_view(entry)]
    folder = views.views_folder(store) / entry.folder
    if afresh or not folder.exists():
        with store.files.scratch() as scratch:
            (links := scratch / "links").mkdir()
            for position, file in enumerate(files):
                source = store.files.path(file)
                os.link(source if source.exists() else store.files.checked(file), links / f"{position:05}.parquet")
            with suppress(FileNotFoundError):
                folder.rename(scratch / "old")
            links.rename(folder)
    return described


def _stamp_file(store: Repository) -> Path:
    return database.folder(store) / "stamp"


def _stamp(store: Repository, generation: int) -> str:
    """Changes if the catalog, the store's place, or anything made for Feast does."""
    watched = [store.root / name for name in (SETTINGS, FEAST_SETTINGS, settings.DEFINITIONS)]
    watched += [settings.stock_path(store), views.views_folder(store), database.sqlite_file(store)]
    state: list[object] = [str(store.root), generation]
    for path in watched:
        with suppress(FileNotFoundError):
            found = path.stat()
            state.append((path.name, found.st_ino, found.st_size, found.st_mtime_ns))
    if not store.catalog.embedded:
        with database.connect(store) as db:
            if db.dialect.has_table(db, database.VIEWS.table):
                # PostgreSQL's xmin is the transaction that wrote a row.
                state.append(
                    tuple(db.exec_driver_sql("SELECT count(*), sum(xmin::text::int8) FROM feature_views").one())
                )
    return repr(state)
