"""A simulated shop: customers differ in how often they come, what they like and what they spend, and some leave."""

import numpy as np
import pandas as pd

START = pd.Timestamp("2024-01-01")
CUSTOMERS = 160


def day(number):
    return START + pd.to_timedelta(np.round(np.multiply(number, 86_400)), "s")


AS_OF = day(120)


def purchases(seed=0, customers=CUSTOMERS, days=200):
    rng = np.random.default_rng(seed)
    who = np.arange(customers).repeat(rng.integers(2, 50, customers))
    stays = np.where(rng.random(customers) < 0.3, rng.uniform(0.2, 1, customers), 1) * days
    rows = {
        "customer": who,
        "time": day(rng.random(len(who)) * stays[who]),
        "product": who % 4 * 5 + rng.integers(0, 7, len(who)),
        "amount": rng.lognormal(who % 3, 0.5) * rng.choice([1, -1], len(who), p=[0.95, 0.05]),
        "channel": rng.choice(["web", "app", "phone"], len(who)),
    }
    return pd.DataFrame(rows).sort_values("time", ignore_index=True)


def tickets(seed=0, count=500):
    """Each becomes known up to 20 days after its time."""
    rng = np.random.default_rng(seed + 100)
    days = rng.uniform(0, 200, count)
    rows = {
        "customer": rng.integers(0, CUSTOMERS, count),
        "time": day(days),
        "known": day(days + rng.choice([0, 3, 20], count)),
        "urgent": rng.random(count) < 0.3,
        "wording": list(rng.normal(size=(count, 4)).astype(np.float32)),
    }
    return pd.DataFrame(rows)


def plans(seed=0):
    rng = np.random.default_rng(seed + 200)
    count = 2 * CUSTOMERS
    rows = {
        "customer": np.arange(count) // 2,
        "time": day(rng.uniform(0, 200, count)),
        "tier": rng.choice(["free", "pro"], count),
        "seats": rng.integers(1, 30, count),
    }
    return pd.DataFrame(rows)


def add_purchases(store, rows=None, **options):
    rows = purchases() if rows is None else rows
    store.add_events("purchases", rows, ids=["customer", "product"], time="time", **options)
    return store


def add_all(store, bought, asked, planned, **options):
    add_purchases(store, bought, delay="1d", **options)
    store.add_events("tickets", asked, ids="customer", time="time", known_at="known", **options)
    store.add_features("plans", planned, key="customer", time="time", **options)
    return store


def train(store, name="profile", **options):
    return store.train(
        name, **{"method": "profile", "events": "purchases", "key": "customer", "as_of": AS_OF} | options
    )


def train_on_all(store, **options):
    return train(store, events=["purchases", "tickets"], table="plans", **options)


def rows(count=300, seed=1, first=120, last=200):
    rng = np.random.default_rng(seed)
    return pd.DataFrame({"customer": rng.integers(0, CUSTOMERS, count), "time": day(rng.uniform(first, last, count))})


def labels(count=700):
    """Whether the customer buys in the next 10 days."""
    asked = rows(count, last=190)
    pairs = asked.reset_index().merge(purchases(), on="customer", suffixes=("", "_bought"))
    soon = (pairs.time_bought - pairs.time).between(pd.Timedelta(0), pd.Timedelta("10D"))
    return asked.assign(buys=soon.groupby(pairs["index"]).any())


def vectors(store, asked, name="profile"):
    return store.training_set(asked[["customer", "time"]], time="time", features=[name]).to_numpy()


def vectors_at(store, customers, time, name="profile"):
    return vectors(store, pd.DataFrame({"customer": customers, "time": time}), name)


QUICK_FIT = {"target": "buys", "models": ["xgboost"], "preset": "fast", "params": {"rounds": 20}}
TIMED_FIT = QUICK_FIT | {"time": "time", "horizon": "10d"}
