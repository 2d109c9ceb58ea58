"""Simulated labels in which the signal is planted, so that the right answer is known."""

import numpy as np
import pandas as pd

START = pd.Timestamp("2024-01-01")
QUICK = {"preset": "fast", "params": {"rounds": 30}}
TIMED = {"target": "y", "time": "time", "horizon": "1d"}


def moments(random, rows, days=100):
    return START + pd.to_timedelta(np.sort(random.uniform(0, days, rows)), "D").round("s")


def coin(random, margins):
    return (random.random(len(margins)) < 1 / (1 + np.exp(-margins))).astype(int)


def only_ids(rows=3000, users=80, seed=0):
    """Each user leans one way, and nothing else matters."""
    random = np.random.default_rng(seed)
    user, leaning = random.integers(users, size=rows), 2.5 * (-1.0) ** np.arange(users)
    noise = random.normal(size=rows)
    return pd.DataFrame(
        {"user_id": user, "noise": noise, "time": moments(random, rows), "y": coin(random, leaning[user])}
    )


def plain(rows=600, seed=0):
    """Static rows with a number, a category and a flag, each of which matters."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {"size": random.normal(size=rows), "plan": random.choice(["a", "b", "c"], rows), "paid": np.ones(rows, bool)}
    )
    return frame.assign(y=coin(random, 2 * frame["size"] + 2 * (frame["plan"] == "a") - 0.7))


def tickets(store, rows=2000, users=150, seed=0):
    """Adds `tickets` and `plans`. The label follows the user's tickets in the week before, and the plan's price."""
    random = np.random.default_rng(seed)
    events = pd.DataFrame({"user_id": random.integers(users, size=3000), "time": moments(random, 3000)})
    events = events.assign(cost=random.exponential(size=3000), code=[f"c{n}" for n in random.integers(70, size=3000)])
    plans = pd.DataFrame({"user_id": np.arange(users), "price": random.normal(size=users)})
    store.add_events("tickets", events, ids=["user_id", "code"], time="time")
    store.add_features("plans", plans, key="user_id")
    labels = pd.DataFrame({"user_id": random.integers(users, size=rows), "time": moments(random, rows)})
    pairs = labels.reset_index().merge(events, on="user_id", suffixes=("", "_event"))
    ages = pairs["time"] - pairs["time_event"]
    recent = ((ages > pd.Timedelta(0)) & (ages <= pd.Timedelta("7D"))).groupby(pairs["index"]).sum().to_numpy()
    return labels.assign(y=coin(random, 2 * (recent - 1.4) + plans["price"].to_numpy()[labels["user_id"]]))
