"""Profiles.

AUC is the mean over 4 to 7 outcomes on each of three real logs, with a default profile learned before the first label
and 200 or 5,000 labels; the peer is the best of hand-made aggregates and CoLES as recorded with the data, and a log may
trail it by 0.008. Training on the retail log runs beside 1,500 steps of CoLES. The rest is simulated: the Polars peer
has 116 aggregates over events that are sorted already, and lookups are of users as they are now, one request at a time.
"""

import uuid
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

import embedbank as eb
from benchmarks.peers import profiles
from benchmarks.results import Figure
from benchmarks.servers import embedbank_server, load
from benchmarks.suites.joins import training_set
from benchmarks.timing import PEERS_PYTHON, Job, measure
from benchmarks.workloads.joins import write_events_workload
from benchmarks.workloads.logs import add_log, reuse, score_profile

CASES = ["reuse", "coles", 100_000, 1_000_000]
BEST_PEERS = {"retail": (0.773, 0.816), "tafeng": (0.658, 0.706), "students": (0.726, 0.765)}
MOST_BEHIND = 0.008
AIMS = (0.74, 0.775)
LONG_HISTORY = 100_000


def train(store_path: Path, key: str, as_of: object) -> Job:
    store = eb.Store(store_path)
    return lambda: store.train(f"p{uuid.uuid4().hex}", method="profile", events="events", key=key, as_of=as_of)


def accuracy(scale: float) -> Iterator[Figure]:
    auc = partial(Figure, peer="best peer", unit="", higher_is_better=True)
    logs = list(BEST_PEERS) if scale == 1 else ["students"]
    ours = np.array([score_profile(reuse().LOGS[name]())[0].mean() for name in logs])
    theirs = np.array([BEST_PEERS[name] for name in logs])
    for size, (labels, aim) in enumerate(zip(reuse().LABEL_COUNTS, AIMS, strict=True)):
        for name, score, peer in zip(logs, ours[:, size], theirs[:, size], strict=True):
            yield auc(f"AUC on {name} with {labels:,} labels", score, theirs=peer, limit=peer - MOST_BEHIND)
        case = f"Profile's mean AUC with {labels:,} labels"
        yield auc(case, ours[:, size].mean(), theirs=theirs[:, size].mean(), limit=aim, headline=True)


def against_coles(folder: Path, scale: float) -> Figure:
    log = reuse().retail()
    add_log(eb.Store.create(folder / "store"), log)
    log.events[log.events["time"] < log.fitted].to_parquet(folder / "events.parquet")
    ours = measure(train, folder / "store", log.key, log.fitted)
    steps = max(1, round(profiles.COLES_STEPS * scale))
    theirs = measure(profiles.coles, folder / "events.parquet", log.key, log.ids, steps, runs=1, python=PEERS_PYTHON)
    return Figure("Training on the retail log", ours.seconds, "CoLES", theirs.seconds, target=20)


def at_scale(labels: int, folder: Path, *, largest: bool) -> Iterator[Figure]:
    """Ten events for each label. For training they are dealt evenly among as many users as there are labels."""
    write_events_workload(folder, labels, 1)
    events = pq.read_table(folder / "events.parquet").to_pandas()
    spread = events.assign(user_id=np.random.default_rng(0).permutation(len(events)) % labels)
    eb.Store.create(folder / "spread").add_events("events", spread, ids=["user_id", "item"], time="time")
    trained = measure(train, folder / "spread", "user_id", None, runs=1)
    case = f"Training on {len(events):,} events of {labels:,} users"
    yield Figure(case, trained.seconds, limit=120)
    yield Figure(f"{case}, memory", trained.heap / 1e9, unit="GB", limit=4)

    store = eb.Store.create(folder / "store")
    store.add_events("events", events, ids=["user_id", "item"], time="time")
    start = events["time"].min()
    dim = store.train("user", method="profile", events="events", key="user_id", as_of=start + pd.Timedelta(days=20)).dim
    asked = pd.read_parquet(folder / "labels.parquet")
    asked["time"] = asked["time"].where(
        asked["time"] >= start + pd.Timedelta(days=20), asked["time"] + pd.Timedelta(days=20)
    )
    asked.to_parquet(folder / "labels.parquet")
    ours = measure(training_set, folder, ["user"])
    theirs = measure(profiles.aggregates, folder)
    yield Figure(f"Vectors of {dim} values for {labels:,} rows", ours.seconds, "Polars", theirs.seconds, target=2)
    if largest:
        yield from lookups(store, events["user_id"].value_counts())


def lookups(store: eb.Store, sizes: pd.Series) -> Iterator[Figure]:
    key = store.add_team("readers")
    store.grant("user", "readers")
    longest = sizes[sizes >= min(LONG_HISTORY, sizes.max())].tail(1)
    users = {
        "a random user": sizes.sample(min(len(sizes), 5_000), random_state=0),
        f"{longest.max():,} events": longest,
    }
    with embedbank_server(store.root) as url:
        for name, chosen in users.items():
            bodies = [{"keys": [user]} for user in chosen.index]
            timed = partial(load, f"{url}/v1/embeddings/user/lookup", key, bodies, connections=1)
            timed(seconds=2)  # A server's first lookup loads the compiled loops.
            yield Figure(f"Lookup over HTTP of {name}, p99", timed(seconds=3).p99, limit=0.005)


def run(case: str | int, scale: float, folder: Path) -> Iterator[Figure]:
    if case == "reuse":
        yield from accuracy(scale)
    elif case == "coles":
        yield against_coles(folder, scale)
    else:
        yield from at_scale(max(1000, int(int(case) * scale)), folder, largest=case == CASES[-1])
