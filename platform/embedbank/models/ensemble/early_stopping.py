"""Growing one learner on one fold, step by step, until its test loss stops falling.

A step is a setting of the learner's complexity, such as a number of boosting rounds or a ridge penalty.
"""

import math
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np

from embedbank.aliases import Float64s
from embedbank.models.features.groups import TEXT
from embedbank.models.learners.protocol import Predictor, Problem, Step, Tuning
from embedbank.models.learners.registry import LEARNERS
from embedbank.models.learners.text import TextMargins
from embedbank.models.margins import intercept
from embedbank.models.validation.fold import FoldData, Margins

TOLERANCE = 5e-4
"""Losses within this share of each other count as equal. A rule of thumb."""
STEP_GROWTH = 1.7
"""The next step takes a learner's time up by about this factor, since it has 1.5 to 2 times the rounds or batches."""


@dataclass
class ValidationCurve:
    """One learner's setting, test loss and margins at each step, on one fold, and whether time ended it early."""

    settings: list[float] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)
    margins: list[Margins] = field(default_factory=list)
    out_of_time: bool = False


def validation_curve(
    name: str, fold: FoldData, tuning: Tuning, least_step: int = 0, seconds: float = math.inf
) -> ValidationCurve:
    """Grow the learner at least to `least_step`, and then while its test loss falls and the `seconds` last."""
    started = time.monotonic()
    patience = 1 if tuning.fast or fold.problem.costly else LEARNERS[name].patience
    curve = ValidationCurve()
    start = fold.start_of(LEARNERS[name])
    steps_without_gain = 0
    for step in _steps(name, fold.problem, tuning):
        margins = fold.predict(step.added, curve.margins[-1]) if step.added else fold.predict(step.predictor, start)
        loss = float(fold.validation_losses(margins).mean())
        gained = loss < min(curve.losses, default=np.inf) * (1 - TOLERANCE)
        steps_without_gain = 0 if gained else steps_without_gain + 1
        curve.settings.append(step.setting)
        curve.losses.append(loss)
        curve.margins.append(Margins(margins.test.astype(np.float32), margins.recent.astype(np.float32)))
        out_of_time = STEP_GROWTH * (time.monotonic() - started) > seconds
        if len(curve.losses) > least_step and (steps_without_gain >= patience or out_of_time):
            curve.out_of_time = steps_without_gain < patience
            break
    return curve


def mean_losses(curves: Sequence[ValidationCurve], weights: Sequence[float]) -> Float64s:
    """The weighted mean of the folds' losses at each step. A curve that stopped early keeps its last loss."""
    steps = max(len(curve.losses) for curve in curves)
    padded = [np.pad(curve.losses, (0, steps - len(curve.losses)), "edge") for curve in curves]
    return np.average(padded, axis=0, weights=weights)


def best_step(losses: Float64s) -> int:
    """The last of the steps that are as good as the best, since the refit has more rows than any fold had."""
    return int(np.flatnonzero(losses <= losses.min() * (1 + TOLERANCE))[-1])


def fit_to_step(name: str, problem: Problem, tuning: Tuning, step: int) -> Predictor:
    """Grow the learner to this step, or to its last if it has fewer."""
    return deque(islice(_steps(name, problem, tuning), step + 1), maxlen=1)[0].predictor


def _steps(name: str, problem: Problem, tuning: Tuning) -> Iterator[Step]:
    learner = LEARNERS[name]
    design = problem.design.without(learner.excluded_groups)
    if learner.starts_from_text and design.has(TEXT):
        offsets = problem.offsets + TextMargins.of(problem).margins(design)
        problem = replace(problem, offsets=offsets + intercept(problem.task, problem.y, offsets))
        if problem.many_classes:  # A column for each class would be slow to learn from, and mostly noise.
            design = design.without([TEXT])
    if not design.columns:  # A learner needs a column. With a constant one, it fits only an intercept.
        first_column = problem.design.select(problem.design.names[:1])
        design = replace(first_column, values=np.zeros((len(problem), 1), np.float32))
        tuning = replace(tuning, params=tuning.params | {"rounds": 1})
    return learner.grow(replace(problem, design=design), tuning)
