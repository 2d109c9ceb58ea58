"""Comparing and promoting versions.

Two simulated versions: the second is the first with a little noise, in another order, and with 1% of the keys
replaced. The peer of `diff` has both in memory, matches keys with pandas, rotates with SciPy and searches with FAISS's
flat index. The notes give the drift and the overlap of neighbours. `promote` passes the gate, which replays a following
XGBoost model on 5,000 labels; it has no peer, and its cost should hardly grow with the keys. A command is a new
process, beside the peer's whole script, and shows each one's peak heap.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmarks.harness import Figure, best_of
from benchmarks.trainer_races import Track, peer, side_by_side, spread_times, timed, track
from embedbank.embeddings.versions import to_vector_column

LABELS = 5000


def _gate(on: Track, case: str, vectors: np.ndarray) -> Iterator[Figure]:
    random = np.random.default_rng(1)
    users = random.integers(len(vectors), size=LABELS)
    labels = {"user_id": users, "time": spread_times(LABELS), "y": vectors[users, 0] + random.normal(size=LABELS) > 0}
    options = {"features": ["user"], "models": ["xgboost"], "preset": "fast", "params": {"rounds": 100}}
    on.store.rollback("user")
    on.store.fit("model", labels, target="y", time="time", horizon=0, follow=True, **options)
    times = []
    for _ in range(3):
        times.append(best_of(lambda: on.store.promote("user@2"), 1)[0])
        on.store.rollback("user")
    [verdict] = on.store.review("user@2").verdicts
    yield Figure(f"promote, {case}", min(times), limit=0.25, note=f"agreement {verdict.agreement:.3f}")
    command = on.command("promote", "user@2")
    yield Figure(f"promote, {case}, command", command.seconds, limit=2, heap=command.heap)


def _race(rows: int, dim: int) -> Iterator[Figure]:
    random, case = np.random.default_rng(0), f"{rows:,} keys of {dim} dimensions"
    old, order = random.standard_normal((rows, dim), np.float32), random.permutation(rows)
    new = old[order] + np.float32(0.05) * random.standard_normal((rows, dim), np.float32)
    keys = np.where(order % 100, order, order + rows)
    both = {"key": np.append(np.arange(rows), keys), "vector": to_vector_column(np.vstack([old, new]))}
    with track(pa.table(both).to_pandas(types_mapper=pd.ArrowDtype)) as on:
        on.store.publish("user", np.arange(rows), old, key="user_id", as_of="2023-01-01")
        on.store.publish("user", keys, new, as_of="2025-01-01", space="same")
        seconds, change = timed(lambda: on.store.diff("user@1", "user@2"))
        other = peer("SciPy and FAISS", "diff", on.path)
        drift, overlap = other.result["drift"], other.result["overlap"]
        assert np.isclose(change.drift or 0, drift, rtol=0.02), (change.drift, drift)
        note = f"{change.drift:.5f} and {change.overlap:.2f} against {drift:.5f} and {overlap:.2f}"
        yield from side_by_side(f"diff, {case}", seconds, on.command("diff", "user@1", "user@2"), other, note)
        if dim == 32:
            yield from _gate(on, case, old)


def run(scale: float) -> Iterator[Figure]:
    for rows, dim in ((2000, 32), (100_000, 32), (1_000_000, 32), (30_000, 768)):
        yield from _race(max(2000, int(rows * scale)), dim)
