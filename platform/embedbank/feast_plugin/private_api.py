"""Every use of Feast's private names. pyproject.toml pins Feast's minor version; check this file when raising it.

- `utils._get_cached_request_context` resolves feature names and services. No public function does.
- `OnlineStore._read_features_per_fv` is the hook that Feast's Redis store overrides too. Feast's own version
  sorts the keys before it calls the public `online_read`, and so raises a `TypeError` on a null key.
- `OnlineResponse._feature_types` is otherwise set only by a constructor that needs the whole protobuf message.
- `RetrievalJob._to_arrow_internal` and `_to_df_internal` are what every offline store must implement.
- `duckdb._write_data_source` saves a data set in every format that Feast's DuckDB store supports.
"""

from abc import abstractmethod
from functools import cached_property
from typing import NamedTuple

import ibis
import pandas as pd
import pyarrow as pa
from feast import FeatureService, FeatureView, OnDemandFeatureView, RepoConfig, utils
from feast.infra.offline_stores.duckdb import _write_data_source
from feast.infra.offline_stores.ibis import IbisRetrievalJob
from feast.infra.offline_stores.offline_store import RetrievalMetadata
from feast.infra.online_stores.online_store import OnlineStore
from feast.infra.registry.base_registry import BaseRegistry
from feast.online_response import OnlineResponse
from feast.protos.feast.serving.ServingService_pb2 import GetOnlineFeaturesResponse
from feast.protos.feast.types.Value_pb2 import Value
from feast.saved_dataset import SavedDatasetStorage
from feast.value_type import ValueType

FeaturesByView = list[tuple[FeatureView, list[str]]]


class ResolvedRequest(NamedTuple):
    views: FeaturesByView
    on_demand_views: list[OnDemandFeatureView]
    key_types: dict[str, ValueType]


def resolve(
    registry: BaseRegistry, project: str, features: list[str] | FeatureService, full_names: bool
) -> ResolvedRequest:
    """Find the views behind feature names or a service. Feast keeps the answer until its registry is refreshed."""
    context = utils._get_cached_request_context(registry, project, features, full_names)
    return ResolvedRequest(views=context[5], on_demand_views=context[1], key_types=context[3])


class ColumnarOnlineStore(OnlineStore):
    """An online store that adds whole columns to the message that Feast's own `get_online_features` builds."""

    @abstractmethod
    def read_columns(
        self, config: RepoConfig, views: FeaturesByView, keys: dict[str, list[Value]], full_names: bool
    ) -> GetOnlineFeaturesResponse:
        """A message with the features of these views, and without the keys."""

    def _read_features_per_fv(
        self,
        config: RepoConfig,
        views: FeaturesByView,
        keys: dict[str, list[Value]],
        _: dict[str, str],
        response: GetOnlineFeaturesResponse,
        full_names: bool,
        with_versions: bool,
    ) -> None:
        response.MergeFrom(self.read_columns(config, views, keys, full_names))
        for view, _features in views if with_versions else ():
            name = view.projection.name_alias or view.name
            response.metadata.feature_view_metadata.add(name=name, version=view.current_version_number or 0)


class LazyResponse(OnlineResponse):
    """A response that is not given its protobuf message at once. A subclass provides `proto`."""

    def __init__(self, views: FeaturesByView) -> None:
        self._views = views

    @cached_property
    def _feature_types(self) -> dict[str, ValueType]:
        return OnlineStore._build_feature_types(self._views)


class ArrowRetrievalJob(IbisRetrievalJob):
    """A job whose `rows` are already joined. They are saved as Feast's DuckDB store would save them."""

    def __init__(
        self,
        rows: pa.Table,
        config: RepoConfig,
        metadata: RetrievalMetadata,
        on_demand_views: list[OnDemandFeatureView],
        full_names: bool,
    ) -> None:
        folder = str(config.repo_path)
        super().__init__(None, on_demand_views, full_names, metadata, _write_data_source, None, None, folder)
        self._rows = rows

    def _to_arrow_internal(self, timeout: int | None = None) -> pa.Table:
        return self._rows

    def _to_df_internal(self, timeout: int | None = None) -> pd.DataFrame:
        return self._rows.to_pandas()

    def persist(self, storage: SavedDatasetStorage, allow_overwrite: bool = False, timeout: int | None = None) -> None:
        self.table = ibis.memtable(self.to_arrow())
        super().persist(storage, allow_overwrite, timeout)
