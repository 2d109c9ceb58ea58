"""Searching the trees' options on the validation folds, with Optuna."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import product
from typing import TYPE_CHECKING

from embedbank import progress
from embedbank.engines import run_tasks
from embedbank.models.ensemble.early_stopping import mean_losses, validation_curve
from embedbank.models.ensemble.time_limit import Deadline
from embedbank.models.learners.protocol import Tuning
from embedbank.models.options import Options
from embedbank.models.validation.fold import FoldData
from embedbank.tables.time_units import SECOND
from embedbank.tables.times import duration

if TYPE_CHECKING:
    import optuna

Params = dict[str, float]

RAY_TRIALS_AT_ONCE = 4
"""A local search runs one trial at a time, on all cores."""


def search_trees(
    name: str, folds: Sequence[FoldData], options: Options, deadline: Deadline
) -> tuple[Params, list[Params]]:
    """Return the best options of the learner `name`, and every trial's options with its validation `loss`.

    A grid is tried whole. A search with a number of trials or a time budget starts with the default options.
    No trial but the first starts after the deadline.
    """
    search = options.search
    grid = search if isinstance(search, Mapping) else {}
    points = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
    count = None if isinstance(search, str) else search if isinstance(search, int) else len(points)
    end = min(deadline.end, time.monotonic() + duration(search) / SECOND) if isinstance(search, str) else deadline.end
    at_once = RAY_TRIALS_AT_ONCE if options.engine == "ray" else 1
    score = partial(_loss, name=name, folds=folds, tuning=options.tuning)
    tried: list[tuple[Params, float]] = [] if grid else [({}, score({}))]

    with _quiet_study(options.seed) as study, progress.task("Searching", total=count) as advance:
        for point in points if grid else ():
            study.enqueue_trial(point)
        while len(tried) != count and (not tried or time.monotonic() < end):
            trials = [study.ask() for _ in range(at_once if count is None else min(at_once, count - len(tried)))]
            batch = [_suggest(trial, grid, options.tuning.params) for trial in trials]
            for trial, point, loss in zip(trials, batch, run_tasks(score, batch, engine=options.engine), strict=True):
                study.tell(trial, loss)
                tried.append((point, loss))
                advance()
    best, _ = min(tried, key=lambda trial: trial[1])
    return options.tuning.params | best, [point | {"loss": loss} for point, loss in tried]


def _loss(params: Params, *, name: str, folds: Sequence[FoldData], tuning: Tuning) -> float:
    curves = [validation_curve(name, fold, replace(tuning, params=tuning.params | params)) for fold in folds]
    return float(mean_losses(curves, [len(fold.test) for fold in folds]).min())


def _suggest(trial: "optuna.Trial", grid: Mapping[str, Sequence[float]], fixed: Mapping[str, float]) -> Params:
    """The next point of the grid, or without a grid Optuna's suggestion for each option that the user has not fixed."""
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
def _quiet_study(seed: int) -> Iterator["optuna.Study"]:
    """A study that prints nothing. Optuna's verbosity is process-wide, so it is put back afterwards."""
    import optuna

    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        yield optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    finally:
        optuna.logging.set_verbosity(verbosity)
