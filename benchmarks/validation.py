"""Score `fit` on tasks that hold no row of the public tasks' test periods, so that defaults can be chosen on them."""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pandas as pd

import embedbank as eb
from benchmarks.workloads.tasks import Task, score

TICKETS_END = pd.Timestamp("2016-05-01")
SHOP_END = pd.Timestamp("2011-08-30")


class Case(NamedTuple):
    """Labels known before `start` are fitted on, and rows from then on are scored. `task` lends its tables."""

    task: str
    labels: Callable[[], pd.DataFrame]
    start: str
    ids: list[str] | None = None


@cache
def table(task: str, name: str) -> pd.DataFrame:
    return pd.read_parquet(Task.load(task).file(name))


def tickets(outcome: Callable[[pd.DataFrame], pd.Series]) -> pd.DataFrame:
    """Every ticket opened before May, however late it closed. The last training labels hold only the quick ones."""
    opened = table("incident_sla", "opened")
    closed = table("incident_sla", "closed")
    rows = opened.assign(known_at=closed["time"] - pd.Timedelta("1s"), y=outcome(closed)).dropna(subset="y")
    return rows[(rows["time"] < TICKETS_END) & (rows["known_at"] > rows["time"])]


def shop(key: str, days: int, outcome: Callable[[pd.Series], pd.Series]) -> pd.DataFrame:
    """Twice a month, the sales to come of each customer or product so far."""
    sales = table("retail_churn", "purchases").query("quantity > 0")
    horizon = pd.Timedelta(days=days)
    parts = []
    for at in pd.date_range("2011-02-01", SHOP_END - horizon, freq="SMS"):
        coming = sales[sales["time"].between(at, at + horizon, "left")].groupby(key)["amount"].sum()
        coming = coming.reindex(sales.loc[sales["time"] < at, key].unique(), fill_value=0)
        parts.append(outcome(coming).rename("y").reset_index().assign(time=at, known_at=at + horizon))
    return pd.concat(parts, ignore_index=True)


def flights(end: str) -> pd.DataFrame:
    rows = Task.load("flight_late").labels("train", 0.4)
    return rows[rows["time"] < end]


OUTCOMES = {
    "hours": lambda closed: closed["log_hours"],
    "sla": lambda closed: closed["missed_sla"],
    "reassigned": lambda closed: closed["reassignments"] > 0,
}
CASES = {
    **{
        f"{name}_{day}": Case("incident_sla", partial(tickets, outcome), f"2016-04-{day}")
        for name, outcome in OUTCOMES.items()
        for day in ("06", "14", "22")
    },
    "churn_45": Case("retail_churn", partial(shop, "customer_id", 45, lambda sales: sales == 0), "2011-06-15"),
    "churn_60": Case("retail_churn", partial(shop, "customer_id", 60, lambda sales: sales == 0), "2011-06-15"),
    "spend_30": Case("retail_churn", partial(shop, "customer_id", 30, np.log1p), "2011-06-15"),
    "demand_14": Case("retail_churn", partial(shop, "stock_code", 14, np.log1p), "2011-06-15", ["stock_code"]),
    "late_spring": Case("flight_late", partial(flights, "2013-06-01"), "2013-04-01"),
    "late_summer": Case("flight_late", partial(flights, "2013-08-01"), "2013-06-01"),
}


def validate(case: Case, preset: str, seed: int) -> float:
    task = Task.load(case.task)
    rows = case.labels()
    train = rows[rows["known_at"] < case.start]
    test = rows[rows["time"] >= case.start]
    with tempfile.TemporaryDirectory() as path:
        model = task.fit(eb.Store.create(path), train, ids=case.ids or task.ids, preset=preset, seed=seed)
        return score(test["y"], model.predict(test.drop(columns="y")), model.classes)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of: {', '.join(CASES)} (default: all)")
    parser.add_argument("--preset", default="default")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for name in options.cases or CASES:
        start = time.perf_counter()
        result = validate(CASES[name], options.preset, options.seed)
        print(f"{name:16}{result:.4f}{time.perf_counter() - start:6.0f} s")
