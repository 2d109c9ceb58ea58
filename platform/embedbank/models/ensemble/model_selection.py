"""Fitting every candidate model on every fold, choosing among them, and refitting the choice on all labels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, product
from typing import TypeVar

from embedbank import progress
from embedbank.aliases import Float64s
from embedbank.engines import run_tasks
from embedbank.errors import InputError
from embedbank.learning.splits import Fold
from embedbank.models.ensemble import early_stopping
from embedbank.models.ensemble.early_stopping import ValidationCurve
from embedbank.models.ensemble.stacking import Ensemble, stack_weights, weighted_sum
from embedbank.models.ensemble.time_limit import Deadline
from embedbank.models.ensemble.tuning import search_trees
from embedbank.models.features.groups import EMBEDDINGS, LEARNED, TARGET_ENCODING, TEXT
from embedbank.models.features.matrix import DesignMatrix
from embedbank.models.learners.protocol import Predictor, Problem, Threads, Tuning
from embedbank.models.learners.registry import LEARNERS, TREES
from embedbank.models.learners.text import TextMargins
from embedbank.models.learners.trees import fit_in_parallel
from embedbank.models.margins import Matrix, to_predictions
from embedbank.models.options import Options
from embedbank.models.validation.fold import FoldData, Margins
from embedbank.models.validation.preparation import PreparedFolds

T = TypeVar("T")

MANY_MORE_ROWS = 1.6
"""Trees refitted on this many times the rows that they were validated on get one more step. A rule of thumb."""
BESIDE_TEXT = ("text", "network", "linear")
"""The default models for text with many classes. A tree for each class is slow, and validated worse on bank queries."""


@dataclass(frozen=True)
class Choice:
    """The chosen `model`, the `weights` of its members (a single 1 unless it is the stack), and each learner's step."""

    model: str
    weights: dict[str, float]
    steps: dict[str, int]


class ModelSelection:
    """Fits every candidate model on every validation fold, after a search of the trees' options if one is asked for.

    Attributes:
        tunings: The options of each fitted learner. The baseline and target encoding are always fitted, to compare.
        trials: The search's trials. The trees' tunings have the best.
        eligible: The learners that may be saved, or go into the stack.
        stacked: Whether the saved model is a stack.
        aliases: For a listed model that would only repeat another, such as xgboost without embeddings, that other one.
        curves: Each learner's validation curve, for each validation fold and, after `fit_holdout`, for the hold-out.
    """

    def __init__(self, folds: PreparedFolds, options: Options, deadline: Deadline) -> None:
        self.folds = folds
        self.deadline = deadline
        validation = [folds.data[fold] for fold in folds.splits.validation]
        wanted = _wanted_learners(options, folds.last.problem, validation[0].problem.overlapping_id)
        aliases = _aliases(folds.last.problem.design)
        self.aliases = {name: same for name, same in aliases.items() if name in options.models}
        self.eligible = list(dict.fromkeys(aliases.get(name, name) for name in wanted))
        self.stacked = _asks_for_stack(options) and len(self.eligible) > 1
        fitted = {"baseline", "target_encoding", *wanted} - aliases.keys()
        self.tunings = {name: options.tuning for name in LEARNERS if name in fitted}
        self.trials: list[dict[str, float]] = []
        trees = [name for name in TREES if name in fitted]
        if options.search is None and "symmetric_trees" in fitted - set(options.models):
            # Symmetric trees make the long run of rounds. A second gained `benchmarks.validation` only 0.03%.
            self.tunings |= dict.fromkeys(trees, replace(options.tuning, fast=True))
        if options.search is not None:
            params, self.trials = search_trees(trees[-1], validation, options, deadline.part(0.5))
            self.tunings |= dict.fromkeys(trees, replace(options.tuning, params=params))
        fit = partial(_fit_folds, tunings=self.tunings, least_steps={}, seconds=self._seconds_each(folds.splits.folds))
        tasks = [[fold] for fold in validation] if options.engine == "ray" else [validation]
        curves = chain.from_iterable(run_tasks(fit, tasks, engine=options.engine))
        self.curves = dict(zip(folds.splits.validation, curves, strict=True))

    @property
    def notes(self) -> list[str]:
        """What the report should say if the time limit stopped any model."""
        cut = {name for curves in self.curves.values() for name, curve in curves.items() if curve.out_of_time}
        names = ", ".join(name for name in self.tunings if name in cut)
        note = f"These models used up their share of the time limit, and might gain from more: {names}."
        return [note] if cut else []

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

        members = self.eligible
        model = model and self.aliases.get(model, model)
        if model in losses or not self.stacked:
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
            seconds = self._seconds_each([fold for fold in self.folds.splits.folds if fold not in self.curves])
            [self.curves[holdout]] = _fit_folds([self.folds.data[holdout]], self.tunings, choice.steps, seconds)

    def predictions(self, fold: Fold, choice: Choice) -> dict[str, Matrix]:
        """Every model's predictions for the fold's test rows, with the steps and weights of `choice`."""
        data = self.folds.data[fold]
        margins = self._margins(fold, choice.steps)
        if choice.model == "stack":
            margins["stack"] = weighted_sum(margins, choice.weights)
        margins |= {name: margins[same] for name, same in self.aliases.items()}
        return {name: to_predictions(data.problem.task, data.with_intercept(margins[name])) for name in margins}

    def refit(self, choice: Choice) -> Ensemble:
        """Fit the chosen model on all labels."""
        final = self.folds.last
        validated = self.folds.data[self.folds.splits.scored[0]]
        many_more_rows = len(final.problem) > MANY_MORE_ROWS * len(validated.problem)

        def fit(name: str, fold: FoldData, tuning: Tuning) -> Predictor:
            step = choice.steps[name] + (many_more_rows and LEARNERS[name].step_unit == "rounds")
            return early_stopping.fit_to_step(name, fold.problem, replace(tuning, final=True), step)

        tunings = {name: self.tunings[name] for name in choice.weights}
        [members] = _fit_each(fit, tunings, [final], "Refitting on all labels")
        by_member = {name: final.predict(member, final.start_of(LEARNERS[name])) for name, member in members.items()}
        margins = weighted_sum(by_member, choice.weights)
        weights = {name: weight * final.scale for name, weight in choice.weights.items()}
        if final.seasons:
            members["seasons"] = final.seasons
            weights["seasons"] = sum(weights.values())
        text_weight = sum(weights[name] for name in tunings if name == "text" or LEARNERS[name].starts_from_text)
        if text_weight and final.problem.design.has(TEXT):
            members["text"] = TextMargins.of(final.problem)
            weights["text"] = text_weight
        if final.tracker:
            members["level"] = final.tracker
            weights["level"] = 1.0
        return Ensemble(members, weights, final.intercept(margins))

    def _seconds_each(self, folds: Sequence[Fold]) -> dict[str, float]:
        """How long each learner may take on the first of these folds, for all of them to be fitted in time."""
        rows = [len(self.folds.data[fold].problem) for fold in folds]
        return self.deadline.seconds_each(self.tunings, sum(rows) / rows[0])

    def _margins(self, fold: Fold, steps: Mapping[str, int]) -> dict[str, Margins]:
        """Each learner's margins at its step, or at its last if it stopped earlier on this fold."""
        return {name: curve.margins[: steps[name] + 1][-1] for name, curve in self.curves[fold].items()}


def _asks_for_stack(options: Options) -> bool:
    return "stack" in options.models or not options.models


def _wanted_learners(options: Options, problem: Problem, overlapping_id: str | None) -> list[str]:
    """The learners in `options.models`. If those are too few for a stack, all that suit the data are added."""
    design = problem.design
    wanted = [name for name in options.models if name != "stack"]
    if "network" in wanted and not design.ids:
        raise InputError("The network needs an ID column whose values recur. Name one in ids, or leave the model out.")
    if "text" in wanted and not design.has(TEXT):
        raise InputError("The text model needs a column of free text. Name one in text, or leave the model out.")
    only_text = not design.ids and all(column.group == TEXT for column in design.columns)
    if only_text and not options.models:
        return ["text"]
    if _asks_for_stack(options) and len(wanted) < 2:
        ids = {name for name in design.ids if name != overlapping_id}
        for name in BESIDE_TEXT if design.has(TEXT) and problem.many_classes else LEARNERS:
            learner = LEARNERS[name]
            turned_off = (options.fast and not learner.fast) or (name == "network" and options.embedding_mode == "off")
            if not turned_off and learner.applies(design, ids):
                wanted.append(name)
    return wanted


def _aliases(design: DesignMatrix) -> dict[str, str]:
    """For each tree model that would get the same columns as a simpler one, the name of the simpler one."""
    groups = {column.group for column in design.columns}
    aliases = {} if TARGET_ENCODING in groups else {"target_encoding": "baseline"}
    if not groups & {LEARNED, EMBEDDINGS, TEXT}:
        aliases["xgboost"] = aliases.get("target_encoding", "target_encoding")
    return aliases


def _fit_folds(
    folds: list[FoldData], tunings: dict[str, Tuning], least_steps: dict[str, int], seconds: dict[str, float]
) -> list[dict[str, ValidationCurve]]:
    def fit(name: str, fold: FoldData, tuning: Tuning) -> ValidationCurve:
        return early_stopping.validation_curve(name, fold, tuning, least_steps.get(name, 0), seconds[name])

    return _fit_each(fit, tunings, folds, "Fitting models")


def _fit_each(
    fit: Callable[[str, FoldData, Tuning], T], tunings: dict[str, Tuning], folds: list[FoldData], title: str
) -> list[dict[str, T]]:
    """Call `fit` for each learner on each fold, side by side under one progress bar, starting with the slowest.

    The jobs go fold by fold. Two fits of a learner that is written in NumPy would wait for each other's GIL.
    """
    jobs = list(product(folds, sorted(tunings, key=lambda name: -LEARNERS[name].cost)))

    def run(job: tuple[FoldData, str], threads: Threads) -> T:
        fold, name = job
        result = fit(name, fold, replace(tunings[name], threads=threads))
        advance()
        return result

    with progress.task(title, total=len(jobs)) as advance:
        results = dict(zip(jobs, fit_in_parallel(run, jobs), strict=True))
    return [{name: results[fold, name] for name in tunings} for fold in folds]
