"""What a retrain does to a model that follows the embedding, on real data: the test AUC lost, and the verdict."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import embedbank as eb


@dataclass(frozen=True)
class Case:
    task: str
    key: str
    backfill: dict[str, str]
    retrained: str


@dataclass(frozen=True)
class Outcome:
    loss: float
    promoted: bool


_INCIDENTS = {"start": "2016-03-10", "every": "14d", "as_of": "2016-04-12"}
CASES = [
    Case("flight_late", "flight", {"start": "2013-02-01", "every": "30d", "as_of": "2013-10-01"}, "2013-11-01"),
    Case("incident_sla", "assignment_group", _INCIDENTS, "2016-05-01"),
    Case("incident_sla", "subcategory", _INCIDENTS, "2016-05-01"),
    Case("retail_churn", "customer_id", {"start": "2011-02-01", "every": "30d", "as_of": "2011-06-01"}, "2011-09-01"),
]


def outcomes(store: eb.Store, case: Case, data: Path, seed: int = 0) -> dict[str, Outcome]:
    folder, clock = data / "tasks" / case.task, {"target": "y", "time": "time", "known_at": "known_at"}
    train, test = (pd.read_parquet(folder / f"{part}.parquet") for part in ("train", "test"))
    train = train.filter([case.key, "priority", *clock.values()])
    method: dict[str, Any] = {"labels": train[[case.key, *clock.values()]], **clock}
    if case.task == "retail_churn":
        store.add_events("purchases", folder / "purchases.parquet", ids=[case.key, "stock_code"], time="time")
        method = {"method": "svd", "events": "purchases", "context": "stock_code", "dim": 16}
    store.train("shared", key=case.key, seed=seed, **case.backfill, **method)
    options: dict[str, Any] = {"features": ["shared", eb.Calendar(["weekday"])], **clock}
    model = store.fit("follower", train, follow=True, models=["xgboost"], preset="fast", seed=seed, **options)

    def score() -> float:
        return roc_auc_score(test.y.to_numpy(), model.predict(test.drop(columns="y")))

    def outcome(version: Any) -> Outcome:
        store.promote(version.ref, force=True)
        loss = before - score()
        store.rollback("shared")
        return Outcome(loss, version.promoted)

    def publish(keys: Any, vectors: Any, space: Any) -> Outcome:
        return outcome(store.publish("shared", keys, vectors, as_of=case.retrained, space=space))

    store.train("afresh", key=case.key, as_of=case.retrained, seed=seed + 100, **method)
    before, current, afresh = score(), store.embedding("shared"), store.embedding("afresh")
    return {
        "warm retrain": outcome(store.train("shared", as_of=case.retrained, seed=seed, **method)),
        "new seed, aligned": publish(afresh.keys, afresh.vectors, "align"),
        "new seed, not aligned": publish(afresh.keys, afresh.vectors, "same"),
        "shuffled": publish(current.keys, np.random.default_rng(0).permutation(current.vectors), "same"),
    }
