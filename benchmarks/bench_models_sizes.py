"""Models at three sizes.

The flights task with a hundredth, a tenth and all of its training labels, and `preset="fast"`, beside the same CatBoost
script. A fit runs from the Parquet files to the test predictions: on the command line that is four commands, whose AUC
must equal Python's. Predictions and SHAP values come from each side's model of all the labels, and include fetching the
features. Python's times leave out imports and loading the model; commands and the script are timed whole. The
transformer turns IDs into simulated 32-dimension vectors, beside indexing an array through pandas, with equal results.
"""

import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import embedbank as eb
from benchmarks.contests import beside, contend
from benchmarks.harness import SHARED, Figure, in_process
from benchmarks.model_tasks import PEER, TASKS, labels, peer_fit, timed_fit
from benchmarks.processes import embedbank
from embedbank.learning.metrics import auc

TASK = "flight_late"
FOLDER = SHARED / "tasks" / TASK
USERS = 250_000


def fits(share: float, folder: Path) -> Iterator[Figure]:
    ours, peer, task = timed_fit(TASK, share, "fast"), peer_fit(TASK, share), TASKS[TASK]
    (train := labels(TASK, "train", share)).to_parquet(folder / "train.parquet", index=False)
    case, theirs = f"{len(train):,} labels", {"peer": PEER, "target": 2, "their_heap": peer.heap}
    note = f"AUC {ours.score:.3f} against {peer.score:.3f}"
    yield Figure(f"`fit`, {case}", ours.seconds, theirs=peer.seconds, heap=ours.heap, note=note, **theirs)

    store, ids = eb.Store.create(tempfile.mkdtemp(dir=folder)), [f"--id={name}" for name in task["ids"]]
    roles = ["--target=y", "--time=time", "--known-at=known_at", "--table=landings", "--table=weather"]
    commands = [
        ["add-events", "landings", FOLDER / "landings.parquet", *ids, "--time=time"],
        ["add-features", "weather", FOLDER / "weather.parquet", "--key=origin", "--time=time"],
        ["fit", TASK, folder / "train.parquet", *ids, *roles, "--preset=fast"],
        ["predict", TASK, FOLDER / "test.parquet", "--out", folder / "scored.parquet"],
    ]
    runs = [embedbank(*words, "--store", store.root) for words in commands]
    scored = pd.read_parquet(folder / "scored.parquet")
    assert abs(auc(scored["y"].to_numpy(), scored["prediction"].to_numpy()) - ours.score) < 1e-6
    seconds, heap = sum(run.seconds for run in runs), max(run.heap for run in runs)
    yield Figure(f"`embedbank fit`, {case}", seconds, theirs=peer.seconds + peer.imports, heap=heap, **theirs)


def applying(verb: str, store: str, rows: str) -> Callable[[], None]:
    method = getattr(eb.Store(store).model(TASK), verb)
    method(pd.read_parquet(rows).head(1))

    def call() -> None:
        method(rows)

    return call


def uses(verb: str, count: int, share: float, folder: Path) -> Iterator[Figure]:
    store, rows, out = timed_fit(TASK, share, "fast").path, folder / "rows.parquet", folder / "out.parquet"
    labels(TASK, "test").sample(count, random_state=0).drop(columns="y").to_parquet(rows, index=False)
    start = time.perf_counter()
    peer = in_process("benchmarks.models_peer", verb, FOLDER, peer_fit(TASK, share).path, rows, out, peers=True)
    script, theirs = time.perf_counter() - start, {"peer": PEER, "target": 2, "their_heap": peer["heap"]}
    ours = contend("embedbank", applying, verb, store, rows, runs=1)
    yield Figure(f"`{verb}`, {count:,} rows", ours.seconds, theirs=peer["seconds"], heap=ours.heap, **theirs)
    run = embedbank(verb, TASK, rows, "--out", out, "--store", store)
    yield Figure(f"`embedbank {verb}`, {count:,} rows", run.seconds, theirs=script, heap=run.heap, **theirs)


def transforming(store: str, count: int, by_hand: bool) -> Callable[[], Any]:
    from embedbank.sklearn import EmbeddingTransformer

    rows = pd.DataFrame({"user_id": 7 * np.random.default_rng(1).integers(USERS, size=count)})
    if not by_hand:
        transformer = EmbeddingTransformer(store, "user", at="now").fit(rows)
        return lambda: transformer.transform(rows)
    user = eb.Store(store).embedding("user")
    index, vectors, names = pd.Index(np.asarray(user.keys)), np.array(user.vectors), [f"user_{at}" for at in range(32)]
    index.get_indexer(rows["user_id"].head(1))
    return lambda: pd.DataFrame(vectors.take(index.get_indexer(rows["user_id"]), axis=0), columns=names, copy=False)


def run(scale: float) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as path:
        if TASK in TASKS:
            for share in (0.01, 0.1, 1):
                yield from fits(max(share * scale, 0.005), Path(path))
            for verb, usual in (("predict", 5000), ("explain", 200)):
                for count in (usual // 10, usual, usual * 10):
                    yield from uses(verb, max(1, int(count * min(scale, 1))), max(scale, 0.005), Path(path))
        store, vectors = eb.Store.create(Path(path) / "store"), np.random.default_rng(0).normal(size=(USERS, 32))
        store.publish("user", 7 * np.arange(USERS), vectors, key="user_id", as_of="2025-01-01")
        for count in (int(rows * scale) + 1 for rows in (999, 99_999, 999_999)):
            ours, peer = (contend(who, transforming, store.root, count, who == "pandas") for who in ("ours", "pandas"))
            yield beside(f"`EmbeddingTransformer`, {count:,} rows", ours, peer)
