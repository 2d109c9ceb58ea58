"""The promotion gate.

Real data. Two equal models follow an embedding that is retrained each month (each week for incidents), and `monitor`
gives one of them the outcomes known by then. Beside each retrain, two damaged copies of it are offered: one with noise
of 0.6 standard deviations, and one with a fifth of its keys swapped. A candidate's true loss is the AUC that the model
loses with it on the next period's labels, against the vectors of its fit. Up to 0.005 is harmless, and over 0.015 is
harmful. The gate's use of outcomes was designed on the first three data sets, and not on the students.
"""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import embedbank as eb
from benchmarks.results import Figure
from benchmarks.workloads.logs import add_log, reuse
from benchmarks.workloads.tasks import Task, score

CASES = ["retail", "incidents", "flights", "students"]
HARMLESS = 0.005
HARMFUL = 0.015
FLIGHT_SHARE = 0.15
CLOCK = {"target": "y", "time": "time", "known_at": "known_at"}
MODELS = ("with_outcomes", "without")


@dataclass(frozen=True)
class Scenario:
    """`training` are the options of `train`. The models are fitted at `dates[0]`, and retrains come at the others."""

    labels: pd.DataFrame
    training: dict[str, Any]
    dates: pd.DatetimeIndex


def scenario(name: str, store: eb.Store) -> Scenario:
    if name in ("retail", "students"):
        log = reuse().LOGS[name]()
        add_log(store, log)
        lapsed = eb.Window("events", by=log.key, over="28d", name="y")
        labels = store.make_labels(lapsed, every="month", active="90d", positive="== 0", allow_stale=True).to_pandas()
        dates = pd.DatetimeIndex(labels["time"].unique())
        training = {"method": "svd", "events": "events", "key": log.key, "context": log.ids[0], "dim": 16}
        return Scenario(labels, training | {"every": "month"}, dates[4:12])
    task = Task.load("flight_late" if name == "flights" else "incident_sla")
    share = FLIGHT_SHARE if name == "flights" else 1
    labels = pd.concat([task.labels(part, share) for part in ("train", "test")], ignore_index=True)
    # Test labels do not say when they were known, so they get the usual wait.
    labels["known_at"] = labels["known_at"].fillna(labels["time"] + (labels["known_at"] - labels["time"]).median())
    labels = labels.assign(**{column: labels[column].dt.tz_localize("UTC") for column in ("time", "known_at")})
    key = "flight" if name == "flights" else "assignment_group"
    training = {"labels": labels[[key, *CLOCK.values()]], "key": key, **CLOCK}
    if name == "flights":
        dates = pd.date_range("2013-05-01", "2013-12-01", freq="MS", tz="UTC")
        return Scenario(training["labels"], training | {"every": "month"}, dates)
    dates = pd.date_range("2016-04-18", "2016-05-30", freq="7D", tz="UTC")
    return Scenario(training["labels"], training | {"every": "week"}, dates)


def offers(store: eb.Store, plan: Scenario, steps: int, seed: int = 0) -> Iterator[dict[str, Any]]:
    """For each candidate: its kind, its true loss, and whether each model's verdict refused it."""
    labels = plan.labels
    fitted_on = labels[labels["known_at"] <= plan.dates[0]]
    store.train("shared", as_of=fitted_on["time"].max().floor("D"), seed=seed, **plan.training)
    options: dict[str, Any] = {"features": ["shared"], "models": "xgboost", "preset": "fast", "seed": seed, **CLOCK}
    keeper = store.fit("keeper", fitted_on, **options)
    for name in MODELS:
        store.fit(name, fitted_on, follow=True, **options)
    random = np.random.default_rng(seed)

    def judged(kind: str, version: Any, test: pd.DataFrame) -> dict[str, Any]:
        refused = dict.fromkeys(MODELS, False)
        if not version.promoted:
            refused = {one.model.partition("@")[0]: bool(one.problem) for one in store.review(version.ref).verdicts}
            store.promote(version.ref, force=True)
        before, after = (score(test["y"], one.predict(test), one.classes) for one in (keeper, store.model(MODELS[0])))
        return {"kind": kind, "loss": before - after, **refused}

    training = {name: value for name, value in plan.training.items() if name != "every"}
    for date, end in list(pairwise(plan.dates))[:steps]:
        store.monitor(MODELS[0], labels[labels["known_at"] <= date], at=date)
        test = labels[(labels["time"] >= date) & (labels["time"] < end)]
        retrain = store.train("shared", as_of=date, seed=seed, **training)
        yield judged("retrain", retrain, test)
        vectors = store.embedding("shared").vectors
        swapped = random.choice(len(vectors), len(vectors) // 5, replace=False)
        damaged = {"noise": vectors + 0.6 * vectors.std(axis=0) * random.normal(size=vectors.shape)}
        damaged["swap"] = vectors.copy()
        damaged["swap"][swapped] = vectors[np.roll(swapped, 1)]
        for kind, values in damaged.items():
            keys = store.embedding("shared").keys
            yield judged(kind, store.publish("shared", keys, values, as_of=date, space="same"), test)
            store.rollback("shared", force=True)


def run(name: str, scale: float, folder: Path) -> Iterator[Figure]:
    store = eb.Store.create(folder / "store")
    plan = scenario(name, store)
    with warnings.catch_warnings(action="ignore"):
        found = pd.DataFrame(offers(store, plan, steps=max(1, round(scale * len(plan.dates)))))
    retrains = found[(found["loss"] <= HARMLESS) & (found["kind"] == "retrain")]
    harmful = found[found["loss"] > HARMFUL]
    counts = {
        f"Refused, of {len(retrains)} harmless retrains": [retrains[model].sum() for model in MODELS],
        f"Passed, of {len(harmful)} harmful candidates": [(~harmful[model]).sum() for model in MODELS],
    }
    for what, (ours, theirs) in counts.items():
        yield Figure(f"{what}, {name}", int(ours), unit="", note=f"{theirs} without outcomes")
