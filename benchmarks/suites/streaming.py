"""Streaming large label sets.

A simulated 32-dimension embedding of 250,000 users is joined to the labels, from Parquet to Parquet, beside Polars'
streaming engine. The end of each file is checked. Memory is the peak of what no file backs.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

import embedbank as eb
from benchmarks.peers import joins
from benchmarks.results import Figure
from benchmarks.timing import Job, measure
from benchmarks.workloads.columns import vector_matrix
from benchmarks.workloads.joins import write_labels, write_vectors

CASES = [5_000_000, 20_000_000]


def stream(folder: Path, out: Path) -> Job:
    store = eb.Store(folder / "store")
    return lambda: store.training_set(folder / "labels.parquet", time="time", features=["user"]).to_parquet(out)


def run(size: int, scale: float, folder: Path) -> Iterator[Figure]:
    rng = np.random.default_rng(5)
    labels = int(size * scale)
    users = int(250_000 * scale)
    write_labels(folder, rng.integers(0, users, labels), rng)
    write_vectors(folder, users, 1, rng)
    vectors = vector_matrix(pq.read_table(folder / "vectors.parquet")["user"])
    eb.Store.create(folder / "store").publish("user", np.arange(users), vectors, key="user_id", as_of="2024-01-01")

    timings = []
    out = folder / "out.parquet"
    for contender in (stream, joins.stream):
        timings.append(measure(contender, folder, out))
        with pq.ParquetFile(out) as written:
            assert written.metadata.num_rows == labels
            last = written.read_row_group(written.num_row_groups - 1)
        np.testing.assert_array_equal(vector_matrix(last["user"]), vectors[last["user_id"]])
        out.unlink()

    ours, theirs = timings
    case = f"Streaming {labels:,} labels"
    yield Figure(case, ours.seconds, "Polars", theirs.seconds, target=2, headline=size == CASES[-1])
    if size == CASES[-1]:
        yield Figure(f"{case}, memory", ours.heap / 1e9, "Polars", theirs.heap / 1e9, unit="GB", limit=3)
