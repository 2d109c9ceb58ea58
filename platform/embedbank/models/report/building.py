"""Putting the report together at the end of a fit, with its warnings about the scores."""

from collections.abc import Iterator

import numpy as np

from embedbank.learning import metrics
from embedbank.learning.splits import at_most
from embedbank.models.ensemble.model_selection import Choice, ModelSelection
from embedbank.models.features.groups import EMBEDDINGS, LEARNED
from embedbank.models.learners.protocol import Problem
from embedbank.models.report.classes import reported_class
from embedbank.models.report.data import ReportData
from embedbank.models.report.embedding_lifts import embedding_lifts
from embedbank.models.report.scoring import Evaluation
from embedbank.models.validation.drift import censored, group_means, ranks
from embedbank.tables.times import format_instant

NEARLY_PERFECT_AUC = 0.99
NEARLY_PERFECT_R2 = 0.93
"""Rules of thumb for a single column that is too good to be true. They decide only whether a note is shown."""


def build_report(evaluation: Evaluation, final: ModelSelection, choice: Choice, notes: list[str]) -> ReportData:
    """The scores come from `evaluation`. `final` and `choice` describe the saved model, and `notes` its features."""
    options = evaluation.options
    splits = evaluation.splits
    features = final.folds.selection
    start = splits.holdout.start if splits.holdout else None
    # A model that was fitted in place of a listed one is reported under the listed name.
    listed_as = {same: name for name, same in final.aliases.items() if same not in options.models}
    about = reported_class(evaluation.labels.target, options.report_class)
    embedding_curves = final.folds.embeddings.curves
    return ReportData(
        target=evaluation.labels.target.name,
        kind=evaluation.task,
        metric=metrics.HEADLINES[evaluation.task],
        chosen=listed_as.get(choice.model, choice.model),
        weights=choice.weights,
        booster=options.booster,
        scored_on="hold-out" if splits.holdout else "validation",
        split=splits.split,
        holdout_start=None if start is None else format_instant(start),
        labels=len(evaluation.labels),
        scored=len(evaluation.y),
        top=options.top,
        **evaluation.figures(about, embedding_curves),
        about=about,
        other_class=evaluation.figures(int(not about), embedding_curves) if evaluation.task == "binary" else None,
        scored_weights=evaluation.weights,
        candidates=[listed_as.get(name, name) for name in evaluation.selection.eligible],
        rival=evaluation.rival(),
        confusion=evaluation.confusion(),
        embeddings=embedding_lifts(evaluation),
        levelled=features.levelled,
        seasonal=features.seasonal,
        params=final.tunings["baseline"].params,
        trials=final.trials,
        notes=[*_warnings(evaluation, final.folds.last.problem), *splits.notes, *features.notes, *notes],
    )


def _warnings(evaluation: Evaluation, problem: Problem) -> Iterator[str]:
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
