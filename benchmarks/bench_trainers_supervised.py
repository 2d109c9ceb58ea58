"""Supervised training.

Training the supervised network, on simulated labels: 300k rows, 250k users, 8,000 ticket codes and 10 numbers.
Dimension 32, layers [512, 256], and no merging of rare IDs, on the CPU. Our times are whole `train` calls, with
preparation, validation and publishing. The textbook recipe is a DataLoader, batches of 256 and dense AdamW, and only
its training steps are timed. A step's cost is compared between tables of 10,000 and of 2.5M rows.
"""

import itertools
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import embedbank as eb
from benchmarks.harness import Figure, best_of, in_process
from benchmarks.trainer_peers import DIM, HIDDEN, IDS, VALIDATION
from embedbank.embeddings.versions import Version
from embedbank.learning.labels import read_labels
from embedbank.trainers.examples import Examples
from embedbank.trainers.inputs import Inputs
from embedbank.trainers.learner import Learner
from embedbank.trainers.settings import Settings
from embedbank.trainers.starting import new_network

NUMERIC = [f"x{index}" for index in range(10)]
NETWORK: dict[str, Any] = {"dim": DIM, "hidden": HIDDEN, "min_count": 1, "device": "cpu"}
DAYS = 160


def simulated(rows: int, users: int, tickets: int) -> pd.DataFrame:
    """Every user has a row. The outcome depends on the user, the ticket code, and the numbers and their products."""
    random = np.random.default_rng(0)
    user = random.permutation(np.concatenate([np.arange(users), random.integers(users, size=rows - users)]))
    ticket = (tickets * random.random(rows) ** 2).astype(np.int64)
    x = random.normal(size=(rows, len(NUMERIC)))
    margin = 0.5 * random.normal(size=users)[user] + random.normal(size=tickets)[ticket] - 1.5
    margin += 0.6 * x[:, 0] - 0.4 * x[:, 1] + 0.5 * x[:, 2] * x[:, 3] + 0.5 * np.abs(x[:, 4])
    times = pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(np.arange(rows) * DAYS * 86_400 // rows, "s")
    y = (random.random(rows) < 1 / (1 + np.exp(-margin))).astype(np.int64)
    return pd.DataFrame(x, columns=NUMERIC).assign(user=user, ticket=ticket, time=times, y=y)


def workload(scale: float) -> pd.DataFrame:
    return simulated(int(300_000 * scale), int(250_000 * scale), max(50, int(8000 * scale)))


class Trainings:
    """Trains under a new name each time, so that no call starts from another's result."""

    def __init__(self, folder: str, labels: pd.DataFrame) -> None:
        self.store, self.labels, self.names = eb.Store.create(Path(folder, "store")), labels, itertools.count()
        self(labels=labels[:2000], ids=IDS, key="ticket", every="12h", epochs=1)  # loads the libraries

    def __call__(self, **options: Any) -> Version:
        usual = {"labels": self.labels, "target": "y", "time": "time", "horizon": 0, "key": "user", "ids": IDS}
        return self.store.train(f"user{next(self.names)}", **usual | {"features": NUMERIC} | NETWORK | options)


def _step_seconds(vocabulary: int, rows: int) -> float:
    labels = read_labels(simulated(max(rows, vocabulary), vocabulary, 8000), target="y", ids=IDS)
    settings, random = replace(Settings(), **NETWORK), np.random.default_rng(0)
    network = new_network(labels, Inputs.fit(labels.rows, IDS, NUMERIC, settings), IDS, settings, random, {})
    examples, learner = Examples.of(labels.take(slice(0, rows)), network, settings), Learner(network, settings, random)
    return best_of(lambda: learner.train(examples, 2048))[0] / -(-rows // 2048)


def run(scale: float) -> Iterator[Figure]:
    labels = workload(scale)
    with tempfile.TemporaryDirectory() as folder:
        labels.to_parquet(path := Path(folder, "labels.parquet"))
        train = Trainings(folder, labels)
        single, version = best_of(train, 1)
        epochs = len(version.info["curves"]["epoch"])
        peer = in_process("benchmarks.trainer_peers", "textbook", path, 150)
        yield Figure(
            "supervised, rows trained",
            epochs * len(labels) * (1 - VALIDATION) / single,
            "rows/s",
            "textbook PyTorch",
            peer["rows"] / peer["curve"][-1][0],
            target=10,
            higher_is_better=True,
            note=f"{epochs} epochs in {single:.1f} s",
        )
        chain, version = best_of(lambda: train(every=f"{DAYS // 8}d"), 1)
        yield Figure(
            "a chain of 8 versions", chain / single, "single fits", limit=3, note=f"{version.number} in {chain:.1f} s"
        )
    rows = max(4096, int(80_000 * scale))
    small, large = (_step_seconds(int(vocabulary * scale), rows) for vocabulary in (10_000, 2_500_000))
    note = f"{large * 1000:.1f} ms against {small * 1000:.1f} ms"
    yield Figure("a step with 250 times the vocabulary", large / small, "times the cost", limit=1.25, note=note)
