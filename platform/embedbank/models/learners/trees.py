"""`baseline`, `target_encoding` and `xgboost`: the same boosted trees, on ever more groups of features.

This file has their default parameters for a problem's size, and the rounds at which they are validated.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import TypeVar, cast

import numpy as np

from embedbank.aliases import Json
from embedbank.kernels import CORES, in_parallel
from embedbank.learning.boosting import MAX_BIN
from embedbank.models.features.groups import EMBEDDINGS, LEARNED, TARGET_ENCODING, TEXT
from embedbank.models.learners.boosting.boosters import BOOSTERS, Trees
from embedbank.models.learners.protocol import MANY_ROWS, Learner, Problem, Step, Threads, Tuning

Item = TypeVar("Item")
Result = TypeVar("Result")

ROUNDS = (10, 20, 35, 55, 80, 120, 180, 260, 380, 550, 800, 1200)
"""The numbers of rounds that are validated. Each is about 1.5 times the one before."""
FAST_ROUNDS = ROUNDS[:7]


def tree_params(problem: Problem, tuning: Tuning) -> Json:
    """The tuning's parameters over defaults for the problem's size, under XGBoost's names.

    The defaults are rules of thumb: few rows get shallow trees and small leaves. A `search` finds better ones.
    """
    rows = len(problem)
    hessian = 4 if problem.task == "regression" else 1  # Of squared error, relative to log loss at its largest.
    learning_rate = (0.09 if problem.costly else 0.04) * (2.2 if tuning.fast else 1)
    if "rounds" in tuning.params:
        learning_rate = float(np.clip(8 / tuning.params["rounds"], 0.03, 0.3))
    defaults = {
        "learning_rate": learning_rate,
        "max_depth": 8 if rows > MANY_ROWS else 6 if rows > 8000 else 5 if rows > 2000 else 4,
        "min_child_weight": hessian * float(np.clip(rows / 1000 / problem.outputs**0.5, 1, 40)),
        "reg_lambda": float(np.clip(rows / 400, 1, 200)),
        "subsample": 0.8,
        "colsample_bytree": float(np.clip(20 / len(problem.design.columns), 0.3, 1)),
        "max_bin": MAX_BIN,
    }
    return defaults | tuning.params


def grow_trees(problem: Problem, tuning: Tuning) -> Iterator[Step]:
    """Yield the trees after each number of `ROUNDS`, or only after the `rounds` in the tuning's parameters."""
    params = tree_params(problem, tuning)
    rounds = [params.pop("rounds")] if "rounds" in params else FAST_ROUNDS if tuning.fast else ROUNDS
    grown = BOOSTERS[tuning.booster].grow(problem, params, rounds, tuning.seed, tuning.threads)
    for (before, count), trees in zip(pairwise([0, *rounds]), grown, strict=True):
        yield Step(count, trees, replace(trees, first_round=before) if before else None)


def fixed_trees(problem: Problem, tuning: Tuning, params: Json) -> Trees:
    """Fit trees with `params`, which include `rounds`, in place of the tuning's own parameters."""
    return cast(Trees, next(grow_trees(problem, replace(tuning, params=params))).predictor)


def fit_in_parallel(fit: Callable[[Item, Threads], Result], items: Sequence[Item]) -> list[Result]:
    """Call `fit(item, threads)` for the items side by side, which uses the cores better than threads within a fit do.

    `threads()` shares the cores among the unfinished fits, so the last ones take over those that fall idle.
    """
    unfinished = set(range(len(items)))

    def run(place: int) -> Result:
        result = fit(items[place], lambda: max(1, CORES // len(unfinished)))
        unfinished.remove(place)
        return result

    return in_parallel(run, range(len(items)))


XGBOOST = Learner(grow=grow_trees, step_unit="rounds", patience=2, cost=4)
"""Trees on all features. `booster="lightgbm"` swaps the library, but not the model's name."""
WITHOUT_EMBEDDINGS = replace(XGBOOST, excluded_groups=(LEARNED, EMBEDDINGS, TEXT), starts_from_text=False)
"""The `target_encoding` model, which shows what embeddings and text add."""
BASELINE = replace(WITHOUT_EMBEDDINGS, excluded_groups=(TARGET_ENCODING, LEARNED, EMBEDDINGS, TEXT))
"""Without target encodings too, to show what those add."""
