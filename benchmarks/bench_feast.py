"""Feast's offline path.

Feast's `get_historical_features`, through the plug-in and through Feast's DuckDB offline store. Both read the same
store, with the simulated join workload: 1M label rows, a table of 5M rows and 10 float columns, and a 32-dimension
embedding with 4 versions. The time runs from a pandas `entity_df` with some or all of the labels to the result, and the
two results must be equal. Each contender has a process of its own, and memory is the most that it has added so far to
the part which no file backs, Feast's imports included. Best of 2 runs after a first; the DuckDB store runs once on all.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

import embedbank as eb
from benchmarks.calls import Calls, agreed, measure
from benchmarks.contests import fingerprint
from benchmarks.harness import Figure
from benchmarks.workloads import JoinWorkload
from embedbank.feast_registry.settings import stock_path


def with_feast(folder: str, features: list[str], stock: str | None) -> Iterator[Calls]:
    from feast import FeatureStore

    client = FeatureStore(f"{folder}/store", fs_yaml_file=stock and Path(stock))
    labels = pd.read_parquet(f"{folder}/labels.parquet").rename(columns={"time": "event_timestamp"})
    for share, form in ((1000, "to_arrow"), (10, "to_arrow"), (1, "to_arrow"), (1, "to_df")):

        def ask(rows: pd.DataFrame, form: str = form) -> Any:
            return getattr(client.get_historical_features(rows, features), form)()

        rows = labels[: len(labels) // share]
        yield Calls(f"{len(rows):,} rows, {form}()", ask, [rows] * (1 if stock and share == 1 else 3), fingerprint)


def run(scale: float) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        work, store = JoinWorkload.write(Path(folder), scale), eb.Store.create(Path(folder) / "store")
        work.load(store)
        features = [*(f"usage:{column}" for column in work.columns), "user:user"]
        ours, theirs = (measure(with_feast, folder, features, stock) for stock in (None, stock_path(store)))
        for case in ours:
            yield agreed(case, ours[case], "Feast on DuckDB", theirs[case], 8)
