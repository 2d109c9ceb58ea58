"""Training sets for another team.

The labels and features of the training-set and window suites, joined by a client through a server with one worker on
the same machine, beside the same call on the store itself, with equal results. Both go from a Parquet file to an Arrow
table. For the p99, the client repeats its call without a pause, while a third process of another team looks up one key
every 2 ms.
"""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from threading import Event

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import urllib3

import embedbank as eb
from benchmarks.results import Figure
from benchmarks.servers import embedbank_server
from benchmarks.suites.joins import store_data
from benchmarks.timing import Job, best_time, measure, stopwatch
from benchmarks.workloads.joins import write_events_workload, write_snapshots_workload

LABELS = 1_000_000
WORKLOADS = {
    "10 columns and an embedding": ["usage:*", "user"],
    "an embedding": ["user"],
    "3 windows and pooled history": [
        *(eb.Window("events", by="user_id", agg="sum", column="cost", over=over) for over in ("7d", "30d", "90d")),
        eb.History("events", by="user_id", embedding="item_vector", column="item", over="90d"),
    ],
}
CASES = [LABELS]
LEAST_RATIO = 0.334
"""At most three times the time of the local join."""
PAUSE_SECONDS = 0.002


def build_store(folder: Path, labels: int) -> eb.Store:
    write_events_workload(folder, labels, dim=8)
    write_snapshots_workload(folder, labels)
    store_data(folder)()
    store = eb.Store(folder / "store")
    store.add_events("events", folder / "events.parquet", ids="user_id", time="time")
    items = pq.read_table(folder / "items.parquet")
    store.publish("item_vector", items["item"], items["vector"], key="item", as_of="1970-01-01")
    return store


def join(source: eb.Store | eb.Client, folder: Path, features: list[object]) -> pa.Table:
    return source.training_set(folder / "labels.parquet", time="time", features=features).to_arrow()


def lookups(url: str, key: str, seconds: float) -> Job:
    """A job that gives the time of each lookup. The first, which opens the embedding, is off the clock."""
    pool = urllib3.connection_from_url(url, headers={"Authorization": f"Bearer {key}"})

    def lookup(user: int) -> None:
        assert pool.urlopen("POST", "/v1/embeddings/user/lookup", b'{"keys": [%d]}' % user).status == 200

    def job() -> list[float]:
        times: list[float] = []
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            times.append(stopwatch(partial(lookup, len(times)))[0])
            time.sleep(PAUSE_SECONDS)
        return times

    lookup(0)
    return job


def p99(times: list[float]) -> float:
    return float(np.quantile(times, 0.99))


def lookups_during(job: Job, url: str, key: str, seconds: float) -> float:
    """The p99 of another process's lookups, while this one repeats `job`."""
    done = Event()

    def repeat() -> None:
        while not done.is_set():
            job()

    with ThreadPoolExecutor(1) as pool:
        repeating = pool.submit(repeat)
        try:
            return measure(lookups, url, key, seconds, runs=1, answer=p99).answer
        finally:
            done.set()
            repeating.result()


def run(size: int, scale: float, folder: Path) -> Iterator[Figure]:
    labels = int(size * scale)
    store = build_store(folder, labels)
    keys = {team: store.add_team(team) for team in ("risk", "ads")}
    for name in ("usage", "user", "events", "item_vector"):
        store.grant(name, "risk")
    store.grant("user", "ads")
    with embedbank_server(store.root) as url, eb.Client(url, keys["risk"], timeout=120) as client:
        for position, (workload, features) in enumerate(WORKLOADS.items()):
            local = partial(join, store, folder, features)
            remote = partial(join, client, folder, features)
            assert remote().equals(local())
            times = (best_time(remote, runs=5), "the local join", best_time(local, runs=5))
            case = f"Training set of {labels:,} labels over HTTP, {workload}"
            yield Figure(case, *times, target=LEAST_RATIO, headline=position == 0)
            if position == 0 or scale == 1:
                waited = lookups_during(remote, url, keys["ads"], 5 * scale)
                yield Figure(f"Another team's lookups meanwhile, p99, {workload}", waited, limit=0.01)
