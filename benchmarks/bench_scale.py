"""Large tables and label sets.

Simulated. Streaming joins a 32-dimension embedding of 250,000 users to 20M label rows, from Parquet to Parquet, beside
Polars' streaming engine, once each in a process of its own; the heap is the peak of resident memory that no file backs,
and the end of each file is checked. The requests and appends run on tables of 5M and 50M rows with 1M users, each in a
newly opened store (median of 7). Ten times the rows should cost about the same, and writing them (best of 2) ten times
as much, so the smaller table stands as the peer.
"""

import statistics
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import embedbank as eb
from benchmarks.contests import beside, contend, emptied
from benchmarks.harness import Figure, best_of
from benchmarks.workloads import YEAR, timestamps
from embedbank.embeddings.versions import to_vector_column


def random_rows(rng: np.random.Generator, rows: int, users: int) -> pa.Table:
    return pa.table({"user_id": rng.integers(0, users, rows), "time": timestamps(rng.integers(0, YEAR, rows))})


def with_embedbank(folder: str) -> Callable[[], None]:
    join = partial(eb.Store(f"{folder}/store").training_set, f"{folder}/labels.parquet", time="time", features=["user"])
    return lambda: join().to_parquet(f"{folder}/out.parquet")


def with_polars(folder: str) -> Callable[[], None]:
    import polars as pl

    labels, vectors = (pl.scan_parquet(f"{folder}/{name}.parquet") for name in ("labels", "vectors"))
    joined = labels.join(vectors, on="user_id", how="left", maintain_order="left")
    return partial(joined.sink_parquet, f"{folder}/out.parquet", compression="snappy")


def streaming(scale: float, rng: np.random.Generator) -> Iterator[Figure]:
    rows, users = int(20e6 * scale), int(250e3 * scale)
    with tempfile.TemporaryDirectory() as name:
        folder, vectors, results = Path(name), rng.standard_normal((users, 32), np.float32), []
        pq.write_table(random_rows(rng, rows, users), folder / "labels.parquet")
        table = pa.table({"user_id": np.arange(users), "user": to_vector_column(vectors)})
        pq.write_table(table, folder / "vectors.parquet", use_dictionary=False)
        eb.Store.create(folder / "store").publish("user", *table.columns, key="user_id", as_of="2024-01-01")
        for who, contender in (("embedbank", with_embedbank), ("Polars", with_polars)):
            results.append(contend(who, contender, folder, runs=1))
            with pq.ParquetFile(folder / "out.parquet") as written:
                last = written.read_row_group(written.num_row_groups - 1)
                assert written.metadata.num_rows == rows
            assert np.array_equal(last["user"].combine_chunks().flatten(), vectors[last["user_id"]].reshape(-1))
            (folder / "out.parquet").unlink()
    yield beside("Streaming 20M rows: time", *results)
    yield Figure("Streaming 20M rows: heap", results[0].heap / 1e9, "GB", limit=3)


def small_calls(rows: int, users: int, rng: np.random.Generator) -> dict[str, float]:
    def batch(count: int) -> pa.Table:
        return random_rows(rng, count, users).append_column("x", [rng.random(count)])

    with tempfile.TemporaryDirectory() as folder:
        source = pa.concat_tables(batch(rows // 10) for _ in range(10))
        stores = (eb.Store.create(emptied(folder)) for _ in range(2))
        writes = (partial(store.add_features, "usage", source, key="user_id", time="time") for store in stores)
        written = min(best_of(write, 1)[0] for write in writes)
        window = eb.Window("usage", by="user_id", agg="mean", column="x", over="90d")

        def median(call: Callable[[eb.Store, pa.Table], object]) -> float:
            inputs = [(eb.Store(folder), batch(1000)) for _ in range(7)]
            return statistics.median(best_of(lambda given=given: call(*given), 1)[0] for given in inputs)

        def ask(feature: object) -> float:
            return median(lambda own, rows: own.training_set(rows.drop_columns("x"), time="time", features=[feature]))

        return {
            "Writing the table": written,
            "1,000-row request": ask("usage:x"),
            "1,000-row window request": ask(window),
            "1,000-row append": median(lambda own, rows: own.add_features("usage", rows, mode="append")),
        }


def run(scale: float) -> Iterator[Figure]:
    rng = np.random.default_rng(5)
    yield from streaming(scale, rng)
    smaller, larger = (small_calls(int(rows * scale), int(1e6 * scale), rng) for rows in (5e6, 50e6))
    for case, seconds in larger.items():
        yield Figure(f"{case}, 50M rows", seconds, peer="the same at 5M rows", theirs=smaller[case])
