"""Supervised training.

Time to a peer's best validation loss, on simulated labels with 5 users for every 6 rows, a ticket code and 10 numbers.
All have dimension 32, layers [512, 256] and no merging of rare IDs, run on the CPU, and validate on the last tenth of
the rows. A peer's time is that at which it reached its own best loss, with its validation off the clock. Ours is a
whole `train` call, with preparation, validation and publishing, cut to the fewest epochs that reach that loss; if none
does, it is not cut. Tuned PyTorch has sparse gradients, SparseAdam, and batches of up to 1,024 sliced from tensors. The
textbook recipe has a DataLoader, batches of 256 and dense AdamW. pytorch-tabular's CategoryEmbeddingModel gets three
epochs. A command is a new process, beside the peer's script up to its best loss, and shows each one's peak heap.
A step's cost is compared between tables of 10,000 and of 2.5M rows.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from benchmarks.harness import Figure, best_of
from benchmarks.trainer_peers import DIM, HIDDEN, IDS, NUMERIC, VALIDATION
from benchmarks.trainer_races import peer, side_by_side, spread_times, timed, track
from embedbank.embeddings.versions import Version
from embedbank.learning.labels import read_labels
from embedbank.trainers.examples import Examples
from embedbank.trainers.inputs import Inputs
from embedbank.trainers.learner import Learner
from embedbank.trainers.settings import Settings
from embedbank.trainers.starting import new_network

NETWORK: dict[str, Any] = {"dim": DIM, "hidden": HIDDEN, "min_count": 1, "device": "cpu"}
ROLES: dict[str, Any] = {"target": "y", "time": "time", "horizon": 0, "features": NUMERIC}
PEERS = {"tuned": "tuned PyTorch", "textbook": "textbook PyTorch", "tabular": "pytorch-tabular"}


def simulated(rows: int, users: int, tickets: int) -> pd.DataFrame:
    """Every user has a row. The outcome depends on the user, the ticket code, and the numbers and their products."""
    random = np.random.default_rng(0)
    user = random.permutation(np.concatenate([np.arange(users), random.integers(users, size=rows - users)]))
    ticket = (tickets * random.random(rows) ** 2).astype(np.int64)
    x = random.normal(size=(rows, len(NUMERIC)))
    margin = 0.5 * random.normal(size=users)[user] + random.normal(size=tickets)[ticket] - 1.5
    margin += 0.6 * x[:, 0] - 0.4 * x[:, 1] + 0.5 * x[:, 2] * x[:, 3] + 0.5 * np.abs(x[:, 4])
    y = (random.random(rows) < 1 / (1 + np.exp(-margin))).astype(np.int64)
    return pd.DataFrame(x, columns=NUMERIC).assign(user=user, ticket=ticket, time=spread_times(rows), y=y)


def _losses(version: Version) -> NDArray[np.float64]:
    return np.array(version.info["curves"]["validation"])


def _race(rows: int, jobs: list[str], *, chain: bool) -> Iterator[Figure]:
    labels, case = simulated(rows, rows * 5 // 6, max(50, rows * 2 // 75)), f"{rows:,} labels"
    options = {"labels": labels, "key": "user", "ids": IDS} | ROLES | NETWORK
    with track(labels) as on:
        whole, version = timed(lambda: on.train(**options))
        ours, cut = _losses(version), dict[int, float]()
        for job in jobs:
            other = peer(PEERS[job], job, on.path, peers=job == "tabular")
            seconds, loss, *_ = min(curve := other.result["curve"], key=lambda point: point[1])
            epochs = int(np.argmax(ours <= loss)) + 1 if ours.min() <= loss else len(ours)
            if epochs not in cut:
                cut[epochs] = timed(lambda epochs=epochs: on.train(**options, epochs=epochs))[0]  # type: ignore[misc]
            note = f"its best loss is {loss:.4f}, and ours {ours.min():.4f}"
            if job == "tuned":
                command = on.train_command(**options | {"labels": on.path, "epochs": epochs})
                best = replace(other, seconds=seconds, whole=other.whole - other.seconds + seconds)
                yield from side_by_side(case, cut[epochs], command, best, note)
            else:
                yield Figure(case, cut[epochs], "s", other.name, seconds, target=5, note=note)
            if job == "textbook":
                yield Figure(
                    f"{case}, rows trained",
                    len(ours) * rows * (1 - VALIDATION) / whole,
                    "rows/s",
                    other.name,
                    curve[-1][2] / curve[-1][0],
                    target=10,
                    higher_is_better=True,
                    note=f"{len(ours)} epochs in {whole:.1f} s",
                )
        if chain:
            yield on.chain(case, whole, lambda newest: f"loss {_losses(newest).min():.4f}", **options)


def _step_seconds(vocabulary: int, rows: int) -> float:
    labels = read_labels(simulated(max(rows, vocabulary), vocabulary, 8000), target="y", ids=IDS)
    settings, random = replace(Settings(), **NETWORK), np.random.default_rng(0)
    network = new_network(labels, Inputs.fit(labels.rows, IDS, NUMERIC, settings), IDS, settings, random, {})
    examples, learner = Examples.of(labels.take(slice(0, rows)), network, settings), Learner(network, settings, random)
    return best_of(lambda: learner.train(examples, 2048))[0] / -(-rows // 2048)


def run(scale: float) -> Iterator[Figure]:
    for rows, jobs in ((3000, ["tuned"]), (30_000, ["tuned"]), (300_000, list(PEERS))):
        yield from _race(max(2000, int(rows * scale)), jobs, chain=rows == 300_000)
    rows = max(4096, int(80_000 * scale))
    small, large = (_step_seconds(int(vocabulary * scale), rows) for vocabulary in (10_000, 2_500_000))
    note = f"{large * 1000:.1f} ms against {small * 1000:.1f} ms"
    yield Figure("a step with 250 times the vocabulary", large / small, "times the cost", limit=1.25, note=note)
