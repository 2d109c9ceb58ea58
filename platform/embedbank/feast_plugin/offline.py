"""`get_historical_features` on embedbank's join. Feast's DuckDB store does the rest."""

from datetime import datetime

import pandas as pd
import pyarrow as pa
from feast import FeatureView, OnDemandFeatureView, RepoConfig
from feast.infra.offline_stores.duckdb import DuckDBOfflineStore, DuckDBOfflineStoreConfig
from feast.infra.offline_stores.offline_store import RetrievalJob, RetrievalMetadata
from feast.infra.offline_stores.offline_utils import infer_event_timestamp_from_entity_df
from feast.infra.registry.base_registry import BaseRegistry

from embedbank.errors import InputError, check_columns
from embedbank.feast_plugin import periods
from embedbank.feast_plugin.opening import can_join, key_columns_of, open_view, spec_of, store_of
from embedbank.feast_plugin.private_api import ArrowRetrievalJob
from embedbank.feast_plugin.pushing import append
from embedbank.feast_registry.foreign import decimal_features
from embedbank.joins.views import keys_for
from embedbank.tables.arrays import is_list
from embedbank.tables.reading import read
from embedbank.tables.times import nanoseconds, to_datetime


class EmbedbankOfflineStoreConfig(DuckDBOfflineStoreConfig):
    type: str = "embedbank.feast_plugin.EmbedbankOfflineStore"


class EmbedbankOfflineStore(DuckDBOfflineStore):
    """Feast's DuckDB offline store, with embedbank's point-in-time join and appends."""

    @staticmethod
    def get_historical_features(
        config: RepoConfig,
        feature_views: list[FeatureView],
        feature_refs: list[str],
        entity_df: pd.DataFrame | None,
        registry: BaseRegistry,
        project: str,
        full_feature_names: bool = False,
        filter_by_created_timestamp: bool = False,
        start_date: datetime | None = None,
        end_date: datetime | None = None,
    ) -> RetrievalJob:
        """One row for each row of `entity_df`, in its order. The join runs now, and the job holds its result.

        The store's own tables never show a row before it was known, whatever `filter_by_created_timestamp` says.
        Without `entity_df`, the rows are those that the views gained from `start_date` to `end_date`.
        """
        store = store_of(config)
        if entity_df is None:
            time = periods.TIME
            known = filter_by_created_timestamp
            rows = periods.rows_between(config, feature_views, start_date, end_date, known_when_created=known)
        elif isinstance(entity_df, pd.DataFrame):
            time = infer_event_timestamp_from_entity_df(dict(entity_df.dtypes))
            rows = read(dict(entity_df.items()), times=[time])
        else:
            raise InputError("entity_df must be a pandas DataFrame of keys and times, as for Feast's DuckDB store.")
        times = nanoseconds(rows[time], column=time)

        def stock_join(view: FeatureView, features: list[str]) -> pa.Table:
            """Let Feast join a view over S3, say, or one with decimals, and restore the order."""
            keys = rows.select(list(key_columns_of(view).values()))
            asked = keys.to_pandas().assign(event_timestamp=rows[time].to_pandas(), _eb_position=range(len(rows)))
            refs = [f"{view.projection.name_to_use()}:{name}" for name in features]
            job = DuckDBOfflineStore.get_historical_features(
                config, [view], refs, asked, registry, config.project, False, filter_by_created_timestamp
            )
            return job.to_arrow().sort_by("_eb_position")

        def join(view: FeatureView, features: list[str]) -> pa.Table | dict[str, pa.Array]:
            columns = key_columns_of(view)
            check_columns(columns.values(), rows.column_names, "entity_df")
            if not can_join(view) or decimal_features(spec_of(view)):
                return stock_join(view, features)
            source = open_view(store, view, known_when_created=filter_by_created_timestamp)
            return source.read(features, keys_for(columns, rows, len(rows)), times).features

        result = rows
        for view in feature_views:
            prefix = f"{view.projection.name_alias or view.name}__" if full_feature_names else ""
            refs = (ref.partition(":") for ref in feature_refs)
            outputs = {name: prefix + name for owner, _, name in refs if owner == view.projection.name_to_use()}
            if clash := set(result.column_names) & set(outputs.values()):
                raise InputError(
                    f"The column {clash.pop()!r} would come twice. Rename it, or pass full_feature_names=True."
                )
            joined = join(view, list(outputs))
            for name, output in outputs.items():
                result = result.append_column(output, joined[name].cast(_plain_lists(joined[name].type)))

        span = (to_datetime(times.min()), to_datetime(times.max())) if len(times) else (None, None)
        metadata = RetrievalMetadata(feature_refs, [name for name in rows.column_names if name != time], *span)
        on_demand = OnDemandFeatureView.get_requested_odfvs(feature_refs, project, registry)
        return ArrowRetrievalJob(result, config, metadata, on_demand, full_feature_names)

    @staticmethod
    def offline_write_batch(config: RepoConfig, feature_view: FeatureView, table: pa.Table, progress: object) -> None:
        append(store_of(config), feature_view, table)


def _plain_lists(kind: pa.DataType) -> pa.DataType:
    """The type with ordinary lists of ordinary text, as Feast's own stores give, for large and fixed-size ones."""
    if not is_list(kind):
        return kind
    return pa.list_(pa.string() if pa.types.is_large_string(kind.value_type) else _plain_lists(kind.value_type))
