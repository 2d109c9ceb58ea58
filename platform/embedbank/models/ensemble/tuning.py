"""Searching the trees' options on validation, with Optuna."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from math import prod
from typing import Any

from embedbank import progress
from embedbank.engines import run_tasks
from embedbank.models.ensemble.candidates import pooled_losses, run_member
from embedbank.models.learners.protocol import Tuning
from embedbank.models.options import Options
from embedbank.models.validation.fold import Exercise
from embedbank.tables.times import SECOND, duration

TRIALS_AT_ONCE = 4
"""On Ray. Locally each trial has all the cores."""


@dataclass(frozen=True)
class Searched:
    """The best options, and every trial's options with its validation `loss`."""

    params: dict[str, Any]
    trials: list[dict[str, Any]]


def search_trees(member: str, folds: Sequence[Exercise], options: Options) -> Searched:
    """A grid is tried whole. A number of trials or a time budget starts with the defaults."""
    import optuna

    wanted = options.search
    grid = dict(wanted) if isinstance(wanted, Mapping) else None
    count = prod(map(len, grid.values())) if grid is not None else wanted if isinstance(wanted, int) else None
    deadline = time.monotonic() + duration(wanted) / SECOND if count is None else float("inf")
    score = partial(_loss, member=member, folds=folds, tuning=options.tuning)
    tried: list[tuple[float, dict[str, Any]]] = [] if grid else [(score({}), {})]

    with _quiet(optuna), progress.task("Searching", total=count) as advance:
        study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=options.seed))
        for point in _points(grid or {}):
            study.enqueue_trial(point)
        while (left := (count or len(tried) + TRIALS_AT_ONCE) - len(tried)) > 0 and time.monotonic() < deadline:
            trials = [study.ask() for _ in range(min(left, TRIALS_AT_ONCE if options.engine == "ray" else 1))]
            points = [_suggest(trial, grid, options.params) for trial in trials]
            for trial, point, loss in zip(trials, points, run_tasks(score, points, engine=options.engine), strict=True):
                study.tell(trial, loss)
                tried.append((loss, point))
                advance()
    best = min(tried, key=lambda trial: trial[0])[1]
    return Searched({**options.params, **best}, [point | {"loss": loss} for loss, point in tried])


def _loss(params: dict[str, Any], *, member: str, folds: Sequence[Exercise], tuning: Tuning) -> float:
    runs = [run_member(member, exercise, replace(tuning, params=tuning.params | params)) for exercise in folds]
    return float(min(pooled_losses(runs, [len(exercise.scored) for exercise in folds])))


def _points(grid: dict[str, Sequence[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(grid, values, strict=True)) for values in product(*grid.values())] if grid else []


def _suggest(trial: Any, grid: dict[str, Sequence[Any]] | None, fixed: Mapping[str, Any]) -> dict[str, Any]:
    if grid:
        return {option: trial.suggest_categorical(option, list(values)) for option, values in grid.items()}
    point = {
        "max_depth": trial.suggest_int("max_depth", 2, 9),
        "min_child_weight": trial.suggest_float("min_child_weight", 1, 200, log=True),
        "reg_lambda": trial.suggest_float("reg_lambda", 0.5, 300, log=True),
        "subsample": trial.suggest_float("subsample", 0.5, 1),
        "colsample_bytree": trial.suggest_float("colsample_bytree", 0.15, 1),
    }
    return {option: value for option, value in point.items() if option not in fixed}


@contextmanager
def _quiet(optuna: Any) -> Iterator[None]:
    """Optuna prints a line for each study and trial unless told otherwise."""
    before = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(before)
