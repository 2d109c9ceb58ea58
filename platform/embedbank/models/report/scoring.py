"""Scoring the compared models: metrics, lifts with their intervals, and the points of their curves."""

from functools import cached_property
from typing import cast

import numpy as np

from embedbank.learning import metrics
from embedbank.learning.labels import Labels
from embedbank.learning.splits import entities
from embedbank.models.ensemble.model_selection import Choice, ModelSelection
from embedbank.models.margins import Matrix
from embedbank.models.options import Options
from embedbank.models.report.data import Curves, Lifts, Scores

CURVE_POINTS = 100
FEWEST_ENTITY_ROWS = 30
"""Seen or unseen entities are scored apart only if they have this many rows."""


class Evaluation:
    """Every model's predictions for the scored rows: the hold-out, or without one all validation folds together.

    Attributes:
        y, predictions: The scored rows' outcomes, and each model's predictions for them.
        validation: Each model's predictions for each validation fold.
    """

    def __init__(self, labels: Labels, selection: ModelSelection, choice: Choice, options: Options) -> None:
        self.labels = labels
        self.selection = selection
        self.chosen = choice.model
        self.options = options
        self.task = labels.target.task
        self.splits = selection.folds.splits
        self.validation = {}
        for fold in self.splits.validation:  # Where there are other folds, they make the choices for this one.
            others = [other for other in self.splits.validation if other is not fold]
            self.validation[fold] = selection.predictions(fold, selection.choose(others) if others else choice)
        holdout = self.splits.holdout
        by_fold = [selection.predictions(holdout, choice)] if holdout else list(self.validation.values())
        self.predictions = {name: np.concatenate([fold[name] for fold in by_fold]) for name in by_fold[0]}
        self._rows = np.concatenate([fold.test for fold in self.splits.scored])
        self.y = labels.y[self._rows]

    @cached_property
    def bootstrap(self) -> metrics.Bootstrap:
        """Resamples of the scored rows, by entity."""
        return metrics.Bootstrap(self.task, self.y, entities(self.labels)[self._rows])

    @cached_property
    def headlines(self) -> dict[str, Matrix]:
        """Each model's headline metric on the scored rows, and then on each resample."""
        return {name: self.bootstrap.headlines(predicted) for name, predicted in self.predictions.items()}

    def lifts(self, **comparisons: tuple[Matrix, Matrix]) -> Lifts:
        """For each name, the lift of the first of two `bootstrap.headlines` over the second, with its interval."""
        found: dict[str, float] = {}
        for name, (new, old) in comparisons.items():
            found |= self.bootstrap.lift(new, old, name)
        return cast(Lifts, found)

    def model_scores(self) -> list[Scores]:
        """Each model's metrics, its headline metric on validation, and its lifts."""
        headlines = self.headlines
        validation_y = np.concatenate([self.labels.y[fold.test] for fold in self.validation])
        rows = []
        for name, predicted in self.predictions.items():
            row = self._scores(self.y, predicted, model=name)
            out_of_fold = np.concatenate([fold[name] for fold in self.validation.values()])
            row["validation"] = metrics.headline(self.task, validation_y, out_of_fold)
            row.update(self.lifts(lift=(headlines[name], headlines["baseline"])))
            if "target_encoding" in headlines:
                row.update(self.lifts(lift_over_encoding=(headlines[name], headlines["target_encoding"])))
            rows.append(row)
        return rows

    def fold_scores(self) -> list[Scores]:
        """Each model's metrics on each validation fold."""
        return [
            self._scores(self.labels.y[fold.test], predicted, model=name, fold=number)
            for number, (fold, predictions) in enumerate(self.validation.items(), 1)
            for name, predicted in predictions.items()
        ]

    def entity_scores(self) -> list[Scores]:
        """Each model's metrics on the rows whose entity was among the training rows, and on the others."""
        entity = entities(self.labels)
        seen = np.concatenate([np.isin(entity[fold.test], entity[fold.train]) for fold in self.splits.scored])
        return [
            self._scores(self.y[rows], predicted[rows], model=name, entities=side, rows=int(rows.sum()))
            for side, rows in (("seen", seen), ("unseen", ~seen))
            if seen.any() and rows.sum() >= FEWEST_ENTITY_ROWS and np.ptp(self.y[rows])
            for name, predicted in self.predictions.items()
        ]

    def curves(self, embedding: dict[str, list[float]]) -> Curves:
        """The points of the report's charts, with the given training curves of the embeddings."""
        curves = Curves(calibration={}, roc={}, pr={}, training={}, embedding=embedding)
        for name, predicted in self.predictions.items():
            if self.task == "multiclass":
                curves["calibration"][name] = metrics.calibration(predicted.argmax(1) == self.y, predicted.max(1))
            else:
                curves["calibration"][name] = metrics.calibration(self.y, predicted)
            if self.task == "binary":
                curves["roc"][name], curves["pr"][name] = _roc_and_precision_recall(self.y, predicted)
        for name in self.selection.tunings:
            losses = self.selection.losses(name, self.splits.validation)
            shown = np.sqrt(2 * losses) if self.task == "regression" else losses  # From half the squared error to RMSE.
            settings = max((self.selection.curves[fold][name].settings for fold in self.validation), key=len)
            curves["training"][name] = list(zip(settings, shown.tolist(), strict=True))
        return curves

    def _scores(self, y: Matrix, predicted: Matrix, **keys: str | int) -> Scores:
        return cast(Scores, keys | metrics.scores(self.task, y, predicted, self.options.top))


def _roc_and_precision_recall(y: Matrix, predicted: Matrix) -> tuple[list[list[float]], list[list[float]]]:
    flagged, positives = metrics.hits(y, predicted)
    recall = positives / positives[-1]
    roc = np.column_stack([(flagged - positives) / (y == 0).sum(), recall])
    precision_recall = np.column_stack([recall, positives / flagged])
    shown = np.unique(np.linspace(0, len(flagged) - 1, CURVE_POINTS).astype(int))
    if len(flagged) > CURVE_POINTS:  # The precision of the single highest score is 0 or 1, and says nothing.
        shown = shown[1:]
    return [[0, 0], *roc[shown].tolist()], precision_recall[shown].tolist()
