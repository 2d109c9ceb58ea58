"""The peer of `fit`: CatBoost on the IDs as categories, with generic history features. Runs in the peers' environment.

For each key of each table it gets the last values, recency and age, and counts, active days and means over 1, 7, 30 and
90 days and all time. Rounds (at most 1,000) are chosen on the last fifth of the training time, and it is then refitted.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.timing import Job
from benchmarks.workloads.tasks import Task

NAME = "CatBoost + history"
DAY = 86_400
STRIDE = 2**33
WINDOWS = (1, 7, 30, 90, 10_000)


def seconds(times: pd.Series) -> np.ndarray:
    return times.to_numpy("datetime64[s]").astype(np.int64)


def running(values: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(values)])


def history(table: pd.DataFrame, key: str, columns: list[str], rows: pd.DataFrame) -> Iterator[np.ndarray]:
    """Events are sorted by key and time, so each window is a difference of running sums."""
    codes, known = pd.factorize(table[key])
    places = codes * STRIDE + seconds(table["time"])
    order = np.argsort(places, kind="stable")
    places = places[order]
    found = known.get_indexer(rows[key])
    asked = np.where(found < 0, len(known), found) * STRIDE + seconds(rows["time"])
    stop = places.searchsorted(asked)
    starts = [places.searchsorted(asked - days * DAY) for days in WINDOWS]
    nan_if_empty = np.where(stop > starts[-1], 0, np.nan)
    yield asked - places[stop - 1] + nan_if_empty
    yield asked - places.take(starts[-1], mode="clip") + nan_if_empty
    new_days = running(np.diff(places // STRIDE * STRIDE + places % STRIDE // DAY, prepend=-1) != 0)
    for start in starts:
        yield stop - start
        yield np.where(stop > start, new_days[stop] - new_days.take(start + 1, mode="clip") + 1, 0)
    for column in columns:
        values = table[column].to_numpy(float)[order]
        sums = running(np.nan_to_num(values))
        counts = running(~np.isnan(values))
        yield values[stop - 1] + nan_if_empty
        for start in starts:
            present = counts[stop] - counts[start]
            yield (sums[stop] - sums[start]) / np.where(present, present, np.nan)


def features(task: Task, rows: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """The model's columns, and the names of those that are categories."""
    own = rows.drop(columns=["y", "time", "known_at"], errors="ignore")
    categories = [name for name in own if name in task.ids or own[name].dtype == object]
    made = [rows["time"].dt.hour.to_numpy(), rows["time"].dt.weekday.to_numpy()] if task.timed else []
    for name, about in task.tables.items():
        table = pd.read_parquet(task.file(name))
        columns = list(table.drop(columns=about["keys"]).select_dtypes("number"))
        made += [column for key in about["keys"] for column in history(table, key, columns, rows)]
    derived = pd.DataFrame({f"history{place}": column.astype(np.float32) for place, column in enumerate(made)})
    return pd.concat([own.astype(dict.fromkeys(categories, str)), derived], axis=1), categories


def fit(task: Task, share: float, saved: Path) -> Job:
    """For a binary task or a regression. The job returns the test rows' margins."""
    import catboost

    def job() -> np.ndarray:
        train = task.labels("train", share).sample(frac=1, random_state=0).sort_values("time")
        rows = pd.concat([train, task.labels("test", share)], ignore_index=True)
        table, categories = features(task, rows)
        y = rows["y"]
        end = len(train)
        cut = int(0.8 * end)
        options = {"learning_rate": 0.06, "cat_features": categories, "verbose": 0, "allow_writing_files": False}
        learner = catboost.CatBoostRegressor if task.kind == "regression" else catboost.CatBoostClassifier
        tuned = learner(iterations=1000, early_stopping_rounds=50, **options)
        tuned.fit(table[:cut], y[:cut], eval_set=(table[cut:end], y[cut:end]))
        model = learner(iterations=tuned.get_best_iteration() + 1, **options).fit(table[:end], y[:end])
        model.save_model(str(saved))
        return model.predict(table[end:], prediction_type="RawFormulaVal")

    return job


def apply(verb: str, task: Task, saved: Path, rows: Path) -> Job:
    """`predict` or `explain` the rows of a Parquet file, as a scoring script would once it has loaded the model."""
    import catboost

    model = catboost.CatBoost().load_model(str(saved))

    def job() -> np.ndarray:
        table, categories = features(task, pd.read_parquet(rows))
        pool = catboost.Pool(table, cat_features=categories)
        return model.predict(pool) if verb == "predict" else model.get_feature_importance(pool, type="ShapValues")

    return job
