"""Cost of an entity.

What an entity costs, for sizing a deployment: one version of simulated 32-dimension vectors with integer keys. Each
step runs in a fresh process, at two sizes to show how it grows. Memory is the peak of the heap, less what it held
before the step. Files are in the page cache, so a slow disk adds to the times.
"""

import json
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import embedbank as eb
from benchmarks.harness import Figure, in_process, watch_heap

DIM = 32


def measure(step: str, folder: Path, entities: int) -> tuple[float, int]:
    store = eb.Store.create(folder / "store", exist_ok=True)
    if step == "publish":
        rng = np.random.default_rng(0)
        keys, vectors = rng.permutation(entities) * 1009, rng.standard_normal((entities, DIM), np.float32)
        eb.Store.create(folder / "warm-up").publish("user", keys[:999], vectors[:999], key="user_id")
    call = {
        "publish": lambda: store.publish("user", keys, vectors, key="user_id"),
        "verify": store.verify,
        "backup": lambda: store.backup(folder / "backup"),
    }[step]
    peak = watch_heap()
    before, start = peak(), time.perf_counter()
    call()
    return time.perf_counter() - start, peak() - before


def run(scale: float) -> Iterator[Figure]:
    for entities in (int(500_000 * scale), int(5_000_000 * scale)):
        with tempfile.TemporaryDirectory() as folder:
            for step in ("publish", "verify", "backup"):
                seconds, peak = in_process("benchmarks.bench_operations", step, folder, entities)
                yield Figure(f"{step}, {entities:,} entities", seconds)
                if step == "publish":
                    yield Figure(f"Memory to publish, {entities:,} entities", peak / entities, unit="bytes each")
            store = eb.Store(Path(folder) / "store")
            for name, part in (("Stored file", store.files.folder), ("Mapped cache", store.files.cache)):
                size = sum(file.stat().st_size for file in part.rglob("*") if file.is_file())
                yield Figure(f"{name}, {entities:,} entities", size / entities, unit="bytes each")


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))))
