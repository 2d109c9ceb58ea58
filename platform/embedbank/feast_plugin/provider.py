"""Hands pushes to the store as they are, where Feast would first turn each value into a message."""

from collections.abc import Iterable
from typing import Any

from feast import FeatureView, RepoConfig
from feast.infra.passthrough_provider import PassthroughProvider

from embedbank.feast_plugin.online import EmbedbankOnlineStore
from embedbank.feast_plugin.pushing import append
from embedbank.feast_plugin.reading import store_of
from embedbank.tables.definition import HIDDEN


class EmbedbankProvider(PassthroughProvider):
    """With any other online store, this behaves as Feast's local provider."""

    def ingest_df(self, feature_view: FeatureView, df: Any, field_mapping: dict[str, str] | None = None) -> None:
        if isinstance(self.online_store, EmbedbankOnlineStore):
            append(store_of(self.repo_config), feature_view, df)
        else:
            super().ingest_df(feature_view, df, field_mapping)

    def materialize_single_feature_view(self, *arguments: Any, **options: Any) -> None:
        """Online reads come straight from the tables, so there is nothing to copy."""
        if not isinstance(self.online_store, EmbedbankOnlineStore):
            super().materialize_single_feature_view(*arguments, **options)

    def get_table_column_names_and_types_from_data_source(
        self, config: RepoConfig, data_source: Any
    ) -> Iterable[tuple[str, str]]:
        """Feast wants these columns in an offline push. The store fills in its hidden ones itself."""
        columns = super().get_table_column_names_and_types_from_data_source(config, data_source)
        return [(name, kind) for name, kind in columns if not name.startswith(HIDDEN)]
