"""Copying current values to Redis, for Feast clients that have no embedbank or no access to the store's files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import pyarrow as pa

from embedbank.aliases import Json
from embedbank.arguments import Between, checked_value
from embedbank.catalog.records import split_ref
from embedbank.embeddings.releases import open_release
from embedbank.errors import InputError, NotFoundError, suggest
from embedbank.feast_registry import database, mirror, redis_store, settings, views
from embedbank.feast_registry.redis_store import Materialized, ViewSnapshot, WriteSettings
from embedbank.joins.views import EmbeddingView, TableView
from embedbank.storage.disk import locked
from embedbank.storage.repository import Repository
from embedbank.tables.keys import cast_keys
from embedbank.tables.revisions import open_table
from embedbank.tables.times import now

_READERS_SETTINGS = {"client", "read_from", "client_az", "sentinel_master", "full_scan_for_deletion"}
_REDIS_SETTINGS = {"type", "redis_type", "connection_string", *WriteSettings._fields, *_READERS_SETTINGS}


def materialize(store: Repository, *refs: str, redis: str | None = None) -> list[Materialized]:
    """Write the current values of tables and embeddings to Feast's Redis online store.

    An embedding changes in one step: readers see all of a version or none of it.

    Args:
        *refs: Names, or versions such as "user@3". The default is every table and embedding.
        redis: Feast's connection string, such as "localhost:6379". The default is the one given last.

    Returns:
        For each Feast view, how many keys were `written`, `kept` because Redis had a newer row, and `removed`.

    Raises:
        InputError: No Redis server was ever given, or the stock configuration asks for what cannot be written.
        NotFoundError: There is no such table or embedding.
    """
    path = settings.stock_path(store)
    online = _redis_settings(path, redis)
    address = online["connection_string"]
    writing = WriteSettings(
        checked_value("key_ttl_seconds", online.get("key_ttl_seconds") or 0, Annotated[int, Between(0, 2**31)]),
        checked_value("skip_dedup", online.get("skip_dedup", False), bool),
    )
    names = sorted(views.heads(store))
    for ref in refs:
        _entry(store, ref, names)
    with turn(store), redis_store.connect(os.path.expandvars(address)) as connection:
        if redis:
            with mirror.turn(store):
                settings.write_stock(store, online)
        entries = (_entry(store, ref, names) for ref in dict.fromkeys(refs or names))
        return [
            redis_store.write(connection, settings.project(store), rows, writing, atomic=entry.kind == "embedding")
            for entry in entries
            for rows in _rows(store, entry)
        ]


@contextmanager
def turn(store: Repository) -> Iterator[None]:
    """Writers of Redis take turns and read the catalog when theirs comes, so none puts older values over newer ones."""
    queue = database.folder(store) / "materializing"
    with mirror.turn(store):
        queue.mkdir(exist_ok=True)
    with locked(queue):
        yield


def online_store(path: Path) -> Json:
    """The settings of the online store in one of Feast's files. Empty if it has none."""
    online = settings.load(path).get("online_store") or {}
    return online if isinstance(online, dict) else {"type": online}


def redis_address(online: Json) -> str | None:
    """The connection string of an online store that is a single Redis server. None for any other."""
    is_single = online.get("type") == "redis" and online.get("redis_type", "redis") == "redis"
    return str(online["connection_string"]) if is_single and online.get("connection_string") else None


def _redis_settings(path: Path, address: str | None) -> Json:
    """The file's settings for Redis, with another address if one is given. Those that cannot be kept are refused."""
    online = online_store(path)
    if address:
        online = (online if online.get("type") == "redis" else {"type": "redis"}) | {"connection_string": address}
    if online.get("redis_type", "redis") != "redis":
        raise InputError(f"{path} asks for {online['redis_type']}, and materialize writes to a single server only.")
    if redis_address(online) is None:
        raise InputError(f"{path} names no Redis server yet. Give one as HOST:PORT, with redis= or --redis.")
    if (version := settings.load(path).get("entity_key_serialization_version", 3)) != 3:
        raise InputError(f"{path} has entity_key_serialization_version: {version}. materialize writes version 3 only.")
    if unknown := online.keys() - _REDIS_SETTINGS:
        name = min(unknown)
        raise InputError(
            f"{path} has a Redis setting {name!r} that materialize does not know.{suggest(name, _REDIS_SETTINGS)}"
        )
    return online


def _entry(store: Repository, ref: str, names: list[str]) -> views.CatalogEntry:
    name, number = split_ref(ref)
    entries = views.entries(store, name)
    if number is not None and entries and entries[name].kind == "table":
        raise InputError(f"Only a table's current revision has a Feast view. Ask for {name!r}.")
    entry = entries.get(views.view_name(name, number))
    if entry is None:
        raise NotFoundError(f"There is no table or embedding {ref!r}.{'' if entries else suggest(name, names)}")
    return entry


def _rows(store: Repository, entry: views.CatalogEntry) -> Iterator[ViewSnapshot]:
    sources: list[tuple[views.ViewLayout, TableView | EmbeddingView]]
    if entry.kind == "table":
        table = open_table(store, entry.name)
        sources = [(view, TableView(table, tuple(key.name for key in view.keys))) for view in views.table_views(table)]
    else:
        view = views.embedding_view(entry)
        sources = [(view, EmbeddingView(open_release(store, view.ref)))]
    for view, source in sources:
        time = now()
        keys = source.keys(time)
        result = source.latest([feature.name for feature in view.features], keys, time)
        columns = {key.name: cast_keys(keys[key.name], key.type) for key in view.keys}
        features = result.features
        times = result.times()
        if not result.found.all():
            alive = pa.array(result.found)
            columns = {name: data.filter(alive) for name, data in columns.items()}
            features = {name: data.filter(alive) for name, data in features.items()}
            times = times[result.found]
        yield ViewSnapshot(view.name, columns, features, times)
