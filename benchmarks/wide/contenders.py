"""Who is fitted on the wide suite. Each returns a job that gives the test predictions of a task, and their classes.

The peers get the IDs as categories, the history features of `benchmarks.peers.models`, and the time in several forms.
"""

import tempfile

import numpy as np
import pandas as pd

from benchmarks.peers.models import features
from benchmarks.timing import Job
from benchmarks.workloads.tasks import Task

Predicted = tuple[np.ndarray, list[object] | None]


def embedbank(task: Task, options: dict[str, object]) -> Job:
    import embedbank as eb

    def job() -> Predicted:
        with tempfile.TemporaryDirectory() as folder:
            model = task.fit(eb.Store.create(folder), task.labels("train"), task=task.kind, **options)
            return model.predict(task.labels("test").drop(columns="y"), allow_stale=True), model.classes

    return job


def _peer_table(task: Task) -> tuple[pd.DataFrame, pd.Series, pd.DataFrame, list[str]]:
    """The training rows, shuffled and then in order of any time, their outcomes, the test rows, and the categories."""
    train = task.labels("train").sample(frac=1, random_state=0)
    train = train.sort_values("time", kind="stable") if task.timed else train
    rows = pd.concat([train, task.labels("test")], ignore_index=True)
    table, categories = features(task, rows)
    if task.timed:
        times = rows["time"].dt
        table = table.assign(
            _month=times.month, _day_of_year=times.dayofyear, _time=rows["time"].astype("int64") / 1e15
        )
    return table[: len(train)], rows["y"][: len(train)], table[len(train) :], categories


def _predicted(probabilities: np.ndarray, classes: list[object]) -> Predicted:
    return probabilities[:, 1] if len(classes) == 2 else probabilities, classes


def catboost(task: Task, stop_early: bool) -> Job:
    """With its defaults, or with up to 1,000 rounds chosen on the last fifth of the training rows and a refit."""
    import catboost

    def job() -> Predicted:
        train, y, test, categories = _peer_table(task)
        classes, codes = (None, y) if task.kind == "regression" else np.unique(y, return_inverse=True)
        learner = catboost.CatBoostRegressor if classes is None else catboost.CatBoostClassifier
        options = {"cat_features": categories, "verbose": 0, "allow_writing_files": False}
        if stop_early:
            cut = int(0.8 * len(train))
            tuned = learner(learning_rate=0.06, early_stopping_rounds=50, **options)
            tuned.fit(train[:cut], codes[:cut], eval_set=(train[cut:], codes[cut:]))
            options |= {"learning_rate": 0.06, "iterations": tuned.get_best_iteration() + 1}
        model = learner(**options).fit(train, codes)
        return (
            (model.predict(test), None) if classes is None else _predicted(model.predict_proba(test), classes.tolist())
        )

    return job


def autogluon(task: Task, seconds: float) -> Job:
    """With its default preset under a time limit, and then a refit on all rows."""
    from autogluon.tabular import TabularPredictor

    def job() -> Predicted:
        train, y, test, _ = _peer_table(task)
        rows = train.assign(y=y)
        cut = int(0.8 * len(rows))
        data = {"train_data": rows[:cut], "tuning_data": rows[cut:]} if task.timed else {"train_data": rows}
        metric = "root_mean_squared_error" if task.kind == "regression" else "log_loss"
        with tempfile.TemporaryDirectory() as folder:
            predictor = TabularPredictor("y", problem_type=task.kind, eval_metric=metric, path=folder, verbosity=0)
            predictor.fit(**data, time_limit=seconds, refit_full="best", set_best_to_refit_full=True)
            if task.kind == "regression":
                return predictor.predict(test).to_numpy(), None
            found = predictor.predict_proba(test)
            return _predicted(found.to_numpy(), found.columns.tolist())

    return job
