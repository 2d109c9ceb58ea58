"""Reading what users declared to Feast, from the store's registry or from their own repository's."""

import os
from pathlib import Path
from typing import NamedTuple

import sqlalchemy as sa

from embedbank.errors import CatalogError
from embedbank.feast_registry import database, settings, views
from embedbank.feast_registry.database import RegistryTable
from embedbank.feast_registry.messages import Proto, mapping, message
from embedbank.storage.repository import FEAST_SETTINGS, Repository
from embedbank.tables.time_units import SECOND


class ViewSelection(NamedTuple):
    """The features that a request or a feature service takes from one view.

    `alias` is empty unless the view is given another name. `join_key_map` leads from the view's keys to the request's.
    """

    view: str
    alias: str
    features: list[str]
    join_key_map: dict[str, str]

    def reply_name(self, feature: str, full_names: bool) -> str:
        """A feature's name in a reply, with or without Feast's `full_feature_names`."""
        return f"{self.alias or self.view}__{feature}" if full_names else feature


def feature_service(store: Repository, name: str) -> list[ViewSelection] | None:
    """What the feature service of that name takes from each view, or None if there is no such service."""
    if (proto := _objects(store, database.SERVICES).get(name)) is None:
        return None
    return [
        ViewSelection(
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


def feature_view(store: Repository, name: str) -> Proto | None:
    """The user's own feature view of that name, or None."""
    proto = feature_views(store).get(name)
    return None if proto is None else message("FeatureView").FromString(proto)


def view_created_at(store: Repository, name: str) -> int | None:
    """When a user's view was first applied, or None. This tells it from an earlier view of the same name."""
    if (view := feature_view(store, name)) is None:
        return None
    return view.meta.created_timestamp.seconds * SECOND + view.meta.created_timestamp.nanos


def _objects(store: Repository, table: RegistryTable) -> dict[str, bytes]:
    project = settings.project(store)
    try:
        if not settings.is_managed(store.root):
            return _users_registry(store, table, project)
        if store.catalog.embedded and not database.sqlite_file(store).exists():
            return {}
        with database.connect(store) as db:
            return database.read(db, table, project)
    except sa.exc.DBAPIError as error:
        raise CatalogError(f"The Feast registry of {store.root} cannot be read: {error.orig}") from error


def _users_registry(store: Repository, table: RegistryTable, project: str) -> dict[str, bytes]:
    """Read the registry of a user's own repository. Feast is imported only if that is neither a local file nor SQL."""
    options = settings.registry_options(settings.load(store.root / FEAST_SETTINGS))
    form = options.get("registry_store_type") or options.get("registry_type", "file")
    place = os.path.expandvars(options.get("path", ""))
    if form == "sql":
        return _sql_registry(store, sa.make_url(place), table, project)
    if form == "file" and "://" not in place:
        return _file_registry(store.root / place, table, project)
    from feast import FeatureStore

    client = store.memory_cache.get(FeatureStore, lambda: FeatureStore(str(store.root)))
    return {item.name: item.to_proto().SerializeToString() for item in getattr(client, f"list_{table.name}")()}


def _file_registry(path: Path, table: RegistryTable, project: str) -> dict[str, bytes]:
    from google.protobuf.message import DecodeError

    try:
        held = getattr(message("Registry").FromString(path.read_bytes() if path.is_file() else b""), table.name)
    except DecodeError as error:
        raise CatalogError(f"The Feast registry {path} is damaged. Delete it and run `feast apply`.") from error
    return {item.spec.name: item.SerializeToString() for item in held if item.spec.project == project}


def _sql_registry(store: Repository, url: sa.URL, table: RegistryTable, project: str) -> dict[str, bytes]:
    if url.get_backend_name() == "sqlite":
        path = store.root / (url.database or "")
        if not path.is_file():
            return {}
        url = url.set(database=str(path))
    elif url.drivername == "postgresql":
        url = url.set(drivername="postgresql+psycopg")
    with store.memory_cache.get(url, lambda: sa.create_engine(url, poolclass=sa.NullPool)).connect() as db:
        return database.read(db, table, project)
