"""Retrieval without `entity_df`: the rows to ask for are those that the views gained between two dates."""

from datetime import datetime

import numpy as np
import pyarrow as pa
from feast import FeatureView, RepoConfig
from feast.infra.offline_stores.duckdb import DuckDBOfflineStore
from feast.utils import compute_non_entity_date_range

from embedbank.feast_plugin.opening import can_join, key_columns_of, open_view, store_of
from embedbank.joins.vectors import visible_keys
from embedbank.joins.views import TableView
from embedbank.tables.keys import as_keys
from embedbank.tables.time_units import TIMESTAMP
from embedbank.tables.times import instant

TIME = "event_timestamp"


def rows_between(
    config: RepoConfig,
    views: list[FeatureView],
    start_date: datetime | None,
    end_date: datetime | None,
    *,
    known_when_created: bool,
) -> pa.Table:
    """The distinct keys and times at which any view gained a row, by time. A key that a view lacks is null."""
    start, end = compute_non_entity_date_range(views, start_date, end_date)
    parts = []
    for view in views:
        columns = key_columns_of(view)
        for rows in _gained(config, view, start, end, known_when_created):
            keys = {column: as_keys(rows[name], name) for name, column in columns.items()}
            parts.append(pa.table(keys | {TIME: rows[TIME].cast(TIMESTAMP)}))
    rows = pa.concat_tables(parts, promote_options="permissive")
    return rows.group_by(rows.column_names, use_threads=False).aggregate([]).sort_by(TIME)


def _gained(
    config: RepoConfig, view: FeatureView, start: datetime, end: datetime, known_when_created: bool
) -> list[pa.Table]:
    """A view's own key columns and TIME. A row that was known late counts from then, and a vector from its version."""
    keys = list(key_columns_of(view))
    if not can_join(view):
        source = view.batch_source
        stored = {new: old for old, new in source.field_mapping.items()}
        *columns, time = (stored.get(name, name) for name in (*keys, source.timestamp_field))
        job = DuckDBOfflineStore.pull_all_from_table_or_query(config, source, columns, [], time, None, start, end)
        return [job.to_arrow().select([*columns, time]).rename_columns([*keys, TIME])]
    opened = open_view(store_of(config), view, known_when_created=known_when_created)
    if isinstance(opened, TableView):
        scan = opened.table.scan(opened.by, known_before=instant(end) + 1)
        return [scan.rows.append_column(TIME, pa.array(scan.known)).filter(scan.known >= instant(start))]
    release = opened.release
    parts = [pa.table({release.key: release.newest.keys[:0], TIME: np.empty(0, np.int64)})]
    for version in release.versions:
        if instant(start) <= version.as_of_ns <= instant(end):
            known = visible_keys(release, version.as_of_ns)
            parts.append(pa.table({release.key: known, TIME: np.full(len(known), version.as_of_ns)}))
    return parts
