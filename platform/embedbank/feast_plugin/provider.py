"""The provider, which hands a pushed data frame to the store whole. Feast's would make a message of each value."""

from collections.abc import Iterable

import pandas as pd
from feast import FeatureView, RepoConfig
from feast.data_source import DataSource
from feast.infra.passthrough_provider import PassthroughProvider

from embedbank.feast_plugin.online import EmbedbankOnlineStore
from embedbank.feast_plugin.opening import store_of
from embedbank.feast_plugin.pushing import append
from embedbank.tables.definition import HIDDEN


class EmbedbankProvider(PassthroughProvider):
    """Feast's provider for embedbank's online store. With any other online store, it is Feast's local provider."""

    def ingest_df(
        self, feature_view: FeatureView, df: pd.DataFrame, field_mapping: dict[str, str] | None = None
    ) -> None:
        if isinstance(self.online_store, EmbedbankOnlineStore):
            append(store_of(self.repo_config), feature_view, df)
        else:
            super().ingest_df(feature_view, df, field_mapping)

    def materialize_single_feature_view(self, *arguments: object, **options: object) -> None:
        """Online reads come straight from the tables, so there is nothing to copy."""
        if not isinstance(self.online_store, EmbedbankOnlineStore):
            super().materialize_single_feature_view(*arguments, **options)

    def get_table_column_names_and_types_from_data_source(
        self, config: RepoConfig, data_source: DataSource
    ) -> Iterable[tuple[str, str]]:
        """Feast wants these columns in an offline push. The store fills in its hidden ones itself."""
        columns = super().get_table_column_names_and_types_from_data_source(config, data_source)
        return [(name, kind) for name, kind in columns if not name.startswith(HIDDEN)]
