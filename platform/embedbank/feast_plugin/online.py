"""`get_online_features` as the offline join at the present moment, so that nothing has to be materialized."""

import asyncio
from datetime import datetime
from functools import partial
from typing import Any

import pyarrow as pa
from feast import FeatureService, FeatureView, RepoConfig
from feast.errors import FeatureViewNotFoundException
from feast.infra.registry.base_registry import BaseRegistry
from feast.infra.supported_async_methods import SupportedAsyncMethods
from feast.online_response import OnlineResponse
from feast.protos.feast.serving.ServingService_pb2 import GetOnlineFeaturesResponse
from feast.protos.feast.types.EntityKey_pb2 import EntityKey
from feast.protos.feast.types.Value_pb2 import Value
from feast.repo_config import FeastConfigBaseModel
from feast.type_map import feast_value_type_to_python_type

from embedbank.errors import InputError
from embedbank.feast_plugin.opening import key_columns_of, open_view, own_ref, store_of
from embedbank.feast_plugin.private_api import ColumnarOnlineStore, FeaturesByView, resolve
from embedbank.feast_plugin.response import ColumnarResponse, ReplyPart, to_message
from embedbank.feast_registry.declared import ViewSelection
from embedbank.feast_registry.wire_format import STRING, feast_type
from embedbank.joins.feast_reply import feature_parts, key_part
from embedbank.tables.keys import INTEGER, TEXT, as_keys
from embedbank.tables.times import to_datetime

EntityRows = list[dict[str, object]] | dict[str, list[object]]
Row = tuple[datetime | None, dict[str, Value] | None]


class EmbedbankOnlineStoreConfig(FeastConfigBaseModel):
    type: str = "embedbank.feast_plugin.EmbedbankOnlineStore"


class EmbedbankOnlineStore(ColumnarOnlineStore):
    """Feast's online store, reading the tables themselves. It keeps no data.

    A row past its TTL is not found, where Feast's own stores return it marked as too old.
    """

    def get_online_features(
        self,
        config: RepoConfig,
        features: list[str] | FeatureService,
        entity_rows: EntityRows,
        registry: BaseRegistry,
        project: str,
        full_feature_names: bool = False,
        include_feature_view_version_metadata: bool = False,
    ) -> OnlineResponse:
        """Answer a plain request directly. Feast prepares any other, and then calls `read_columns`."""
        try:
            request = resolve(registry, project, features, full_feature_names)
        except (FeatureViewNotFoundException, KeyError):  # The view or column may be newer than the client's cache.
            registry.refresh(project)
            request = resolve(registry, project, features, full_feature_names)
        needs_feast = request.on_demand_views or include_feature_view_version_metadata
        keys = None if needs_feast else _plain_keys(entity_rows, _key_names(request.views))
        if not keys:
            options = (full_feature_names, include_feature_view_version_metadata)
            return super().get_online_features(config, features, entity_rows, registry, project, *options)
        types = {name: TEXT if request.key_types[name].value == STRING else INTEGER for name in keys}
        parts = [ReplyPart(key_part(keys, types)), *_read(config, request.views, keys, full_feature_names)]
        return ColumnarResponse(parts, request.views)

    def read_columns(
        self, config: RepoConfig, views: FeaturesByView, keys: dict[str, list[Value]], full_names: bool
    ) -> GetOnlineFeaturesResponse:
        if absent := _key_names(views) - keys.keys():
            raise KeyError(f"Missing join key values for keys: {sorted(absent)}.")  # As Feast's own stores do.
        return to_message(_read(config, views, _decoded(keys), full_names))

    def online_read(
        self,
        config: RepoConfig,
        table: FeatureView,
        entity_keys: list[EntityKey],
        requested_features: list[str] | None = None,
    ) -> list[Row]:
        """Feast's row-by-row interface: each key's event time and values, or two Nones."""
        rows = [dict(zip(key.join_keys, key.entity_values, strict=True)) for key in entity_keys]
        renamed = table.projection.join_key_map
        keys = {renamed.get(key.name, key.name): [row[key.name] for row in rows] for key in table.entity_columns}
        names = requested_features or [feature.name for feature in table.features]
        [part] = _read(config, [(table, names)], _decoded(keys), full_names=False)
        encoded = zip(*(part.encoded(name).to_pylist() for name in names), strict=True)
        return [
            (to_datetime(time), dict(zip(names, map(Value.FromString, row), strict=True))) if found else (None, None)
            for found, time, row in zip(part.rows.found, part.rows.times(), encoded, strict=True)
        ]

    @property
    def async_supported(self) -> SupportedAsyncMethods:
        return SupportedAsyncMethods(read=True)

    async def get_online_features_async(self, *arguments: Any, **options: Any) -> OnlineResponse:
        """Read in a thread, since a read may have to build a cache first."""
        return await asyncio.to_thread(self.get_online_features, *arguments, **options)

    async def online_read_async(self, *arguments: Any, **options: Any) -> list[Row]:
        return await asyncio.to_thread(self.online_read, *arguments, **options)

    def online_write_batch(self, config: RepoConfig, table: FeatureView, data: object, progress: object) -> None:
        raise InputError(
            "embedbank's online store reads the tables themselves. For a push to append to them, "
            "set `provider: embedbank.feast_plugin.EmbedbankProvider` in feature_store.yaml."
        )

    def update(self, *arguments: object, **options: object) -> None:
        """Do nothing: there is no infrastructure to make."""

    def teardown(self, *arguments: object, **options: object) -> None:
        """Do nothing: Feast must not remove the store's data."""


def _read(config: RepoConfig, views: FeaturesByView, keys: dict[str, pa.Array], full_names: bool) -> list[ReplyPart]:
    store = store_of(config)
    cache = store.until_next_write()
    opened = []
    for view, features in views:
        selection = ViewSelection(view.name, view.projection.name_to_use(), features, view.projection.join_key_map)
        make = partial(open_view, store, view, known_when_created=False)
        # A user's view can change without a write, so it is checked against its files each time.
        opened.append((selection, cache.get((open_view, view.name), make) if own_ref(view) else make()))
    parts = []
    for (view, _), (selection, _), rows in zip(views, opened, feature_parts(opened, keys, full_names), strict=True):
        conversions = {}
        for feature in () if own_ref(view) else view.features:
            name = selection.reply_name(feature.name, full_names)
            if name in rows.features and feature.dtype.to_value_type().value != feast_type(rows.features[name].type):
                conversions[name] = feature.dtype.to_value_type()
        parts.append(ReplyPart(rows, conversions))
    return parts


def _key_names(views: FeaturesByView) -> set[str]:
    return {column for view, _ in views for column in key_columns_of(view).values()}


def _plain_keys(rows: EntityRows, names: set[str]) -> dict[str, pa.Array] | None:
    """The keys of a plain request, which has Python values under exactly the join keys' names. Otherwise None."""
    if isinstance(rows, list) and rows and all(row.keys() == names for row in rows):
        rows = {name: [row[name] for row in rows] for name in rows[0]}
    if not isinstance(rows, dict) or rows.keys() != names:
        return None
    plain = all(isinstance(column, list) and column and not isinstance(column[0], Value) for column in rows.values())
    if not plain or len(set(map(len, rows.values()))) != 1:
        return None
    return {name: as_keys(column, name) for name, column in rows.items()}


def _decoded(keys: dict[str, list[Value]]) -> dict[str, pa.Array]:
    return {name: as_keys(list(map(feast_value_type_to_python_type, values)), name) for name, values in keys.items()}
