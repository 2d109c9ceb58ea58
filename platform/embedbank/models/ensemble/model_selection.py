"""Fitting every model on every fold, choosing among them, and refitting the choice."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from embedbank import progress
from embedbank.engines import run_tasks
from embedbank.models.ensemble.candidates import (
    TREES,
    Lineup,
    Run,
    best_step,
    fit_member,
    line_up,
    pooled_losses,
    run_member,
)
from embedbank.models.ensemble.stacking import Ensemble, OutOfFold, combine, stack_weights
from embedbank.models.ensemble.tuning import Searched, search_trees
from embedbank.models.learners.protocol import Predictor, Tuning
from embedbank.models.learners.trees import side_by_side
from embedbank.models.margins import Matrix
from embedbank.models.options import Options
from embedbank.models.validation.fold import Exercise

T = TypeVar("T")

SLOWEST_FIRST = ("network", "xgboost", "target_encoding", "baseline", "id_trees", "gbdt_lr", "linear")


@dataclass(frozen=True)
class Choice:
    """The step of each model, and the weights of the one chosen: a single 1, unless it is the stack."""

    steps: dict[str, int]
    chosen: str
    weights: dict[str, float]


@dataclass(frozen=True, eq=False)
class Round:
    """All models on one fold."""

    exercise: Exercise
    runs: dict[str, Run]

    @property
    def weight(self) -> float:
        """A fold says more the more rows it scores, and the nearer its training rows are to all of them."""
        return float(len(self.exercise.problem) * len(self.exercise.settled) ** 0.5)

    def out_of_fold(self, steps: dict[str, int]) -> OutOfFold:
        rows = self.exercise.settled
        margins = {name: self.runs[name].at(step).scored[rows] for name, step in steps.items()}
        return OutOfFold(self.exercise.scored_truth[rows], margins, self.weight)

    def margins(self, choice: Choice) -> dict[str, Matrix]:
        """Each model's margins for the scored rows, under choices that were made without them."""
        answers = {name: run.at(choice.steps[name]) for name, run in self.runs.items()}
        if choice.chosen == "stack":
            answers["stack"] = combine(answers, choice.weights)
        return {name: self.exercise.levelled(answered) for name, answered in answers.items()}


def _each(work: Callable[[str, Tuning], T], tunings: dict[str, Tuning], exercise: Exercise, title: str) -> dict[str, T]:
    """Work on every member, starting with the slowest."""

    def one(name: str, threads: int | None) -> T:
        done = work(name, replace(tunings[name], threads=threads))
        advance()
        return done

    names = sorted(tunings, key=SLOWEST_FIRST.index)
    with progress.task(title, total=len(names)) as advance:
        found = dict(zip(names, side_by_side(one, names, len(exercise.problem)), strict=True))
    return {name: found[name] for name in tunings}


def _play(exercise: Exercise, tunings: dict[str, Tuning], reach: dict[str, int]) -> dict[str, Run]:
    def run(name: str, tuning: Tuning) -> Run:
        return run_member(name, exercise, tuning, reach.get(name, 0))

    return _each(run, tunings, exercise, "Fitting models")


class Contest:
    """Validation is played at once. A hold-out, played after it, informs the refit's rounds and weights only."""

    def __init__(self, validation: Sequence[Exercise], final: Exercise, options: Options) -> None:
        self.lineup: Lineup = line_up(options, final.problem.design, validation[0].problem.echoing)
        # The three tree models differ little, so where they are slow only the best of them goes into the stack.
        self._one_tree = options.fast or final.problem.costly
        self.tunings = dict.fromkeys(self.lineup.members, options.tuning)
        self.searched: Searched | None = None
        if options.search is not None:
            trees = [name for name in TREES if name in self.tunings]
            self.searched = search_trees(trees[-1], validation, options)
            for name in trees:
                self.tunings[name] = replace(options.tuning, params=self.searched.params)
        played = run_tasks(partial(_play, tunings=self.tunings, reach={}), validation, engine=options.engine)
        self.validation = [Round(exercise, runs) for exercise, runs in zip(validation, played, strict=True)]
        self.choice = self.choose(self.validation)
        self.holdout: Round | None = None

    def play_holdout(self, exercise: Exercise) -> None:
        self.holdout = Round(exercise, _play(exercise, self.tunings, self.choice.steps))

    def choose(self, rounds: Sequence[Round], chosen: str | None = None) -> Choice:
        """Each model's best step on these folds, and the stack or the best model, unless one is `chosen` already."""
        weights, eligible = [one.weight for one in rounds], self.lineup.eligible
        runs = {name: [one.runs[name] for one in rounds] for name in self.tunings}
        steps = {name: best_step(runs[name], weights) for name in runs}
        losses = {name: pooled_losses(runs[name], weights)[steps[name]] for name in runs}
        if chosen in runs:
            return Choice(steps, chosen, {chosen: 1.0})
        if not self.lineup.stacked:
            best = min(eligible, key=losses.__getitem__)
            return Choice(steps, best, {best: 1.0})
        if self._one_tree and (trees := [name for name in eligible if name in TREES]):
            eligible = [min(trees, key=losses.__getitem__), *(name for name in eligible if name not in TREES)]
        folds = [one.out_of_fold({name: steps[name] for name in eligible}) for one in rounds]
        return Choice(steps, "stack", stack_weights(rounds[0].exercise.kind, folds))

    def validation_margins(self) -> list[dict[str, Matrix]]:
        """Where there are several folds, each is scored under the choices that the others make."""
        rounds = self.validation
        return [one.margins(self.choose([other for other in rounds if other is not one] or rounds)) for one in rounds]

    def refit(self, exercise: Exercise, chosen: str) -> tuple[Choice, Ensemble]:
        """Fit the `chosen` model on all labels. Trees with far more rows than they were tried on get a step more."""
        rounds = [*self.validation, self.holdout] if self.holdout else self.validation
        choice = self.choose(rounds, self.lineup.twins.get(chosen, chosen))
        grown = len(exercise.problem) > 1.6 * len((self.holdout or self.validation[0]).exercise.problem)

        def fit(name: str, tuning: Tuning) -> Predictor:
            return fit_member(name, exercise, tuning, choice.steps[name] + (name in TREES and grown))

        members = _each(fit, {name: self.tunings[name] for name in choice.weights}, exercise, "Refitting on all labels")
        answered = combine({name: exercise.answer(member) for name, member in members.items()}, choice.weights)
        weights = {name: weight * exercise.scale for name, weight in choice.weights.items()}
        if exercise.seasons:
            members["seasons"], weights["seasons"] = exercise.seasons, sum(weights.values())
        if exercise.tracker:
            members["level"], weights["level"] = exercise.tracker, 1.0
        return choice, Ensemble(members, weights, exercise.level(answered))
