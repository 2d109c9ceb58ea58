"""Large tables and label sets.

Simulated. Streaming joins a 32-dimension embedding of 250,000 users to 20M label rows, from Parquet to Parquet, in a
process of its own; its heap is the peak of resident memory that no file backs. The requests and appends run on tables
of 5M and 50M rows with 1M users, each in a newly opened store (median of 7). Ten times the rows should cost about
the same, so the smaller table stands as the peer.
"""

import json
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import embedbank as eb
from benchmarks.harness import Figure, best_of, in_process, watch_heap
from benchmarks.workloads import YEAR, timestamps


def random_rows(rng: np.random.Generator, rows: int, users: int) -> pa.Table:
    return pa.table({"user_id": rng.integers(0, users, rows), "time": timestamps(rng.integers(0, YEAR, rows))})


def stream(folder: Path) -> dict[str, float]:
    heap, store = watch_heap(), eb.Store(folder / "store")

    def write() -> None:
        store.training_set(folder / "labels.parquet", time="time", features=["user"]).to_parquet(folder / "out.parquet")

    return {"seconds": best_of(write, 1)[0], "heap": heap()}


def streaming(scale: float, rng: np.random.Generator) -> Iterator[Figure]:
    rows, users = int(20e6 * scale), int(250e3 * scale)
    with tempfile.TemporaryDirectory() as name:
        folder, vectors = Path(name), rng.standard_normal((users, 32), np.float32)
        pq.write_table(random_rows(rng, rows, users), folder / "labels.parquet")
        eb.Store.create(folder / "store").publish("user", np.arange(users), vectors, key="user_id", as_of="2024-01-01")
        measured = in_process(__name__, folder)
        written = pq.ParquetFile(folder / "out.parquet")
        last = written.read_row_group(written.num_row_groups - 1)
        assert written.metadata.num_rows == rows
        assert np.array_equal(last["user"].combine_chunks().flatten(), vectors[last["user_id"]].reshape(-1))
    yield Figure("Streaming 20M rows: time", measured["seconds"])
    yield Figure("Streaming 20M rows: heap", measured["heap"] / 1e9, "GB", limit=3)


def small_calls(rows: int, users: int, rng: np.random.Generator) -> dict[str, float]:
    def batch(count: int) -> pa.Table:
        return random_rows(rng, count, users).append_column("x", [rng.random(count)])

    with tempfile.TemporaryDirectory() as folder:
        source = pa.concat_tables(batch(rows // 10) for _ in range(10))
        store = eb.Store.create(folder)
        written, _ = best_of(lambda: store.add_features("usage", source, key="user_id", time="time"), 1)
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


if __name__ == "__main__":
    print(json.dumps(stream(Path(sys.argv[1]))))
