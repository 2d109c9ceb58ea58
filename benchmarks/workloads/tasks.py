"""The public prediction tasks, which are read from ../shared/data/tasks."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from benchmarks import PROJECT

if TYPE_CHECKING:
    import embedbank as eb

TASKS_FOLDER = PROJECT.parent / "shared" / "data" / "tasks"
FEWEST_LABELS = 1000


@dataclass(frozen=True)
class Task:
    """`peers` holds the test scores that come with the task. Its labels have the columns `y`, `time` and `known_at`."""

    name: str
    kind: str
    metric: str
    ids: list[str]
    tables: dict[str, dict[str, Any]]
    peers: dict[str, float]

    @classmethod
    def load(cls, name: str) -> "Task":
        about = json.loads((TASKS_FOLDER / name / "task.json").read_text())
        return cls(name, about["kind"], about["metric"], about["ids"], about["tables"], about["peers"])

    def file(self, name: str) -> Path:
        return TASKS_FOLDER / self.name / f"{name}.parquet"

    def labels(self, part: str, share: float = 1) -> pd.DataFrame:
        """The labels of `train` or `test`, or a random share of them."""
        rows = pd.read_parquet(self.file(part))
        if share >= 1:
            return rows
        return rows.sample(max(FEWEST_LABELS, round(share * len(rows))), random_state=0).reset_index(drop=True)

    def fit(self, store: "eb.Store", labels: pd.DataFrame, **options: Any) -> "eb.Model":
        """Add the task's tables to the store, and fit a model that is named after the task."""
        for name, table in self.tables.items():
            if table["kind"] == "events":
                store.add_events(name, self.file(name), ids=table["keys"], time=table["time"])
            else:
                store.add_features(name, self.file(name), key=table["keys"], time=table["time"])
        roles = {"target": "y", "time": "time", "known_at": "known_at", "ids": self.ids, "tables": list(self.tables)}
        return store.fit(self.name, labels, **roles | options)


def score(y: pd.Series, predictions: np.ndarray, classes: list[Any] | None) -> float:
    """RMSE without classes, AUC for two, and log loss for more. A class that the model never saw is given 1e-15."""
    from sklearn.metrics import roc_auc_score, root_mean_squared_error

    if not classes:
        return float(root_mean_squared_error(y, predictions))
    if len(classes) == 2:
        return float(roc_auc_score(y == classes[1], predictions))
    columns = pd.Index(classes).get_indexer(y)
    likelihoods = np.where(columns >= 0, predictions[np.arange(len(y)), columns], 0)
    return float(-np.log(likelihoods.clip(1e-15)).mean())
