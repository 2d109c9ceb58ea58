"""Erasure.

A simulated store of purchases in 12 monthly revisions, with ten for each customer, and three versions of 32-dimensional
customer vectors. Each erasure runs on a fresh copy. Its time includes the second for which the old files are kept for
running servers, so the ratio is of CPU time. The load is of as many new rows as one month has.
"""

import shutil
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

import embedbank as eb
from benchmarks.results import Figure
from benchmarks.timing import stopwatch

CASES = [3_000_000]
MONTHS = 12
MANY_KEYS = 1000


def month_of_purchases(month: int, rows: int, customers: int) -> pa.Table:
    rng = np.random.default_rng(month)
    seconds = rng.integers(30 * 86400, size=rows) + month * 30 * 86400
    customer = rng.integers(customers, size=rows)
    customer[0] = 0  # The one key is in every segment, as the thousand are.
    columns = {"customer_id": customer, "item": rng.integers(5000, size=rows), "price": rng.random(rows)}
    return pa.table(columns | {"time": np.datetime64("2024-01-01", "s") + seconds})


def run(size: int, scale: float, folder: Path) -> Iterator[Figure]:
    rows = int(size * scale)
    customers = max(rows // 10, 2 * MANY_KEYS)
    store = eb.Store.create(folder / "store")
    options = {"ids": ["customer_id", "item"], "time": "time", "mode": "append"}
    for month in range(MONTHS):
        store.add_events("purchases", month_of_purchases(month, rows // MONTHS, customers), **options)
    for version in range(3):
        vectors = np.random.default_rng(version).normal(size=(customers, 32))
        as_of = f"2024-0{version + 1}-01"
        store.publish("customer", np.arange(customers), vectors, key="customer_id", as_of=as_of, space="same")

    def erase(count: int) -> tuple[float, float]:
        shutil.rmtree(folder / "copy", ignore_errors=True)
        copy = eb.Store(shutil.copytree(store.root, folder / "copy"))
        started = time.process_time()
        seconds, _ = stopwatch(lambda: copy.erase("customer_id", np.arange(count)))
        cpu = time.process_time() - started
        assert len(copy.embedding("customer")) == customers - count
        return seconds, cpu

    one, one_cpu = np.min([erase(1) for _ in range(3)], axis=0)
    many, many_cpu = np.min([erase(MANY_KEYS) for _ in range(3)], axis=0)
    yield Figure(f"Erase one key from {rows:,} rows and {3 * customers:,} vectors", one)
    yield Figure(f"Erase {MANY_KEYS:,} keys", many)
    yield Figure(f"{MANY_KEYS:,} keys against one", many_cpu / one_cpu, unit="", limit=1.25)

    new = month_of_purchases(MONTHS, rows // MONTHS, customers)

    def load(into: eb.Store) -> float:
        return min(stopwatch(partial(into.add_events, f"new{run}", new, **options))[0] for run in range(3))

    before = load(store)
    after = load(eb.Store(folder / "copy"))
    yield Figure(f"Load {len(new):,} rows, leaving out erased keys", after, "With no erasure", before)
