"""The feature views that the catalog calls for, and the Feast objects that describe them."""

from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa
import sqlalchemy as sa
import xxhash

from embedbank.catalog import schema
from embedbank.embeddings.releases import find_head
from embedbank.feast_registry import database, values
from embedbank.feast_registry.messages import FILE_SOURCE, PUSH_SOURCE, message, pairs, time_of
from embedbank.storage.repository import Repository
from embedbank.tables.revisions import Table
from embedbank.tables.times import TIMESTAMP

KIND_TAG, REF_TAG, MARK_TAG = "embedbank", "embedbank_ref", "embedbank_mark"


@dataclass(frozen=True)
class Entry:
    """A table, a current release or a version. `folder` changes whenever anything that Feast sees of it does."""

    kind: Literal["table", "embedding"]
    name: str
    number: int | None
    folder: str
    owner: str
    description: str
    files: tuple[str, ...] = ()
    key: str = ""
    key_type: str = ""
    dim: int = 0
    successions: tuple[tuple[str, str], ...] = ()
    """The files of each version of a release and of the one after it."""


@dataclass(frozen=True)
class View:
    """One feature view. `keys` and `features` are named as Feast names them, after `renamed`."""

    name: str
    ref: str
    keys: list[pa.Field]
    features: list[pa.Field]
    time: str
    known: str = ""
    ttl: int = 0
    renamed: dict[str, str] = field(default_factory=dict)


def views_folder(store: Repository) -> Path:
    return database.folder(store) / "views"


def mark(view: str) -> str:
    """A tag's value that tells our view from a user's view with copied tags, without parsing either."""
    return xxhash.xxh3_64_hexdigest(view.encode())


def is_ours(view: str, proto: bytes) -> bool:
    return mark(view).encode() in proto


def subject(view: str) -> str:
    """The table or embedding that one of our views shows. Their own names never hold two underscores."""
    return view.partition("__")[0]


def view_name(name: str, number: int | None) -> str:
    return name if number is None else f"{name}__v{number}"


_HEADS = """
    SELECT name, revision, 0, created_at, owner, description FROM tables
    JOIN revisions USING (name) WHERE number = revision
    UNION ALL
    SELECT name, release, newest, kept, owner, description FROM embeddings
    JOIN (SELECT name, max(number) AS newest, count(file) AS kept FROM versions GROUP BY name) AS counted USING (name)
"""
_TABLE = sa.select(schema.tables, schema.revisions.c.digest).join(
    schema.revisions,
    (schema.revisions.c.name == schema.tables.c.name) & (schema.revisions.c.number == schema.tables.c.revision),
)
_VERSIONS = sa.select(*schema.versions.c["number", "file", "key_type", "dim"]).where(schema.versions.c.file != "")


def heads(store: Repository) -> dict[str, str]:
    """For each table and embedding, a text that changes whenever one of its views does."""
    with store.catalog.read() as db:
        return {name: repr(rest) for name, *rest in db.exec_driver_sql(_HEADS)}


def entries(store: Repository, name: str) -> dict[str, Entry]:
    """The table, or the release and versions, of that name, each under the name of its main view."""
    with store.catalog.read() as db:
        if row := db.execute(_TABLE.where(schema.tables.c.name == name)).first():
            folder = _folder(name, tuple(row))
            return {name: Entry("table", name, row.revision, folder, row.owner or "", row.description or "")}
        if (head := find_head(db, name)) is None:
            return {}
        kept = {row.number: row for row in db.execute(_VERSIONS.where(schema.versions.c.name == name))}
    released = [kept[number] for number in head.versions if number in kept]
    found, key, about = {}, head.key, (head.owner or "", head.description or "")
    for number, rows in [(None, released), *((number, [row]) for number, row in kept.items())]:
        successions = tuple(pairwise(row.file for row in rows))
        # Readers take a folder's types from its first file, and integer keys can be read as text.
        first, *others = sorted(rows, key=lambda row: row.key_type == "int64")
        view, files = view_name(name, number), tuple(row.file for row in (first, *others))
        folder = _folder(view, (files, key, about, *successions))
        found[view] = Entry(
            "embedding", name, number, folder, *about, files, key, first.key_type, first.dim, successions
        )
    return found


def _folder(view: str, identity: object) -> str:
    return f"{view[:48]}-{xxhash.xxh3_64_hexdigest(repr((view, identity)).encode())}"


def table_views(table: Table) -> list[View]:
    """A table's views. Events have one for each ID column, which gives an entity's latest event."""
    definition = table.definition
    keyed: dict[str, tuple[str, ...]]
    if definition.kind == "events":
        first, *others = definition.keys
        keyed = {table.name: (first,)} | {f"{table.name}__by_{key}": (key,) for key in others}
    else:
        keyed = {table.name: definition.keys}
    views, ttl = [], 0 if definition.ttl is None else max(definition.ttl, 1)  # To Feast, 0 is for ever.
    for name, keys in keyed.items():
        # Feast refuses a view without features, so a table of bare events offers their time.
        columns = [column for column in dict.fromkeys([*definition.keys, *table.feature_columns]) if column not in keys]
        features = [table.schema.field(column) for column in columns] or [pa.field(definition.time_column, TIMESTAMP)]
        key_fields = [table.schema.field(key) for key in keys]
        views.append(
            View(
                name,
                table.name,
                key_fields,
                features,
                definition.time_column,
                definition.known_column or "",
                ttl,
            )
        )
    return views


def embedding_view(entry: Entry) -> View:
    """The view of a version or a release. Its one feature is named as the column of a training set is."""
    feature = entry.name if entry.number is None else f"{entry.name}_v{entry.number}"
    if feature in (entry.key, "key", "as_of"):
        feature += "_vector"
    renamed = {old: new for old, new in (("key", entry.key), ("vector", feature)) if old != new}
    key = pa.field(entry.key, pa.int64() if entry.key_type == "int64" else pa.large_string())
    ref = entry.name if entry.number is None else f"{entry.name}@{entry.number}"
    vector = pa.field(feature, pa.list_(pa.float32(), entry.dim))
    return View(view_name(entry.name, entry.number), ref, [key], [vector], "as_of", renamed=renamed)


def objects(view: View, entry: Entry, path: str) -> dict[database.Kind, dict[str, bytes]]:
    """The registry's rows for a view: itself, its entities and its sources."""
    times = {"timestamp_field": view.time, "created_timestamp_column": view.known, "field_mapping": pairs(view.renamed)}
    files = times | {"name": f"{view.name}__files", "type": FILE_SOURCE, "file_options": {"uri": path}}
    sources = {"batch_source": files | {"data_source_class_type": "feast.infra.offline_stores.file_source.FileSource"}}
    if entry.kind == "table":
        push = times | {"name": view.name, "type": PUSH_SOURCE, "push_options": {}, "batch_source": files}
        sources["stream_source"] = push | {"data_source_class_type": "feast.data_source.PushSource"}
    entities = {
        _entity_name(key): {"join_key": key.name, "value_type": values.feast_type(key.type)} for key in view.keys
    }
    spec = sources | {
        "name": view.name,
        "entities": list(entities),
        "entity_columns": [_field(key) for key in view.keys],
        "features": [_field(feature) for feature in view.features],
        "ttl": time_of(-(-view.ttl // 1000) * 1000),
        "online": True,
        "owner": entry.owner,
        "description": entry.description,
        "tags": pairs({KIND_TAG: entry.kind, REF_TAG: view.ref, MARK_TAG: mark(view.name)}),
        "version": "latest",
    }
    meta = database.meta_now()

    def serialised(kind: str, **fields: Any) -> bytes:
        return message(kind)(**fields).SerializeToString()

    return {
        database.VIEWS: {view.name: serialised("FeatureView", spec=spec, meta=meta)},
        database.SOURCES: {str(source["name"]): serialised("DataSource", **source) for source in sources.values()},
        database.ENTITIES: {
            name: serialised("Entity", spec=rest | {"name": name}, meta=meta) for name, rest in entities.items()
        },
    }


def _entity_name(key: pa.Field) -> str:
    """Unlike any that a user would declare, and one for each type: two tables may spell a key differently."""
    return f"{key.name}__{'integer' if key.type == pa.int64() else 'text'}"


def _field(column: pa.Field) -> dict[str, Any]:
    length = column.type.list_size if pa.types.is_fixed_size_list(column.type) else 0
    return {"name": column.name, "value_type": values.feast_type(column.type), "vector_length": length}
