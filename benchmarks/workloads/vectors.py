"""A simulated embedding, and a store that holds it."""

from pathlib import Path

import numpy as np

import embedbank as eb

TEAM = "growth"


def simulate_vectors(rows: int, dim: int) -> np.ndarray:
    """Vectors around at least 1,000 random centres."""
    rng = np.random.default_rng(3)
    centres = rng.standard_normal((max(1000, rows * 3 // 1000), dim), np.float32)
    return centres[rng.integers(len(centres), size=rows)] + rng.standard_normal((rows, dim), np.float32) / 2


def store_with(vectors: np.ndarray, path: Path) -> eb.Store:
    """A new store with the embedding `user`, which TEAM owns. A vector's key is its row number."""
    store = eb.Store.create(path)
    store.publish("user", np.arange(len(vectors)), vectors, key="user_id", as_of="2024-01-01", owner=TEAM)
    return store


def random_keys(rows: int, calls: int, size: int) -> list[list[int]]:
    """The keys of each call, which are the same for every contender."""
    return np.random.default_rng(size).integers(rows, size=(calls, size)).tolist()
