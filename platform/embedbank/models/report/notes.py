"""The report's warnings about the labels and the scores."""

from collections.abc import Iterator

import numpy as np

from embedbank.learning import metrics
from embedbank.learning.splits import at_most
from embedbank.models.features.groups import EMBEDDINGS, LEARNED
from embedbank.models.learners.protocol import Problem
from embedbank.models.report.scoring import Evaluation
from embedbank.models.validation.drift import censored, group_means, ranks

NEARLY_PERFECT_AUC = 0.99
NEARLY_PERFECT_R2 = 0.93
"""Rules of thumb for a single column that is too good to be true. They decide only whether a note is shown."""


def score_warnings(evaluation: Evaluation, problem: Problem) -> Iterator[str]:
    """Reasons to doubt the scores. `problem` holds all the labels."""
    for name in _suspected_leaks(problem):
        yield (
            f"Column {name!r} predicts the target almost perfectly by itself. If it is not known when a prediction is "
            "made, it is a leak: leave it out."
        )
    if censored(evaluation.labels):
        yield (
            "Outcomes take a varying time to arrive. If the labels stop at the present, the latest rows hold only the "
            "quick ones, so scores on them, above all calibration, differ from what new rows will show."
        )
    fold = evaluation.splits.scored[0]
    sampled = len(evaluation.selection.folds.data[fold].problem)
    if sampled < len(fold.train):
        yield f"To save time, the scored models trained on {sampled:,} of the {len(fold.train):,} rows open to them."


def _suspected_leaks(problem: Problem) -> Iterator[str]:
    """The features that predict the target almost perfectly by themselves, by their order or by their bins' means."""
    sample = problem.take(at_most(np.arange(len(problem)), 10_000))
    design = sample.design.without((LEARNED, EMBEDDINGS))
    ranked = ranks(design.values)
    labels = np.array([column.label for column in design.columns], object)
    for label in dict.fromkeys(labels):
        values = ranked[:, labels == label]
        is_category = values.shape[1] > 1
        bins = values.argmax(axis=1) if is_category else (values[:, 0] * min(32, len(sample) // 10)).astype(np.int64)
        residuals = sample.y - group_means(bins, sample.y)[bins]
        r2 = 1 - residuals.var(axis=0).sum() / max(sample.y.var(axis=0).sum(), 1e-12)
        aucs = [metrics.auc(sample.labels, column) for column in values.T] if problem.task == "binary" else []
        if r2 > NEARLY_PERFECT_R2 or any(max(auc, 1 - auc) > NEARLY_PERFECT_AUC for auc in aucs):
            yield label
