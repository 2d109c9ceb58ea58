"""Simulated data in which users and items belong to groups, and a score for how well neighbours recover them."""

import numpy as np
import pandas as pd

GROUPS = 4
START = pd.Timestamp("2024-01-01", tz="UTC")


def day(number):
    return START + pd.Timedelta(days=number)


def planted(rows=6000, users=160, items=80, seed=0, days=80):
    """Users mostly pick items of their own group. `kind`, `amount`, `x` and `y` depend on the user's group."""
    random = np.random.default_rng(seed)
    user = random.integers(users, size=rows)
    group = user % GROUPS
    wanders = random.random(rows) < 0.15
    item = random.integers(items // GROUPS, size=rows) * GROUPS + np.where(
        wanders, random.integers(GROUPS, size=rows), group
    )
    kind = np.where(random.random(rows) < 0.2, random.integers(GROUPS, size=rows), group)
    return pd.DataFrame(
        {
            "user": user,
            "item": item,
            "time": START + pd.to_timedelta(np.sort(random.integers(days * 86_400, size=rows)), "s"),
            "kind": np.array(list("abcd"))[kind],
            "y": (random.random(rows) < np.where(group % 2, 0.8, 0.2)).astype(int),
            "amount": 10.0 * (group // 2) + random.normal(size=rows),
            "x": group + random.normal(size=rows) / 2,
            "noise": random.normal(size=rows),
        }
    )


def purity(version, groups=GROUPS, k=5, group_of=int):
    """The share of each key's nearest neighbours, by cosine, that are in its group. Chance is 1 / groups."""
    unit = version.vectors / np.linalg.norm(version.vectors, axis=1, keepdims=True).clip(1e-12)
    scores = unit @ unit.T
    np.fill_diagonal(scores, -np.inf)
    group = np.array([group_of(key) % groups for key in version.keys.to_pylist()])
    return (group[np.argsort(-scores, axis=1)[:, :k]] == group[:, None]).mean()


def train(store, name, method, data, **options):
    """Train one of the methods that need no pretrained model on `planted` data."""
    if method in ("supervised", "leaves"):
        source = {"labels": data, "target": "kind", "time": "time", "horizon": "1d", "key": "user"}
        source |= {"features": ["x", "noise"]} if method == "leaves" else {}
    else:
        store.add_events("events", data, ids=["user", "item"], time="time", delay="1d", mode="replace")
        source = {"events": "events", "key": "item", "context": "user"}
    return store.train(name, method=method, **source | options)
