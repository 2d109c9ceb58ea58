"""Erasing from Redis, whoever wrote the rows."""

import os
import struct
from collections.abc import Collection, Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from embedbank.feast_registry import redis_store, settings, views, wire_format
from embedbank.lifecycle.materialize import materialize, online_store, redis_address, turn
from embedbank.storage.packing import pack_table, unpack_table
from embedbank.storage.repository import FEAST_SETTINGS, Repository
from embedbank.tables.buffers import flags
from embedbank.tables.erased import ErasedKeys
from embedbank.tables.revisions import open_table

if TYPE_CHECKING:
    from redis.connection import Connection


def erase_from_redis(store: Repository, erased: ErasedKeys, changed: Collection[str]) -> None:
    """Erase from each Redis server that Feast's settings name. `changed` are the tables and embeddings that had keys.

    An erased entity's hash is deleted. Other entities' rows may hold a key as a value, or belong to it, so the views
    that can have such rows are materialized again.
    """
    stock = redis_address(online_store(settings.stock_path(store)))
    addresses = dict.fromkeys(filter(None, [stock, redis_address(online_store(store.root / FEAST_SETTINGS))]))
    project = settings.project(store)
    current = dict(_views(store)) if addresses else {}
    for address in addresses:
        with turn(store), redis_store.connect(os.path.expandvars(address)) as connection:
            _delete_entities(connection, erased, project)
            pattern = redis_store.ledger_key(project, "*")
            prefix, suffix = pattern.split("*")
            ledgers = {key.decode().removeprefix(prefix).removesuffix(suffix) for key in _scan(connection, pattern)}
            for view in ledgers:
                _clean_ledger(connection, project, view, erased, is_current=view in current)
        stale = [view.ref for view in current.values() if view.name in ledgers and _is_stale(view, erased, changed)]
        if stale and address == stock:
            materialize(store, *stale)


def _views(store: Repository) -> Iterator[tuple[str, views.ViewLayout]]:
    for name in views.heads(store):
        for entry in views.entries(store, name).values():
            is_table = entry.kind == "table"
            for view in views.table_views(open_table(store, name)) if is_table else [views.embedding_view(entry)]:
                yield view.name, view


def _is_stale(view: views.ViewLayout, erased: ErasedKeys, changed: Collection[str]) -> bool:
    if erased.columns_in(view.features):
        return True
    return views.subject(view.name) in changed and not erased.columns_in(view.keys)


def _call(connection: "Connection", *command: object) -> Any:
    connection.send_command(*command)
    return connection.read_response()


def _scan(connection: "Connection", pattern: str) -> Iterator[bytes]:
    cursor = None
    while cursor != b"0":
        cursor, keys = _call(connection, "SCAN", cursor or 0, "MATCH", pattern, "COUNT", 10 * redis_store.BATCH)
        yield from keys


def _delete_entities(connection: "Connection", erased: ErasedKeys, project: str) -> None:
    doomed = (key for key in _scan(connection, f"*{project}") if _is_erased(key, project, erased))
    while batch := list(islice(doomed, redis_store.BATCH)):
        _call(connection, "DEL", *batch)


def _clean_ledger(connection: "Connection", project: str, view: str, erased: ErasedKeys, *, is_current: bool) -> None:
    """Take the erased entities out of a view's list of keys. A view that is gone also loses the erased columns."""
    ledger = redis_store.ledger_key(project, view)
    fields = [redis_store.field(view, column) for column in erased.by_column]
    for position, item in enumerate(_call(connection, "LRANGE", ledger, 0, -1)):
        rows = unpack_table(item)
        keys = rows["key"].to_pylist()
        marks = np.array([_is_erased(key, project, erased) for key in keys], bool)
        if marks.any():
            _call(connection, "LSET", ledger, position, pack_table(rows.filter(flags(~marks))))
        if not is_current:
            connection.send_packed_command(connection.pack_commands([("HDEL", key, *fields) for key in keys]))
            for _ in keys:
                connection.read_response()


def _is_erased(key: bytes, project: str, erased: ErasedKeys) -> bool:
    return any(value in erased[name] for name, value in _entity(key, project).items() if name in erased.by_column)


def _entity(key: bytes, project: str) -> dict[str, int | str]:
    """The columns of a Redis key, as `wire_format.entity_keys` writes them. Empty for any other key."""
    words: list[int | str] = []
    at = 4
    try:
        (count,) = struct.unpack_from("<I", key)
        while len(words) < 2 * count:
            kind, size = struct.unpack_from("<II", key, at)
            data = key[at + 8 : at + 8 + size]
            words.append(data.decode() if kind == wire_format.STRING else int.from_bytes(data, "little", signed=True))
            at += 8 + size
    except (struct.error, UnicodeDecodeError):
        return {}
    return dict(zip(map(str, words[:count]), words[count:], strict=True)) if key[at:] == project.encode() else {}
