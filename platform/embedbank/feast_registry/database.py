"""Feast's SQL registry: its tables, and the few statements that embedbank runs on them."""

import functools
import sqlite3
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from embedbank.catalog.database import WAIT_SECONDS
from embedbank.feast_registry.messages import message, time_of
from embedbank.storage.repository import Repository


@dataclass(frozen=True)
class Kind:
    """A table of the registry. It has a row for each project and name, with the object as a protobuf message."""

    table: str
    name: str
    proto: str
    spare: tuple[str, ...] = ()


def _view_kind(table: str, *spare: str) -> Kind:
    return Kind(table, "feature_view_name", "feature_view_proto", (*spare, "user_metadata"))


def _kind(table: str, singular: str) -> Kind:
    return Kind(table, f"{singular}_name", f"{singular}_proto")


PROJECTS = _kind("projects", "project")
ENTITIES = _kind("entities", "entity")
SOURCES = _kind("data_sources", "data_source")
VIEWS = _view_kind("feature_views", "materialized_intervals")
SERVICES = _kind("feature_services", "feature_service")
INFRA = _kind("managed_infra", "infra")
KINDS = (
    PROJECTS,
    ENTITIES,
    SOURCES,
    VIEWS,
    INFRA,
    _view_kind("stream_feature_views"),
    _view_kind("on_demand_feature_views"),
    _view_kind("label_views"),
    SERVICES,
    _kind("saved_datasets", "saved_dataset"),
    _kind("validation_references", "validation_reference"),
    _kind("permissions", "permission"),
)


@functools.cache
def schema() -> sa.MetaData:
    """Feast would create these itself, but not safely from several processes at once, nor in a read-only store."""
    metadata = sa.MetaData()

    def declare(name: str, *columns: sa.Column[Any], index: str = "") -> None:
        project = sa.Column("project_id", sa.String(255), primary_key=True)
        sa.Table(name, metadata, *columns, project, *([sa.Index(f"idx_{index}_project_id", project)] if index else []))

    for kind in KINDS:
        declare(
            kind.table,
            sa.Column(kind.name, sa.String(255), primary_key=kind != PROJECTS, nullable=False),
            sa.Column("last_updated_timestamp", sa.BigInteger, nullable=False),
            sa.Column(kind.proto, sa.LargeBinary, nullable=False),
            *(sa.Column(name, sa.LargeBinary) for name in kind.spare),
            index=kind.table,
        )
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
    """Where everything that is kept for Feast lives. All of it can be made again."""
    return store.state / "feast"


def sqlite_file(store: Repository) -> Path:
    return folder(store) / "registry.db"


@functools.lru_cache(maxsize=16)
def _sqlite(path: Path) -> sa.Engine:
    # Without a pool, a file that was deleted or replaced is never written through an old connection.
    url = sa.URL.create("sqlite", database=str(path))
    return sa.create_engine(url, poolclass=sa.NullPool, connect_args={"timeout": WAIT_SECONDS, "isolation_level": None})


def connect(store: Repository) -> AbstractContextManager[sa.Connection]:
    """A connection to the registry: a file of its own beside a SQLite catalog, else the catalog's database."""
    return _sqlite(sqlite_file(store)).connect() if store.catalog.embedded else store.catalog.read()


@contextmanager
def transaction(db: sa.Connection) -> Iterator[None]:
    if db.dialect.name == "sqlite":
        db.exec_driver_sql("BEGIN IMMEDIATE")
    yield
    db.commit()


def is_corrupt(error: Exception) -> bool:
    code = getattr(getattr(error, "orig", None), "sqlite_errorcode", None)
    return code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def read(db: sa.Connection, kind: Kind, project: str, prefix: str = "") -> dict[str, bytes]:
    """The serialised objects of one kind whose names start so; none if the registry has not been made yet."""
    if not db.dialect.has_table(db, kind.table):
        return {}
    query = f"""
        SELECT {kind.name}, {kind.proto} FROM {kind.table}
        WHERE project_id = :project AND substr({kind.name}, 1, :length) = :prefix"""
    found = db.execute(sa.text(query), {"project": project, "length": len(prefix), "prefix": prefix})
    return dict(found.all())


def put(db: sa.Connection, kind: Kind, project: str, objects: dict[str, bytes]) -> None:
    statement = f"""
        INSERT INTO {kind.table} ({kind.name}, project_id, last_updated_timestamp, {kind.proto})
        VALUES (:name, :project, :now, :proto)
        ON CONFLICT (project_id{"" if kind == PROJECTS else f", {kind.name}"})
        DO UPDATE SET last_updated_timestamp = excluded.last_updated_timestamp, {kind.proto} = excluded.{kind.proto}"""
    shared = {"project": project, "now": int(time.time())}
    if objects:
        db.execute(sa.text(statement), [shared | {"name": name, "proto": proto} for name, proto in objects.items()])


def delete(db: sa.Connection, kind: Kind, project: str, names: list[str]) -> None:
    statement = f"DELETE FROM {kind.table} WHERE project_id = :project AND {kind.name} = :name"
    if names:
        db.execute(sa.text(statement), [{"project": project, "name": name} for name in names])


def meta_now() -> dict[str, dict[str, int]]:
    return dict.fromkeys(("created_timestamp", "last_updated_timestamp"), time_of(time.time_ns()))


def ensure_project(db: sa.Connection, project: str) -> None:
    """Make the registry's tables and the project's rows, unless they are there."""
    if read(db, PROJECTS, project):
        return
    with transaction(db):
        schema().create_all(db)
        proto = message("Project")(spec={"name": project}, meta=meta_now())
        put(db, PROJECTS, project, {project: proto.SerializeToString()})
        statement = """
            INSERT INTO feast_metadata (project_id, metadata_key, metadata_value, last_updated_timestamp)
            VALUES (:project, 'project_uuid', :uuid, :now) ON CONFLICT DO NOTHING"""
        db.execute(sa.text(statement), {"project": project, "uuid": str(uuid.uuid4()), "now": int(time.time())})
