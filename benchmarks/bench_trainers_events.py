"""Learning from events.

`svd` and `skipgram` on simulated events, with 40 for each user and 100 for each item, at dimension 32. Items are in 50
groups, and their popularity is skewed. Our times are whole `train` calls from a stored table, with publishing; the
peers have their data in memory and store nothing. scikit-learn's TruncatedSVD builds the same weighted matrix from a
DataFrame. gensim has every core, the same window, negatives and 5 epochs, and its sentences ready. A command is a new
process, beside the peer's whole script, and shows each one's peak heap. The notes give the share of each item's 10
nearest neighbours that are in its group; chance is 2%.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from benchmarks.harness import Figure
from benchmarks.trainer_peers import DIM
from benchmarks.trainer_races import nearest, peer, side_by_side, spread_times, timed, track

GROUPS = 50
PEERS = {"svd": ("scikit-learn", "svd"), "skipgram": ("gensim", "gensim")}
CASES = [
    ("svd", 20_000, ""),
    ("svd", 1_000_000, ""),
    ("svd", 1_000_000, "text"),
    ("svd", 2_000_000, "chain"),
    ("svd", 10_000_000, ""),
    ("skipgram", 20_000, ""),
    ("skipgram", 200_000, "chain"),
    ("skipgram", 2_000_000, ""),
]


def simulated(rows: int) -> pd.DataFrame:
    random = np.random.default_rng(0)
    user = random.integers(rows // 40, size=rows)
    group = np.where(random.random(rows) < 0.6, random.integers(GROUPS, size=rows), user % GROUPS)
    item = (max(12, rows / 5000) * random.random(rows) ** 2).astype(np.int64) * GROUPS + group
    return pd.DataFrame({"user": user, "item": item, "time": spread_times(rows)})


def _as_text(ids: pd.Series) -> NDArray[Any]:
    """As long as a UUID, and ending in the number."""
    return np.array([f"{hash((number, 1)) % 16**16:024x}{number:012}" for number in range(ids.max() + 1)], object)[ids]


def _purity(keys: Any, vectors: NDArray[Any]) -> str:
    groups = np.array([int(str(key)[-12:]) % GROUPS for key in keys.tolist()])[nearest(vectors, 200)]
    return f"{(groups[:, 1:] == groups[:, :1]).mean():.0%}"


def _race(method: str, rows: int, variant: str) -> Iterator[Figure]:
    events, case = simulated(rows), f"{method}, {rows:,} events"
    if variant == "text":
        events, case = events.assign(user=_as_text(events.user), item=_as_text(events.item)), f"{case}, text keys"
    options = {"method": method, "events": "events", "key": "item", "context": "user", "dim": DIM}
    options |= {"epochs": 5} if method == "skipgram" else {}
    with track(events) as on:
        on.store.add_events("events", events, ids=["user", "item"], time="time")
        del events
        seconds, version = timed(lambda: on.train(**options))
        other = peer(*PEERS[method], on.path, peers=method == "skipgram")
        note = f"{_purity(version.keys, version.vectors)} against {_purity(**other.result)}"
        yield from side_by_side(case, seconds, on.train_command(**options), other, note)
        if variant == "chain":
            yield on.chain(case, seconds, lambda newest: _purity(newest.keys, newest.vectors), **options)


def run(scale: float) -> Iterator[Figure]:
    for method, rows, variant in CASES:
        yield from _race(method, max(4000, int(rows * scale)), variant)
