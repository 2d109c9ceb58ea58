"""Writing tables and versions.

Simulated. Tables have a key, a time and 10 float columns (from CSV: the events of the suite `files`). Their peer sorts
the same file by key and time into Parquet, and flushes it: Polars, or for CSV DuckDB if that is faster. embedbank also
checks and digests the rows, writes the index and the uncompressed copy that joins use, commits, and updates Feast's
registry. For appends and versions the plain equivalent, one flushed Parquet file for each call, shows the price of all
that and has no target. Each contender has a process of its own; the figures are the best of 2 runs (appends: 1) and the
peak of resident memory that no file backs. Commands are timed whole. What was written is read back, and must agree.
"""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import embedbank as eb
from benchmarks.contests import beside, command, contend, emptied
from benchmarks.harness import Figure
from benchmarks.workloads import JoinWorkload, spell, write_events
from benchmarks.write_peers import SORTERS, flushed
from embedbank.embeddings.versions import to_vector_column

TABLES: list[tuple[str, float, dict[str, Any]]] = [
    ("", 1e4, {}),
    ("", 1e6, {}),
    ("", 1e7, {}),
    (", UUID keys", 1e6, {"keys": "uuid"}),
    (", 200 columns", 1e5, {"columns": 200}),
]
VERSIONS: list[tuple[float, dict[str, Any]]] = [
    (5e3, {}),
    (5e5, {}),
    (5e6, {}),
    (5e5, {"style": "uuid"}),
    (2e5, {"dim": 128}),
    (5e4, {"dim": 768}),
    (5e3, {"count": 100}),
]


def new_store(folder: str | Path) -> eb.Store:
    return eb.Store.create(emptied(Path(folder) / "out"))


def stored_rows(folder: str | Path) -> pa.Table:
    return eb.Store(Path(folder) / "out").table("table").scan().rows


def add(folder: str, source: str) -> Callable[[], Any]:
    store = new_store(folder)
    if source.endswith(".csv"):
        call = partial(store.add_events, "table", source, ids="user_id", time="time")
    else:
        call = partial(store.add_features, "table", source, key="user_id", time="day")
    return lambda: call() and partial(stored_rows, folder)


def sort(folder: str, source: str, peer: str) -> Callable[[], Path]:
    __import__(peer.lower())
    return partial(SORTERS[peer], Path(source), emptied(Path(folder) / "out") / "sorted.parquet")


def append(folder: str, source: str, count: int, ours: bool) -> Callable[[], Any]:
    rows, store = pq.read_table(source), new_store(folder)
    batches = rows.to_batches(-(-len(rows) // count))

    def to_store() -> Any:
        for batch in batches:
            store.add_features("table", batch, key="user_id", time="day", mode="append")
        return partial(stored_rows, folder)

    def to_files() -> Any:
        paths = [store.root / f"{number}.parquet" for number in range(len(batches))]
        for batch, path in zip(batches, paths, strict=True):
            pq.write_table(pa.table(batch), path, use_dictionary=False)
            flushed(path)
        return partial(pq.read_table, paths)

    return to_store if ours else to_files


def vectors_of(rows: int, dim: int = 32, style: str = "integer") -> pa.Table:
    rng = np.random.default_rng(0)
    keys = spell(rng.permutation(rows) * (1009 if style == "integer" else 1), style)
    return pa.table({"user_id": keys, "vector": to_vector_column(rng.random((rows, dim), np.float32))})


def published(folder: str | Path) -> pa.Table:
    version = eb.Store(Path(folder) / "out").versions("user")[-1]
    return pa.table({"user_id": version.keys, "vector": to_vector_column(version.vectors)})


def publish(folder: str, rows: int, shape: dict[str, Any], ours: bool) -> Callable[[], Any]:
    table = vectors_of(rows, **{name: value for name, value in shape.items() if name != "count"})
    store, count = new_store(folder), shape.get("count", 1)

    def to_store() -> Any:
        for _ in range(count):
            store.publish("user", *table.columns, key="user_id", space="same")
        return partial(published, folder)

    def to_files() -> Path:
        for number in range(count):
            pq.write_table(table, path := store.root / f"{number}.parquet", use_dictionary=False)
            flushed(path)
        return path

    return to_store if ours else to_files


def adding(case: str, folder: Path, source: Path) -> Figure:
    peers = [
        contend(peer, sort, folder, source, peer, runs=2)
        for peer in SORTERS
        if source.suffix == ".csv" or peer == "Polars"
    ]
    return beside(case, contend("embedbank", add, folder, source, runs=2), *peers)


def our_command(folder: Path, output: Callable[[Path], pa.Table], *words: Any) -> Any:
    words = ("embedbank", *words, "--store", folder / "out")
    return command("embedbank", words, partial(output, folder), partial(new_store, folder))


def script(peer: str, folder: Path, source: Path) -> Any:
    target = folder / "sorted.parquet"
    return command(f"{peer} script", ["benchmarks.write_peers", peer, source, target], lambda: target)


def tables(folder: Path, scale: float) -> Iterator[Figure]:
    for note, size, shape in TABLES:
        rows = max(50, int(size * scale))
        source = JoinWorkload.write(emptied(folder / "in"), rows / 5e6, dim=1, versions=1, **shape).usage
        yield adding(f"`add_features`, {rows:,} rows{note}", folder, source)
        if size == 1e6 and not shape:
            theirs, ours = (contend("plain Parquet files", append, folder, source, 200, own, runs=1) for own in (0, 1))
            yield beside(f"The same in 200 appends of {rows // 200:,} rows", ours, theirs, target=None)
    for size in (1e4, 2e5, 2e6):
        source = write_events(folder / "events.csv", rows := max(50, int(size * scale)))
        yield (figure := adding(f"`add_events` from CSV, {rows:,} rows", folder, source))
        ours = our_command(folder, stored_rows, "add-events", "table", source, "--id", "user_id", "--time", "time")
        yield beside(f"`embedbank add-events`, {rows:,} rows", ours, script(figure.peer, folder, source))


def versions(folder: Path, scale: float) -> Iterator[Figure]:
    for size, shape in VERSIONS:
        rows = max(50, int(size * scale))
        theirs, ours = (contend("plain Parquet files", publish, folder, rows, shape, own, runs=2) for own in (0, 1))
        notes = [
            f"{shape.get('dim', 32)} dimensions",
            "UUID keys" * ("style" in shape),
            "100 times" * ("count" in shape),
        ]
        yield beside(f"`publish`, {rows:,} keys, {', '.join(filter(None, notes))}", ours, theirs, target=None)
        if not shape and size < 5e6:
            pq.write_table(vectors_of(rows), source := folder / "vectors.parquet", use_dictionary=False)
            ours = our_command(folder, published, "publish", "user", source, "--key", "user_id")
            yield beside(f"`embedbank publish`, {rows:,} keys", ours, script("Polars", folder, source), target=None)


def run(scale: float) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        yield from tables(Path(folder), scale)
        yield from versions(Path(folder), scale)
