"""Feast's SQL registry: its tables, and the few statements that embedbank runs on them."""

import functools
import json
import sqlite3
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import NamedTuple, TypeAlias

import sqlalchemy as sa

from embedbank.aliases import Json
from embedbank.catalog.database import WAIT_SECONDS
from embedbank.feast_registry.messages import serialised, time_fields
from embedbank.storage.repository import Repository


class RegistryTable(NamedTuple):
    """A table of the registry. It has a row for each project and name, with the object as a protobuf message."""

    name: str
    holds: str
    """What a row is, which starts the names of its columns: "entity" gives entity_name and entity_proto."""
    unused_columns: tuple[str, ...] = ()


RegistryRows: TypeAlias = dict[RegistryTable, dict[str, bytes]]
"""Serialised Feast objects, by table and name."""

PROJECTS = RegistryTable("projects", "project")
ENTITIES = RegistryTable("entities", "entity")
SOURCES = RegistryTable("data_sources", "data_source")
VIEWS = RegistryTable("feature_views", "feature_view", ("materialized_intervals", "user_metadata"))
SERVICES = RegistryTable("feature_services", "feature_service")
INFRA = RegistryTable("managed_infra", "infra")
_ONLY_FEAST_WRITES = (
    RegistryTable("stream_feature_views", "feature_view", ("user_metadata",)),
    RegistryTable("on_demand_feature_views", "feature_view", ("user_metadata",)),
    RegistryTable("label_views", "feature_view", ("user_metadata",)),
    RegistryTable("saved_datasets", "saved_dataset"),
    RegistryTable("validation_references", "validation_reference"),
    RegistryTable("permissions", "permission"),
)
TABLES = (PROJECTS, ENTITIES, SOURCES, VIEWS, SERVICES, INFRA, *_ONLY_FEAST_WRITES)


@functools.cache
def schema() -> sa.MetaData:
    """The registry's tables. Feast can create them, but not from several processes at once or in a read-only store."""
    metadata = sa.MetaData()

    def declare(name: str, *columns: sa.schema.SchemaItem) -> None:
        sa.Table(name, metadata, *columns, sa.Column("project_id", sa.String(255), primary_key=True))

    for table in TABLES:
        declare(
            table.name,
            sa.Column(f"{table.holds}_name", sa.String(255), primary_key=table != PROJECTS, nullable=False),
            sa.Column("last_updated_timestamp", sa.BigInteger, nullable=False),
            sa.Column(f"{table.holds}_proto", sa.LargeBinary, nullable=False),
            *(sa.Column(name, sa.LargeBinary) for name in table.unused_columns),
        )
        sa.Index(f"idx_{table.name}_project_id", metadata.tables[table.name].c.project_id)
    declare(
        "feast_metadata",
        sa.Column("metadata_key", sa.String(50), primary_key=True),
        sa.Column("metadata_value", sa.Text, nullable=False),
        sa.Column("last_updated_timestamp", sa.BigInteger, nullable=False),
    )
    declare(
        "feature_view_version_history",
        sa.Column("feature_view_name", sa.String(255), primary_key=True),
        sa.Column("version_number", sa.Integer, primary_key=True),
        sa.Column("feature_view_type", sa.String(50), nullable=False),
        sa.Column("feature_view_proto", sa.LargeBinary, nullable=False),
        sa.Column("created_timestamp", sa.BigInteger, nullable=False),
        sa.Column("description", sa.Text),
        sa.Column("version_id", sa.String(36), nullable=False),
    )
    return metadata


def folder(store: Repository) -> Path:
    """The folder of everything that is kept for Feast. All of it can be rebuilt from the catalog."""
    return store.state / "feast"


def read_note(path: Path) -> Json:
    """Read a JSON file in that folder. A missing or damaged one is empty, so that what it records is rebuilt."""
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}


def sqlite_file(store: Repository) -> Path:
    return folder(store) / "registry.db"


@functools.lru_cache(maxsize=16)
def _sqlite(path: Path) -> sa.Engine:
    # Without a pool, a file that was deleted or replaced is never written through an old connection.
    url = sa.URL.create("sqlite", database=str(path))
    return sa.create_engine(url, poolclass=sa.NullPool, connect_args={"timeout": WAIT_SECONDS, "isolation_level": None})


def connect(store: Repository) -> AbstractContextManager[sa.Connection]:
    """Connect to the registry: a file of its own beside a SQLite catalog, or else the catalog's database."""
    return _sqlite(sqlite_file(store)).connect() if store.catalog.embedded else store.catalog.read()


@contextmanager
def transaction(db: sa.Connection) -> Iterator[None]:
    """Commit the statements of a block together."""
    if db.dialect.name == "sqlite":
        db.exec_driver_sql("BEGIN IMMEDIATE")
    yield
    db.commit()


def is_corrupt(error: sa.exc.DBAPIError) -> bool:
    return getattr(error.orig, "sqlite_errorcode", None) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def read(db: sa.Connection, table: RegistryTable, project: str, prefix: str = "") -> dict[str, bytes]:
    """A table's serialised objects whose names start with `prefix`. Empty if the registry has not been made yet."""
    if not db.dialect.has_table(db, table.name):
        return {}
    query = f"""
        SELECT {table.holds}_name, {table.holds}_proto FROM {table.name}
        WHERE project_id = :project AND substr({table.holds}_name, 1, :length) = :prefix"""
    return dict(db.execute(sa.text(query), {"project": project, "length": len(prefix), "prefix": prefix}).all())


def put(db: sa.Connection, table: RegistryTable, project: str, objects: dict[str, bytes]) -> None:
    """Insert or replace serialised objects, by name."""
    key = "project_id" if table == PROJECTS else f"project_id, {table.holds}_name"
    statement = f"""
        INSERT INTO {table.name} ({table.holds}_name, project_id, last_updated_timestamp, {table.holds}_proto)
        VALUES (:name, :project, :now, :proto)
        ON CONFLICT ({key}) DO UPDATE SET last_updated_timestamp = :now, {table.holds}_proto = :proto"""
    shared = {"project": project, "now": int(time.time())}
    if objects:
        db.execute(sa.text(statement), [shared | {"name": name, "proto": proto} for name, proto in objects.items()])


def delete(db: sa.Connection, table: RegistryTable, project: str, names: list[str]) -> None:
    statement = f"DELETE FROM {table.name} WHERE project_id = :project AND {table.holds}_name = :name"
    if names:
        db.execute(sa.text(statement), [{"project": project, "name": name} for name in names])


def meta_now() -> dict[str, dict[str, int]]:
    """The `meta` field of an object that is created now."""
    return dict.fromkeys(("created_timestamp", "last_updated_timestamp"), time_fields(time.time_ns()))


def ensure_project(db: sa.Connection, project: str) -> None:
    """Make the registry's tables and the project's rows, unless they are there."""
    if read(db, PROJECTS, project):
        return
    with transaction(db):
        schema().create_all(db)
        put(db, PROJECTS, project, {project: serialised("Project", spec={"name": project}, meta=meta_now())})
        statement = """
            INSERT INTO feast_metadata (project_id, metadata_key, metadata_value, last_updated_timestamp)
            VALUES (:project, 'project_uuid', :uuid, :now) ON CONFLICT DO NOTHING"""
        db.execute(sa.text(statement), {"project": project, "uuid": str(uuid.uuid4()), "now": int(time.time())})
