"""Model quality.

Five public tasks: flight delays, three about support tickets, and shop churn. `fit` gets the training labels, the ID
columns and the table names, with its defaults, and is scored on a later test period. Scores are the mean of three
seeds; "without embeddings" is one seed of `embedding_mode="off"`. The peer is the best of four published with each
task: XGBoost with target encoding and CatBoost, each with and without history features. The test scores were seen
several times during development and prompted changes, which were then judged on cuts of the training labels, so they
are not a first look and may flatter the defaults.
"""

from collections.abc import Iterator
from statistics import mean

from benchmarks import model_tasks
from benchmarks.harness import Figure
from benchmarks.model_tasks import TASKS, best_peer, bound


def run(scale: float) -> Iterator[Figure]:
    leads = []
    for name, task in TASKS.items():
        scores = [model_tasks.fit_and_score(name, scale, seed=seed).score for seed in range(3)]
        (peer, theirs), higher = best_peer(name), task["metric"] == "auc"
        common = {"unit": "", "peer": peer, "theirs": theirs, "higher_is_better": higher}
        spread = f"seeds from {min(scores):.4f} to {max(scores):.4f}"
        yield Figure(f"{name}, {task['metric']}", mean(scores), limit=bound(name, 0.003, 0.005), note=spread, **common)
        without = model_tasks.fit_and_score(name, scale, seed=0, embedding_mode="off").score
        yield Figure(f"{name}, without embeddings", without, note=f"the same seed with them: {scores[0]:.4f}", **common)
        leads += [mean(scores) - theirs] * higher
    yield Figure("Mean lead in AUC over the best peer", mean(leads), "", limit=0.015, higher_is_better=True)
