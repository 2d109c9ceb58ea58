"""Training rows as a problem for the learners, and what it takes to read their answers."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from embedbank.learning.labels import Labels
from embedbank.learning.splits import Rows
from embedbank.models.features.level_tracking import Tracker
from embedbank.models.features.matrix import LEVEL, Design
from embedbank.models.learners.protocol import Predictor, Problem
from embedbank.models.margins import Matrix, answers, intercept, shape_losses
from embedbank.models.validation.drift import echoes, latest_known, period_offsets, periods, recency_weights, settled
from embedbank.models.validation.seasons import take_out_seasons


@dataclass(frozen=True)
class Answered:
    """A model's margins for the scored rows, and for the training rows that set the level."""

    scored: Matrix
    latest: Matrix


@dataclass(frozen=True, eq=False)
class Exercise:
    """A problem to learn and rows to score. A regression is learned in units of `scale`; all else here is unscaled."""

    problem: Problem
    scale: float
    latest: Design
    latest_truth: Matrix
    scored: Design
    scored_truth: Matrix
    settled: Rows
    tracker: Tracker | None
    seasons: Predictor | None

    @classmethod
    def pose(
        cls, train: Labels, design: Design, test: Labels, scored: Design, *, levelled: bool, seasonal: Collection[str]
    ) -> "Exercise":
        """If `levelled`, each period's level is taken out, and recent rows count for more.

        What the `seasonal` columns explain is taken out too, and is part of every answer.
        """
        kind, truth, times = train.target.task, answers(train.target), train.times if levelled else None
        centre, scale = (truth.mean(), float(truth.std()) or 1.0) if kind == "regression" else (0, 1.0)
        scaled = (truth - centre) / scale if kind == "regression" else truth
        weights = np.ones(len(train)) if times is None else recency_weights(times)
        offsets, echoing = period_offsets(kind, scaled, times), train.ids[0] if echoes(train) else None
        problem = Problem(kind, design.without([LEVEL]), scaled, offsets, weights, echoing)
        seasons = None
        if names := [name for name in design.names if name in seasonal]:
            seasons, problem = take_out_seasons(problem, names, None if times is None else periods(times))
        latest = latest_known(train.known, len(train))
        tracked = [column.name for column in design.columns if column.group == LEVEL]
        tracker = Tracker(tracked, kind, float(truth[latest].mean())) if tracked else None
        return cls(
            problem,
            scale,
            design.take(latest),
            truth[latest],
            scored,
            answers(test.target),
            settled(train, test),
            tracker,
            seasons,
        )

    @property
    def kind(self) -> str:
        return self.problem.kind

    def answer(self, predictor: Predictor, onto: Answered | None = None) -> Answered:
        """A model's answer, or what `onto` becomes with its margins added."""

        def margins(design: Design) -> Matrix:
            return self.scale * predictor.margins(design) if len(design) else np.empty((0, self.problem.outputs))

        onto = onto or self.no_answer
        return Answered(onto.scored + margins(self.scored), onto.latest + margins(self.latest))

    @cached_property
    def no_answer(self) -> Answered:
        """That of a model with no columns."""
        zeros = Answered(np.zeros(self.scored_truth.shape), np.zeros(self.latest_truth.shape))
        return self.answer(self.seasons, zeros) if self.seasons else zeros

    def choice_losses(self, answered: Answered) -> Matrix:
        return shape_losses(self.kind, self.scored_truth[self.settled], answered.scored[self.settled])

    def level(self, answered: Answered) -> Matrix:
        return intercept(self.kind, self.latest_truth, answered.latest)

    def levelled(self, answered: Answered) -> Matrix:
        """The scored rows' margins as a saved model would give them."""
        return answered.scored + self.level(answered) + (self.tracker.margins(self.scored) if self.tracker else 0)
