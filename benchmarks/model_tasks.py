"""The public prediction tasks, and fits on them by embedbank and by its peer, each in a process of its own."""

import json
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import numpy as np
import pandas as pd

import embedbank as eb
from benchmarks.harness import SHARED, in_process, watch_heap
from embedbank.learning.metrics import headline

TASKS = {
    folder.name: json.loads((folder / "task.json").read_text()) for folder in sorted((SHARED / "tasks").glob("*/"))
}
PEER = "CatBoost + history"
_KEPT = tempfile.TemporaryDirectory()


@dataclass(frozen=True)
class Result:
    """`seconds` runs from the Parquet files to the test predictions. `path` holds the store, or the peer's model."""

    score: float
    seconds: float
    heap: float
    path: str
    one_row: float = 0.0
    imports: float = 0.0


def best_peer(name: str) -> tuple[str, float]:
    """The best of the four published peers on this task."""
    pick = max if TASKS[name]["metric"] == "auc" else min
    return pick(TASKS[name]["peers"].items(), key=lambda peer: peer[1])


def bound(name: str, auc_slack: float, share: float) -> float:
    """The score that trails the best peer by so much."""
    score = best_peer(name)[1]
    return score - auc_slack if TASKS[name]["metric"] == "auc" else score * (1 + share)


def labels(name: str, part: str, share: float = 1) -> pd.DataFrame:
    rows = pd.read_parquet(SHARED / "tasks" / name / f"{part}.parquet")
    return rows if share >= 1 else rows.sample(frac=share, random_state=0)


def add_tables(store: eb.Store, name: str) -> None:
    for table, about in TASKS[name]["tables"].items():
        file = SHARED / "tasks" / name / f"{table}.parquet"
        if about["kind"] == "events":
            store.add_events(table, file, ids=about["keys"], time=about["time"])
        else:
            store.add_features(table, file, key=about["keys"], time=about["time"])


def fit_task(store: eb.Store, name: str, share: float, **options: Any) -> tuple[eb.Model, pd.DataFrame]:
    """Add the task's tables and fit on this share of its training labels. Returns the model and the test labels."""
    add_tables(store, name)
    roles = {role: TASKS[name][role] for role in ("target", "time", "known_at", "ids")}
    model = store.fit(name, labels(name, "train", share), **roles, tables=list(TASKS[name]["tables"]), **options)
    return model, labels(name, "test")


def score_of(model: eb.Model, rows: pd.DataFrame, predictions: np.ndarray) -> float:
    y = rows["y"].map(model.classes.index) if model.classes else rows["y"]
    return headline(model.kind, y.to_numpy(), predictions)


@cache
def timed_fit(name: str, share: float, preset: str) -> Result:
    """Each runs once, however many suites report it."""
    return _fit(name, share, {"preset": preset})


@cache
def peer_fit(name: str, share: float) -> Result:
    path = Path(tempfile.mkdtemp(dir=_KEPT.name)) / "model.cbm"
    start = time.perf_counter()
    found = in_process("benchmarks.models_peer", "fit", SHARED / "tasks" / name, path, min(share, 1), peers=True)
    return Result(**found, path=str(path), imports=time.perf_counter() - start - found["seconds"])


def scores(fits: list[tuple[str, dict[str, Any]]], share: float) -> list[float]:
    """The test scores of fits that are not timed, so that each can have a core to itself."""
    free: SimpleQueue[int] = SimpleQueue()
    for core in os.sched_getaffinity(0):
        free.put(core)

    def score(fit: tuple[str, dict[str, Any]]) -> float:
        os.sched_setaffinity(0, {core := free.get()})  # This thread's, which the process that it starts inherits.
        try:
            return _fit(fit[0], share, fit[1]).score
        finally:
            free.put(core)

    with ThreadPoolExecutor(free.qsize()) as pool:
        return list(pool.map(score, fits))


def _fit(name: str, share: float, options: dict[str, Any]) -> Result:
    return Result(**in_process(__name__, name, share, tempfile.mkdtemp(dir=_KEPT.name), json.dumps(options)))


def _measure(name: str, share: float, path: str, options: dict[str, Any]) -> Result:
    fit_task(eb.Store.create(_KEPT.name), "retail_churn", 0.1, preset="fast")
    heap, start = watch_heap(), time.perf_counter()
    model, test = fit_task(eb.Store.create(path), name, share, **options)
    predictions = model.predict(rows := test.drop(columns="y"))
    seconds, waits = time.perf_counter() - start, []
    for row in rows.sample(100, random_state=0).to_dict("records"):
        start = time.perf_counter()
        model.predict([row])
        waits.append(time.perf_counter() - start)
    return Result(score_of(model, test, predictions), seconds, heap(), path, float(np.median(waits)))


if __name__ == "__main__":
    print(json.dumps(asdict(_measure(sys.argv[1], float(sys.argv[2]), sys.argv[3], json.loads(sys.argv[4])))))
