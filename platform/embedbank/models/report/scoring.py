"""Scoring the compared models: metrics, lifts with their intervals, and the points of their curves."""

from functools import cached_property
from typing import cast

import numpy as np

from embedbank.aliases import Json
from embedbank.learning import metrics
from embedbank.learning.labels import Labels
from embedbank.learning.splits import entities
from embedbank.models.ensemble.model_selection import Choice, ModelSelection
from embedbank.models.margins import Matrix
from embedbank.models.options import Options
from embedbank.models.report.data import CLASS_METRICS, Curves, Lifts, Scores

CURVE_POINTS = 100
FEWEST_ENTITY_ROWS = 30
"""Seen or unseen entities are scored apart only if they have this many rows."""


class Evaluation:
    """Every model's predictions for the scored rows: the hold-out, or without one all validation folds together.

    Attributes:
        y, predictions: The scored rows' outcomes, and each model's predictions for them.
        validation: Each model's predictions for each validation fold.
        weights: The weights of the chosen model's members on each scored fold.
    """

    def __init__(self, labels: Labels, selection: ModelSelection, choice: Choice, options: Options) -> None:
        self.labels = labels
        self.selection = selection
        self.chosen = choice.model
        self._steps = choice.steps
        self.options = options
        self.task = labels.target.task
        self.splits = selection.folds.splits
        choices = {}
        for fold in self.splits.validation:  # Where there are other folds, they make the choices for this one.
            others = [other for other in self.splits.validation if other is not fold]
            choices[fold] = selection.choose(others) if others else choice
        self.validation = {fold: selection.predictions(fold, its_choice) for fold, its_choice in choices.items()}
        holdout = self.splits.holdout
        stacks = choices.values() if choice.model == "stack" and not holdout else [choice]
        self.weights = [one.weights for one in stacks]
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

    def figures(self, about: int | None, embedding_curves: dict[str, list[float]]) -> Json:
        """The report's fields that depend on the class that it is `about`, by name."""
        return {
            "rows": self._model_scores(about),
            "folds": self._fold_scores(about),
            "entities": self._entity_scores(about),
            "constant": self._constant_scores(about),
            "curves": self._curves(about, embedding_curves),
        }

    def rival(self) -> Scores | None:
        """The model that scored best, with its lift over the chosen one. None if the chosen one did."""
        chosen = self.headlines[self.chosen]
        gains = {name: metrics.gain(self.task, scores[0], chosen[0]) for name, scores in self.headlines.items()}
        best = max(gains, key=lambda name: gains[name])
        return Scores(model=best, **self.lifts(lift=(self.headlines[best], chosen))) if gains[best] > 0 else None

    def confusion(self) -> list[list[int]]:
        """For each actual class, how many rows the chosen model gave to each class."""
        if self.task == "regression":
            return []
        predicted = self.predictions[self.chosen]
        likeliest = predicted > 0.5 if self.task == "binary" else predicted.argmax(axis=1)
        count = len(self.labels.target.classes)
        return np.bincount(self.y * count + likeliest, minlength=count**2).reshape(count, count).tolist()

    @cached_property
    def _tuning_losses(self) -> dict[str, Matrix]:
        """Each learner's loss at each step, as model selection measured it."""
        losses = {name: self.selection.losses(name, self.splits.validation) for name in self.selection.tunings}
        if self.task == "regression":  # From half the squared error to RMSE.
            return {name: np.sqrt(2 * steps) for name, steps in losses.items()}
        return losses

    def _model_scores(self, about: int | None) -> list[Scores]:
        """Each model's metrics, its headline metric on validation, its tuning loss and its lifts."""
        headlines = self.headlines
        validation_y = np.concatenate([self.labels.y[fold.test] for fold in self.validation])
        rows = []
        for name, predicted in self.predictions.items():
            row = self._scores(self.y, predicted, about, model=name)
            out_of_fold = np.concatenate([fold[name] for fold in self.validation.values()])
            row["validation"] = metrics.headline(self.task, validation_y, out_of_fold)
            if name != "stack":
                fitted = self.selection.aliases.get(name, name)
                row["tuning"] = float(self._tuning_losses[fitted][self._steps[fitted]])
            row.update(self.lifts(lift=(headlines[name], headlines["baseline"])))
            if "target_encoding" in headlines:
                row.update(self.lifts(lift_over_encoding=(headlines[name], headlines["target_encoding"])))
            rows.append(row)
        return rows

    def _constant_scores(self, about: int | None) -> Scores:
        """The metrics of giving every scored row their own mean, or their classes' shares."""
        if self.task == "multiclass":
            shares = np.bincount(self.y, minlength=len(self.labels.target.classes)) / len(self.y)
            guess = np.broadcast_to(shares, (len(self.y), len(shares)))
        else:
            guess = np.full(len(self.y), self.y.mean())
        return self._scores(self.y, guess, about, model="constant guess")

    def _fold_scores(self, about: int | None) -> list[Scores]:
        """Each model's metrics on each validation fold."""
        return [
            self._scores(self.labels.y[fold.test], predicted, about, model=name, fold=number)
            for number, (fold, predictions) in enumerate(self.validation.items(), 1)
            for name, predicted in predictions.items()
        ]

    def _entity_scores(self, about: int | None) -> list[Scores]:
        """Each model's metrics on the rows whose entity was among the training rows, and on the others."""
        entity = entities(self.labels)
        seen = np.concatenate([np.isin(entity[fold.test], entity[fold.train]) for fold in self.splits.scored])
        return [
            self._scores(self.y[rows], predicted[rows], about, model=name, entities=side, rows=int(rows.sum()))
            for side, rows in (("seen", seen), ("unseen", ~seen))
            if seen.any() and rows.sum() >= FEWEST_ENTITY_ROWS and np.ptp(self.y[rows])
            for name, predicted in self.predictions.items()
        ]

    def _curves(self, about: int | None, embedding: dict[str, list[float]]) -> Curves:
        """The points of the report's charts, with the given training curves of the embeddings."""
        curves = Curves(calibration={}, roc={}, pr={}, training={}, embedding=embedding)
        for name, predicted in self.predictions.items():
            if self.task == "multiclass":
                curves["calibration"][name] = metrics.calibration(predicted.argmax(1) == self.y, predicted.max(1))
            elif self.task == "regression":
                curves["calibration"][name] = metrics.calibration(self.y, predicted)
            else:
                sought = _for_class(self.y, predicted, about)
                curves["calibration"][name] = metrics.calibration(*sought)
                curves["roc"][name], curves["pr"][name] = _roc_and_precision_recall(*sought)
        for name, losses in self._tuning_losses.items():
            settings = max((self.selection.curves[fold][name].settings for fold in self.validation), key=len)
            curves["training"][name] = list(zip(settings, losses.tolist(), strict=True))
        return curves

    def _scores(self, y: Matrix, predicted: Matrix, about: int | None, **keys: str | int) -> Scores:
        scores = metrics.scores(self.task, y, predicted, self.options.top)
        if self.task == "binary" and about == 0:
            of_first = metrics.scores(self.task, *_for_class(y, predicted, about), self.options.top)
            scores |= {name: of_first[name] for name in CLASS_METRICS}
        return cast(Scores, keys | scores)


def _for_class(y: Matrix, predicted: Matrix, about: int | None) -> tuple[Matrix, Matrix]:
    """Whether each row is of the class at this position, 0 or 1, and the predicted chance of that."""
    return (y, predicted) if about else (1 - y, 1 - predicted.astype(np.float64))


def _roc_and_precision_recall(y: Matrix, predicted: Matrix) -> tuple[list[list[float]], list[list[float]]]:
    flagged, positives = metrics.hits(y, predicted)
    recall = positives / positives[-1]
    roc = np.column_stack([(flagged - positives) / (y == 0).sum(), recall])
    precision_recall = np.column_stack([recall, positives / flagged])
    shown = np.unique(np.linspace(0, len(flagged) - 1, CURVE_POINTS).astype(int))
    if len(flagged) > CURVE_POINTS:  # The precision of the single highest score is 0 or 1, and says nothing.
        shown = shown[1:]
    return [[0, 0], *roc[shown].tolist()], precision_recall[shown].tolist()
