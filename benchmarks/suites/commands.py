"""Short commands.

Whole commands, from start to exit, on a store with 250,000 simulated vectors of 32 dimensions and a `preset="fast"`
model that reads them. Nearly all of each time is start-up, so these have limits instead of peers.
"""

import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.results import Figure
from benchmarks.servers import embedbank_server
from benchmarks.timing import command_time
from benchmarks.workloads.vectors import simulate_vectors, store_with

CASES = [250_000]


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

    yield Figure("`embedbank --help`", command_time("embedbank", "--help"), limit=0.3)
    out = ["--out", folder / "out.parquet"]
    commands = [
        ("`embedbank lookup`, one key", 1, ["lookup", "user", 7]),
        ("`embedbank neighbours`, one key", 1, ["neighbours", "user", 7]),
        ("`embedbank training-set`, 500 labels", 1, ["training-set", path, "--time", "time", "-f", "user", *out]),
        ("`embedbank predict`, 500 rows", 2, ["predict", "churn", path, *out]),
    ]
    for case, limit, words in commands:
        yield Figure(case, command_time("embedbank", *words, "--store", folder / "store"), limit=limit)

    start = time.perf_counter()
    with embedbank_server(folder / "store"):
        seconds = time.perf_counter() - start
    yield Figure("`embedbank serve`, until it answers", seconds, limit=2)
