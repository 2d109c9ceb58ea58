"""Building each fold's matrices.

Features that no label went into are joined once, for all folds. Target encodings, text scores and trained
embeddings depend on labels, so each fold fits them on its own training labels.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from embedbank.aliases import Int64s
from embedbank.errors import InputError
from embedbank.learning.labels import Labels
from embedbank.learning.splits import Fold, at_most
from embedbank.models.features.embeddings import TrainedEmbeddings, cutoffs, learn_vectors
from embedbank.models.features.encodings import LabelStatistics
from embedbank.models.features.formulas import Formula
from embedbank.models.features.groups import COLUMNS, EMBEDDINGS
from embedbank.models.features.level_tracking import level_features
from embedbank.models.features.matrix import DesignMatrix
from embedbank.models.features.pipeline import FeaturePipeline, ModelFeature, id_columns
from embedbank.models.features.planning import FeaturePlanner
from embedbank.models.features.selection import FeatureSelection
from embedbank.models.text.corpus import Corpus
from embedbank.models.text.scores import TextScores
from embedbank.models.validation.drift import censored
from embedbank.models.validation.fold import FoldData
from embedbank.models.validation.splits import Splits

SAMPLED_ROWS = 120_000
"""The hold-out's models train on at most this many rows or half of all labels, and validation's on half of that."""


@dataclass(frozen=True, eq=False)
class PreparedFolds:
    """Every fold's `data`. The fields after it are the last fold's, which a model saves."""

    splits: Splits
    selection: FeatureSelection
    data: dict[Fold, FoldData]
    features: list[ModelFeature]
    statistics: LabelStatistics
    embeddings: TrainedEmbeddings
    texts: dict[str, Formula]
    text_scores: TextScores

    @property
    def last(self) -> FoldData:
        """The fold with the most training rows: all labels, if these folds lead to a refit."""
        return self.data[self.splits.folds[-1]]


def prepare_folds(
    planner: FeaturePlanner, splits: Splits, selection: FeatureSelection, corpus: Corpus
) -> PreparedFolds:
    """Build the matrices of every fold from the selected features. Raises `InputError` if there is no feature."""
    builder = _FoldBuilder(planner, splits, selection)
    data = {}
    for fold in splits.folds:
        train = planner.labels.take(fold.train)
        embeddings = builder.train_embeddings(fold, train)
        statistics = LabelStatistics.fit(train, planner.proposal.target_encoded_ids)
        text_scores, *text_columns = corpus.fit(fold, train, levelled=selection.levelled)
        data[fold] = builder.build(fold, train, statistics, embeddings, text_columns)
    features = [*builder.joined_features(fold), *builder.lookups, *embeddings.features]
    return PreparedFolds(splits, selection, data, features, statistics, embeddings, corpus.sources, text_scores)


class _FoldBuilder:
    """Holds the columns that all folds share."""

    def __init__(self, planner: FeaturePlanner, splits: Splits, selection: FeatureSelection) -> None:
        self.planner = planner
        self.labels = planner.labels
        self.options = planner.options
        self.splits = splits
        self.selection = selection
        selected = _kept(planner.proposal.features, {name for names in selection.kept.values() for name in names})
        # Vector lookups are repeated for each fold, since embedding_mode="frozen" reads them at the fold's start.
        self.lookups = [feature for feature in selected if _is_lookup(feature)]
        self.joined = [feature for feature in selected if not _is_lookup(feature)]
        self.level_features = self._level_features()
        pipeline = FeaturePipeline.of([*self.joined, *self.level_features])
        self.shared = pipeline.run(self.labels.rows, self.labels.asked_times)

    def joined_features(self, fold: Fold) -> list[ModelFeature]:
        """The shared columns that feature selection kept for this fold."""
        return [*_kept(self.joined, set(self.selection.kept[fold])), *self.level_features]

    def build(
        self,
        fold: Fold,
        train: Labels,
        statistics: LabelStatistics,
        embeddings: TrainedEmbeddings,
        text_columns: list[DesignMatrix],
    ) -> FoldData:
        """Put shared columns, target encodings, vectors and text scores side by side, for training and test rows."""
        train_text, test_text = text_columns
        proposal = self.planner.proposal
        test = self.labels.take(fold.test)
        times = self.labels.asked_times
        shared = self.shared.select([feature.column.name for feature in self.joined_features(fold)])
        lookups = FeaturePipeline.of([*self.lookups, *embeddings.features])

        train_times = np.full(len(train), fold.start) if self._is_frozen(fold) else times[fold.train]
        encoded = statistics.encode_own(train, id_columns(train.rows, proposal.target_encoded_ids), self.options.seed)
        design = DesignMatrix.beside(
            [shared.take(fold.train), encoded, lookups.run(train.rows, train_times), train_text]
        )
        if not design.columns:
            problem = "There is nothing to learn from. Give tables, embeddings or more columns."
            raise InputError(" ".join([problem, *proposal.notes, *self.selection.notes]))
        encoded = statistics.encode(id_columns(test.rows, proposal.target_encoded_ids), times[fold.test])
        scored = DesignMatrix.beside(
            [shared.take(fold.test), encoded, lookups.run(test.rows, times[fold.test]), test_text]
        )

        data = FoldData.prepare(
            train, design, test, scored, levelled=self.selection.levelled, linear=self.selection.linear
        )
        if fold is self.splits.final:
            return data
        limit = max(SAMPLED_ROWS, len(self.labels) // 2) // (2 if self.options.fast else 1)
        sample = at_most(np.arange(len(train)), limit if fold is self.splits.holdout else limit // 2, self.options.seed)
        return replace(data, problem=data.problem.take(sample))

    def train_embeddings(self, fold: Fold, train: Labels) -> TrainedEmbeddings:
        """The ID embeddings of one fold, which know none of its test labels."""
        if fold.start is None:
            return self._train(fold.train, None if train.static else cutoffs(train, train, [], self.options) or [0])
        return self._train(fold.train, [fold.start]) if self._is_frozen(fold) else self._chain

    @cached_property
    def _chain(self) -> TrainedEmbeddings:
        """The one chain of versions that all folds cut by time share. A version knows only earlier labels."""
        starts = [fold.start for fold in self.splits.folds if fold.start is not None]
        rows = self.splits.folds[-1].train
        development = self.labels.take(self.splits.development_rows)
        return self._train(rows, cutoffs(self.labels.take(rows), development, starts, self.options))

    def _train(self, rows: Int64s, cuts: list[int] | None) -> TrainedEmbeddings:
        names = [column.name for column in self.shared.columns if column.group == COLUMNS]
        context = self.shared.select(names).take(rows)
        return learn_vectors(self.planner, self.labels.take(rows), context, cuts)

    def _level_features(self) -> list[ModelFeature]:
        """For censored labels, the means over a whole event table that the target's level may follow."""
        development = self.labels.take(self.splits.development_rows)
        if self.labels.times is None or not censored(development):
            return []
        return level_features(self.planner.proposal.histories, development, int(np.ptp(self.labels.times)))

    def _is_frozen(self, fold: Fold) -> bool:
        return self.options.embedding_mode == "frozen" and fold.start is not None


def _kept(features: list[ModelFeature], names: set[str]) -> list[ModelFeature]:
    """The features with these names, and the embeddings, which feature selection never drops."""
    return [feature for feature in features if feature.column.name in names or feature.column.group == EMBEDDINGS]


def _is_lookup(feature: ModelFeature) -> bool:
    joins = feature.formula.joins.values()
    return bool(joins) and all(join.is_lookup for join in joins)
