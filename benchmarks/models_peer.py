"""The peer of `fit`: CatBoost on the IDs as categories, with generic history features. Runs in the peers' environment.

For each key of each table it gets the last values, recency and age, and counts, active days and means over 1, 7, 30 and
90 days and all time. Rounds (at most 1,000) are chosen on the last fifth of the training time, and it is then refitted.
"""

import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import catboost.utils
import numpy as np
import pandas as pd

from benchmarks.harness import watch_heap

DAY = 86_400
STRIDE = 2**33
WINDOWS = (1, 7, 30, 90, 10_000)


def seconds(times: pd.Series) -> Any:
    return times.to_numpy("datetime64[s]").astype(np.int64)


def running(values: Any) -> Any:
    return np.concatenate([[0], np.cumsum(values)])


def history(table: pd.DataFrame, key: str, columns: list[str], rows: pd.DataFrame) -> Iterator[Any]:
    """Events are sorted by key and time, so each window is a difference of running sums."""
    codes, known = pd.factorize(table[key])
    places = codes * STRIDE + seconds(table["time"])
    order = np.argsort(places, kind="stable")
    places, found = places[order], known.get_indexer(rows[key])
    asked = np.where(found < 0, len(known), found) * STRIDE + seconds(rows["time"])
    stop, starts = places.searchsorted(asked), [places.searchsorted(asked - days * DAY) for days in WINDOWS]
    none = np.where(stop > starts[-1], 0, np.nan)
    yield asked - places[stop - 1] + none
    yield asked - places.take(starts[-1], mode="clip") + none
    new_days = running(np.diff(places // STRIDE * STRIDE + places % STRIDE // DAY, prepend=-1) != 0)
    for start in starts:
        yield stop - start
        yield np.where(stop > start, new_days[stop] - new_days.take(start + 1, mode="clip") + 1, 0)
    for column in columns:
        values = table[column].to_numpy(float)[order]
        sums, counts = running(np.nan_to_num(values)), running(~np.isnan(values))
        yield values[stop - 1] + none
        for start in starts:
            present = counts[stop] - counts[start]
            yield (sums[stop] - sums[start]) / np.where(present, present, np.nan)


def features(folder: Path, task: dict[str, Any], rows: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    own = rows.drop(columns=["y", "time", "known_at"], errors="ignore")
    categories = [name for name in own if name in task["ids"] or own[name].dtype == object]
    made = [rows["time"].dt.hour.to_numpy(), rows["time"].dt.weekday.to_numpy()]
    for name, about in task["tables"].items():
        table = pd.read_parquet(folder / f"{name}.parquet")
        columns = list(table.drop(columns=about["keys"]).select_dtypes("number"))
        made += [column for key in about["keys"] for column in history(table, key, columns, rows)]
    derived = pd.DataFrame({f"history{place}": column.astype(np.float32) for place, column in enumerate(made)})
    return pd.concat([own.astype(dict.fromkeys(categories, str)), derived], axis=1), categories


def fit(folder: Path, saved: str, share: str) -> dict[str, float]:
    heap, start, task = watch_heap(), time.perf_counter(), json.loads((folder / "task.json").read_text())
    train = pd.read_parquet(folder / "train.parquet").sample(frac=float(share), random_state=0).sort_values("time")
    rows = pd.concat([train, pd.read_parquet(folder / "test.parquet")], ignore_index=True)
    table, categories = features(folder, task, rows)

    options = {"learning_rate": 0.06, "cat_features": categories, "verbose": 0, "allow_writing_files": False}
    if task["kind"] == "multiclass":
        options |= {"learning_rate": 0.2, "max_ctr_complexity": 1}
    kind = catboost.CatBoostRegressor if task["kind"] == "regression" else catboost.CatBoostClassifier
    cut, end, y = int(0.8 * len(train)), len(train), rows["y"]
    tuned = kind(iterations=1000, early_stopping_rounds=50, **options)
    tuned.fit(table[:cut], y[:cut], eval_set=(table[cut:end], y[cut:end]))
    model = kind(iterations=tuned.get_best_iteration() + 1, **options).fit(table[:end], y[:end])
    margins = model.predict(table[end:], prediction_type="RawFormulaVal")
    seconds = time.perf_counter() - start

    model.save_model(saved)
    auc = catboost.utils.eval_metric(y[end:].to_numpy(), margins, "AUC")[0] if task["kind"] == "binary" else None
    return {"score": auc, "seconds": seconds, "heap": heap()}


def apply(verb: str, folder: Path, saved: str, rows: str, out: str) -> dict[str, float]:
    """Predict or explain as a scoring script would. `seconds` leaves out loading the model and writing the result."""
    heap, task = watch_heap(), json.loads((folder / "task.json").read_text())
    model = catboost.CatBoost().load_model(saved)
    start = time.perf_counter()
    table, categories = features(folder, task, pd.read_parquet(rows))
    pool = catboost.Pool(table, cat_features=categories)
    found = model.predict(pool) if verb == "predict" else model.get_feature_importance(pool, type="ShapValues")
    seconds = time.perf_counter() - start
    pd.DataFrame(found).rename(columns=str).to_parquet(out)
    return {"seconds": seconds, "heap": heap()}


if __name__ == "__main__":
    verb, folder, *others = sys.argv[1:]
    print(json.dumps(fit(Path(folder), *others) if verb == "fit" else apply(verb, Path(folder), *others)))
