"""Simulated events and labels to learn embeddings from."""

import numpy as np
import pandas as pd

DIM = 32
GROUPS = 50
IDS = ["user", "ticket"]
NUMBERS = [f"x{number}" for number in range(10)]


def rising_times(rows: int) -> pd.DatetimeIndex:
    return pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(np.arange(rows) * 160 * 86_400 // rows, "s")


def simulate_events(rows: int) -> pd.DataFrame:
    """40 events a user and 100 an item. An item's group is its ID modulo GROUPS, and each user favours one group."""
    rng = np.random.default_rng(0)
    user = rng.integers(rows // 40, size=rows)
    group = np.where(rng.random(rows) < 0.6, rng.integers(GROUPS, size=rows), user % GROUPS)
    item = (max(12, rows / 5000) * rng.random(rows) ** 2).astype(np.int64) * GROUPS + group
    return pd.DataFrame({"user": user, "item": item, "time": rising_times(rows)})


def purity(embedding: tuple[np.ndarray, np.ndarray]) -> float:
    """Given items and their vectors, the share of 200 items' 10 nearest neighbours that are in their own group."""
    items, vectors = embedding
    groups = np.asarray(items).astype(np.int64) % GROUPS
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
    asked = np.random.default_rng(0).choice(len(unit), 200)
    scores = unit[asked] @ unit.T
    scores[np.arange(len(asked)), asked] = -np.inf
    nearest = np.argpartition(-scores, 10, axis=1)[:, :10]
    return float((groups[nearest] == groups[asked, None]).mean())


def simulate_labels(rows: int) -> pd.DataFrame:
    """Five users for every six rows. The outcome depends on the user, the ticket code and the numbers."""
    rng = np.random.default_rng(0)
    users = rows * 5 // 6
    tickets = max(50, rows * 2 // 75)
    user = rng.permutation(np.concatenate([np.arange(users), rng.integers(users, size=rows - users)]))
    ticket = (tickets * rng.random(rows) ** 2).astype(np.int64)
    x = rng.normal(size=(rows, len(NUMBERS)))
    margin = 0.5 * rng.normal(size=users)[user] + rng.normal(size=tickets)[ticket] - 1.5
    margin += 0.6 * x[:, 0] - 0.4 * x[:, 1] + 0.5 * x[:, 2] * x[:, 3] + 0.5 * np.abs(x[:, 4])
    y = (rng.random(rows) < 1 / (1 + np.exp(-margin))).astype(np.int64)
    return pd.DataFrame(x, columns=NUMBERS).assign(user=user, ticket=ticket, time=rising_times(rows), y=y)
