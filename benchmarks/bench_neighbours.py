"""Neighbours.

Ten nearest neighbours by cosine, beside FAISS called directly. The vectors are simulated: around overlapping centres,
or with no clusters at all, which is the hardest case for an index. Each figure is the time for a query, in a batch of
1,000 unless it says otherwise; embedbank's includes finding the keys and building the DataFrame. Exact search is
`IndexFlatIP`, switched to matrix products for batches. "The same index" is embedbank's own inverted file under
`IndexRefineFlat` with the same settings, which gives arrays of row numbers. Each contender has a process of its own,
and memory is what that adds to the part which no file backs. The command stands beside a NumPy script over a Parquet
file. Recall is measured against FAISS's exact answers, on other queries than those that tuned the index; a single
answer must share half of its neighbours with the exact one.
"""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

import embedbank as eb
from benchmarks.calls import Calls, Timing, measure, versus
from benchmarks.harness import Figure, best_of
from benchmarks.load import heap_of
from benchmarks.read_peers import matrix
from benchmarks.vector_sets import VectorSet, command
from embedbank.neighbours.exact import unit
from embedbank.neighbours.index import EXACT_LIMIT
from tests.servers import running
from tests.sharing.served import Api

QUERIES, K, SHARES = 1000, 10, (0.3, 0.01)
LARGE = VectorSet(1_000_000)
TARGETS = {
    VectorSet(10_000): 0.8,
    VectorSet(100_000): 2,
    LARGE: 20,
    VectorSet(1_000_000, clustered=False): 2,
    VectorSet(100_000, 128, "uuid"): 2,
    VectorSet(100_000, 768): 2,
}
"""Against exact FAISS, which is also what embedbank runs on the smallest."""
BATCH, ONE, EXACT = "a batch", "one key a call", "one key a call, exact"


def _asked(rows: int) -> tuple[list[np.ndarray], np.ndarray]:
    """The row numbers of a few batches, and of single queries."""
    drawn = np.random.default_rng(9).integers(rows, size=(6, QUERIES))
    return list(drawn), drawn.reshape(-1, 1)


def _ranks(rows: int) -> np.ndarray:
    return np.random.default_rng(1).random(rows)


def with_embedbank(folder: str, thorough: bool) -> Iterator[Calls]:
    user = eb.Store(f"{folder}/store").embedding("user")
    keys, (batches, singles) = user.require_version().keys, _asked(len(user))
    by_key, ones = [keys.take(rows).to_pylist() for rows in batches], [keys.take(row).to_pylist() for row in singles]

    def rows(found: Any) -> list[Any]:
        return user.positions(found.key).reshape(-1, K).tolist()

    yield Calls(BATCH, user.neighbours, by_key, rows)
    yield Calls(ONE, user.neighbours, ones, rows)
    if thorough:
        by_vector = [user.vectors[rows] for rows in batches]
        yield Calls("by vector", partial(user.search, k=K + 1), by_vector, lambda found: rows(found[found["rank"] > 1]))
        yield Calls(EXACT, partial(user.neighbours, exact=True), ones, rows)
        for share in SHARES:
            yield Calls(
                f"filtered to {share:.0%}", partial(user.neighbours, where={"rank": {"<": share}}), by_key, rows
            )


def with_faiss(folder: str, thorough: bool) -> Iterator[Calls]:
    import faiss

    units = unit(matrix(pq.read_table(f"{folder}/vectors.parquet")))
    batches, singles = _asked(len(units))

    def calls(case: str, among: np.ndarray, requests: Any) -> Calls:
        (flat := faiss.IndexFlatIP(units.shape[1])).add(units[among])
        faiss.cvar.distance_compute_blas_threshold = 20 if len(requests[0]) > 1 else 10**6
        queries = [units[rows] for rows in requests]
        return Calls(case, partial(flat.search, k=K + 1), queries, lambda found: among[found[1]].tolist())

    yield calls(BATCH, everyone := np.arange(len(units)), batches[:3])
    yield calls(ONE, everyone, singles)
    for share in SHARES if thorough else ():
        yield calls(f"filtered to {share:.0%}", np.flatnonzero(_ranks(len(units)) < share), batches)


def with_the_same_index(folder: str) -> Iterator[Calls]:
    import faiss

    user = eb.Store(f"{folder}/store").embedding("user")
    index, units = user.index().approximate, unit(user.vectors)
    direct = faiss.IndexRefineFlat(index.codes, faiss.swig_ptr(units))
    index.codes.nprobe, direct.k_factor = index.effort.probes, index.effort.candidates / (K + 1) + 1e-3
    for case, requests in zip((BATCH, ONE), _asked(len(units)), strict=True):
        yield Calls(case, partial(direct.search, k=K + 1), [units[rows] for rows in requests], len)


def run(scale: float) -> Iterator[Figure]:
    for full, target in TARGETS.items():
        with (vectors := full.scaled(scale)).written() as folder:
            yield from _measure(vectors, folder, target, thorough=full == LARGE)


def _measure(vectors: VectorSet, folder: Path, target: float, *, thorough: bool) -> Iterator[Figure]:
    store, own = eb.Store(folder / "store"), _asked(vectors.rows)[0][0]
    user = store.embedding("user")
    if indexed := vectors.rows > EXACT_LIMIT:
        yield Figure(f"Build and tune, {vectors}", best_of(user.recall, runs=1)[0], limit=30)
    if thorough:
        store.add_features("profile", {"user_id": user.keys, "rank": _ranks(vectors.rows)}, key="user_id")
    ours, exact = measure(with_embedbank, folder, thorough), measure(with_faiss, folder, thorough)
    ours |= _through_client(store, user, own)
    for case, timing in ours.items():
        single = case.startswith(ONE)
        theirs = exact.get(case, exact[ONE if single else BATCH])
        pairs = zip(timing.answer, theirs.answer, own, strict=False)
        recall = np.mean(
            [len(set(found) & set([row for row in true if row != key][:K])) / K for found, true, key in pairs]
        )
        assert recall >= (1 if case == EXACT else 0.5 if single else 0.9), (case, recall)
        wanted = target if case in (BATCH, ONE) else None
        yield versus(f"{vectors}: {case}", timing, "exact FAISS", theirs, wanted, per=1 if single else QUERIES)
        if case == BATCH or case.startswith("filtered"):
            yield Figure(f"{vectors}: {case}, recall", recall, "", limit=0.95, higher_is_better=True)
    for case, theirs in measure(with_the_same_index, folder).items() if thorough and indexed else ():
        yield versus(
            f"{vectors}: {case}", ours[case], "the same index", theirs, 0.8, per=QUERIES if case == BATCH else 1
        )
    figure, *printed = command("neighbours", vectors, folder)
    found, true = ({row["key"] for row in json.loads(text)} for text in printed)
    assert len(found & true) >= 0.5 * K
    yield figure


def _through_client(store: eb.Store, user: eb.Embedding, own: np.ndarray) -> dict[str, Timing]:
    key = store.add_team("growth")
    with running(Api, store) as api, eb.Client(api.url, key) as client:
        seconds, found = best_of(partial(client.embedding("user").neighbours, user.keys[own].tolist()), runs=4)
        rows = user.positions(found.key).reshape(-1, K).tolist()
        return {"a batch, by the client over HTTP": Timing(seconds, heap_of(api), rows)}
