"""Models of text.

Real data: PolyAI's banking77, 10,003 support queries with 77 intents to train on and 3,080 to test. `fit` runs with its
defaults, and its time includes five validation folds, the refit, the report and the test predictions. The core install
is stood in for by `text_model="off"`. Each peer fits one logistic regression (C = 30) and predicts, with no validation.
Libraries and the encoder are loaded off the clock on both sides. The defaults were chosen on training rows alone.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import embedbank as eb
from benchmarks.peers import text_models
from benchmarks.results import Figure
from benchmarks.timing import Job, measure
from benchmarks.workloads.tasks import TASKS_FOLDER

CASES = ["core", "text extra"]
PEERS = {
    "core": ("TF-IDF + logistic regression", text_models.tf_idf),
    "text extra": ("MiniLM + logistic regression", text_models.sentence_vectors),
}
LEAST_ACCURACY = {"core": 0.915, "text extra": 0.935}


def fit(train: pd.DataFrame, test: pd.DataFrame, text_model: str) -> Job:
    store = eb.Store.create(tempfile.mkdtemp())
    few = train[train["category"].isin(train["category"].unique()[:3])]
    store.fit("warm_up", few, target="category", text="text", text_model=text_model, folds=2)

    def job() -> np.ndarray:
        model = store.fit("intent", train, target="category", text_model=text_model)
        repr(model.report)
        return model.predict_table(test[["text"]])["prediction"].to_numpy()

    return job


def run(install: str, scale: float, folder: Path) -> Iterator[Figure]:
    queries = pd.read_parquet(TASKS_FOLDER.parent / "raw" / "tickets" / "banking77.parquet")
    intents = queries["category"].unique()
    queries = queries[queries["category"].isin(intents[: max(3, round(scale * len(intents)))])]
    train, test = (queries.loc[queries["split"] == split, ["text", "category"]] for split in ("train", "test"))
    peer, prepare = PEERS[install]
    ours = measure(fit, train, test, "off" if install == "core" else "auto", runs=1, answer=np.array)
    theirs = measure(prepare, train, test, runs=1, answer=np.array)
    accuracy, peers_accuracy = (float(np.mean(test["category"] == timing.answer)) for timing in (ours, theirs))

    case = f"Default `fit` on banking77 ({install})"
    least = LEAST_ACCURACY[install]
    yield Figure(f"{case}, accuracy", accuracy, peer, peers_accuracy, "", True, limit=least, headline=True)
    yield Figure(f"{case}, time", ours.seconds, peer, theirs.seconds, limit=2 * theirs.seconds)
