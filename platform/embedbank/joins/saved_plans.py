"""A plan as JSON, the form that models, training sets and the transformer keep. This is a stored format."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import TypedDict

from embedbank.aliases import Json
from embedbank.embeddings.releases import Release, head, load_release
from embedbank.errors import InputError, NotFoundError
from embedbank.joins.features import KINDS
from embedbank.joins.resolved import CalendarJoin, ColumnsJoin, HistoryJoin, Join, PoolJoin, VectorsJoin, WindowJoin
from embedbank.storage.repository import Repository
from embedbank.tables.derived import check_up_to_date
from embedbank.tables.revisions import Table, open_table

_JOINS = {join.kind: join for join in (ColumnsJoin, VectorsJoin, WindowJoin, HistoryJoin, PoolJoin, CalendarJoin)}


class SavedPlan(TypedDict):
    """Each feature has its `kind` and its options. A table or embedding is a position in one of the first two lists."""

    tables: list[Json]
    embeddings: list[Json]
    features: list[Json]


def save_joins(joins: Sequence[Join], tables: list[Table], releases: list[Release]) -> SavedPlan:
    def save_join(join: Join) -> Json:
        options = {option.name: save_option(getattr(join, option.name)) for option in fields(KINDS[join.kind])}
        return {"kind": join.kind} | options

    def save_option(value: object) -> object:
        if isinstance(value, Table | Release):
            return tables.index(value) if isinstance(value, Table) else releases.index(value)
        if isinstance(value, Join):
            return save_join(value)
        return list(value) if isinstance(value, tuple) else value

    for release in releases:
        if not release.is_stored:
            raise InputError(
                f"Embedding {release.name!r} is held in memory only. Publish it before saving what uses it."
            )
    return {
        "tables": [_save_table(table) for table in tables],
        "embeddings": [_save_release(release, tables) for release in releases],
        "features": [save_join(join) for join in joins],
    }


def load_joins(store: Repository, saved: SavedPlan, *, current_tables: bool) -> list[Join]:
    tables = [_load_table(store, entry, current=current_tables) for entry in saved["tables"]]
    releases = [_load_release(store, entry, tables) for entry in saved["embeddings"]]

    def load_join(entry: Json) -> Join:
        options: Json = {name: tuple(value) if isinstance(value, list) else value for name, value in entry.items()}
        kind = _JOINS[options.pop("kind")]
        if "table" in entry:
            options["table"] = tables[entry["table"]]
        if "embedding" in entry:
            source = entry["embedding"]
            options["embedding"] = load_join(source) if isinstance(source, dict) else releases[source]
        if kind is WindowJoin:
            options["cache"] = store.memory_cache
        return kind(**options)

    return [load_join(entry) for entry in saved["features"]]


def _save_table(table: Table) -> Json:
    """A view declared to Feast has no revision in the catalog, so the plan keeps its content."""
    content = None if table.revision else table.to_json()
    return {"name": table.name, "revision": table.revision, "digest": table.digest, "content": content}


def _load_table(store: Repository, entry: Json, *, current: bool) -> Table:
    name = entry["name"]
    if not current and entry["content"]:
        return Table.from_json(store, name, 0, entry["content"], entry["digest"])
    table = open_table(store, name if current else f"{name}@{entry['revision']}")
    if table.revision and not entry["revision"]:
        raise NotFoundError(f"The Feast view {name!r} is gone, and another table has its name. Fit the model again.")
    if current:
        check_up_to_date(store, table)
    return table


def _save_release(release: Release, tables: list[Table]) -> Json:
    """An encoder's entry also has the positions of the tables that it reads."""
    entry = {"name": release.name, "release": release.id, "versions": list(release.numbers), "pinned": release.pinned}
    return entry | ({"tables": [tables.index(table) for table, _ in release.reads]} if release.reads else {})


def _load_release(store: Repository, entry: Json, tables: list[Table]) -> Release:
    with store.catalog.read() as db:
        row = head(db, entry["name"])
        release = load_release(store, db, row, entry["versions"], id=entry["release"], pinned=entry["pinned"])
    read = {tables[position].name: tables[position] for position in entry.get("tables", ())}
    return replace(release, versions=tuple(replace(version, tables=read) for version in release.versions))
