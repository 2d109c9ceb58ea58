"""Simulated inputs of training sets, as Parquet files that are already in the order that the peers want."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.workloads.columns import YEAR, timestamps, vector_column

SNAPSHOT_COLUMNS = [f"f{number}" for number in range(10)]
VERSIONS = 4
DIM = 32
ITEMS = 10_000


def write_labels(folder: Path, user_ids: np.ndarray, rng: np.random.Generator) -> None:
    labels = {"user_id": user_ids, "time": timestamps(rng.integers(0, YEAR, len(user_ids)))}
    pq.write_table(pa.table(labels), folder / "labels.parquet")


def write_vectors(folder: Path, users: int, versions: int, rng: np.random.Generator) -> None:
    """The versions are spread over the year, and follow one another in the file."""
    vectors = {
        "user_id": np.tile(np.arange(users), versions),
        "as_of": timestamps(np.arange(versions).repeat(users) * (YEAR // versions)),
        "user": vector_column(rng.standard_normal((users * versions, DIM), np.float32)),
    }
    pq.write_table(pa.table(vectors), folder / "vectors.parquet", use_dictionary=False)


def write_snapshots_workload(folder: Path, labels: int) -> None:
    """Write `labels`, `vectors`, and `usage`, which is sorted by time and has no ties for a peer to break."""
    rng = np.random.default_rng(7)
    users = labels // 4
    rows = 5 * labels
    write_labels(folder, rng.integers(0, users, labels), rng)
    seconds = np.cumsum(rng.integers(1, max(2, 2 * YEAR // rows), rows))
    usage = {"user_id": rng.integers(0, users, rows), "day": timestamps(seconds)}
    usage |= {name: rng.random(rows) for name in SNAPSHOT_COLUMNS}
    pq.write_table(pa.table(usage), folder / "usage.parquet", use_dictionary=False)
    write_vectors(folder, users, VERSIONS, rng)


def write_events_workload(folder: Path, labels: int, dim: int) -> None:
    """Write `labels`, `items` with their vectors, and `events`, which is sorted by user and time."""
    rng = np.random.default_rng(11)
    users = labels // 4
    rows = 10 * labels
    # Zipf's law: of 250,000 users, the busiest has 6% of the rows and the first thousand over half.
    ranks = np.exp(rng.random(labels + rows) * np.log(users)).astype(np.int64) - 1
    user_ids = rng.permutation(users)[ranks]
    write_labels(folder, user_ids[:labels], rng)
    user_ids, seconds = np.divmod(np.sort(user_ids[labels:] * YEAR + rng.integers(0, YEAR, rows)), YEAR)
    events = {
        "user_id": user_ids,
        "time": timestamps(seconds),
        "cost": rng.gamma(2, 1, rows),
        "item": rng.integers(ITEMS, size=rows),
    }
    pq.write_table(pa.table(events), folder / "events.parquet", use_dictionary=False)
    items = {"item": np.arange(ITEMS), "vector": vector_column(rng.standard_normal((ITEMS, dim), np.float32))}
    pq.write_table(pa.table(items), folder / "items.parquet")
