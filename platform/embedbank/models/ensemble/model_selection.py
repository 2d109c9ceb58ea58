"""Fitting every candidate model on every fold, choosing among them, and refitting the choice on all labels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from embedbank import progress
from embedbank.aliases import Float64s
from embedbank.engines import run_tasks
from embedbank.learning.splits import Fold
from embedbank.models.ensemble import early_stopping
from embedbank.models.ensemble.candidates import Candidates, list_candidates
from embedbank.models.ensemble.early_stopping import ValidationCurve
from embedbank.models.ensemble.stacking import Ensemble, stack_weights, weighted_sum
from embedbank.models.ensemble.tuning import search_trees
from embedbank.models.learners.protocol import Predictor, Tuning
from embedbank.models.learners.registry import LEARNERS, TREES
from embedbank.models.learners.trees import fit_in_parallel
from embedbank.models.margins import Matrix, to_predictions
from embedbank.models.options import Options
from embedbank.models.validation.fold import FoldData, Margins
from embedbank.models.validation.preparation import PreparedFolds

T = TypeVar("T")

MANY_MORE_ROWS = 1.6
"""Trees that are refitted on this many times the rows that they were validated on get one more step."""


@dataclass(frozen=True)
class Choice:
    """The chosen `model`, the `weights` of its members (a single 1 unless it is the stack), and each learner's step."""

    model: str
    weights: dict[str, float]
    steps: dict[str, int]


@dataclass(frozen=True, eq=False)
class ModelSelection:
    """The candidates' results on the folds. `fit_candidates` makes it.

    Attributes:
        tunings: Each fitted learner's options. The trees' are the best of the search's `trials`, if there was one.
        curves: Each learner's validation curve, for each validation fold and, after `fit_holdout`, for the hold-out.
    """

    folds: PreparedFolds
    candidates: Candidates
    tunings: dict[str, Tuning]
    trials: list[dict[str, float]]
    curves: dict[Fold, dict[str, ValidationCurve]]

    def losses(self, name: str, folds: Sequence[Fold]) -> Float64s:
        """A learner's mean loss over these folds, at each step."""
        weights = [self.folds.data[fold].weight for fold in folds]
        return early_stopping.mean_losses([self.curves[fold][name] for fold in folds], weights)

    def choose(self, folds: Sequence[Fold], model: str | None = None) -> Choice:
        """Choose on these folds each learner's step, and the stack's weights or the best model if none is given."""
        losses = {name: self.losses(name, folds) for name in self.tunings}
        steps = {name: early_stopping.best_step(losses[name]) for name in losses}

        def best_of(names: list[str]) -> str:
            return min(names, key=lambda name: losses[name][steps[name]])

        members = self.candidates.eligible
        model = model and self.candidates.aliases.get(model, model)
        if model in losses or not self.candidates.stacked:
            best = model if model in losses else best_of(members)
            return Choice(best, {best: 1.0}, steps)
        trees = [name for name in members if name in TREES]
        if trees and (self.tunings["baseline"].fast or self.folds.last.problem.costly):
            # The three tree models differ little, so where they are slow only the best goes into the stack.
            members = [best_of(trees), *(name for name in members if name not in TREES)]
        out_of_fold = {self.folds.data[fold]: self._margins(fold, steps) for fold in folds}
        return Choice("stack", stack_weights(members, out_of_fold), steps)

    def fit_holdout(self, choice: Choice) -> None:
        """Fit every candidate on the labels before the hold-out, if there is one, at least to its chosen step."""
        holdout = self.folds.splits.holdout
        if holdout:
            self.curves[holdout] = _fit_fold(self.folds.data[holdout], self.tunings, choice.steps)

    def predictions(self, fold: Fold, choice: Choice) -> dict[str, Matrix]:
        """Every model's predictions for the fold's test rows, with the steps and weights of `choice`."""
        data = self.folds.data[fold]
        margins = self._margins(fold, choice.steps)
        if choice.model == "stack":
            margins["stack"] = weighted_sum(margins, choice.weights)
        margins |= {name: margins[same] for name, same in self.candidates.aliases.items()}
        return {name: to_predictions(data.problem.task, data.with_intercept(margins[name])) for name in margins}

    def refit(self, choice: Choice) -> Ensemble:
        """Fit the chosen model on all labels."""
        final = self.folds.last
        validated = self.folds.data[self.folds.splits.scored[0]]
        many_more_rows = len(final.problem) > MANY_MORE_ROWS * len(validated.problem)

        def fit(name: str, tuning: Tuning) -> Predictor:
            step = choice.steps[name] + (name in TREES and many_more_rows)
            return early_stopping.fit_to_step(name, final.problem, tuning, step)

        members = _fit_each(
            fit, {name: self.tunings[name] for name in choice.weights}, final, "Refitting on all labels"
        )
        margins = weighted_sum({name: final.predict(member) for name, member in members.items()}, choice.weights)
        weights = {name: weight * final.scale for name, weight in choice.weights.items()}
        if final.seasons:
            members["seasons"] = final.seasons
            weights["seasons"] = sum(weights.values())
        if final.tracker:
            members["level"] = final.tracker
            weights["level"] = 1.0
        return Ensemble(members, weights, final.intercept(margins))

    def _margins(self, fold: Fold, steps: Mapping[str, int]) -> dict[str, Margins]:
        """Each learner's margins at its step, or at its last if it stopped earlier on this fold."""
        return {name: curve.margins[: steps[name] + 1][-1] for name, curve in self.curves[fold].items()}


def fit_candidates(folds: PreparedFolds, options: Options) -> ModelSelection:
    """Search the trees' options if asked, and fit every candidate model on every validation fold."""
    validation = [folds.data[fold] for fold in folds.splits.validation]
    candidates = list_candidates(options, folds.last.problem.design, validation[0].problem.overlapping_id)
    tunings = dict.fromkeys(candidates.fitted, options.tuning)
    trials: list[dict[str, float]] = []
    if options.search is not None:
        trees = [name for name in TREES if name in tunings]
        params, trials = search_trees(trees[-1], validation, options)
        tunings |= dict.fromkeys(trees, replace(options.tuning, params=params))
    curves = run_tasks(partial(_fit_fold, tunings=tunings, least_steps={}), validation, engine=options.engine)
    return ModelSelection(folds, candidates, tunings, trials, dict(zip(folds.splits.validation, curves, strict=True)))


def _fit_fold(fold: FoldData, tunings: dict[str, Tuning], least_steps: dict[str, int]) -> dict[str, ValidationCurve]:
    def fit(name: str, tuning: Tuning) -> ValidationCurve:
        return early_stopping.validation_curve(name, fold, tuning, least_steps.get(name, 0))

    return _fit_each(fit, tunings, fold, "Fitting models")


def _fit_each(fit: Callable[[str, Tuning], T], tunings: dict[str, Tuning], fold: FoldData, title: str) -> dict[str, T]:
    """Call `fit` for each learner under one progress bar, starting with the slowest."""

    def fit_with_threads(name: str, threads: int | None) -> T:
        result = fit(name, replace(tunings[name], threads=threads))
        advance()
        return result

    names = sorted(tunings, key=lambda name: -LEARNERS[name].cost)
    with progress.task(title, total=len(names)) as advance:
        results = fit_in_parallel(fit_with_threads, names, len(fold.problem))
    return {name: results[names.index(name)] for name in tunings}
