"""`get_online_features` as the offline join at now, so that nothing has to be materialized."""

from collections.abc import Hashable
from datetime import datetime
from typing import Any

import pyarrow as pa
from feast import FeatureView, RepoConfig, utils
from feast.errors import FeatureViewNotFoundException
from feast.infra.online_stores.online_store import OnlineStore
from feast.online_response import OnlineResponse
from feast.protos.feast.types.Value_pb2 import Value
from feast.repo_config import FeastConfigBaseModel
from feast.type_map import feast_value_type_to_python_type

from embedbank.errors import InputError
from embedbank.feast_plugin.reading import key_columns_of, open_view, own_ref, store_of
from embedbank.feast_plugin.response import Column, ColumnarResponse
from embedbank.feast_registry import values
from embedbank.joins.current import until_next_write
from embedbank.joins.views import Found, keys_for
from embedbank.store import Store
from embedbank.tables.keys import INTEGER, TEXT, as_keys, conform
from embedbank.tables.times import now, to_datetime


class EmbedbankOnlineStoreConfig(FeastConfigBaseModel):
    type: str = "embedbank.feast_plugin.EmbedbankOnlineStore"


Grouped = list[tuple[FeatureView, list[str]]]
"""How Feast hands over a request: each view, with the features asked of it."""


class _Part:
    """What a request asks of one view. The store's own views, unlike a user's, have a `ref`."""

    def __init__(self, view: FeatureView, features: list[str]) -> None:
        self.view, self.features = view, features
        self.ref, self.keys = own_ref(view), key_columns_of(view)

    def read(self, store: Store, kept: dict[Hashable, Any], keys: dict[str, pa.Array], time: int) -> Found:
        """A user's view is checked against its files each time."""
        if (source := kept.get(key := (_Part, self.view.name))) is None:
            source = open_view(store, self.view, known_when_created=False)
            if self.ref is not None:
                kept[key] = source
        return source.latest(self.features, keys, time)

    def columns(self, result: Found, prefix: str = "") -> list[Column]:
        columns = {name: Column(prefix + name, data, result) for name, data in result.features.items()}
        for feature in self.view.features if self.ref is None else ():
            column, declared = columns.get(feature.name), feature.dtype.to_value_type()
            if column and declared.value != values.feast_type(column.data.type):
                column.to = declared
        return list(columns.values())


class _Shape:
    """A request without its keys' values."""

    def __init__(self, grouped: Grouped, types: dict[str, Any]) -> None:
        self.grouped, self.types = grouped, types
        self.parts = [_Part(view, features) for view, features in grouped]
        self.keys = {column for part in self.parts for column in part.keys.values()}

    def read(self, store: Store, keys: dict[str, pa.Array], full_names: bool) -> list[Column]:
        kept, time, count, columns = until_next_write(store), now(), len(next(iter(keys.values()), ())), []
        for part in self.parts:
            found = part.read(store, kept, keys_for(part.keys, keys, count), time)
            columns += part.columns(found, f"{part.view.projection.name_to_use()}__" if full_names else "")
        return columns


class EmbedbankOnlineStore(OnlineStore):
    """Keeps no data. A row past its TTL is not found, where Feast's own stores return it marked as too old."""

    def __init__(self) -> None:
        self._shapes: dict[int, _Shape] = {}

    def get_online_features(
        self,
        config: RepoConfig,
        features: Any,
        entity_rows: Any,
        registry: Any,
        project: str,
        full_feature_names: bool = False,
        include_feature_view_version_metadata: bool = False,
    ) -> OnlineResponse:
        try:
            context = utils._get_cached_request_context(registry, project, features, full_feature_names)
        except (FeatureViewNotFoundException, KeyError):  # The view or column may be newer than the client's cache.
            registry.refresh(project)
            context = utils._get_cached_request_context(registry, project, features, full_feature_names)
        _, on_demand, _, key_types, _, grouped, *_ = context
        shape = self._shape(grouped)
        keys = None if on_demand or include_feature_view_version_metadata else _plain_keys(entity_rows, shape.keys)
        if not keys:
            options = (full_feature_names, include_feature_view_version_metadata)
            return super().get_online_features(config, features, entity_rows, registry, project, *options)
        columns = [Column(name, _echoed(column, key_types[name].value)) for name, column in keys.items()]
        return ColumnarResponse(columns + shape.read(store_of(config), keys, full_feature_names), shape.types)

    def _shape(self, grouped: Grouped) -> _Shape:
        """Feast hands over the same list until its registry changes. A shape holds its list, so the id stays its."""
        if (shape := self._shapes.get(id(grouped))) is None:
            if len(self._shapes) > 256:
                self._shapes.clear()
            shape = self._shapes[id(grouped)] = _Shape(grouped, self._build_feature_types(grouped))
        return shape

    def _read_features_per_fv(
        self,
        config: RepoConfig,
        grouped_refs: Grouped,
        join_key_values: dict[str, list[Value]],
        entity_name_to_join_key_map: dict[str, str],
        online_features_response: Any,
        full_feature_names: bool,
        include_feature_view_version_metadata: bool,
    ) -> None:
        keys = {name: _from_values(column, name) for name, column in join_key_values.items()}
        if absent := (shape := self._shape(grouped_refs)).keys - keys.keys():
            raise KeyError(f"Missing join key values for keys: {sorted(absent)}.")  # As Feast's own stores do.
        for column in shape.read(store_of(config), keys, full_feature_names):
            column.add_to(online_features_response)
        for view, _ in grouped_refs if include_feature_view_version_metadata else ():
            name, version = view.projection.name_alias or view.name, view.current_version_number or 0
            online_features_response.metadata.feature_view_metadata.add(name=name, version=version)

    def online_read(
        self,
        config: RepoConfig,
        table: FeatureView,
        entity_keys: list[Any],
        requested_features: list[str] | None = None,
    ) -> list[tuple[datetime | None, dict[str, Value] | None]]:
        rows = [dict(zip(key.join_keys, key.entity_values, strict=True)) for key in entity_keys]
        keys = {key.name: _from_values([row[key.name] for row in rows], key.name) for key in table.entity_columns}
        names = requested_features or [feature.name for feature in table.features]
        store, part = store_of(config), _Part(table, names)
        result = part.read(store, until_next_write(store), keys, now())
        encoded = zip(*(column.encoded().to_pylist() for column in part.columns(result)), strict=True)
        return [
            (to_datetime(time), dict(zip(names, map(Value.FromString, row), strict=True))) if found else (None, None)
            for found, time, row in zip(result.found, result.times(), encoded, strict=True)
        ]

    def online_write_batch(self, config: RepoConfig, table: FeatureView, data: Any, progress: Any) -> None:
        raise InputError(
            "embedbank's online store reads the tables themselves. For a push to append to them, "
            "set `provider: embedbank.feast_plugin.EmbedbankProvider` in feature_store.yaml."
        )

    def update(self, *arguments: Any, **options: Any) -> None:
        """There is no infrastructure to make."""

    def teardown(self, *arguments: Any, **options: Any) -> None:
        """The store's data is not Feast's to remove."""


def _plain_keys(entity_rows: Any, wanted: set[str]) -> dict[str, pa.Array] | None:
    """The keys of the usual request, which is plain values under the join keys' names. Feast sorts out any other."""
    if isinstance(entity_rows, list) and entity_rows and all(row.keys() == wanted for row in entity_rows):
        columns = {name: [row[name] for row in entity_rows] for name in entity_rows[0]}
    elif isinstance(entity_rows, dict) and entity_rows.keys() == wanted:
        columns = entity_rows
    else:
        return None
    lengths = set()
    for column in columns.values():
        if not isinstance(column, list) or not column or isinstance(column[0], Value):
            return None
        lengths.add(len(column))
    return {name: as_keys(column, name) for name, column in columns.items()} if len(lengths) == 1 else None


def _echoed(keys: pa.Array, declared: int) -> pa.Array:
    return conform(keys, TEXT if declared == values.STRING else INTEGER)


def _from_values(column: list[Value], name: str) -> pa.Array:
    return as_keys([feast_value_type_to_python_type(value) for value in column], name)
