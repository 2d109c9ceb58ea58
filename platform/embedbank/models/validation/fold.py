"""One fold's matrices and targets, and how a model's margins on them are read.

A margin is a prediction before the link function: log-odds, class logits or the plain value. Learners predict margins
without an intercept. The intercept is fitted afterwards on the most recent labels, because the target's level (its
mean, or base rate) drifts.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from embedbank.aliases import Int64s
from embedbank.learning.labels import Labels
from embedbank.learning.splits import at_most
from embedbank.models.features.groups import LEVEL, TEXT
from embedbank.models.features.level_tracking import LevelTracker
from embedbank.models.features.matrix import DesignMatrix
from embedbank.models.learners.linear import Linear, fit_linear
from embedbank.models.learners.protocol import Learner, Predictor, Problem
from embedbank.models.learners.text import TextMargins
from embedbank.models.margins import Matrix, intercept, recentred_losses, target_matrix
from embedbank.models.validation import drift

SEASON_ROWS = 20_000
SEASON_PENALTY = 25.0
"""The sample size and the ridge penalty of the linear start. On the wide suite, a penalty of 1 did no better."""


@dataclass(frozen=True)
class Margins:
    """A model's margins, (rows, outputs), for a fold's test rows and for its most recent training rows."""

    test: Matrix
    recent: Matrix


@dataclass(frozen=True, eq=False)
class FoldData:
    """A fold that is ready for the learners.

    Attributes:
        problem: The training rows. A regression target is standardised there, and nowhere else.
        scale: The standard deviation of a regression target, or 1.
        recent, recent_y: The training rows whose labels arrived last. The intercept is fitted on them.
        test, test_y: The rows to score.
        uncensored: Positions of the test rows that had time for slow outcomes too. Models are compared on these.
        tracker: Moves the level of censored labels with a column of an event table.
        seasons: The linear model of seasonal columns and averages, which every learner starts from.
    """

    problem: Problem
    scale: float
    recent: DesignMatrix
    recent_y: Matrix
    test: DesignMatrix
    test_y: Matrix
    uncensored: Int64s
    tracker: LevelTracker | None
    seasons: Predictor | None

    @classmethod
    def prepare(
        cls,
        train: Labels,
        design: DesignMatrix,
        test: Labels,
        scored: DesignMatrix,
        *,
        levelled: bool,
        linear: Collection[str],
    ) -> "FoldData":
        """Make a fold from the training labels with their `design`, and the test labels with theirs, `scored`.

        What a linear model of the `linear` columns explains becomes an offset, and is added to every prediction.
        """
        task = train.target.task
        y = target_matrix(train.target)
        problem, scale = training_problem(train, design.without([LEVEL]), levelled=levelled)
        seasons, problem = _fit_seasons(problem, linear, train.times if levelled else None)
        recent = drift.latest_known(train)
        tracked = [column.name for column in design.columns if column.group == LEVEL]
        tracker = LevelTracker(tracked, task, float(y[recent].mean())) if tracked else None
        uncensored = drift.uncensored_rows(train, test)
        test_y = target_matrix(test.target)
        return cls(problem, scale, design.take(recent), y[recent], scored, test_y, uncensored, tracker, seasons)

    @property
    def weight(self) -> float:
        """How much this fold counts among others: more for more training rows, and for more test rows."""
        return float(len(self.problem) * len(self.uncensored) ** 0.5)

    def predict(self, predictor: Predictor, start: Margins | None = None) -> Margins:
        """A fitted model's margins, added to `start`, which is by default `intercept_only`."""

        def margins(design: DesignMatrix) -> Matrix:
            return self.scale * predictor.margins(design) if len(design) else np.empty((0, self.problem.outputs))

        start = start or self.intercept_only
        return Margins(start.test + margins(self.test), start.recent + margins(self.recent))

    @cached_property
    def intercept_only(self) -> Margins:
        """The margins of a model that has only an intercept, and the seasons."""
        zeros = Margins(np.zeros(self.test_y.shape), np.zeros(self.recent_y.shape))
        return self.predict(self.seasons, zeros) if self.seasons else zeros

    def start_of(self, learner: Learner) -> Margins:
        """The margins that a learner's own are added to."""
        if learner.starts_from_text and self.problem.design.has(TEXT):
            return self.predict(TextMargins.of(self.problem))
        return self.intercept_only

    def validation_losses(self, margins: Margins) -> Matrix:
        """Each uncensored test row's loss under the best intercept, so that a drifting level decides no choice."""
        return recentred_losses(self.problem.task, self.test_y[self.uncensored], margins.test[self.uncensored])

    def intercept(self, margins: Margins) -> Matrix:
        """The intercept that makes the predictions for the recent rows right on average."""
        return intercept(self.problem.task, self.recent_y, margins.recent)

    def with_intercept(self, margins: Margins) -> Matrix:
        """The test rows' margins as a saved model would give them."""
        return margins.test + self.intercept(margins) + (self.tracker.margins(self.test) if self.tracker else 0)


def training_problem(train: Labels, design: DesignMatrix, *, levelled: bool) -> tuple[Problem, float]:
    """The labels as learners take them, and the scale of a regression target.

    If `levelled`, each period's mean target becomes an offset, and recent rows weigh more.
    """
    task = train.target.task
    y = target_matrix(train.target)
    scale = (float(y.std()) or 1.0) if task == "regression" else 1.0
    scaled = (y - y.mean()) / scale if task == "regression" else y
    times = train.times if levelled else None
    weights = np.ones(len(train)) if times is None else drift.recency_weights(times)
    offsets = drift.period_offsets(task, scaled, times)
    overlapping_id = train.entity if drift.labels_overlap(train) else None
    return Problem(task, design, scaled, offsets, weights, overlapping_id), scale


def _fit_seasons(problem: Problem, columns: Collection[str], times: Int64s | None) -> tuple[Linear | None, Problem]:
    """Fit a linear model of these `columns`, if any. Return it, and the problem with its margins as offsets.

    Seasonal columns are the user's own that move with time, such as a temperature. Period offsets would take their
    effect for drift, and trees would credit it to whichever column tells the time best, so it would be lost when the
    season turns. With `times`, each period gets an effect of its own, so that only changes within a period count.

    Where an entity's next value is close to its recent averages, those are among the columns. Trees would need a leaf
    for every level of them, and could not follow a trend past the levels that they trained on.
    """
    names = [name for name in problem.design.names if name in columns]
    if not names:
        return None, problem
    periods = {} if times is None else {"period": pa.array(drift.periods(times))}
    design = replace(problem.design.select(names), ids=periods)
    rows = at_most(np.arange(len(problem)), SEASON_ROWS)
    offsets = np.broadcast_to(problem.offsets.mean(axis=0), problem.offsets.shape)
    linear = fit_linear(replace(problem, design=design, offsets=offsets).take(rows), SEASON_PENALTY)
    return replace(linear, indexes={}, effects={}), replace(problem, offsets=offsets + linear.margins(design))
