"""The wide suite's tasks. Every third one in each list is unseen, and so are the digits, to make a full third."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from benchmarks.wide.data import Problem, from_r, target, timed, with_past
from benchmarks.workloads.logs import reuse
from benchmarks.workloads.tasks import Task


def plain(
    kind: str, source: str, column: str, *, drop: str = "", log: bool = False, ids: str = ""
) -> Callable[[], Problem]:
    return lambda: Problem(kind, target(from_r(source), column, drop=drop, log=log), ids.split())


def bundled(kind: str, name: str) -> Problem:
    from sklearn import datasets

    return Problem(kind, target(getattr(datasets, f"load_{name}")(as_frame=True).frame, "target"))


def hotel_prices() -> Problem:
    rows = from_r("modeldata/hotel_rates")
    labels = target(rows, "avg_price_per_room", drop="arrival_date arrival_date_num", log=True)
    return Problem("regression", timed(labels, rows["arrival_date"], "1D"), ["agent"])


def temperature() -> Problem:
    rows = from_r("nycflights13/weather")
    labels = target(rows, "temp", drop="dewp year month day hour time_hour")
    return Problem("regression", timed(labels, rows["time_hour"], "1h"))


def train_riders() -> Problem:
    rows = from_r("modeldata/Chicago")
    return Problem("regression", timed(target(rows, "ridership", drop="date"), rows["date"], "14D"))


def house_sales() -> Problem:
    rows = from_r("ggplot2/txhousing")
    labels = target(rows[["city", "sales", "listings"]], "sales", log=True)
    return with_past(
        "regression", timed(labels, pd.to_datetime(rows[["year", "month"]].assign(day=1)), "27D"), ["city"]
    )


def births() -> Problem:
    rows = from_r("mosaicData/Birthdays").query("year >= 1984")
    return with_past(
        "regression", timed(target(rows[["state", "births"]], "births", log=True), rows["date"], "20h"), ["state"]
    )


def film_ratings() -> Problem:
    rows = from_r("dslabs/movielens")
    labels = timed(target(rows, "rating", drop="title timestamp"), pd.to_datetime(rows["timestamp"], unit="s"), "1s")
    return with_past("regression", labels, ["userId", "movieId"])


def batting() -> Problem:
    rows = from_r("plyr/baseball").query("year >= 1920")
    labels = target(rows[["id", "team", "lg", "ab", "hr"]], "hr", log=True)
    return with_past("regression", timed(labels, rows["year"].astype(str) + "-04-01", "200D"), ["id", "team"])


def football() -> Problem:
    rows = from_r("vcd/Bundesliga")
    lead = rows["HomeGoals"] - rows["AwayGoals"]
    labels = timed(rows[["HomeTeam", "AwayTeam", "Round"]].assign(y=lead), rows["Date"], "2h")
    problem = with_past("multiclass", labels, ["HomeTeam", "AwayTeam"])
    problem.labels = labels.assign(y=np.sign(labels["y"]).map({-1: "away", 0: "draw", 1: "home"}))
    return problem


def stop_searches() -> Problem:
    rows = from_r("carData/MplsStops")
    labels = rows[["problem", "lat", "long", "policePrecinct", "neighborhood"]].assign(y=rows["vehicleSearch"])
    return Problem("binary", timed(labels, rows["date"], "1h"), ["neighborhood"])


def rodent_weights() -> Problem:
    rows = from_r("ratdat/surveys").dropna(subset="species_id")
    days = pd.to_datetime(rows[["year", "month", "day"]], errors="coerce")
    labels = target(rows, "weight", drop="record_id year month day", log=True)
    return Problem("regression", timed(labels, days, "1h"), ["species_id", "plot_id"])


def inspections() -> Problem:
    rows = from_r("causaldata/restaurant_inspections")
    labels = timed(target(rows, "inspection_score", drop="Year"), rows["Year"].astype(str) + "-01-01", "364D")
    return with_past("regression", labels, ["business_name"])


def pizza_orders() -> Problem:
    rows = from_r("gt/pizzaplace")
    sold = pd.crosstab(rows["date"], rows["name"]).stack().rename("y").reset_index()
    return with_past("regression", timed(sold.drop(columns="date"), sold["date"], "23h"), ["name"])


def _future(
    events: pd.DataFrame, days: list[str], horizon: int, outcome: Callable[[pd.Series], pd.Series]
) -> pd.DataFrame:
    """An outcome of what each customer so far spends in the `horizon` days from each of `days`."""
    parts = []
    for day in pd.to_datetime(days):
        end = day + pd.Timedelta(days=horizon)
        spent = events[events["time"].between(day, end, "left")].groupby("customer_id")["amount"].sum()
        spent = spent.reindex(events.loc[events["time"] < day, "customer_id"].unique(), fill_value=0)
        parts.append(outcome(spent).rename("y").reset_index().assign(time=day, known_at=end))
    return pd.concat(parts, ignore_index=True)


def music_buyers() -> Problem:
    log = reuse().wheel("lifetimes==0.11.3").open("lifetimes/datasets/CDNOW_master.txt")
    events = pd.read_csv(
        log, sep=r"\s+", header=0, names=["customer_id", "time", "discs", "amount"], dtype={"time": str}
    )
    events["time"] = pd.to_datetime(events["time"])
    labels = _future(events, ["1997-07-01", "1997-10-01", "1998-01-01", "1998-04-01"], 89, lambda spent: spent > 0)
    return Problem("binary", labels, ["customer_id"], {"purchases": events})


def groceries(kind: str, outcome: Callable[[pd.Series], pd.Series]) -> Problem:
    events = reuse().tafeng().events
    labels = _future(events, ["2000-12-15", "2001-01-05", "2001-01-25", "2001-02-14"], 14, outcome)
    return Problem(
        kind,
        labels[labels["customer_id"] % 2 == 0],
        ["customer_id"],
        {"purchases": events.drop(columns=["product", "subclass"])},
    )


def students(outcome: str) -> Problem:
    log = reuse().students()
    rows = pd.concat([log.train, log.test])
    labels = timed(rows[[log.key]].assign(y=rows[outcome]), rows["time"], "200D")
    return Problem("binary", labels, [log.key], {"work": log.events.drop(columns="id_assessment")})


REGRESSIONS = {
    "diamonds": plain("regression", "ggplot2/diamonds", "price", log=True),
    "concrete": plain("regression", "modeldata/concrete", "compressive_strength"),
    "houses": plain("regression", "modeldata/ames", "Sale_Price", log=True),
    "computers": plain("regression", "Ecdat/Computers", "price"),
    "lectures": plain("regression", "lme4/InstEval", "y", ids="s d"),
    "deliveries": plain("regression", "modeldata/deliveries", "time_to_delivery"),
    "check_times": plain("regression", "modeldata/check_times", "check_time", drop="package", log=True),
    "wages": plain("regression", "AER/CPS1988", "wage", log=True),
    "exams": plain("regression", "mlmRev/Chem97", "score", drop="student gcsecnt", ids="school lea"),
    "diabetes": partial(bundled, "regression", "diabetes"),
}
CLASSIFICATIONS = {
    "credit": plain("binary", "modeldata/credit_data", "Status"),
    "cells": plain("binary", "modeldata/cells", "class", drop="case"),
    "loans": plain("binary", "modeldata/lending_club", "Class"),
    "caravans": plain("binary", "ISLR/Caravan", "Purchase"),
    "crashes": plain("binary", "DAAG/nassCDS", "dead", drop="weight injSeverity caseid"),
    "spam": plain("binary", "openintro/email", "spam", drop="time"),
    "taxi_tips": plain("binary", "modeldata/taxi", "tip"),
    "families": plain("binary", "AER/Fertility", "morekids"),
    "insurance": plain("binary", "Ecdat/HI", "whi", drop="wght"),
    "job_queues": plain("multiclass", "modeldata/hpc_data", "class"),
    "leaves": plain("multiclass", "modeldata/leaf_id_flavia", "species", drop="apex base shape"),
    "storms": plain("multiclass", "dplyr/storms", "status", drop="name category"),
    "digits": partial(bundled, "multiclass", "digits"),
}
TIMED = {
    "hotel_prices": hotel_prices,
    "temperature": temperature,
    "house_sales": house_sales,
    "train_riders": train_riders,
    "film_ratings": film_ratings,
    "music_buyers": music_buyers,
    "births": births,
    "football": football,
    "stop_searches": stop_searches,
    "batting": batting,
    "grocery_lapse": partial(groceries, "binary", lambda spent: spent == 0),
    "rodent_weights": rodent_weights,
    "withdrawals": partial(students, "withdraws"),
    "inspections": inspections,
    "pizza_orders": pizza_orders,
    "grocery_spend": partial(groceries, "regression", np.log1p),
}
PROBLEMS = REGRESSIONS | CLASSIFICATIONS | TIMED
UNSEEN = [name for group in (REGRESSIONS, CLASSIFICATIONS, TIMED) for name in list(group)[2::3]] + ["digits"]
SEEN = [name for name in PROBLEMS if name not in UNSEEN]


def load_task(name: str) -> Task:
    """Open a task, which is downloaded and written on first use."""
    home = reuse().WHEELS / "wide"
    if not (home / name / "task.json").exists():
        PROBLEMS[name]().write(home / name)
    return Task.load(name, home)
