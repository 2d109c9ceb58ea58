"""The whole job, at ten times the size.

The simulated telecom at full size, with 300,000 labels and 250,000 users, and at ten times that, with 30 million rows
in its three tables. Each step runs once, in a new process, on the store that the steps before it left. The profile has
48 values, and the model reads only that, with `preset="fast"`. The training set has the profile, the plan, the latest
usage and a window of tickets, and goes from a server on the same machine to a Parquet file. The erasure is of 1,000
users. Memory is the peak of what no file backs, with the server's. The target allows 12.5 times the full size's figure,
since a sort grows a little faster than its rows.
"""

import json
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import pyarrow.parquet as pq

import embedbank as eb
from benchmarks.page import amount
from benchmarks.results import Figure
from benchmarks.servers import embedbank_server
from benchmarks.timing import Job, measure

CASES = ["telecom"]
LEAST_RATIO = 0.8
MOST_GB = 16
"""What is left of a machine with 23 GB, once the mapped files have their share."""
ERASED = 1000
END = "2025-07-01"
TABLES = {
    "plans": {"file": "plans.parquet", "key": "user_id"},
    "usage": {"file": "usage.parquet", "key": "user_id", "time": "month_end", "delay": "1d", "ttl": "90d"},
    "tickets": {"file": "tickets.parquet", "ids": ["user_id", "ticket_code"], "time": "opened", "known_at": "logged"},
}
FEATURES = ["user", "plans:*", "usage:*", eb.Window("tickets", by="user_id", over="30d", name="tickets_30d")]


class Cost(NamedTuple):
    seconds: float
    gigabytes: float


def simulate(folder: Path, size: str) -> Job:
    """A job that leaves a store whose cache has the telecom's files, a pipeline that loads them, and the labels."""

    def job() -> None:
        store = eb.Store.create(folder / "store")
        pipeline = folder / "pipeline.yaml"
        pipeline.write_text(json.dumps({"simulate": {"size": size}, "tables": TABLES}))
        calls = {"file": "labels.parquet", "ids": "user_id", "time": "time"}
        eb.run(pipeline, store, overrides={"tables": {"calls": calls}})
        pq.write_table(
            store.table("calls").to_arrow().select(["user_id", "time", "churned"]), folder / "labels.parquet"
        )
        store.delete("table", "calls")

    return job


def load(folder: Path) -> Job:
    run = eb.run
    return lambda: run(folder / "pipeline.yaml", folder / "store")


def profile(folder: Path) -> Job:
    store = eb.Store(folder / "store")
    sources = {"events": ["tickets", "usage"], "table": "plans"}
    return lambda: store.train("user", method="profile", key="user_id", dim=48, as_of="2025-01-01", **sources)


def fit(folder: Path) -> Job:
    store = eb.Store(folder / "store")
    roles = {"target": "churned", "time": "time", "horizon": "30d"}
    return lambda: store.fit("churn", folder / "labels.parquet", features=["user"], preset="fast", **roles)


def score(folder: Path) -> Job:
    store = eb.Store(folder / "store")

    def job() -> None:
        assert len(store.model("churn").predict_all(at=END, record=True)) == store.table("plans").rows

    return job


def remote_training_set(folder: Path, url: str, key: str) -> Job:
    client = eb.Client(url, key, timeout=120)
    labels = folder / "labels.parquet"

    def job() -> None:
        client.training_set(labels, time="time", features=FEATURES).to_parquet(folder / "set.parquet")
        assert pq.read_metadata(folder / "set.parquet").num_rows == pq.read_metadata(labels).num_rows

    return job


def erase(folder: Path) -> Job:
    store = eb.Store(folder / "store")
    users = store.table("plans").rows

    def job() -> None:
        store.erase("user_id", np.arange(ERASED) * (users // ERASED))
        assert store.table("plans").rows == users - ERASED

    return job


def cost(step: Callable[..., Job], *arguments: object) -> Cost:
    """The time of a step, and the peak memory of all the processes that this one has started."""
    peak = 0
    with ThreadPoolExecutor(1) as pool:
        timing = pool.submit(measure, step, *arguments, runs=1)
        while not timing.done():
            with suppress(psutil.NoSuchProcess):
                memories = [child.memory_info() for child in psutil.Process().children(recursive=True)]
                peak = max(peak, sum(memory.rss - memory.shared for memory in memories))
            time.sleep(0.1)
    return Cost(timing.result().seconds, max(peak, timing.result().heap) / 1e9)


def whole_job(folder: Path, size: str) -> Iterator[tuple[str, Cost]]:
    folder.mkdir()
    measure(simulate, folder, size, runs=1)
    yield "Load", cost(load, folder)
    yield "Profile", cost(profile, folder)
    yield "Fit", cost(fit, folder)
    yield "Score and record all users", cost(score, folder)
    store = eb.Store(folder / "store")
    key = store.add_team("risk")
    for name in ("user", *TABLES):
        store.grant(name, "risk")
    with embedbank_server(store.root) as url:
        yield "Training set over HTTP", cost(remote_training_set, folder, url, key)
    yield "Erase", cost(erase, folder)


def growth(case: str, full: float, large: float, unit: str, *, headline: bool = False) -> Figure:
    peer = f"10 x {amount(full, unit)} at full size"
    return Figure(case, large, peer, 10 * full, unit=unit, target=LEAST_RATIO, headline=headline)


def run(case: str, scale: float, folder: Path) -> Iterator[Figure]:
    """A run at less than the real `scale` does the job once, on the small telecom."""
    full = dict(whole_job(folder / "full", "full" if scale == 1 else "small"))
    large = {}
    for step, spent in whole_job(folder / "large", "large") if scale == 1 else full.items():
        large[step] = spent
        yield growth(step, full[step].seconds, spent.seconds, "s")
        yield growth(f"{step}, memory", full[step].gigabytes, spent.gigabytes, "GB")
    totals = [sum(spent.seconds for spent in costs.values()) for costs in (full, large)]
    yield growth("The whole job at ten times the telecom", *totals, "s", headline=True)
    yield Figure("The whole job, memory", max(spent.gigabytes for spent in large.values()), unit="GB", limit=MOST_GB)
