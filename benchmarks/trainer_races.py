"""One job done by a `Store`, by the `embedbank` command and by a peer's script, as figures."""

import itertools
import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

import embedbank as eb
from benchmarks.harness import Figure, best_of, in_process
from benchmarks.processes import Finished, embedbank
from benchmarks.trainer_peers import QUICK
from embedbank.embeddings.versions import Version

T = TypeVar("T")
DAYS = 160
_NAMES = (f"vectors{number}" for number in itertools.count())


@dataclass(frozen=True)
class Peer:
    """`seconds` is the job alone, and `whole` runs from the start of its process to the job's end."""

    name: str
    seconds: float
    whole: float
    heap: float
    result: dict[str, NDArray[Any]]


def peer(name: str, job: str, path: Path, *, peers: bool = False) -> Peer:
    """Run a job of `trainer_peers` on a file."""
    start = time.time()
    told = in_process("benchmarks.trainer_peers", job, path, peers=peers)
    with np.load(path.with_suffix(".npz")) as saved:
        return Peer(name, told["seconds"], told["ended"] - start, told["heap"], dict(saved))


def timed(job: Callable[[], T]) -> tuple[float, T]:
    """As for the peers: one run, and two more if it was quick. A run that loaded libraries is repeated too."""
    loaded = len(sys.modules)
    seconds, result = best_of(job, 1)
    again = seconds < QUICK or len(sys.modules) > loaded + 50
    return (min(seconds, best_of(job, 2)[0]) if again else seconds), result


def side_by_side(case: str, seconds: float, command: Finished, other: Peer, note: str) -> Iterator[Figure]:
    yield Figure(case, seconds, "s", other.name, other.seconds, target=2, note=note)
    heaps = {"heap": command.heap, "their_heap": other.heap}
    yield Figure(f"{case}, command", command.seconds, "s", "its script", other.whole, target=2, **heaps)


def spread_times(rows: int) -> pd.DatetimeIndex:
    return pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(np.arange(rows) * DAYS * 86_400 // rows, "s")


def nearest(vectors: NDArray[Any], queries: int, k: int = 10) -> NDArray[np.int64]:
    """The rows nearest by cosine to each of about `queries` evenly spread rows, with the row itself first."""
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
    asked = np.arange(0, len(unit), max(1, len(unit) // queries))
    scores = unit[asked] @ unit.T
    scores[np.arange(len(asked)), asked] = np.inf
    return np.argpartition(-scores, range(k + 1), axis=1)[:, : k + 1]


@dataclass(frozen=True)
class Track:
    """A store, and the rows as a Parquet file. Each train has a new name, so that none goes on from another."""

    store: eb.Store
    path: Path

    def train(self, **options: Any) -> Version:
        return self.store.train(next(_NAMES), **options)

    def command(self, *words: object) -> Finished:
        return embedbank(*words, "--store", self.store.root, "--json")

    def train_command(self, **options: Any) -> Finished:
        settings = [f"--set={name}={json.dumps(value, default=str)}" for name, value in options.items()]
        return self.command("train", next(_NAMES), *settings)

    def chain(self, case: str, single: float, note: Callable[[Version], str], **options: Any) -> Figure:
        seconds, version = timed(lambda: self.train(**options, every=f"{DAYS // 8}d"))
        return Figure(
            f"{case}, a chain of {version.number}", seconds / single, "single fits", limit=3, note=note(version)
        )


@contextmanager
def track(rows: pd.DataFrame) -> Iterator[Track]:
    with tempfile.TemporaryDirectory() as folder:
        rows.to_parquet(path := Path(folder, "rows.parquet"))
        yield Track(eb.Store.create(Path(folder, "store")), path)
