"""Gradient-boosted trees: their options for a problem's size, and their steps of ever more rounds."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from embedbank.kernels import CORES, in_parallel
from embedbank.models.learners.boosters import BOOSTERS, Trees
from embedbank.models.learners.protocol import MANY_ROWS, Problem, Step, Tuning

T = TypeVar("T")
R = TypeVar("R")

ROUNDS = (10, 20, 35, 55, 80, 120, 180, 260, 380, 550, 800, 1200)
FAST_STEPS = 7


def tree_params(problem: Problem, tuning: Tuning) -> dict[str, Any]:
    """Options for a problem's size, under XGBoost's names. Few rows get shallow trees and small leaves."""
    rows, large = len(problem), len(problem) > MANY_ROWS
    curvature = 4 if problem.task == "regression" else 1
    rate = (0.09 if problem.costly else 0.04) * (2.2 if tuning.fast else 1)
    if "rounds" in tuning.params:
        rate = float(np.clip(8 / tuning.params["rounds"], 0.03, 0.3))
    return (
        {
            "learning_rate": rate,
            "max_depth": 8 if large else 6 if rows > 8000 else 5 if rows > 2000 else 4,
            "min_child_weight": curvature * float(np.clip(rows / 1000 / problem.outputs**0.5, 1, 40)),
            "reg_lambda": float(np.clip(rows / 400, 1, 200)),
            "subsample": 0.8,
            "colsample_bytree": float(np.clip(20 / len(problem.design.columns), 0.3, 1)),
            "max_bin": 64,
        }
        | ({"n_jobs": tuning.threads} if tuning.threads else {})
        | tuning.params
    )


def side_by_side(function: Callable[[T, int | None], R], items: Sequence[T], rows: int) -> list[R]:
    """Several fits, each given its number of threads. Small ones gain little from more than one."""
    if rows > MANY_ROWS or len(items) < 2:
        return [function(item, None) for item in items]
    return in_parallel(lambda item: function(item, max(1, CORES // len(items))), items)


def grow_trees(problem: Problem, tuning: Tuning) -> Iterator[Step]:
    """The trees after ever more rounds, or after just those that the user asked for."""
    params = tree_params(problem, tuning)
    rounds = [params.pop("rounds")] if "rounds" in params else ROUNDS[: FAST_STEPS if tuning.fast else None]
    grown = BOOSTERS[tuning.booster].grow(problem, params, rounds, tuning.seed)
    for (before, count), trees in zip(pairwise([0, *rounds]), grown, strict=True):
        yield Step(count, trees, replace(trees, first_round=before) if before else None)


def fixed_trees(problem: Problem, tuning: Tuning, params: dict[str, Any]) -> Trees:
    """The trees of these options, which include `rounds`, in place of the tuning's own."""
    options = tree_params(problem, replace(tuning, params=params))
    rounds = options.pop("rounds")
    return next(BOOSTERS[tuning.booster].grow(problem, options, [rounds], tuning.seed))
