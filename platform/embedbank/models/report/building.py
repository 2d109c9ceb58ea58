"""Putting the report together at the end of a fit."""

from embedbank.learning.metrics import HEADLINES
from embedbank.models.ensemble.model_selection import Choice, ModelSelection
from embedbank.models.report.data import ReportData
from embedbank.models.report.embedding_lifts import embedding_lifts
from embedbank.models.report.notes import score_warnings
from embedbank.models.report.scoring import Evaluation
from embedbank.tables.times import format_instant


def build_report(evaluation: Evaluation, final: ModelSelection, choice: Choice, notes: list[str]) -> ReportData:
    """The scores come from `evaluation`. `final` and `choice` describe the saved model, and `notes` its features."""
    options = evaluation.options
    splits = evaluation.splits
    features = final.folds.selection
    start = splits.holdout.start if splits.holdout else None
    # A model that was fitted in place of a listed one is reported under the listed name.
    listed_as = {same: name for name, same in final.candidates.aliases.items() if same not in options.models}
    return ReportData(
        target=evaluation.labels.target.name,
        kind=evaluation.task,
        metric=HEADLINES[evaluation.task],
        chosen=listed_as.get(choice.model, choice.model),
        weights=choice.weights,
        booster=options.booster,
        scored_on="hold-out" if splits.holdout else "validation",
        split=splits.split,
        holdout_start=None if start is None else format_instant(start),
        labels=len(evaluation.labels),
        scored=len(evaluation.y),
        top=options.top,
        rows=evaluation.model_scores(),
        folds=evaluation.fold_scores(),
        entities=evaluation.entity_scores(),
        embeddings=embedding_lifts(evaluation),
        dropped_groups=features.dropped_groups,
        levelled=features.levelled,
        seasonal=final.folds.last.seasons.names if final.folds.last.seasons else [],
        params=final.tunings["baseline"].params,
        trials=final.trials,
        curves=evaluation.curves(final.folds.embeddings.curves),
        notes=[*score_warnings(evaluation, final.folds.last.problem), *splits.notes, *features.notes, *notes],
    )
