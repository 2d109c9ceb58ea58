"""The feature views that the catalog calls for, and the Feast objects that describe them."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import pyarrow as pa
import sqlalchemy as sa
import xxhash

from embedbank.catalog import schema
from embedbank.embeddings.releases import find_head
from embedbank.feast_registry import database, wire_format
from embedbank.feast_registry.messages import FILE_SOURCE, PUSH_SOURCE, pairs, serialised, time_fields
from embedbank.storage.repository import Repository
from embedbank.tables.revisions import Table
from embedbank.tables.time_units import TIMESTAMP

KIND_TAG = "embedbank"
REF_TAG = "embedbank_ref"
MARK_TAG = "embedbank_mark"
FINGERPRINT_TAG = "embedbank_fingerprint"

_HEADS = """
    SELECT name, revision, 0, created_at, owner, description FROM tables
    JOIN revisions USING (name) WHERE number = revision
    UNION ALL
    SELECT name, release, newest, kept, owner, description FROM embeddings
    JOIN (SELECT name, max(number) AS newest, count(file) AS kept FROM versions GROUP BY name) AS counted USING (name)
"""
_CURRENT_TABLES = sa.select(schema.tables, *schema.revisions.c["digest", "content"]).join(
    schema.revisions,
    (schema.revisions.c.name == schema.tables.c.name) & (schema.revisions.c.number == schema.tables.c.revision),
)
_VERSIONS = sa.select(*schema.versions.c["number", "file", "key_type", "dim"]).where(schema.versions.c.file != "")


@dataclass(frozen=True)
class CatalogEntry:
    """Something in the catalog that Feast sees: a table, an embedding's current release, or one version."""

    kind: Literal["table", "embedding"]
    name: str
    number: int | None
    """The table's revision or the version's number. None for a release."""
    fingerprint: str
    """Changes whenever anything that Feast sees does. Except for a release, it names the folder that the views read."""
    owner: str
    description: str
    versions: tuple[tuple[str, str], ...] = ()
    """The file and the type of key of each version, in order of `as_of`."""
    key: str = ""
    dim: int = 0

    @property
    def is_release(self) -> bool:
        return self.number is None


@dataclass(frozen=True)
class ViewLayout:
    """The columns of one feature view. `keys` and `features` have Feast's names, to which `renamed` leads."""

    name: str
    ref: str
    keys: list[pa.Field]
    features: list[pa.Field]
    time: str
    known_at: str = ""
    ttl: int = 0
    """In nanoseconds. To Feast, 0 means for ever."""
    renamed: dict[str, str] = field(default_factory=dict)


def views_folder(store: Repository) -> Path:
    return database.folder(store) / "views"


def mark(view: str) -> str:
    """The value of `MARK_TAG`. It depends on the view's name, so a user's view with copied tags does not match."""
    return xxhash.xxh3_64_hexdigest(view.encode())


def is_ours(view: str, proto: bytes) -> bool:
    """Whether embedbank wrote this serialised view."""
    return mark(view).encode() in proto


def subject(view: str) -> str:
    """The table or embedding that one of our views shows. Their own names never hold two underscores in a row."""
    return view.partition("__")[0]


def view_name(name: str, number: int | None) -> str:
    return name if number is None else f"{name}__v{number}"


def heads(store: Repository) -> dict[str, str]:
    """For each table and embedding, a text that changes whenever one of its views does."""
    with store.catalog.read() as db:
        erasures = db.scalar(sa.select(sa.func.count()).select_from(schema.erasures))
        return {name: repr([*rest, erasures]) for name, *rest in db.exec_driver_sql(_HEADS)}


def entries(store: Repository, name: str) -> dict[str, CatalogEntry]:
    """The table of that name, or the embedding's release and versions, each under the name of its main view."""
    with store.catalog.read() as db:
        if row := db.execute(_CURRENT_TABLES.where(schema.tables.c.name == name)).first():
            files = tuple(segment["file"] for segment in row.content["segments"])  # An erasure changes only these.
            about = (row.owner or "", row.description or "")
            return {name: CatalogEntry("table", name, row.revision, _fingerprint(name, (*row[:-1], files)), *about)}
        if (head := find_head(db, name)) is None:
            return {}
        versions = {row.number: row for row in db.execute(_VERSIONS.where(schema.versions.c.name == name))}
    released = [versions[number] for number in head.versions if number in versions]
    about = (head.owner or "", head.description or "")
    found = {}
    for number, rows in [(None, released), *((number, [row]) for number, row in versions.items())]:
        view = view_name(name, number)
        fingerprint = _fingerprint(view, (tuple(row.file for row in rows), head.key, about))
        files_and_types = tuple((row.file, row.key_type) for row in rows)
        found[view] = CatalogEntry(
            "embedding", name, number, fingerprint, *about, files_and_types, head.key, rows[0].dim
        )
    return found


def _fingerprint(view: str, content: object) -> str:
    return f"{view[:48]}-{xxhash.xxh3_64_hexdigest(repr((view, content)).encode())}"


def table_views(table: Table) -> list[ViewLayout]:
    """A table's views. An event table has a view for each ID column, which gives each entity's latest event."""
    definition = table.definition
    keys_by_view = {table.name: definition.keys}
    if definition.kind == "events":
        first, *others = definition.keys
        keys_by_view = {table.name: (first,)} | {f"{table.name}__by_{key}": (key,) for key in others}
    time = definition.time_column
    ttl = 0 if definition.ttl is None else max(definition.ttl, 1)
    views = []
    for name, keys in keys_by_view.items():
        columns = [
            column
            for column in dict.fromkeys([*definition.keys, *table.schema.names])
            if column not in (*keys, *definition.given_times)
        ]
        # Feast refuses a view without features, so a table of bare events offers their time.
        features = [table.schema.field(column) for column in columns] or [pa.field(time, TIMESTAMP)]
        key_fields = [table.schema.field(key) for key in keys]
        views.append(ViewLayout(name, table.name, key_fields, features, time, definition.known_column or "", ttl))
    return views


def embedding_view(entry: CatalogEntry) -> ViewLayout:
    """The view of a version or a release. Its one feature has the name that a training set's column would have."""
    feature = entry.name if entry.number is None else f"{entry.name}_v{entry.number}"
    if feature in (entry.key, "key", "as_of"):
        feature += "_vector"
    renamed = {old: new for old, new in (("key", entry.key), ("vector", feature)) if old != new}
    all_integers = all(key_type == "int64" for _, key_type in entry.versions)
    key = pa.field(entry.key, pa.int64() if all_integers else pa.large_string())
    ref = entry.name if entry.number is None else f"{entry.name}@{entry.number}"
    vector = pa.field(feature, pa.list_(pa.float32(), entry.dim))
    return ViewLayout(view_name(entry.name, entry.number), ref, [key], [vector], "as_of", renamed=renamed)


def registry_rows(view: ViewLayout, entry: CatalogEntry, path: str) -> database.RegistryRows:
    """The serialised Feast objects of a view that reads the folder `path`: the view, its sources and its entities."""
    times = {"timestamp_field": view.time, "created_timestamp_column": view.known_at}
    shared = times | {"field_mapping": pairs(view.renamed)}
    files = shared | {"name": f"{view.name}__files", "type": FILE_SOURCE, "file_options": {"uri": path}}
    sources = {"batch_source": files | {"data_source_class_type": "feast.infra.offline_stores.file_source.FileSource"}}
    if entry.kind == "table":
        push = shared | {"name": view.name, "type": PUSH_SOURCE, "push_options": {}, "batch_source": files}
        sources["stream_source"] = push | {"data_source_class_type": "feast.data_source.PushSource"}
    meta = database.meta_now()
    entities = {}
    for key in view.keys:
        # No user would declare this name. It holds the type because two tables may give one key different types.
        name = f"{key.name}__{'integer' if key.type == pa.int64() else 'text'}"
        entity = {"name": name, "join_key": key.name, "value_type": wire_format.feast_type(key.type)}
        entities[name] = serialised("Entity", spec=entity, meta=meta)
    tags = {KIND_TAG: entry.kind, REF_TAG: view.ref, MARK_TAG: mark(view.name), FINGERPRINT_TAG: entry.fingerprint}
    spec = sources | {
        "name": view.name,
        "entities": list(entities),
        "entity_columns": [_field(key) for key in view.keys],
        "features": [_field(feature) for feature in view.features],
        "ttl": time_fields(-(-view.ttl // 1000) * 1000),  # Rounded up to Feast's microseconds.
        "online": True,
        "owner": entry.owner,
        "description": entry.description,
        "tags": pairs(tags),
        "version": "latest",
    }
    return {
        database.VIEWS: {view.name: serialised("FeatureView", spec=spec, meta=meta)},
        database.SOURCES: {str(source["name"]): serialised("DataSource", **source) for source in sources.values()},
        database.ENTITIES: entities,
    }


def _field(column: pa.Field) -> dict[str, str | int]:
    length = column.type.list_size if pa.types.is_fixed_size_list(column.type) else 0
    return {"name": column.name, "value_type": wire_format.feast_type(column.type), "vector_length": length}
