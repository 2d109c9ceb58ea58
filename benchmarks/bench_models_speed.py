"""Model speed.

The same five tasks, from Parquet files to test predictions, one run each after a warm-up that loads the libraries.
The peer is CatBoost with history features from running sums in NumPy. It chooses at most 1,000 rounds on the last
fifth of the training time, stopping early, and is refitted. embedbank's time also covers its hold-out and report.
"""

from collections.abc import Iterator

from benchmarks import model_tasks
from benchmarks.harness import SHARED, Figure, in_process
from benchmarks.model_tasks import TASKS, best_peer, bound

PEER = "CatBoost + history"


def run(scale: float) -> Iterator[Figure]:
    totals = {"peer": 0.0, "fast": 0.0, "default": 0.0}
    for name, task in TASKS.items():
        theirs = in_process("benchmarks.models_peer", SHARED / "tasks" / name, min(scale, 1), peers=True)["seconds"]
        fast, default = (
            model_tasks.fit_and_score(name, scale, preset="fast"),
            model_tasks.fit_and_score(name, scale, seed=0),
        )
        limits = {"limit": bound(name, 0.01, 0.02), "higher_is_better": task["metric"] == "auc"}
        yield Figure(f"{name}, fast, {task['metric']}", fast.score, "", *best_peer(name), **limits)
        yield Figure(f"{name}, fast", fast.seconds, "s", PEER, theirs)
        yield Figure(f"{name}, default", default.seconds, "s", PEER, theirs, limit=max(60, 3 * theirs))
        yield Figure(f"{name}, predicting one row", default.one_row, limit=0.01)
        for part, seconds in (("peer", theirs), ("fast", fast.seconds), ("default", default.seconds)):
            totals[part] += seconds
    yield Figure("All five, fast", totals["fast"], "s", PEER, totals["peer"], target=2)
    yield Figure("All five, default", totals["default"], "s", PEER, totals["peer"], limit=max(60, 3 * totals["peer"]))
