"""Training sets.

Simulated labels are joined to a table with five rows for each label and 10 columns, and to four versions of a
32-dimension embedding, from a Parquet file to an Arrow table, with equal results. The peer is the fastest of Polars,
pandas and DuckDB, on files that are already sorted for them. Storing the data builds embedbank's cache; cold is the
first call of a new process after that cache is deleted. Storing and Feast run once.
"""

import shutil
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import embedbank as eb
from benchmarks.peers import feast, joins
from benchmarks.results import Figure
from benchmarks.timing import Job, Timing, fastest, measure
from benchmarks.workloads.columns import sample
from benchmarks.workloads.joins import SNAPSHOT_COLUMNS, VERSIONS, write_snapshots_workload

HEADLINE = 1_000_000
CASES = [HEADLINE, 3_000_000]


def import_libraries() -> None:
    """Load what embedbank would import on first use, since the peers' imports are off the clock too."""
    for library in ("numba", "pandas"):
        import_module(library)


def store_data(folder: Path) -> Job:
    import_libraries()
    shutil.rmtree(folder / "store", ignore_errors=True)
    store = eb.Store.create(folder / "store")

    def job() -> None:
        store.add_features("usage", folder / "usage.parquet", key="user_id", time="day")
        vectors = pq.read_table(folder / "vectors.parquet")
        users = len(vectors) // VERSIONS
        for start in range(0, len(vectors), users):
            version = vectors.slice(start, users)
            as_of = version["as_of"][0].as_py()
            store.publish("user", version["user_id"], version["user"], key="user_id", as_of=as_of, space="same")

    return job


def training_set(folder: Path, features: list[object]) -> Job:
    """Each run opens the store anew."""
    import_libraries()

    def job() -> pa.Table:
        store = eb.Store(folder / "store")
        return store.training_set(folder / "labels.parquet", time="time", features=features).to_arrow()

    return job


def some_users(table: pa.Table) -> np.ndarray:
    """The rows of one user in 64, sorted, because Feast returns its rows in any order."""
    rows = table.filter(table["user_id"].to_numpy() % 64 == 0)
    rows = rows.sort_by([("user_id", "ascending"), ("time", "ascending")])
    return sample(rows, ["user_id", *SNAPSHOT_COLUMNS, "user"])


def run(size: int, scale: float, folder: Path) -> Iterator[Figure]:
    labels = int(size * scale)
    write_snapshots_workload(folder, labels)
    measure(store_data, folder, runs=1)

    def join(runs: int) -> Timing:
        return measure(training_set, folder, ["usage:*", "user"], runs=runs, answer=some_users)

    def join_cold() -> Timing:
        shutil.rmtree(folder / "store" / ".embedbank" / "cache")
        return join(runs=1)

    warm = join(runs=5)
    cold = min(join_cold(), join_cold(), key=lambda timing: timing.seconds)
    runs = 3 if size == HEADLINE else 2
    peers = {name: measure(joins.join, name, folder, runs=runs, answer=some_users) for name in joins.JOINS}
    for other in (cold, *peers.values()):
        np.testing.assert_array_equal(other.answer, warm.answer)

    case = f"Training set of {labels:,} labels"
    yield Figure(f"{case}, on a built cache", warm.seconds, *fastest(peers), target=10, headline=size == HEADLINE)
    yield Figure(f"{case}, cold", cold.seconds, *fastest(peers), target=1.5, headline=size == HEADLINE)
    if size != HEADLINE:
        return
    first = min(peers, key=lambda name: peers[name].first_seconds)
    yield Figure(f"{case}, cold, beside a peer's first call", cold.seconds, first, peers[first].first_seconds)
    stored = measure(store_data, folder, runs=1)  # The first time may have included compiling.
    sorting = measure(joins.store_sorted, folder, runs=1)
    yield Figure("Storing its table and versions, once", stored.seconds, "Polars, sorting them", sorting.seconds)
    features = [*(f"usage:{name}" for name in SNAPSHOT_COLUMNS), "user:user"]
    stock = measure(
        feast.training_set, folder / "store", folder / "labels.parquet", features, runs=1, answer=some_users
    )
    np.testing.assert_array_equal(stock.answer, warm.answer)
    yield Figure(f"{case}, on a built cache, beside Feast", warm.seconds, "Feast on DuckDB", stock.seconds, target=25)
