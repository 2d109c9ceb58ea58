"""Windows, pooled history and calendars.

Simulated: ten events for each label row and a user for every four, drawn by Zipf's law, for labels too. The 20 windows
are count, sum, mean, standard deviation and maximum over 1, 7, 30 and 90 days. The peers read events that are already
sorted by user and time, take the first four aggregates from running sums, and slide a window for the maximum. Pooled
history is the mean of 10,000 items' vectors over 30 days, beside running sums in NumPy. The calendar is that of Paris,
for every event. One row is asked by `training_set` for another user and time on each call, beside NumPy on slices of
events that it holds sorted in memory. Each contender has a process of its own, and memory is what that adds to the part
which no file backs. Best of 2 runs after a first (DuckDB: 1 run); commands are whole, from Parquet to Parquet. Results
must agree, to the digits that running sums keep.
"""

import json
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import embedbank as eb
from benchmarks import processes, window_peers
from benchmarks.calls import Calls, measure, versus
from benchmarks.harness import Figure
from benchmarks.window_peers import AGGREGATES, DAYS, PARTS, ZONE
from benchmarks.workloads import START, YEAR, skewed, timestamps
from embedbank.embeddings.versions import to_matrix, to_vector_column

SIZES = [(10_000, (32, 768)), (100_000, (32, 128)), (1_000_000, (8,))]
"""Label rows, and the dimensions of the items."""
ITEMS = 10_000
WINDOWS = [
    {"window": "events", "by": "user_id", "agg": agg, "column": "cost", "over": f"{days}d", "name": f"{agg}_{days}"}
    for days in DAYS
    for agg in AGGREGATES
]
NAMES = [window["name"] for window in WINDOWS]
JOBS: dict[str, Any] = {
    "20 windows": ("labels", WINDOWS, NAMES),
    "pooled history": (
        "labels",
        [eb.History("events", by="user_id", embedding="item", over="30d", name="items")],
        ["items"],
    ),
    "calendar": ("events", [eb.Calendar(timezone=ZONE)], PARTS),
}
PEERS = {
    "20 windows": {"Polars": "windows_by_polars", "DuckDB": "windows_by_duckdb"},
    "pooled history": {"NumPy": "history_by_numpy"},
    "calendar": {"Polars": "calendar_by_polars"},
}
SINGLE = {"one row, by user": "user_id", "one row, whole table": ()}


def _sample(job: str, table: pa.Table) -> list[Any]:
    """About 20,000 rows, evenly spread."""
    rows = table.select(JOBS[job][2]).take(np.arange(0, len(table), len(table) // 20_000 + 1))
    if job == "pooled history":
        return to_matrix(rows[0])[:, -8:].tolist()
    return [column.cast(pa.float64()).to_numpy().tolist() for column in rows.columns]


def with_embedbank(folder: str, job: str) -> Iterator[Calls]:
    def join(_: None) -> pa.Table:
        rows, features, _ = JOBS[job]
        return (
            eb.Store(f"{folder}/store")
            .training_set(f"{folder}/{rows}.parquet", time="time", features=features)
            .to_arrow()
        )

    yield Calls(job, join, [None] * 3, partial(_sample, job))


def with_peer(folder: str, job: str, peer: str) -> Iterator[Calls]:
    runs = 1 if peer == "DuckDB" else 3
    yield Calls(job, getattr(window_peers, PEERS[job][peer]), [Path(folder)] * runs, partial(_sample, job))


def _singles(folder: str) -> list[tuple[int, int]]:
    """Users as often as the labels have them, at rising times in the last month."""
    users = pq.read_table(f"{folder}/labels.parquet")["user_id"][:2000].to_pylist()
    return [(user, int(START.astype(int)) + YEAR - 1000 * (2000 - at)) for at, user in enumerate(users)]


def one_row_with_embedbank(folder: str) -> Iterator[Calls]:
    store = eb.Store(f"{folder}/store")
    rows = [
        pa.table({"user_id": [user], "time": pa.array([at * 10**9], pa.timestamp("ns", "UTC"))})
        for user, at in _singles(folder)
    ]
    for case, by in SINGLE.items():
        features = [
            eb.Window("events", **{key: w[key] for key in ("agg", "column", "over", "name")}, by=by) for w in WINDOWS
        ]
        yield Calls(
            case,
            partial(store.training_set, time="time", features=features),
            rows,
            lambda found: found.to_numpy()[0].tolist(),
        )


def one_row_with_numpy(folder: str) -> Iterator[Calls]:
    slices = window_peers.Slices(Path(folder))
    for case, by in SINGLE.items():
        yield Calls(case, lambda row: slices(*row), [(user if by else None, at) for user, at in _singles(folder)], list)


def _write(folder: Path, labels: int) -> eb.Store:
    import polars as pl

    rng = np.random.default_rng(11)
    drawn = skewed(rng, labels // 4, 11 * labels)
    rows = pa.table({"user_id": drawn, "time": timestamps(rng.integers(0, YEAR, len(drawn)))})
    pq.write_table(rows[:labels], folder / "labels.parquet")
    events = rows[labels:].append_column("cost", [rng.gamma(2, 1, 10 * labels)])
    events = events.append_column("item", [rng.integers(ITEMS, size=len(events))])
    pq.write_table(
        pl.from_arrow(events).sort("user_id", "time").to_arrow(), folder / "events.parquet", use_dictionary=False
    )
    (store := eb.Store.create(folder / "store")).add_events("events", events, ids="user_id", time="time")
    return store


def _close(ours: Any, theirs: Any) -> None:
    np.testing.assert_allclose(ours, theirs, 1e-6, 1e-3)


def _contest(folder: Path, job: str, size: str) -> Iterator[Figure]:
    ours = measure(with_embedbank, folder, job)[job]
    for peer in PEERS[job]:
        theirs = measure(with_peer, folder, job, peer)[job]
        _close(ours.answer, theirs.answer)
        yield versus(f"{size}: {job}", ours, peer, theirs, 3 if job == "20 windows" else 2)


def _command(folder: Path, size: str) -> Figure:
    words = ["training-set", folder / "labels.parquet", "--time", "time", "--out", folder / "ours.parquet"]
    words += ["--store", folder / "store", *(f"--feature={json.dumps(window)}" for window in WINDOWS)]
    ours, theirs = processes.embedbank(*words), processes.module("benchmarks.window_peers", folder)
    _close(*(_sample("20 windows", pq.read_table(folder / f"{who}.parquet")) for who in ("ours", "theirs")))
    case, heaps = f"{size}: 20 windows by `embedbank training-set`", {"heap": ours.heap, "their_heap": theirs.heap}
    return Figure(case, ours.seconds, "s", "a Polars script", theirs.seconds, 1, **heaps)


def run(scale: float) -> Iterator[Figure]:
    for full, dimensions in SIZES:
        with tempfile.TemporaryDirectory() as name:
            folder, labels = Path(name), max(2000, int(full * scale))
            store, size = _write(folder, labels), f"{labels:,} labels"
            yield from _contest(folder, "20 windows", size)
            yield _command(folder, size)
            ours, theirs = measure(one_row_with_embedbank, folder), measure(one_row_with_numpy, folder)
            for case in SINGLE:
                _close(ours[case].answer, theirs[case].answer)
                yield versus(f"{10 * labels:,} events: {case}", ours[case], "NumPy", theirs[case], 1)
            for dim in dimensions:
                items = np.random.default_rng(dim).standard_normal((ITEMS, dim), np.float32)
                pq.write_table(pa.table({"vector": to_vector_column(items)}), folder / "items.parquet")
                store.publish("item", np.arange(ITEMS), items, key="item", as_of=np.datetime64(dim, "D"), space="new")
                yield from _contest(folder, "pooled history", f"{size}, {dim} dimensions")
            yield from _contest(folder, "calendar", f"{10 * labels:,} rows")
