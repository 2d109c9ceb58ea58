"""Model speed.

The same five tasks, from Parquet files to test predictions. Each fit has a process of its own, and runs once after a
warm-up that loads the libraries; memory is the peak of the heap. The peer is CatBoost with history features from
running sums in NumPy. It chooses at most 1,000 rounds on the last fifth of the training time, stopping early, and is
refitted. embedbank's time also covers its hold-out and report. One row is the median of 100 default predictions.
"""

from collections.abc import Iterator

from benchmarks.harness import Figure
from benchmarks.model_tasks import PEER, TASKS, best_peer, bound, peer_fit, timed_fit


def run(scale: float) -> Iterator[Figure]:
    totals = {"peer": 0.0, "fast": 0.0, "default": 0.0}
    for name, task in TASKS.items():
        peer, fast, default = peer_fit(name, scale), timed_fit(name, scale, "fast"), timed_fit(name, scale, "default")
        limits = {"limit": bound(name, 0.01, 0.02), "higher_is_better": task["metric"] == "auc"}
        theirs = {"peer": PEER, "theirs": peer.seconds, "their_heap": peer.heap}
        yield Figure(f"{name}, fast, {task['metric']}", fast.score, "", *best_peer(name), **limits)
        yield Figure(f"{name}, fast", fast.seconds, heap=fast.heap, **theirs)
        yield Figure(f"{name}, default", default.seconds, heap=default.heap, limit=max(60, 3 * peer.seconds), **theirs)
        yield Figure(f"{name}, predicting one row", default.one_row, limit=0.01)
        for part, result in (("peer", peer), ("fast", fast), ("default", default)):
            totals[part] += result.seconds
    if TASKS:
        yield Figure("All five, fast", totals["fast"], "s", PEER, totals["peer"], target=2)
        yield Figure(
            "All five, default", totals["default"], "s", PEER, totals["peer"], limit=max(60, 3 * totals["peer"])
        )
