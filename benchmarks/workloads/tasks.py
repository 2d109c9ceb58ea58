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
    """`peers` holds the test scores that come with the task. Labels have `y`, and if `timed`, `time` and `known_at`."""

    name: str
    kind: str
    metric: str
    ids: list[str]
    tables: dict[str, dict[str, Any]]
    peers: dict[str, float]
    folder: Path
    timed: bool

    @classmethod
    def load(cls, name: str, home: Path = TASKS_FOLDER) -> "Task":
        about = json.loads((home / name / "task.json").read_text())
        parts = (about[part] for part in ("kind", "metric", "ids", "tables", "peers"))
        return cls(name, *parts, home / name, "time" in about)

    def file(self, name: str) -> Path:
        return self.folder / f"{name}.parquet"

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
        roles = {"target": "y", "ids": self.ids, "tables": list(self.tables)}
        roles |= {"time": "time", "known_at": "known_at"} if self.timed else {}
        return store.fit(self.name, labels, **roles | options)


def score(y: pd.Series, predictions: np.ndarray, classes: list[Any] | None) -> float:
    """AUC for two classes, and otherwise the loss."""
    from sklearn.metrics import roc_auc_score

    if classes and len(classes) == 2:
        return float(roc_auc_score(y == classes[1], predictions))
    return loss(y, predictions, classes)


def loss(y: pd.Series, predictions: np.ndarray, classes: list[Any] | None) -> float:
    """RMSE without classes, and otherwise log loss. A class that the model never saw is given 1e-15."""
    if not classes:
        return float(np.sqrt(np.mean((y - predictions) ** 2)))
    if len(classes) == 2:
        predictions = np.column_stack([1 - predictions, predictions])
    columns = pd.Index(classes).get_indexer(y)
    likelihoods = np.where(columns >= 0, predictions[np.arange(len(y)), columns], 0)
    return float(-np.log(likelihoods.clip(1e-15)).mean())
