"""The store's SQL registry, found from the repository's folder.

Feast's own SQL registry needs an absolute URL, which a configuration under version control cannot hold.
"""

from pathlib import Path
from typing import Any

from feast.infra.registry.registry_store import RegistryStore
from feast.protos.feast.core.Registry_pb2 import Registry

from embedbank.feast_registry import database, mirror, repair, settings, sync
from embedbank.store import Store

_LISTS = [kind for kind in database.KINDS if kind != database.INFRA]
"""These tables have the names of the lists in a `Registry` message."""


def _spec(message: Any) -> Any:
    return getattr(message, "spec", message)


class EmbedbankRegistryStore(RegistryStore):
    """Feast reads and writes all of the registry at once. Only what it changed since it last read is written."""

    def __init__(self, registry_config: Any, repo_path: Path) -> None:
        self._store = Store(repo_path)
        self._project = settings.project(self._store)
        self._seen: dict[database.Kind, dict[str, bytes]] = {}

    def get_registry_proto(self) -> Registry:
        repair(self._store)
        registry = Registry(registry_schema_version="1")
        with database.connect(self._store) as db:
            for kind in _LISTS:
                for proto in database.read(db, kind, self._project).values():
                    (message := getattr(registry, kind.table).add()).ParseFromString(proto)
                    if kind != database.PROJECTS:
                        _spec(message).project = self._project
            for proto in database.read(db, database.INFRA, self._project).values():
                registry.infra.ParseFromString(proto)
        self._seen = self._rows(registry)
        return registry

    def update_registry_proto(self, registry_proto: Registry) -> None:
        rows = self._rows(registry_proto)
        with mirror.turn(self._store), database.connect(self._store) as db, database.transaction(db):
            for kind, objects in rows.items():
                seen = self._seen[kind]
                changed = {name: proto for name, proto in objects.items() if seen.get(name) != proto}
                database.put(db, kind, self._project, changed)
                database.delete(db, kind, self._project, [name for name in seen if name not in objects])
        self._seen = rows
        sync(self._store)

    def teardown(self) -> None:
        self.get_registry_proto()
        self.update_registry_proto(Registry())

    @staticmethod
    def _rows(registry: Registry) -> dict[database.Kind, dict[str, bytes]]:
        rows = {
            kind: {
                _spec(item).name: item.SerializeToString(deterministic=True) for item in getattr(registry, kind.table)
            }
            for kind in _LISTS
        }
        return rows | {database.INFRA: {"infra_obj": registry.infra.SerializeToString(deterministic=True)}}
