"""What each embedding adds, and whether that is worth its cost.

Refitting every model without each embedding would take too long. So small trees are fitted on the strongest columns,
with and without the embedding, once with target encodings and once without. Small trees can miss most of what a wide
vector holds, so where the compared models measure the embeddings themselves, that measure decides.
"""

from dataclasses import replace
from itertools import product

import numpy as np

from embedbank.learning.splits import at_most
from embedbank.models.features.groups import EMBEDDINGS, LEARNED, TARGET_ENCODING, TEXT
from embedbank.models.features.selection import probe
from embedbank.models.learners.protocol import Problem, Threads, Tuning
from embedbank.models.learners.trees import fit_in_parallel
from embedbank.models.margins import Matrix, to_predictions
from embedbank.models.report.data import WORTHWHILE, EmbeddingLift, Lifts
from embedbank.models.report.scoring import Evaluation
from embedbank.models.validation.fold import FoldData

PROBE_ROWS = 30_000
PROBE_COLUMNS = 20
"""Limits on the time that the small trees take. The fast preset uses a third of the rows and half the columns."""

Variant = tuple[str | None, bool]
"""The embedding that the small trees get, if any, and whether they get the target encodings."""


def embedding_lifts(evaluation: Evaluation) -> list[EmbeddingLift]:
    """Each embedding's lifts on the scored rows, and the verdict on it."""
    folds = [evaluation.selection.folds.data[fold] for fold in evaluation.splits.scored]
    columns = [column for fold in folds for column in fold.problem.design.columns]
    names = list(dict.fromkeys(column.label for column in columns if column.group in (LEARNED, EMBEDDINGS)))
    if not names:
        return []
    tuning = evaluation.options.tuning
    by_fold = [_probe(fold, names, tuning, PROBE_ROWS // (3 if tuning.fast else 1) // len(folds)) for fold in folds]
    predictions = {variant: np.concatenate([fold[variant] for fold in by_fold]) for variant in by_fold[0]}
    scores = {variant: evaluation.bootstrap.headlines(predicted) for variant, predicted in predictions.items()}
    baseline = evaluation.headlines["baseline"]
    encoded = evaluation.headlines.get("target_encoding", baseline)
    # xgboost differs from those two only by the embeddings. If there is no other column, so does any other model.
    only_embeddings = all(column.group == EMBEDDINGS for column in columns) and evaluation.chosen != "baseline"
    with_all = evaluation.headlines.get(evaluation.chosen if only_embeddings else "xgboost")
    if folds[0].problem.design.has(TEXT):  # Then xgboost differs by the text too.
        with_all = None
    rows = []
    for name in names:
        over_baseline = (scores[name, False], scores[None, False])
        over_encoding = (scores[name, True], scores[None, True])
        if with_all is not None and len(names) == 1:
            over_encoding = (with_all, encoded)
            over_baseline = over_baseline if "target_encoding" in evaluation.selection.tunings else over_encoding
        lifts = evaluation.lifts(lift=over_baseline, lift_over_encoding=over_encoding)
        rows.append(EmbeddingLift(embedding=name, **lifts, verdict=_verdict(lifts, evaluation.task)))
    if with_all is not None and all(row["verdict"] != "worth it" for row in rows):
        together = evaluation.lifts(lift_over_encoding=(with_all, encoded))
        for row in rows if _verdict(together, evaluation.task) == "worth it" else ():
            row["verdict"] = "worth it together"
    return rows


def _verdict(lifts: Lifts, task: str) -> str:
    """Judge the lift over target encoding, rounded as the table prints it."""
    if round(lifts["lift_over_encoding"], 4 if task == "binary" else 3) < WORTHWHILE:
        return "not worth its cost"
    return "worth it" if lifts["lift_over_encoding_low"] > 0 else "may be chance"


def _probe(fold: FoldData, embeddings: list[str], tuning: Tuning, rows: int) -> dict[Variant, Matrix]:
    """The small trees' predictions for the fold's test rows, for each variant."""
    problem = fold.problem.take(at_most(np.arange(len(fold.problem)), rows))
    columns = problem.design.columns
    plain = _strongest(problem, problem.design.without((TARGET_ENCODING, LEARNED, EMBEDDINGS, TEXT)).names, tuning)
    encoded = _strongest(problem, [column.name for column in columns if column.group == TARGET_ENCODING], tuning)

    def fit_and_predict(variant: Variant, threads: Threads) -> Matrix:
        embedding, with_encodings = variant
        vector = [column.name for column in columns if column.label == embedding]
        names = plain + (encoded if with_encodings else []) + vector
        if not names:
            return fold.with_intercept(fold.intercept_only)
        trees = probe(problem.select(names), replace(tuning, threads=threads), colsample_bytree=1, subsample=1)
        return fold.with_intercept(fold.predict(trees))

    variants = list(product([None, *embeddings], [False, True] if encoded else [False]))
    margins = fit_in_parallel(fit_and_predict, variants)
    level = margins[0].mean(axis=0)  # All variants get one level, since a lucky guess at a drifting level is no lift.
    predictions = {}
    for (embedding, with_encodings), own in zip(variants, margins, strict=True):
        predictions[embedding, with_encodings] = to_predictions(problem.task, own - own.mean(axis=0) + level)
        if not encoded:
            predictions[embedding, True] = predictions[embedding, False]
    return predictions


def _strongest(problem: Problem, names: list[str], tuning: Tuning) -> list[str]:
    count = PROBE_COLUMNS // (2 if tuning.fast else 1)
    if len(names) <= count:
        return names
    gains = probe(problem.select(names), tuning).gains()
    return [names[place] for place in np.argsort(-gains, kind="stable")[:count]]
