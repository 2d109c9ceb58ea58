"""Short commands.

Whole commands, from start to exit, on a store with 250,000 simulated vectors of 32 dimensions and a `preset="fast"`
model that reads them, 100,000 orders, and 2,000 tickets whose embedding has no text model. Nearly all of each time is
start-up, so these have limits instead of peers.
"""

import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import embedbank as eb
from benchmarks.results import Figure
from benchmarks.servers import embedbank_server
from benchmarks.timing import command_time
from benchmarks.workloads.columns import YEAR, timestamps
from benchmarks.workloads.tickets import banking_queries, help_desk
from benchmarks.workloads.vectors import simulate_vectors, store_with

CASES = [250_000]
OUTCOME = "{window: orders, by: user_id, over: 30d, name: orders}"


def add_orders_and_tickets(store: eb.Store, users: int, count: int) -> None:
    rng = np.random.default_rng(1)
    orders = {"user_id": rng.integers(users // 10, size=count), "time": timestamps(rng.integers(YEAR, size=count))}
    store.add_events("orders", orders, ids="user_id", time="time")
    store.add_events("tickets", help_desk(2000, banking_queries().text), ids=["ticket", "customer"], time="opened")
    store.train("ticket", method="ticket", events="tickets", key="ticket", model=False)


def run(size: int, scale: float, folder: Path) -> Iterator[Figure]:
    rng = np.random.default_rng(0)
    vectors = simulate_vectors(int(size * scale), 32)
    store = store_with(vectors, folder / "store")
    users = rng.integers(len(vectors), size=2000)
    rows = pd.DataFrame({"user_id": users, "time": pd.date_range("2024-02-01", periods=len(users), freq="h")})
    labels = rows.assign(churned=vectors[users, 0] + rng.normal(size=len(users)) > 0)
    store.fit("churn", labels, target="churned", time="time", horizon="1d", features=["user"], preset="fast")
    path = folder / "rows.parquet"
    rows[:500].to_parquet(path)
    add_orders_and_tickets(store, len(vectors), max(2000, int(100_000 * scale)))

    yield Figure("`embedbank --help`", command_time("embedbank", "--help"), limit=0.3)
    out = ["--out", folder / "out.parquet"]
    commands = [
        ("`embedbank lookup`, one key", 1, ["lookup", "user", 7]),
        ("`embedbank neighbours`, one key", 1, ["neighbours", "user", 7]),
        ("`embedbank training-set`, 500 labels", 1, ["training-set", path, "--time", "time", "-f", "user", *out]),
        ("`embedbank predict`, 500 rows", 2, ["predict", "churn", path, *out]),
        ("`embedbank search`, one text", 1.5, ["search", "ticket", "my card has not arrived"]),
        ("`embedbank lookalikes`, 20 seeds", 1.5, ["lookalikes", "user", *users[:20]]),
        ("`embedbank sql`, a count by user", 1.5, ["sql", "SELECT user_id, count(*) FROM orders GROUP BY 1", *out]),
        ("`embedbank make-labels`, each month", 2, ["make-labels", OUTCOME, "--every", "month", *out]),
    ]
    for case, limit, words in commands:
        yield Figure(case, command_time("embedbank", *words, "--store", folder / "store"), limit=limit)

    start = time.perf_counter()
    with embedbank_server(folder / "store"):
        seconds = time.perf_counter() - start
    yield Figure("`embedbank serve`, until it answers", seconds, limit=2)
