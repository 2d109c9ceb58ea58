"""Keeps Feast's registry, and the folders that its views read, equal to the catalog.

A view is up to date exactly when its message holds the fingerprint of its content and the path of its folder. That one
test finds a new write, a crash, a moved store, and a `feast apply` that raced with a write.
A stamp file records the state after the last update, so that opening an unchanged store does not read the registry.
"""

import json
import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import sqlalchemy as sa

from embedbank.errors import DamagedError, EmbedbankError
from embedbank.feast_registry import database, links, settings, views
from embedbank.feast_registry.replaced_rows import covering_rows
from embedbank.feast_registry.views import CatalogEntry, ViewLayout
from embedbank.storage.disk import locked, writing_to
from embedbank.storage.repository import FEAST_SETTINGS, SETTINGS, Repository
from embedbank.tables.revisions import open_table

_log = logging.getLogger(__name__)


def configure(store: Repository) -> None:
    """Make a new store a Feast repository. A user's own configuration is kept as it is."""
    with writing_to(store.root):
        _update(store)


def repair(store: Repository, *, thorough: bool = False) -> None:
    """Update the registry if it differs from the catalog. `thorough` also links every view's files again."""
    with _warning_on_failure(store):
        stamp = database.read_note(_stamp_file(store))
        current = stamp.get("generation") == store.catalog.generation() and stamp["outside"] == _files_state(store)
        if (thorough or not current) and os.access(store.state, os.W_OK):
            _update(store, thorough=thorough)


def sync(store: Repository) -> None:
    """Update the registry after a write."""
    with _warning_on_failure(store):
        _update(store)


def unused_folders(store: Repository) -> list[Path]:
    """The folders of links that no view reads any more. Call it, and remove them, inside `store.exclusive()`."""
    _update(store)
    with turn(store), database.connect(store) as db:
        protos = b"".join(database.read(db, database.VIEWS, settings.project(store)).values())
        return [folder for folder in sorted(views.views_folder(store).iterdir()) if folder.name.encode() not in protos]


@contextmanager
def turn(store: Repository) -> Iterator[None]:
    """Lock the registry, so that the process that reads the catalog last also writes last."""
    views.views_folder(store).mkdir(parents=True, exist_ok=True)
    with locked(database.folder(store)):
        yield


@contextmanager
def _warning_on_failure(store: Repository) -> Iterator[None]:
    """Log a failure to write the mirror. The catalog is the truth, so the write still stands and the store opens."""
    try:
        yield
    except (OSError, EmbedbankError, sa.exc.DBAPIError) as error:
        cause = getattr(error, "orig", error)
        _log.warning("Feast's view of %s is out of date; the next open or write tries again. %s", store.root, cause)


def _update(store: Repository, *, thorough: bool = False) -> None:
    """Mirror the names that changed since the stamp, or all names if anybody else has changed Feast's files."""
    with turn(store):
        stamp = database.read_note(_stamp_file(store))
        generation = store.catalog.generation()
        heads = views.heads(store)
        if not thorough and stamp.get("outside") == _files_state(store):
            names = {name for name, _ in heads.items() ^ stamp["heads"].items()}
            for name in names:
                _mirror(store, [name], prefix=name)
        else:
            settings.write_files(store)
            names = set(heads)
            try:
                _mirror(store, names, afresh=thorough)
            except sa.exc.DatabaseError as error:
                if not database.is_corrupt(error):
                    raise
                database.sqlite_file(store).replace(database.folder(store) / "registry.damaged")
                _mirror(store, names, afresh=thorough)
        if store.catalog.generation() != generation:  # What was mirrored may be a later state, soon rolled back.
            heads |= dict.fromkeys(names, "unsure")
        stamp = {"generation": generation, "heads": heads, "outside": _files_state(store)}
        _stamp_file(store).write_text(json.dumps(stamp))


def _mirror(store: Repository, names: Iterable[str], *, prefix: str = "", afresh: bool = False) -> None:
    """Write the outdated views of these names, and delete our unneeded views: all of them, or those of `prefix`."""
    project = settings.project(store)
    entries = {view: entry for name in names for view, entry in views.entries(store, name).items()}
    rows: database.RegistryRows = defaultdict(dict)
    current = set()
    damage = None  # One damaged file does not keep the other views from being written.
    with database.connect(store) as db:
        database.ensure_project(db, project)
        held = database.read(db, database.VIEWS, project, prefix)
        for name, entry in entries.items():
            proto = held.get(name, b"")
            try:
                folder = views.views_folder(store) / entry.fingerprint
                if entry.is_release:
                    folder = links.link_release(store, entry, proto, afresh=afresh)
                is_current = entry.fingerprint.encode() in proto and str(folder).encode() in proto
                if is_current and not afresh and os.access(folder, os.F_OK):
                    current.add(name)
                    continue
                for view, own in _prepare(store, entry, folder, afresh=afresh):
                    for table, objects in views.registry_rows(view, entry, str(own)).items():
                        rows[table] |= objects
            except DamagedError as error:
                damage = error
        gone = [
            name
            for name, proto in held.items()
            if name not in entries and name not in rows[database.VIEWS] and name.partition("__by_")[0] not in current
            if prefix in ("", views.subject(name)) and views.is_ours(name, proto)
        ]
        for name in held.keys() & {*gone, *rows[database.VIEWS]}:
            links.start_grace(store, name, held[name])
        if gone or rows[database.VIEWS]:
            with database.transaction(db):
                database.delete(db, database.VIEWS, project, gone)
                database.delete(db, database.SOURCES, project, gone + [f"{name}__files" for name in gone])
                for table, objects in rows.items():
                    database.put(db, table, project, objects)
    if damage:
        raise damage


def _prepare(store: Repository, entry: CatalogEntry, folder: Path, *, afresh: bool) -> list[tuple[ViewLayout, Path]]:
    """Make the folders of an entry's views, and return each view with its folder.

    The views of a table share one, unless it has corrections: each view then has rows of its own to cover them.
    """
    if entry.kind != "table":
        if not entry.is_release and (afresh or not folder.exists()):
            links.link_in_order(store.files, folder, [file for file, _ in entry.versions])
        return [(views.embedding_view(entry), folder)]
    table = open_table(store, f"{entry.name}@{entry.number}")
    folders: dict[Path, ViewLayout] = {}
    placed = []
    for number, view in enumerate(views.table_views(table)):
        own = folder.with_name(f"{folder.name}-{number}") if number and table.has_corrections else folder
        folders.setdefault(own, view)
        placed.append((view, own))
    for own, view in reversed(folders.items()):  # The first comes last, since it stands for all in `_mirror`.
        if afresh or not own.exists():
            covering = covering_rows(table, tuple(key.name for key in view.keys))
            links.link_in_order(store.files, own, [segment.file for segment in table.segments], covering)
    return placed


def _stamp_file(store: Repository) -> Path:
    """The JSON file of the catalog's `generation`, the views' `heads`, and `_files_state` as `outside`."""
    return database.folder(store) / "stamp"


def _files_state(store: Repository) -> str:
    """A text that changes when the store moves, or when any file or registry row made for Feast changes."""
    watched = [store.root / name for name in (SETTINGS, FEAST_SETTINGS, settings.DEFINITIONS)]
    watched += [settings.stock_path(store), views.views_folder(store), database.sqlite_file(store)]
    state: list[object] = [str(store.root)]
    for path in watched:
        with suppress(FileNotFoundError):
            found = path.stat()
            state.append((path.name, found.st_ino, found.st_size, found.st_mtime_ns))
    if not store.catalog.embedded:
        with database.connect(store) as db:
            if db.dialect.has_table(db, database.VIEWS.name):
                # PostgreSQL's xmin is the transaction that wrote a row.
                query = "SELECT count(*), sum(xmin::text::int8) FROM feature_views"
                state.append(tuple(db.exec_driver_sql(query).one()))
    return repr(state)
