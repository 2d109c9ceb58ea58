"""Windows and pooled history.

Simulated, with ten events for each label and users drawn by Zipf's law. The 20 windows are count, sum, mean, standard
deviation and maximum over 1, 7, 30 and 90 days; pooled history is the mean of the items' vectors over 30 days.
embedbank's cache is built, and the peers take running sums over events that are already sorted. The results must agree.
"""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

import embedbank as eb
from benchmarks.peers import windows
from benchmarks.results import Figure
from benchmarks.suites.joins import training_set
from benchmarks.timing import Job, measure
from benchmarks.workloads.columns import sample
from benchmarks.workloads.joins import write_events_workload

CASES = [300_000, 1_000_000]
DIMENSIONS = {300_000: 32, 1_000_000: 8}
"""Of the items' vectors. The peer's running sums take 8 bytes for each event and dimension."""


def run(size: int, scale: float, folder: Path) -> Iterator[Figure]:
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
    yield Figure(f"20 windows for {labels:,} labels", ours, "Polars", theirs, target=3, headline=size == CASES[-1])

    history = eb.History("events", by="user_id", embedding="item", over="30d", name="items")
    ours, theirs = times({"items": history}, windows.pooled_history)
    case = f"Pooled history of {DIMENSIONS[size]} dimensions for {labels:,} labels"
    yield Figure(case, ours, "NumPy", theirs, target=2)
