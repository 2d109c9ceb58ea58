"""Each fold's matrices. Whatever depends on labels is made here, from that fold's training labels alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from embedbank.errors import InputError
from embedbank.joins.features import Pool, Vectors
from embedbank.learning.labels import Labels
from embedbank.learning.splits import Fold, Rows, at_most
from embedbank.models.features.embeddings import Trained, cutoffs, learn_vectors
from embedbank.models.features.encodings import LabelStatistics
from embedbank.models.features.level_tracking import level_features
from embedbank.models.features.matrix import EMBEDDINGS, Design
from embedbank.models.features.pipeline import Feature, Recipe, id_columns
from embedbank.models.features.planning import COLUMNS, Planner
from embedbank.models.features.selection import Selection
from embedbank.models.validation.drift import censored
from embedbank.models.validation.fold import Exercise
from embedbank.models.validation.splits import Layout

TRIED_ROWS = 120_000
"""Models are compared on this many training rows or half of all labels, and validated on half as many."""


@dataclass(frozen=True, eq=False)
class Stage:
    """A fold made ready, with all that it takes to make the same columns for new rows."""

    fold: Fold
    exercise: Exercise
    features: list[Feature]
    statistics: LabelStatistics
    learned: Trained


def _is_lookup(feature: Feature) -> bool:
    joins = feature.formula.joins.values()
    return bool(joins) and all(isinstance(join, Vectors | Pool) for join in joins)


class Stager:
    """Columns that no label went into are joined once, for all folds."""

    def __init__(self, planner: Planner, layout: Layout, selection: Selection) -> None:
        self.labels, self.options, self.resolver = planner.labels, planner.options, planner.resolver
        self.proposal, self.layout, self.selection = planner.proposal, layout, selection
        wanted = {name for names in selection.kept.values() for name in names}
        features = [
            one for one in self.proposal.features if one.column.name in wanted or one.column.group == EMBEDDINGS
        ]
        self.lookups = [feature for feature in features if _is_lookup(feature)]
        self.joined = [feature for feature in features if not _is_lookup(feature)]
        self.tracked = self._tracked()
        self.times = self.labels.asked_times
        self.design = Recipe.of([*self.joined, *self.tracked]).run(self.labels.rows, self.times)
        self._chain: Trained | None = None

    def __iter__(self) -> Iterator[Stage]:
        return map(self._stage, self.layout.folds)

    def _tracked(self) -> list[Feature]:
        """Censored labels may not learn from whole tables, but can take their level from one."""
        chosen_on = self.labels.take(self.layout.open_rows)
        if self.labels.times is None or not censored(chosen_on):
            return []
        return level_features(self.proposal.histories, chosen_on, int(np.ptp(self.labels.times)))

    def _frozen(self, fold: Fold) -> bool:
        return self.options.embedding_mode == "frozen" and fold.start is not None

    def _stage(self, fold: Fold) -> Stage:
        train, test, kept = self.labels.take(fold.train), self.labels.take(fold.test), set(self.selection.kept[fold])
        joined = [one for one in self.joined if one.column.name in kept or one.column.group == EMBEDDINGS]
        joined += self.tracked
        learned, statistics = self._learned(fold), LabelStatistics.fit(train, self.proposal.coded)
        lookups = Recipe.of([*self.lookups, *learned.features])
        common = self.design.select([feature.column.name for feature in joined])

        fitted_at = np.full(len(train), fold.start) if self._frozen(fold) else self.times[fold.train]
        own = statistics.encode_own(train, id_columns(train.rows, self.proposal.coded), self.options.seed)
        design = Design.beside([common.take(fold.train), own, lookups.run(train.rows, fitted_at)])
        encoded = statistics.encode(id_columns(test.rows, self.proposal.coded), self.times[fold.test])
        scored = Design.beside([common.take(fold.test), encoded, lookups.run(test.rows, self.times[fold.test])])
        if not design.columns:
            reasons = " ".join([*self.proposal.notes, *self.selection.notes])
            raise InputError(
                f"There is nothing to learn from. Give tables, embeddings or more columns. {reasons}".strip()
            )
        exercise = Exercise.pose(
            train, design, test, scored, levelled=self.selection.levelled, seasonal=self.selection.seasonal
        )
        if len(test):
            limit = (
                max(TRIED_ROWS, len(self.labels) // 2)
                // (1 + self.options.fast)
                // (1 + (fold is not self.layout.holdout))
            )
            tried = at_most(np.arange(len(train)), limit, self.options.seed)
            exercise = replace(exercise, problem=exercise.problem.take(tried))
        return Stage(fold, exercise, [*joined, *self.lookups, *learned.features], statistics, learned)

    def _learned(self, fold: Fold) -> Trained:
        """Folds cut by time share one chain: a version knows only earlier labels, and one starts each fold."""
        if fold.start is None:
            train = self.labels.take(fold.train)
            return self._learn(fold.train, None if train.static else cutoffs(train, train, [], self.options) or [0])
        if self._frozen(fold):
            return self._learn(fold.train, [fold.start])
        if self._chain is None:
            starts = [one.start for one in self.layout.folds if one.start is not None]
            rows = self.layout.folds[-1].train
            cuts = cutoffs(self.labels.take(rows), self.labels.take(self.layout.open_rows), starts, self.options)
            self._chain = self._learn(rows, cuts)
        return self._chain

    def _learn(self, rows: Rows, cuts: Sequence[int] | None) -> Trained:
        context = self.design.select([column.name for column in self.design.columns if column.group == COLUMNS])
        labels: Labels = self.labels.take(rows)
        return learn_vectors(self.resolver, labels, context.take(rows), self.proposal.embedded, cuts, self.options)
