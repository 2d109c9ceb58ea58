"""Learning from events.

`skipgram` and `svd` on simulated events (2M of them, 50,000 users, 20,000 items in 50 groups), at dimension 32. Our
times are whole `train` calls from a stored table, with publishing. gensim has every core, the same window, negatives
and 5 epochs, and its sentences ready in memory. scikit-learn's TruncatedSVD builds the same weighted matrix from a
DataFrame. The notes give the share of each item's 10 nearest neighbours that are in its group; chance is 2%.
"""

import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from sklearn.decomposition import TruncatedSVD
from sklearn.preprocessing import normalize

import embedbank as eb
from benchmarks.harness import Figure, best_of, in_process
from benchmarks.trainer_peers import DIM
from embedbank.embeddings.versions import Version
from embedbank.kernels import CORES

GROUPS = 50


def simulated(scale: float) -> pd.DataFrame:
    random, rows = np.random.default_rng(0), int(2_000_000 * scale)
    user = random.integers(int(50_000 * scale), size=rows)
    group = np.where(random.random(rows) < 0.6, random.integers(GROUPS, size=rows), user % GROUPS)
    item = (max(4, 400 * scale) * random.random(rows) ** 2).astype(np.int64) * GROUPS + group
    times = pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(np.arange(rows) * 160 * 86_400 // rows, "s")
    return pd.DataFrame({"user": user, "item": item, "time": times})


def nearest(vectors: NDArray[Any], queries: int, k: int = 10) -> NDArray[np.int64]:
    """The rows nearest by cosine to each of about `queries` evenly spread rows, with the row itself first."""
    unit = normalize(vectors)
    asked = np.arange(0, len(unit), max(1, len(unit) // queries))
    scores = unit[asked] @ unit.T
    scores[np.arange(len(asked)), asked] = np.inf
    return np.argsort(-scores, axis=1)[:, : k + 1]


def _purity(keys: Any, vectors: NDArray[Any]) -> str:
    groups = (np.asarray(keys).astype(np.int64) % GROUPS)[nearest(vectors, 500)]
    return f"{(groups[:, 1:] == groups[:, :1]).mean():.0%}"


def _scikit_learn(events: pd.DataFrame) -> tuple[Any, NDArray[Any]]:
    (items, keys), users = pd.factorize(events.item), pd.factorize(events.user)[0]
    matrix = sparse.csr_matrix((np.ones(len(events), np.float32), (items, users)))
    rarity = np.log1p(len(keys) / np.bincount(matrix.indices)).astype(np.float32)
    matrix.data = np.log1p(matrix.data) * rarity[matrix.indices]
    return keys, TruncatedSVD(DIM, random_state=0).fit_transform(normalize(matrix))


def run(scale: float) -> Iterator[Figure]:
    events, names = simulated(scale), itertools.count()
    with tempfile.TemporaryDirectory() as folder:
        events.to_parquet(path := Path(folder, "events.parquet"))
        store = eb.Store.create(Path(folder, "store"))
        store.add_events("events", events, ids=["user", "item"], time="time")

        def train(method: str, **options: Any) -> Version:
            source = {"events": "events", "key": "item", "context": "user", "dim": DIM}
            return store.train(f"item{next(names)}", method=method, **source | options)

        train("skipgram", as_of="2024-01-10", epochs=1)  # loads the compiled loops
        single, version = best_of(lambda: train("skipgram", epochs=5), 1)
        peer = in_process("benchmarks.trainer_peers", "gensim", path, CORES, peers=True)["seconds"]
        with np.load(path.with_suffix(".npz")) as saved:
            note = f"{_purity(version.keys, version.vectors)} against {_purity(saved['keys'], saved['vectors'])}"
        yield Figure("skipgram", single, "s", "gensim", peer, target=1, note=note)
        chain, version = best_of(lambda: train("skipgram", epochs=5, every="20d"), 1)
        note = _purity(version.keys, version.vectors)
        yield Figure("skipgram, a chain of 8 versions", chain / single, "single fits", limit=3, note=note)

        single, version = best_of(lambda: train("svd"))
        peer, theirs = best_of(lambda: _scikit_learn(events))
        note = f"{_purity(version.keys, version.vectors)} against {_purity(*theirs)}"
        yield Figure("svd", single, "s", "scikit-learn", peer, target=1, note=note)
        chain, version = best_of(lambda: train("svd", every="20d"), 2)
        note = _purity(version.keys, version.vectors)
        yield Figure("svd, a chain of 8 versions", chain / single, "single fits", limit=3, note=note)
