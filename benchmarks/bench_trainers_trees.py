"""Leaf vectors, and comparing encodings.

On the simulated labels of the supervised suite, with 10 rows for each user, at dimension 32. The peer of `leaves` grows
the same XGBoost forest, averages each user's one-hot leaves as a sparse product, and takes scikit-learn's PCA. The
notes give the share of the variance in users' outcome rates that a linear fit to their vectors explains. The peer of
`compare` has the same split and XGBoost head, with scikit-learn's one-hot and SVD and the tuned PyTorch network; it
gives no intervals. The notes give the AUC without the user, and with it as one-hot, SVD and learned vectors. Our
`leaves` times include publishing. A command is a new process, beside the peer's whole script, and shows each one's
peak heap.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.bench_trainers_supervised import ROLES, simulated
from benchmarks.harness import Figure
from benchmarks.trainer_peers import DIM
from benchmarks.trainer_races import peer, side_by_side, timed, track


def _leaves(rows: int, *, chain: bool) -> Iterator[Figure]:
    labels, case = simulated(rows, rows // 10, 50), f"leaves, {rows:,} labels"
    options = {"method": "leaves", "labels": labels, "key": "user", "dim": DIM} | ROLES
    rates = labels.groupby("user").y.mean()

    def explained(keys: Any, vectors: NDArray[Any]) -> str:
        wanted, centred = rates[keys.tolist()].to_numpy() - rates.mean(), vectors - vectors.mean(axis=0)
        return f"{1 - (wanted - centred @ np.linalg.lstsq(centred, wanted)[0]).var() / wanted.var():.1%}"

    with track(labels) as on:
        seconds, version = timed(lambda: on.train(**options))
        other = peer("XGBoost and scikit-learn", "leaves", on.path)
        note = f"{explained(version.keys, version.vectors)} against {explained(**other.result)}"
        yield from side_by_side(case, seconds, on.train_command(**options | {"labels": on.path}), other, note)
        if chain:
            yield on.chain(case, seconds, lambda newest: explained(newest.keys, newest.vectors), **options)


def _compare(rows: int) -> Iterator[Figure]:
    with track(labels := simulated(rows, rows // 10, max(50, rows // 100))) as on:
        seconds, found = timed(lambda: on.store.compare(labels, column="user", ids="ticket", dim=DIM, **ROLES))
        roles = "--column user --id ticket --target y --time time --horizon 0".split()  # noqa: SIM905
        command, other = on.command("compare", on.path, *roles, "--dim", DIM), peer("by hand", "compare", on.path)
        scores = ([row["auc"] for row in found], other.result["auc"])
        note = " against ".join(", ".join(f"{auc:.3f}" for auc in side) for side in scores)
        yield from side_by_side(f"compare, {rows:,} labels", seconds, command, other, note)


def run(scale: float) -> Iterator[Figure]:
    for rows in (5000, 100_000, 1_000_000):
        yield from _leaves(max(2000, int(rows * scale)), chain=rows == 100_000)
    for rows in (1000, 5000, 50_000):
        yield from _compare(max(1000, int(rows * scale)))
