"""Windows and pooled history.

Simulated, with ten events for each label and users drawn by Zipf's law. The 20 windows are count, sum, mean, standard
deviation and maximum over 1, 7, 30 and 90 days; pooled history is the mean of the items' vectors over 30 days.
embedbank's cache is built, and the peers take running sums over events that are already sorted. The results must agree.

One row is a call of `online` for a key that has 1M events in a year, with 100,000 items of 32 dimensions. The figures
are medians: of calls in a loop, and of the first call after each append of 100 events, which fall anywhere in that
year. The results must equal those of a join that reads all the events.
"""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import embedbank as eb
from benchmarks.peers import windows
from benchmarks.results import Figure
from benchmarks.suites.joins import training_set
from benchmarks.timing import Job, measure, stopwatch
from benchmarks.workloads.columns import YEAR, sample, timestamps
from benchmarks.workloads.joins import write_events_workload

ONE_ROW = "one row"
CASES = [300_000, 1_000_000, ONE_ROW]
DIMENSIONS = {300_000: 32, 1_000_000: 8}
"""Of the items' vectors. The peer's running sums take 8 bytes for each event and dimension."""


def run(case: int | str, scale: float, folder: Path) -> Iterator[Figure]:
    return many_rows(case, scale, folder) if isinstance(case, int) else one_row(int(1_000_000 * scale), folder)


def one_row(size: int, folder: Path) -> Iterator[Figure]:
    rng = np.random.default_rng(0)
    store = eb.Store.create(folder / "store")
    items = size // 10
    store.publish("item", np.arange(items), rng.standard_normal((items, 32)), key="item", as_of="2023-01-01")

    def append(count: int) -> None:
        rows = {"user_id": np.zeros(count, int), "time": timestamps(rng.integers(0, YEAR, count))}
        rows |= {"item": rng.integers(0, items, count), "cost": rng.gamma(2, 1, count)}
        store.add_events("events", pa.table(rows), ids="user_id", time="time", mode="append")

    window = partial(eb.Window, "events", by="user_id", name="result")
    history = partial(eb.History, "events", by="user_id", embedding="item", name="result")
    features = {
        "`sum`": window(agg="sum", column="cost"),
        "`distinct`": window(agg="distinct", column="item"),
        "`active_days`": window(agg="active_days"),
        "`History`": history(),
        "`History` with a half-life, weights and a filter": history(
            half_life="30d", weight="cost", where={"cost": {">": 1}}
        ),
    }
    append(size)
    for title, feature in features.items():
        ask = partial(store.online, {"user_id": [0]}, [feature])
        ask()  # This may compile the loops.
        store.memory_cache.clear()
        first, _ = stopwatch(ask)
        in_a_loop = np.median([stopwatch(ask)[0] for _ in range(100)])
        after_appends = []
        for _ in range(9):
            append(100)
            after_appends.append(stopwatch(ask)[0])
        beside_another_key = store.online({"user_id": [0, 1]}, [feature])
        np.testing.assert_allclose(ask().to_numpy(), beside_another_key.to_numpy()[:1], rtol=1e-6)
        case = f"One row of {size:,} events, {title}"
        yield Figure(case, in_a_loop, limit=0.005, note=f"the first call took {first * 1e3:.0f} ms")
        yield Figure(f"{case}, after an append", np.median(after_appends), limit=0.005)


def many_rows(size: int, scale: float, folder: Path) -> Iterator[Figure]:
    labels = int(size * scale)
    write_events_workload(folder, labels, DIMENSIONS[size])
    store = eb.Store.create(folder / "store")
    store.add_events("events", folder / "events.parquet", ids="user_id", time="time")
    items = pq.read_table(folder / "items.parquet")
    store.publish("item", items["item"], items["vector"], key="item", as_of="2023-01-01")

    def times(features: dict[str, object], peer: Callable[[Path], Job]) -> tuple[float, float]:
        answer = partial(sample, columns=list(features))
        ours = measure(training_set, folder, list(features.values()), runs=3, answer=answer)
        theirs = measure(peer, folder, runs=3, answer=answer)
        np.testing.assert_allclose(ours.answer, theirs.answer, rtol=1e-6, atol=1e-3)  # Running sums lose digits.
        return ours.seconds, theirs.seconds

    window = partial(eb.Window, "events", by="user_id", column="cost")
    features = {
        f"{agg}_{days}": window(agg=agg, over=f"{days}d", name=f"{agg}_{days}")
        for days in windows.DAYS
        for agg in windows.AGGREGATES
    }
    ours, theirs = times(features, windows.windows)
    yield Figure(f"20 windows for {labels:,} labels", ours, "Polars", theirs, target=3, headline=size == 1_000_000)

    history = eb.History("events", by="user_id", embedding="item", over="30d", name="items")
    ours, theirs = times({"items": history}, windows.pooled_history)
    case = f"Pooled history of {DIMENSIONS[size]} dimensions for {labels:,} labels"
    yield Figure(case, ours, "NumPy", theirs, target=2)
