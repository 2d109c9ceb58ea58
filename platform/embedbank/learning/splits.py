"""Which labels a model is fitted on, and which it is scored on."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from embedbank.learning.labels import Labels
from embedbank.learning.preprocessing import Vocabulary

Split = Literal["time", "group", "stratified"]
SPLITS = ("time", "group", "stratified")
Rows = NDArray[np.int64]

FEWEST_TRAINING_ROWS = 20


@dataclass(frozen=True, eq=False)
class Fold:
    """Positions of labels. In a fold cut by time, every training label was known before `start`."""

    train: Rows
    test: Rows
    start: int | None = None

    def usable(self, labels: Labels) -> bool:
        """Whether there is something to learn, and something to tell apart."""
        varied = all(len(rows) and np.ptp(labels.y[rows]) > 0 for rows in (self.train, self.test))
        return varied and len(self.train) >= FEWEST_TRAINING_ROWS


def time_fold(labels: Labels, rows: Rows, start: int) -> Fold:
    """Score the rows from `start` on. Earlier rows whose outcome was still open at `start` are purged."""
    assert labels.times is not None and labels.known is not None
    return Fold(rows[labels.known[rows] < start], rows[labels.times[rows] >= start], start)


def start_of_last(times: NDArray[np.int64], share: float) -> int:
    """The time from which the rows come nearest to being this share of all. Rows of one time stay together.

    >>> start_of_last(np.array([1, 1, 2, 2, 3, 3]), 0.2)
    3
    """
    distinct, counts = np.unique(times, return_counts=True)
    later = 1 - (np.cumsum(counts) - counts) / len(times)
    return int(distinct[np.argmin(np.abs(later - share))])


def stratified_folds(labels: Labels, rows: Rows, count: int, seed: int) -> list[Fold]:
    """Shuffled folds that each have the same mix of classes, or the same spread of values."""
    shuffled = np.random.default_rng(seed).permutation(rows)
    dealt = shuffled[np.argsort(labels.y[shuffled], kind="stable")]
    return _folds(dealt, np.arange(len(dealt)) % count, count)


def group_folds(groups: Rows, rows: Rows, count: int, seed: int) -> list[Fold]:
    """Folds that never part the rows of one group. `groups` has a number for each label."""
    _, members, sizes = np.unique(groups[rows], return_inverse=True, return_counts=True)
    shuffled = np.random.default_rng(seed).permutation(len(sizes))
    places = np.empty(len(sizes), np.int64)
    places[shuffled[np.argsort(-sizes[shuffled], kind="stable")]] = np.arange(len(sizes)) % count
    return _folds(rows, places[members], count)


def _folds(rows: Rows, places: Rows, count: int) -> list[Fold]:
    return [Fold(np.sort(rows[places != place]), np.sort(rows[places == place])) for place in range(count)]


def entities(labels: Labels) -> Rows:
    """A number for each row's entity: its value of the first ID column. A row without one is an entity of its own."""
    own = np.arange(len(labels))
    columns = [labels.rows[name] for name in labels.ids if not pa.types.is_nested(labels.rows[name].type)]
    if not columns:
        return own
    codes = Vocabulary.fit(columns[0]).encode(columns[0])
    return np.where(codes > 0, codes + len(labels), own)


def at_most(rows: Rows, limit: int, seed: int = 0) -> Rows:
    """These rows, or a random `limit` of them, in order."""
    return rows if len(rows) <= limit else np.sort(np.random.default_rng(seed).choice(rows, limit, replace=False))
