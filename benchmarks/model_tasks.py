"""The public prediction tasks, and one fit on each."""

import json
import tempfile
import time
from dataclasses import dataclass
from functools import cache
from typing import Any

import pandas as pd

import embedbank as eb
from benchmarks.harness import SHARED
from embedbank.learning.metrics import headline

TASKS = {
    folder.name: json.loads((folder / "task.json").read_text()) for folder in sorted((SHARED / "tasks").glob("*/"))
}


@dataclass(frozen=True)
class Result:
    score: float
    seconds: float
    one_row: float


def best_peer(name: str) -> tuple[str, float]:
    """The best of the four published peers on this task."""
    pick = max if TASKS[name]["metric"] == "auc" else min
    return pick(TASKS[name]["peers"].items(), key=lambda peer: peer[1])


def bound(name: str, auc_slack: float, share: float) -> float:
    """The score that trails the best peer by so much."""
    score = best_peer(name)[1]
    return score - auc_slack if TASKS[name]["metric"] == "auc" else score * (1 + share)


@cache
def fit_and_score(name: str, scale: float, **options: Any) -> Result:
    """Each fit runs once in a process, however many suites report it."""
    _warm_up()
    return _measure(name, scale, **options)


@cache
def _warm_up() -> None:
    _measure("retail_churn", 0.2, preset="fast")


def _measure(name: str, scale: float, **options: Any) -> Result:
    """The time runs from an empty store, through adding the tables and the fit, to the test predictions."""
    task, folder = TASKS[name], SHARED / "tasks" / name
    with tempfile.TemporaryDirectory() as path:
        store, start = eb.Store.create(path), time.perf_counter()
        for table, about in task["tables"].items():
            if about["kind"] == "events":
                store.add_events(table, folder / f"{table}.parquet", ids=about["keys"], time=about["time"])
            else:
                store.add_features(table, folder / f"{table}.parquet", key=about["keys"], time=about["time"])
        train, test = (pd.read_parquet(folder / f"{part}.parquet") for part in ("train", "test"))
        train = train if scale >= 1 else train.sample(frac=scale, random_state=0)
        roles = {role: task[role] for role in ("target", "time", "known_at", "ids")}
        model = store.fit(name, train, **roles, tables=list(task["tables"]), **options)
        predictions = model.predict(rows := test.drop(columns="y"))
        seconds = time.perf_counter() - start

        waits = []
        for row in rows.sample(30, random_state=0).to_dict("records"):
            start = time.perf_counter()
            model.predict([row])
            waits.append(time.perf_counter() - start)
    y = test["y"].map(model.classes.index) if model.classes else test["y"]
    return Result(headline(model.kind, y.to_numpy(), predictions), seconds, sorted(waits)[len(waits) // 2])
