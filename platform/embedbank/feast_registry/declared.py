"""Reading what users declared to Feast, from the store's registry or from their own repository's."""

import os
from dataclasses import dataclass
from pathlib import Path

import sqlalchemy as sa

from embedbank.errors import CatalogError
from embedbank.feast_registry import database, settings, views
from embedbank.feast_registry.database import Kind
from embedbank.feast_registry.messages import mapping, message
from embedbank.storage.repository import FEAST_SETTINGS, Repository


@dataclass(frozen=True)
class Projection:
    """What a feature service takes from one view. `join_key_map` leads from the view's keys to the request's."""

    view: str
    alias: str
    features: list[str]
    join_key_map: dict[str, str]


def feature_service(store: Repository, name: str) -> list[Projection] | None:
    """The parts of the feature service of that name, if there is one."""
    if (proto := _objects(store, database.SERVICES).get(name)) is None:
        return None
    return [
        Projection(
            part.feature_view_name,
            part.feature_view_name_alias,
            [column.name for column in part.feature_columns],
            mapping(part.join_key_map),
        )
        for part in message("FeatureService").FromString(proto).spec.features
    ]


def feature_views(store: Repository) -> dict[str, bytes]:
    """The user's own feature views by name, serialised."""
    return {name: proto for name, proto in _objects(store, database.VIEWS).items() if not views.is_ours(name, proto)}


def _objects(store: Repository, kind: Kind) -> dict[str, bytes]:
    project = settings.project(store)
    try:
        if not settings.is_managed(store.root):
            return _own_registry(store, kind, project)
        if store.catalog.embedded and not database.sqlite_file(store).exists():
            return {}
        with database.connect(store) as db:
            return database.read(db, kind, project)
    except sa.exc.DBAPIError as error:
        raise CatalogError(f"The Feast registry of {store.root} cannot be read: {error.orig}") from error


def _own_registry(store: Repository, kind: Kind, project: str) -> dict[str, bytes]:
    """Only a registry that is neither a local file nor SQL needs Feast to read it."""
    options = settings.registry_options(settings.load(store.root / FEAST_SETTINGS))
    form = options.get("registry_store_type") or options.get("registry_type", "file")
    place = os.path.expandvars(options.get("path", ""))
    if form == "sql":
        return _sql_registry(store, sa.make_url(place), kind, project)
    if form == "file" and "://" not in place:
        return _file_registry(store.root / place, kind, project)
    from feast import FeatureStore

    client = store.remember(FeatureStore, lambda: FeatureStore(str(store.root)))
    return {item.name: item.to_proto().SerializeToString() for item in getattr(client, f"list_{kind.table}")()}


def _file_registry(path: Path, kind: Kind, project: str) -> dict[str, bytes]:
    from google.protobuf.message import DecodeError

    try:
        held = getattr(message("Registry").FromString(path.read_bytes() if path.is_file() else b""), kind.table)
    except DecodeError as error:
        raise CatalogError(f"The Feast registry {path} is damaged. Delete it and run `feast apply`.") from error
    return {item.spec.name: item.SerializeToString() for item in held if item.spec.project == project}


def _sql_registry(store: Repository, url: sa.URL, kind: Kind, project: str) -> dict[str, bytes]:
    if url.get_backend_name() == "sqlite":
        if not (path := store.root / (url.database or "")).is_file():
            return {}
        url = url.set(database=str(path))
    elif url.drivername == "postgresql":
        url = url.set(drivername="postgresql+psycopg")
    with store.remember(url, lambda: sa.create_engine(url, poolclass=sa.NullPool)).connect() as db:
        return database.read(db, kind, project)
