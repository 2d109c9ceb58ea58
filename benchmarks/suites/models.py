"""Model quality.

Real data: five public tasks. `fit` gets the training labels, the ID columns and the table names, with its defaults and
one seed, and is scored on a later test period. The peer's score is the best of those recorded with the task (XGBoost
and CatBoost, with and without history features) and of CatBoost with history features as run here, which is skipped on
`incident_code`, where it takes three minutes. A time is one run, from Parquet files to test predictions. The test
scores were seen during development and may flatter the defaults, although changes were judged on earlier rows.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import embedbank as eb
from benchmarks.peers import models
from benchmarks.results import Figure
from benchmarks.suites.predictions import one_prediction
from benchmarks.timing import PEERS_PYTHON, Job, measure
from benchmarks.workloads.tasks import Task, score

CASES = ["retail_churn", "incident_sla", "incident_hours", "incident_code", "flight_late"]
EARLIER_PEER_SCORES = {"flight_late": 0.768}
"""What the CatBoost peer scored in an earlier run, where that beats every score recorded with the task."""
ALSO_WITHOUT_EMBEDDINGS = ["retail_churn", "incident_sla"]
METRICS = {"auc": "AUC", "rmse": "RMSE", "logloss": "log loss"}


def fit(root: Path, task: Task, share: float, options: dict[str, str]) -> Job:
    warm_up = Task.load(CASES[0])  # A small fit loads the libraries, off the clock.
    warm_up.fit(eb.Store.create(tempfile.mkdtemp()), warm_up.labels("train", share=0), preset="fast")
    store = eb.Store.create(root)

    def job() -> tuple[np.ndarray, list[object] | None]:
        model = task.fit(store, task.labels("train", share), **options)
        return model.predict(task.labels("test", share).drop(columns="y")), model.classes

    return job


def run(name: str, scale: float, folder: Path) -> Iterator[Figure]:
    task = Task.load(name)
    y = task.labels("test", scale)["y"]
    ours = measure(fit, folder / "store", task, scale, {}, runs=1, answer=tuple)

    scores = {f"{peer}, recorded": recorded for peer, recorded in task.peers.items()}
    if name in EARLIER_PEER_SCORES:
        scores[f"{models.NAME}, recorded"] = EARLIER_PEER_SCORES[name]
    peer_time: tuple[str, float | None] = ("", None)
    if task.kind != "multiclass":
        theirs = measure(models.fit, task, scale, folder / "peer.cbm", runs=1, answer=np.array, python=PEERS_PYTHON)
        scores[models.NAME] = score(y, theirs.answer, ours.answer[1])
        peer_time = (models.NAME, theirs.seconds)

    higher = task.metric == "auc"
    peer, best = (max if higher else min)(scores.items(), key=lambda item: item[1])
    beside_peer = {"peer": peer, "theirs": best, "unit": "", "higher_is_better": higher}
    limit = best - 0.003 if higher else best * 1.005
    case = f"Default `fit` on {name}"
    yield Figure(f"{case}, {METRICS[task.metric]}", score(y, *ours.answer), limit=limit, headline=higher, **beside_peer)
    if name in ALSO_WITHOUT_EMBEDDINGS:
        without = measure(fit, folder / "without", task, scale, {"embedding_mode": "off"}, runs=1, answer=tuple)
        yield Figure(f"{case}, {METRICS[task.metric]} without embeddings", score(y, *without.answer), **beside_peer)
    labels = len(task.labels("train", scale))
    time_limit = None if peer_time[1] is None else max(60, 3 * peer_time[1])
    yield Figure(f"{case}, time for {labels:,} labels", ours.seconds, *peer_time, limit=time_limit)
    yield one_prediction(folder / "store", task, scale)


def summarise(figures: list[Figure]) -> Figure:
    leads = [figure.ours - figure.theirs for figure in figures if figure.headline and figure.theirs]
    case = f"Default `fit`, mean lead in AUC over the best peer on {len(leads)} tasks"
    return Figure(case, float(np.mean(leads)), unit="", higher_is_better=True, limit=0.018, headline=True)
