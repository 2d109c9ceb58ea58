"""The store's SQL registry, found from the repository's folder.

Feast's own SQL registry needs an absolute URL, which a configuration under version control cannot hold.
"""

from pathlib import Path

from feast.infra.registry.registry_store import RegistryStore
from feast.protos.feast.core.Registry_pb2 import Registry
from feast.repo_config import RegistryConfig

from embedbank.feast_registry import database, mirror, repair, settings, sync
from embedbank.feast_registry.messages import Proto
from embedbank.store import Store

_LISTS = [table for table in database.TABLES if table != database.INFRA]
"""These tables have the names of the lists in a `Registry` message."""


def _spec(message: Proto) -> Proto:
    """The part of a message that has its name and project. A data source has no separate spec."""
    return getattr(message, "spec", message)


class EmbedbankRegistryStore(RegistryStore):
    """Feast hands over the whole registry at once. This store writes only what has changed since Feast read it."""

    def __init__(self, registry_config: RegistryConfig, repo_path: Path) -> None:
        self._store = Store(repo_path)
        self._project = settings.project(self._store)
        self._seen: database.RegistryRows = {}

    def get_registry_proto(self) -> Registry:
        repair(self._store)
        registry = Registry(registry_schema_version="1")
        with database.connect(self._store) as db:
            for table in _LISTS:
                for proto in database.read(db, table, self._project).values():
                    message = getattr(registry, table.name).add()
                    message.ParseFromString(proto)
                    if table != database.PROJECTS:
                        _spec(message).project = self._project
            for proto in database.read(db, database.INFRA, self._project).values():
                registry.infra.ParseFromString(proto)
        self._seen = self._rows(registry)
        return registry

    def update_registry_proto(self, registry_proto: Registry) -> None:
        rows = self._rows(registry_proto)
        with mirror.turn(self._store), database.connect(self._store) as db, database.transaction(db):
            for table, objects in rows.items():
                seen = self._seen[table]
                changed = {name: proto for name, proto in objects.items() if seen.get(name) != proto}
                database.put(db, table, self._project, changed)
                database.delete(db, table, self._project, [name for name in seen if name not in objects])
        self._seen = rows
        sync(self._store)

    def teardown(self) -> None:
        self.get_registry_proto()
        self.update_registry_proto(Registry())

    @staticmethod
    def _rows(registry: Registry) -> database.RegistryRows:
        rows = {}
        for table in _LISTS:
            messages = getattr(registry, table.name)
            rows[table] = {_spec(item).name: item.SerializeToString(deterministic=True) for item in messages}
        return rows | {database.INFRA: {"infra_obj": registry.infra.SerializeToString(deterministic=True)}}
