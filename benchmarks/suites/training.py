"""Learning embeddings.

Simulated data, at dimension 32. embedbank's times are whole `train` calls, with publishing; the peers have their data
in memory and store nothing. `supervised` and PyTorch both have the default layers, [128, 64], and a vector for every
ID. PyTorch is timed to its best validation loss, and embedbank for the fewest epochs that reach that loss. For `svd`
and `skipgram` (5 epochs), the note is the share of an item's neighbours that are in its planted group; chance is 2%.
"""

import sys
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import embedbank as eb
from benchmarks.peers import embeddings
from benchmarks.results import Figure
from benchmarks.timing import PEERS_PYTHON, Job, measure
from benchmarks.workloads.training import DIM, IDS, NUMBERS, purity, simulate_events, simulate_labels

CASES = [("supervised", 300_000), ("supervised", 1_000_000), ("svd", 2_000_000), ("svd", 10_000_000)]
CASES += [("skipgram", 200_000), ("skipgram", 1_000_000)]
PEERS = {
    "svd": ("scikit-learn", embeddings.svd, sys.executable),
    "skipgram": ("gensim", embeddings.skipgram, PEERS_PYTHON),
}


def new_name() -> str:
    """Each run trains under a new name, so that none starts from another's vectors."""
    return f"vectors_{uuid.uuid4().hex[:8]}"


def train_on_events(store_path: Path, method: str) -> Job:
    store = eb.Store(store_path)
    options: dict[str, Any] = {"epochs": 5} if method == "skipgram" else {}

    def job() -> eb.Embedding:
        name = new_name()
        store.train(name, method=method, events="events", key="item", context="user", dim=DIM, **options)
        return store.embedding(name)

    return job


def embedding_purity(embedding: eb.Embedding) -> float:
    return purity((embedding.keys, embedding.vectors))


def train_on_labels(store_path: Path, path: Path, options: dict[str, int]) -> Job:
    """The job returns the validation loss of each epoch."""
    store = eb.Store(store_path)
    labels = pd.read_parquet(path)
    roles = {"key": "user", "ids": IDS, "features": NUMBERS, "target": "y", "time": "time", "horizon": 0}

    def job() -> list[float]:
        version = store.train(new_name(), labels=labels, dim=DIM, min_count=1, device="cpu", **roles, **options)
        return version.info["curves"]["validation"]

    return job


def on_labels(rows: int, folder: Path, *, headline: bool) -> Figure:
    path = folder / "labels.parquet"
    simulate_labels(rows).to_parquet(path)
    eb.Store.create(folder / "store")
    their_loss, their_seconds = measure(embeddings.supervised, path, answer=tuple).answer

    curve = measure(train_on_labels, folder / "store", path, {}, runs=1, answer=np.array).answer
    reaching = np.flatnonzero(curve <= their_loss)
    epochs = int(reaching[0] if len(reaching) else curve.argmin()) + 1
    ours = measure(train_on_labels, folder / "store", path, {"epochs": epochs}, answer=min)
    return Figure(
        f"`supervised` on {rows:,} labels",
        ours.seconds,
        "tuned PyTorch",
        their_seconds,
        target=2,
        fell_short=ours.answer > their_loss,
        headline=headline,
        note=f"loss {ours.answer:.4f} against {their_loss:.4f}",
    )


def on_events(method: str, rows: int, folder: Path) -> Figure:
    path = folder / "events.parquet"
    simulate_events(rows).to_parquet(path)
    eb.Store.create(folder / "store").add_events("events", path, ids=["user", "item"], time="time")
    name, peer, python = PEERS[method]
    ours = measure(train_on_events, folder / "store", method, answer=embedding_purity)
    theirs = measure(peer, path, answer=purity, python=python)
    note = f"{ours.answer:.0%} against {theirs.answer:.0%}"
    return Figure(f"`{method}` on {rows:,} events", ours.seconds, name, theirs.seconds, target=2, note=note)


def run(case: tuple[str, int], scale: float, folder: Path) -> Iterator[Figure]:
    method, size = case
    rows = max(4000, int(size * scale))
    if method == "supervised":
        yield on_labels(rows, folder, headline=case == CASES[0])
    else:
        yield on_events(method, rows, folder)
