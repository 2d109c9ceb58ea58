"""Feast's offline path.

Feast's `get_historical_features`, through the plug-in and through Feast's DuckDB offline store. Both read the same
store, with the simulated join workload: 1M label rows, a table of 5M rows and 10 float columns, and a 32-dimension
embedding with 4 versions. The time runs from a pandas `entity_df` to the result, and the two results are checked to be
equal. Best of 3 runs, or of 2 for the DuckDB store at full size.
"""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from feast import FeatureStore

import embedbank as eb
from benchmarks.harness import Figure, best_of
from benchmarks.join_peers import check_equal
from benchmarks.workloads import JoinWorkload
from embedbank.feast_registry.settings import stock_path


def run(scale: float) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        work, store = JoinWorkload.write(Path(folder), scale), eb.Store.create(Path(folder) / "store")
        work.load(store)
        ours, theirs = FeatureStore(str(store.root)), FeatureStore(str(store.root), fs_yaml_file=stock_path(store))
        labels = pd.read_parquet(work.labels).rename(columns={"time": "event_timestamp"})
        features = [*(f"usage:{column}" for column in work.columns), "user:user"]

        def ask(client: FeatureStore, rows: pd.DataFrame, form: str) -> Any:
            return getattr(client.get_historical_features(rows, features), form)()

        order = [("user_id", "ascending"), ("event_timestamp", "ascending")]
        for rows, form in ((labels[:1000], "to_arrow"), (labels, "to_arrow"), (labels, "to_df")):
            mine, found = best_of(partial(ask, ours, rows, form))
            other, expected = best_of(partial(ask, theirs, rows, form), runs=3 if len(rows) <= 1000 else 2)
            if form == "to_arrow":
                check_equal(work, found.sort_by(order), expected.sort_by(order))
            del found, expected
            yield Figure(f"{len(rows):,} rows, {form}()", mine, "s", "Feast on DuckDB", other, target=8)
