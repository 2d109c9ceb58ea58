"""`get_historical_features` on embedbank's join. Feast's DuckDB store does the rest."""

from collections.abc import Callable
from typing import Any

import ibis
import pandas as pd
import pyarrow as pa
from feast import FeatureView, OnDemandFeatureView, RepoConfig
from feast.infra.offline_stores.duckdb import DuckDBOfflineStore, DuckDBOfflineStoreConfig, _write_data_source
from feast.infra.offline_stores.offline_store import RetrievalJob, RetrievalMetadata
from feast.infra.offline_stores.offline_utils import infer_event_timestamp_from_entity_df

from embedbank.errors import InputError, check_columns
from embedbank.feast_plugin.pushing import append
from embedbank.feast_plugin.reading import can_join, key_columns_of, open_view, store_of
from embedbank.joins.views import keys_for
from embedbank.tables.reading import read
from embedbank.tables.times import nanoseconds, to_datetime


class EmbedbankOfflineStoreConfig(DuckDBOfflineStoreConfig):
    type: str = "embedbank.feast_plugin.EmbedbankOfflineStore"


class EmbedbankOfflineStore(DuckDBOfflineStore):
    @staticmethod
    def get_historical_features(
        config: RepoConfig,
        feature_views: list[FeatureView],
        feature_refs: list[str],
        entity_df: Any,
        registry: Any,
        project: str,
        full_feature_names: bool = False,
        filter_by_created_timestamp: bool = False,
        **period: Any,
    ) -> RetrievalJob:
        """One row for each row of `entity_df`, in its order.

        The store's own tables never show a row before it was known, whatever `filter_by_created_timestamp` says.
        """
        if not isinstance(entity_df, pd.DataFrame):
            raise InputError("entity_df must be a pandas DataFrame of keys and times, as for Feast's DuckDB store.")
        store = store_of(config)
        time = infer_event_timestamp_from_entity_df(dict(entity_df.dtypes))
        rows = read(dict(entity_df.items()), times=[time])
        times = nanoseconds(rows[time], column=time)
        joins: list[Callable[[], dict[str, pa.Array]]] = []
        taken = set(rows.column_names)

        def join(view: FeatureView, outputs: dict[str, str]) -> Callable[[], dict[str, pa.Array]]:
            check_columns(key_columns_of(view).values(), rows.column_names, "entity_df")
            if not can_join(view):
                return lambda: _stock_join(config, view, outputs, rows, time, registry, filter_by_created_timestamp)
            source = open_view(store, view, known_when_created=filter_by_created_timestamp)
            keys = keys_for(key_columns_of(view), rows, len(rows))
            return lambda: {outputs[name]: data for name, data in source.read([*outputs], keys, times).features.items()}

        for view in feature_views:
            prefix = f"{view.projection.name_alias or view.name}__" if full_feature_names else ""
            refs = (ref.partition(":") for ref in feature_refs)
            outputs = {name: prefix + name for owner, _, name in refs if owner == view.projection.name_to_use()}
            if clash := taken & set(outputs.values()):
                raise InputError(
                    f"The column {clash.pop()!r} would come twice. Rename it, or pass full_feature_names=True."
                )
            taken |= set(outputs.values())
            joins.append(join(view, outputs))

        def run() -> pa.Table:
            features = {name: column for joined in joins for name, column in joined().items()}
            return pa.table([*rows.columns, *features.values()], names=[*rows.column_names, *features])

        first, last = (to_datetime(times.min()), to_datetime(times.max())) if len(times) else (None, None)
        metadata = RetrievalMetadata(feature_refs, [name for name in rows.column_names if name != time], first, last)
        on_demand = OnDemandFeatureView.get_requested_odfvs(feature_refs, project, registry)
        return _Job(run, config, metadata, on_demand, full_feature_names)

    @staticmethod
    def offline_write_batch(config: RepoConfig, feature_view: FeatureView, table: pa.Table, progress: Any) -> None:
        append(store_of(config), feature_view, table)


def _stock_join(
    config: RepoConfig,
    view: FeatureView,
    outputs: dict[str, str],
    rows: pa.Table,
    time: str,
    registry: Any,
    filter_by_created_timestamp: bool,
) -> dict[str, pa.Array]:
    """Join a view that only Feast can read, such as one over S3 or Delta, and put its rows back in order."""
    keys = rows.select(list(key_columns_of(view).values()))
    asked = keys.to_pandas().assign(event_timestamp=rows[time].to_pandas(), _eb_position=range(len(rows)))
    refs = [f"{view.projection.name_to_use()}:{name}" for name in outputs]
    job = DuckDBOfflineStore.get_historical_features(
        config, [view], refs, asked, registry, config.project, False, filter_by_created_timestamp
    )
    joined = job.to_arrow().sort_by("_eb_position")
    return {output: joined[name] for name, output in outputs.items()}


class _Job(RetrievalJob):
    def __init__(
        self,
        run: Callable[[], pa.Table],
        config: RepoConfig,
        metadata: RetrievalMetadata,
        on_demand: list[OnDemandFeatureView],
        full_feature_names: bool,
    ) -> None:
        super().__init__()
        self._run, self._config, self._metadata = run, config, metadata
        self._on_demand, self._full_feature_names = on_demand, full_feature_names

    @property
    def metadata(self) -> RetrievalMetadata:
        return self._metadata

    @property
    def on_demand_feature_views(self) -> list[OnDemandFeatureView]:
        return self._on_demand

    @property
    def full_feature_names(self) -> bool:
        return self._full_feature_names

    def _to_arrow_internal(self, timeout: int | None = None) -> pa.Table:
        return self._run()

    def _to_df_internal(self, timeout: int | None = None) -> pd.DataFrame:
        return self._run().to_pandas()

    def persist(self, storage: Any, allow_overwrite: bool = False, timeout: int | None = None) -> None:
        table, source = ibis.memtable(self.to_arrow()), storage.to_data_source()
        _write_data_source(table, source, str(self._config.repo_path), "overwrite", allow_overwrite)
