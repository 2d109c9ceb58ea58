"""Predictions and explanations.

Real data: default models of two public tasks are asked about the tasks' test rows, repeated where there are too few.
Times include fetching the features. The client stands beside the same model in Python, whose predictions it must give,
so that ratio is the cost of HTTP. The `models` suite has the time of one prediction over HTTP.
"""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import embedbank as eb
from benchmarks.peers import models
from benchmarks.results import Figure
from benchmarks.servers import embedbank_server, load, post
from benchmarks.timing import PEERS_PYTHON, Job, best_time, measure
from benchmarks.workloads.tasks import Task
from benchmarks.workloads.vectors import TEAM

CASES = ["incident_sla", "retail_churn"]
BATCHES = {"incident_sla": [5_000, 50_000], "retail_churn": [5_000]}
BESIDE_CATBOOST = [("predict", 5_000), ("predict", 50_000), ("explain", 200), ("explain", 2_000)]
"""On the first task."""
SINGLE_ROWS = 10_000
"""More than five seconds of requests can ask about."""


def apply(verb: str, store: Path, name: str, rows: Path) -> Job:
    return partial(getattr(eb.Store(store).model(name), verb), rows)


def repeated(rows: pd.DataFrame, count: float) -> pd.DataFrame:
    return rows.iloc[np.arange(max(10, int(count))) % len(rows)].reset_index(drop=True)


def unlabelled_rows(task: Task) -> pd.DataFrame:
    return task.labels("test").drop(columns=["y", "known_at"], errors="ignore").sample(frac=1, random_state=0)


def one_prediction(root: Path, task: Task, scale: float) -> Figure:
    """The p99 of the task's model in this store. The `models` suite calls this, since it has fitted every task."""
    store = eb.Store(root)
    key = store.add_team(TEAM)
    store.grant(task.name, TEAM, kind="model")
    rows = unlabelled_rows(task)[:SINGLE_ROWS]
    bodies = [{"rows": [row]} for row in json.loads(rows.to_json(orient="records", date_format="iso"))]
    expected = store.model(task.name).predict(rows[:1])
    with embedbank_server(root) as url:
        route = f"{url}/v1/models/{task.name}/predict"
        np.testing.assert_allclose(post(route, key, bodies[0]).json()["predictions"], expected, atol=1e-6)
        p99 = load(route, key, bodies, connections=1, seconds=5 * scale).p99
    return Figure(f"One prediction over HTTP, p99, {task.name}", p99, limit=0.01)


def run(name: str, scale: float, folder: Path) -> Iterator[Figure]:
    task = Task.load(name)
    store = eb.Store.create(folder / "store")
    model = task.fit(store, task.labels("train", scale), owner=TEAM)
    key = store.add_team(TEAM)
    rows = unlabelled_rows(task)

    with embedbank_server(folder / "store") as url, eb.Client(url, key) as client:
        remote = client.model(name)
        for size in BATCHES[name]:
            batch = repeated(rows, size * scale)
            np.testing.assert_allclose(remote.predict(batch), model.predict(batch), atol=1e-6)
            over_http = best_time(partial(remote.predict, batch))
            in_python = best_time(partial(model.predict, batch))
            case = f"{len(batch):,} predictions by the client, {name}"
            yield Figure(case, over_http, "in Python", in_python, target=0.8)

    if name != CASES[0]:
        return
    saved = folder / "peer.cbm"
    measure(models.fit, task, scale, saved, runs=1, python=PEERS_PYTHON)
    for verb, size in BESIDE_CATBOOST:
        path = folder / "rows.parquet"
        batch = repeated(rows, size * scale)
        batch.to_parquet(path)
        ours = measure(apply, verb, folder / "store", name, path)
        theirs = measure(models.apply, verb, task, saved, path, python=PEERS_PYTHON)
        yield Figure(f"`{verb}` of {len(batch):,} rows, {name}", ours.seconds, models.NAME, theirs.seconds, target=2)
