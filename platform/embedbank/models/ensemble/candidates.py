"""The single models: what each one sees, and how its complexity is chosen."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np

from embedbank.errors import InputError
from embedbank.models.features.history import HISTORY
from embedbank.models.features.matrix import EMBEDDINGS, LEARNED, TARGET_ENCODING, Design
from embedbank.models.learners.coded import common_values, grow_coded_trees
from embedbank.models.learners.linear import grow_leaf_linear, grow_linear
from embedbank.models.learners.neural import grow_network
from embedbank.models.learners.protocol import Predictor, Problem, Step, Tuning
from embedbank.models.learners.trees import grow_trees
from embedbank.models.options import FAST_MODELS, MODELS, Options
from embedbank.models.validation.fold import Answered, Exercise

TOLERANCE = 5e-4
"""Losses within this share of each other count as equal."""


@dataclass(frozen=True)
class Member:
    """`hidden` are the groups of columns that it does not get. `patience` counts steps without a gain."""

    grow: Callable[[Problem, Tuning], Iterator[Step]]
    hidden: tuple[str, ...]
    patience: int


MEMBERS = {
    "baseline": Member(grow_trees, (TARGET_ENCODING, LEARNED, EMBEDDINGS), 2),
    "target_encoding": Member(grow_trees, (LEARNED, EMBEDDINGS), 2),
    "xgboost": Member(grow_trees, (), 2),
    "id_trees": Member(grow_coded_trees, (TARGET_ENCODING, LEARNED, EMBEDDINGS, *HISTORY), 2),
    "network": Member(grow_network, (TARGET_ENCODING, LEARNED), 1),
    "linear": Member(grow_linear, (TARGET_ENCODING, LEARNED), 1),
    "gbdt_lr": Member(grow_leaf_linear, (LEARNED,), 1),
}
TREES = ("baseline", "target_encoding", "xgboost")


@dataclass(frozen=True)
class Lineup:
    """The models to fit, those that may be saved, and those that would only repeat another (`twins`)."""

    members: list[str]
    eligible: list[str]
    stacked: bool
    twins: dict[str, str]


def line_up(options: Options, design: Design, echoing: str | None) -> Lineup:
    """The models that rest on IDs play unasked only if they have another than the `echoing` one."""
    asked = [name for name in options.models if name != "stack"]
    stacked = "stack" in options.models or not options.models
    if "network" in asked and not design.ids:
        raise InputError("The network needs an ID column whose values recur. Name one in ids, or leave the model out.")
    if stacked and len(asked) < 2:
        ids = design.ids.keys() - {echoing}
        able = {"network": ids and options.embedding_mode != "off", "id_trees": ids & common_values(design).keys()}
        asked += [name for name in (FAST_MODELS if options.fast else MODELS)[:-1] if able.get(name, True)]
    groups = {column.group for column in design.columns}
    twins = {} if TARGET_ENCODING in groups else {"target_encoding": "baseline"}
    if not groups & {LEARNED, EMBEDDINGS}:
        twins["xgboost"] = twins.get("target_encoding", "target_encoding")
    compared = {"baseline", *asked, *(["target_encoding"] if TARGET_ENCODING in groups else [])}
    eligible = list(dict.fromkeys(twins.get(name, name) for name in asked))
    shown = {name: twin for name, twin in twins.items() if name in options.models}
    members = [name for name in MEMBERS if name in compared and name not in twins]
    return Lineup(members, eligible, stacked and len(eligible) > 1, shown)


def _steps(name: str, exercise: Exercise, tuning: Tuning) -> Iterator[Step]:
    member, problem = MEMBERS[name], exercise.problem
    design = problem.design.without(member.hidden)
    if not design.columns:  # The learners need a column. One that is the same in every row gives the overall level.
        design = replace(
            problem.design.select(problem.design.names[:1]), values=np.zeros((len(problem), 1), np.float32)
        )
    return member.grow(replace(problem, design=design), tuning)


@dataclass
class Run:
    """One model on one fold, at each step of its complexity."""

    settings: list[float] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)
    answers: list[Answered] = field(default_factory=list)

    def at(self, step: int) -> Answered:
        return self.answers[min(step, len(self.answers) - 1)]


def run_member(name: str, exercise: Exercise, tuning: Tuning, reach: int = 0) -> Run:
    """Go on while the scored rows gain, and at least to the step `reach`."""
    run, stale = Run(), 0
    for step in _steps(name, exercise, tuning):
        answered = exercise.answer(step.added, run.answers[-1]) if step.added else exercise.answer(step.predictor)
        loss = float(exercise.choice_losses(answered).mean())
        stale = 0 if loss < min(run.losses, default=np.inf) * (1 - TOLERANCE) else stale + 1
        run.settings.append(step.setting)
        run.losses.append(loss)
        run.answers.append(Answered(answered.scored.astype(np.float32), answered.latest.astype(np.float32)))
        if (
            stale >= (1 if tuning.fast or exercise.problem.costly else MEMBERS[name].patience)
            and len(run.losses) > reach
        ):
            break
    return run


def pooled_losses(runs: Sequence[Run], weights: Sequence[float]) -> list[float]:
    """The mean loss at each step. A run that stopped early stays where it was."""
    steps = range(max(len(run.losses) for run in runs))
    curves = [[run.losses[min(step, len(run.losses) - 1)] for step in steps] for run in runs]
    return list(np.average(curves, axis=0, weights=weights))


def best_step(runs: Sequence[Run], weights: Sequence[float]) -> int:
    """Of the steps that are as good as the best, the last: the refit has more rows than any fold had."""
    losses = np.array(pooled_losses(runs, weights))
    return int(np.flatnonzero(losses <= losses.min() * (1 + TOLERANCE))[-1])


def fit_member(name: str, exercise: Exercise, tuning: Tuning, step: int) -> Predictor:
    return deque(islice(_steps(name, exercise, tuning), step + 1), maxlen=1)[0].predictor
