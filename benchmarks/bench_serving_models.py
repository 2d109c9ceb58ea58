"""Predictions over HTTP.

Default models of two real tasks, with all of their history features, asked about the tasks' test rows, which are
repeated where there are too few. Latencies come from wrk over 5 seconds, with one connection and other rows on each
request. The client stands beside the same model in Python, whose predictions it must give; that ratio is the cost of
HTTP. Memory is the server's that no file backs.
"""

import json
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import embedbank as eb
from benchmarks.harness import Figure, best_of
from benchmarks.load import heap_of, load
from benchmarks.model_tasks import TASKS, fit_task
from tests.servers import running
from tests.sharing.served import Api

SIZES = {"incident_sla": (100, 5_000, 50_000), "retail_churn": (5_000,)}


def run(scale: float) -> Iterator[Figure]:
    for name in filter(TASKS.__contains__, SIZES):
        with tempfile.TemporaryDirectory() as folder:
            store = eb.Store.create(Path(folder) / "store")
            model, test = fit_task(store, name, max(scale, 0.2), seed=0, owner="growth")
            rows, key = test.drop(columns="y").sample(frac=1, random_state=0), store.add_team("growth")
            with running(Api, store) as api:
                path, records = (
                    f"/v1/models/{name}/predict",
                    json.loads(rows.to_json(orient="records", date_format="iso")),
                )
                served = api.http(key).post(path, json={"rows": records[:1]}).json()["predictions"]
                np.testing.assert_allclose(served, model.predict(rows[:1]), atol=1e-6)
                found = load(api, path, key, [{"rows": [record]} for record in records], seconds=5)
                yield Figure(f"{name}: one row over HTTP, mean", 1 / found.per_second)
                yield Figure(f"{name}: one row over HTTP, p99", found.p99, limit=0.01, heap=found.heap)
                for size in SIZES[name]:
                    some = rows.iloc[np.arange(max(10, int(size * scale))) % len(rows)]
                    yield _client(api, key, model, some)


def _client(api: Api, key: str, model: Any, rows: pd.DataFrame) -> Figure:
    with eb.Client(api.url, key) as client:
        ours, remote = best_of(partial(client.model(model.name).predict, rows), runs=2)
    theirs, local = best_of(partial(model.predict, rows), runs=2)
    np.testing.assert_allclose(remote, local, atol=1e-6)
    return Figure(f"{model.name}: {len(rows):,} rows by the client", ours, "s", "in Python", theirs, heap=heap_of(api))
