"""Cutting labels into folds: the rows that a model is fitted on, and the rows that it is scored on."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from embedbank.aliases import Int64s
from embedbank.learning.labels import Labels
from embedbank.learning.leakage.repeated_rows import repeats
from embedbank.learning.vocabulary import UNKNOWN, Vocabulary

Split = Literal["time", "group", "stratified"]

FEWEST_TRAINING_ROWS = 20


@dataclass(frozen=True, eq=False)
class Fold:
    """The positions of the labels to train and to test on. If cut by time, `train` was all known before `start`."""

    train: Int64s
    test: Int64s
    start: int | None = None

    def usable(self, labels: Labels) -> bool:
        """Whether there are enough rows to train on, and more than one outcome on each side."""
        varied = all(len(rows) and np.ptp(labels.y[rows]) > 0 for rows in (self.train, self.test))
        return varied and len(self.train) >= FEWEST_TRAINING_ROWS


def time_fold(labels: Labels, rows: Int64s, start: int) -> Fold:
    """Score the rows from `start` on. Earlier rows whose outcome was still open at `start` are purged."""
    assert labels.times is not None and labels.known is not None
    return Fold(rows[labels.known[rows] < start], rows[labels.times[rows] >= start], start)


def start_of_last(times: Int64s, share: float) -> int:
    """The time from which the rows come nearest to being this share of all. Rows of one time stay together.

    >>> start_of_last(np.array([1, 1, 2, 2, 3, 3]), 0.2)
    3
    """
    distinct, counts = np.unique(times, return_counts=True)
    later = 1 - (np.cumsum(counts) - counts) / len(times)
    return int(distinct[np.argmin(np.abs(later - share))])


def stratified_folds(labels: Labels, rows: Int64s, count: int, seed: int) -> list[Fold]:
    """Shuffled folds that each have the same mix of classes, or the same spread of values. Copies stay together.

    scikit-learn's stratified splitters take only classes, and `StratifiedGroupKFold` needs 3 s for 20,000 rows.
    """
    groups, order = _groups_by_outcome(labels, rows, seed)
    places = np.argsort(order)[groups] % count
    return [Fold(np.sort(rows[places != place]), np.sort(rows[places == place])) for place in range(count)]


def stratified_holdout(labels: Labels, rows: Int64s, share: float, seed: int) -> Fold:
    """Score this share of the rows, and of each class. Copies stay together."""
    return _holdout(rows, *_groups_by_outcome(labels, rows, seed), share)


def group_folds(groups: Int64s, rows: Int64s, count: int, seed: int) -> list[Fold]:
    """Folds that never part the rows of one group. `groups` has a number for each label."""
    from sklearn.model_selection import GroupKFold

    members, order = _groups_by_size(groups[rows], seed)
    if len(order) < count:
        return [Fold(rows, rows[:0])] * count  # Not usable, which the caller reports.
    shuffled = np.argsort(order)[members]  # GroupKFold's own shuffle gives up balancing the folds' sizes.
    return [Fold(rows[train], rows[test]) for train, test in GroupKFold(count).split(rows, groups=shuffled)]


def group_holdout(groups: Int64s, rows: Int64s, share: float, seed: int) -> Fold:
    """Score whole groups that make up this share of the rows. scikit-learn's splitters take a share of the groups."""
    return _holdout(rows, *_groups_by_size(groups[rows], seed), share)


def _groups_by_outcome(labels: Labels, rows: Int64s, seed: int) -> tuple[Int64s, Int64s]:
    """Each row's group of copies, and the groups in order of outcome, with ties shuffled."""
    _, firsts, groups = np.unique(repeats(labels.take(rows)), return_index=True, return_inverse=True)
    shuffled = np.random.default_rng(seed).permutation(len(firsts))
    return groups, shuffled[np.argsort(labels.y[rows[firsts[shuffled]]], kind="stable")]


def _groups_by_size(groups: Int64s, seed: int) -> tuple[Int64s, Int64s]:
    """Each row's group, numbered from 0, and the groups from the largest down, with ties shuffled."""
    _, members, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    shuffled = np.random.default_rng(seed).permutation(len(sizes))
    return members, shuffled[np.argsort(-sizes[shuffled], kind="stable")]


def _holdout(rows: Int64s, groups: Int64s, order: Int64s, share: float) -> Fold:
    """Walk the groups in order, and hold one out whenever that brings the rows held out so far nearer to the share."""
    held = np.zeros(len(order), bool)
    owed = 0.0
    for group, size in zip(order.tolist(), np.bincount(groups)[order].tolist(), strict=True):
        owed += share * size
        if owed >= size / 2:
            held[group] = True
            owed -= size
    return Fold(np.sort(rows[~held[groups]]), np.sort(rows[held[groups]]))


def entities(labels: Labels) -> Int64s:
    """A number for each row's entity. A row without one is an entity of its own."""
    own = np.arange(len(labels))
    if labels.entity is None:
        return own
    codes = Vocabulary.coding(labels.rows[labels.entity])[1].astype(np.int64)
    return np.where(codes != UNKNOWN, codes + len(labels), own)


def at_most(rows: Int64s, limit: int, seed: int = 0) -> Int64s:
    """These rows, or a random `limit` of them, in order."""
    return rows if len(rows) <= limit else np.sort(np.random.default_rng(seed).choice(rows, limit, replace=False))
