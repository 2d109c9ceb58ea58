"""Training sets.

Simulated: 1M label rows; a table of 5M rows, 10 float columns and 250,000 users; a 32-dimension embedding with 4
versions. Each run goes from the labels' Parquet file to an Arrow table, and embedbank's opens the store anew. The
hand-written peers read Parquet that is already sorted for them. Feast uses its `duckdb` store on embedbank's own
views. Best of 3 runs (Feast: 1), with the results checked to be equal. The one-time write is one run; the suite
`writing` has more of it.
"""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pandas as pd
import pyarrow as pa

import embedbank as eb
from benchmarks.harness import Figure, best_of
from benchmarks.join_peers import HAND_WRITTEN, check_equal
from benchmarks.workloads import JoinWorkload
from benchmarks.write_peers import with_polars


def with_embedbank(work: JoinWorkload) -> pa.Table:
    store = eb.Store(work.folder / "store")
    return store.training_set(work.labels, time="time", features=["usage:*", "user"]).to_arrow()


def stored_by_hand(work: JoinWorkload) -> None:
    for source in (work.usage, work.vectors):
        with_polars(source, source.with_suffix(".sorted"))


def against_feast(work: JoinWorkload, ours: pa.Table) -> float:
    from feast import FeatureStore

    root = work.folder / "store"
    client = FeatureStore(repo_path=str(root), fs_yaml_file=root / "feature_store.stock.yaml")
    features = [*(f"usage:{name}" for name in work.columns), "user:user"]

    def join() -> pa.Table:
        labels = pd.read_parquet(work.labels).rename(columns={"time": "event_timestamp"})
        return client.get_historical_features(labels, features).to_arrow()

    seconds, theirs = best_of(join, 1)
    theirs = theirs.rename_columns({"event_timestamp": "time"})
    # Feast returns its rows in any order.
    check_equal(work, *(table.sort_by([("user_id", "ascending"), ("time", "ascending")]) for table in (ours, theirs)))
    return seconds


def run(scale: float) -> Iterator[Figure]:
    for keys in ("integer", "text"):
        with tempfile.TemporaryDirectory() as folder:
            work = JoinWorkload.write(Path(folder), scale, keys=keys)
            written, _ = best_of(partial(work.load, eb.Store.create(work.folder / "store")), 1)
            seconds, ours = best_of(partial(with_embedbank, work))
            for name, peer in HAND_WRITTEN.items():
                theirs, table = best_of(partial(peer, work.folder))
                check_equal(work, ours, table)
                yield Figure(f"`training_set`, {keys} keys", seconds, peer=name, theirs=theirs, target=5)
            if keys == "integer":
                theirs = against_feast(work, ours)
                yield Figure(f"`training_set`, {keys} keys", seconds, peer="Feast `duckdb`", theirs=theirs, target=25)
            theirs, _ = best_of(partial(stored_by_hand, work), 1)
            case = f"Writing the table and versions once, {keys} keys"
            yield Figure(case, written, peer="Polars, sorting both files", theirs=theirs, target=2)
