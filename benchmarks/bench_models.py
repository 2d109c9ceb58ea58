"""Model quality.

Five public tasks: flight delays, three about support tickets, and shop churn. `fit` gets the training labels, the ID
columns and the table names, with its defaults, and is scored on a later test period. Scores are the mean of three
seeds; "without embeddings" is one seed of `embedding_mode="off"`. The peer is the best of four published with each
task: XGBoost with target encoding and CatBoost, each with and without history features. These scores are not a first
look, and may flatter the defaults: they were seen several times during development and prompted changes. The changes
themselves were judged on labels of rows from before each test period.
"""

from collections.abc import Iterator
from statistics import mean

from benchmarks.harness import Figure
from benchmarks.model_tasks import TASKS, best_peer, bound, scores, timed_fit

OTHER_FITS = ({"seed": 1}, {"seed": 2}, {"embedding_mode": "off"})


def run(scale: float) -> Iterator[Figure]:
    leads, others = [], iter(scores([(name, options) for name in TASKS for options in OTHER_FITS], scale))
    for name, task in TASKS.items():
        *seeds, without = timed_fit(name, scale, "default").score, *(next(others) for _ in OTHER_FITS)
        (peer, theirs), higher = best_peer(name), task["metric"] == "auc"
        common = {"unit": "", "peer": peer, "theirs": theirs, "higher_is_better": higher}
        spread = f"seeds from {min(seeds):.4f} to {max(seeds):.4f}"
        yield Figure(f"{name}, {task['metric']}", mean(seeds), limit=bound(name, 0.003, 0.005), note=spread, **common)
        yield Figure(f"{name}, without embeddings", without, note=f"the same seed with them: {seeds[0]:.4f}", **common)
        leads += [mean(seeds) - theirs] * higher
    if leads:
        yield Figure("Mean lead in AUC over the best peer", mean(leads), "", limit=0.015, higher_is_better=True)
