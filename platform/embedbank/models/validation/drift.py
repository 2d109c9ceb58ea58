"""Keeping the passage of time out of what a model learns.

The overall level of an outcome moves, and near the end of the labels it only seems to move, because slow outcomes are
not in yet. A model that can tell the time learns both and carries them into the future. So the level for new rows is
taken from the outcomes that arrived last. Those hold quick and slow ones in their true proportion, which the rows that
started last do not. Where labels are censored like this, each period's level is also an offset in training. Elsewhere
it is not, since that would hide whatever part of the level the features explain.
"""

import numpy as np
from numpy.typing import NDArray

from embedbank.learning.labels import Labels
from embedbank.learning.splits import Rows, at_most, entities, start_of_last
from embedbank.models.margins import Matrix, answers, to_margins

Times = NDArray[np.int64]

PERIODS = 12
HALF_LIFE = 0.45
"""As a multiple of the labels' span. Where outcomes are slow, early rows saw a history that was still filling up."""
LATEST_SHARE = 0.3
LATEST_ROWS = 20_000
TRAILING_SHARE = 0.05
FEWEST_TRAILING_ROWS = 300
SETTLED_SHARE = 0.99
CENSORED_WAIT = 0.05
"""Labels are censored if the waits for them differ by more than this share of their span."""
OVERLAPPING_SHARE = 1 / 3
ECHO_CORRELATION = 0.5


def periods(times: Times, count: int = PERIODS) -> Rows:
    """Number rows by equally full stretches of time. Rows of one time share a period."""
    return np.unique(np.sort(times).searchsorted(times) * count // len(times), return_inverse=True)[1]


def group_means(groups: Rows, values: Matrix) -> Matrix:
    sums = np.column_stack([np.bincount(groups, column) for column in values.T])
    return sums / np.maximum(np.bincount(groups), 1)[:, None]


def period_offsets(kind: str, truth: Matrix, times: Times | None) -> Matrix:
    """The margin of each row's period, shrunk towards the overall one as far as chance could explain the difference."""
    overall = truth.mean(axis=0)
    if times is None:
        return np.tile(to_margins(kind, overall), (len(truth), 1))
    period = periods(times)
    means, chance = group_means(period, truth), truth.var(axis=0) / np.bincount(period)[:, None]
    real = np.maximum(((means - overall) ** 2 - chance).mean(axis=0), 0)
    return to_margins(kind, overall + (means - overall) * real / np.maximum(real + chance, 1e-300))[period]


def trailing_means(truth: Matrix, known: Times) -> Matrix:
    """For each label, the mean of the last labels up to it in order of arrival. It depends on no later label."""
    order = np.argsort(known, kind="stable")
    ordered, sums = known[order], np.vstack([np.zeros(truth.shape[1]), np.cumsum(truth[order], axis=0, dtype=float)])
    stop = ordered.searchsorted(known, "right")
    length = max(FEWEST_TRAILING_ROWS, int(TRAILING_SHARE * len(known)))
    first = ordered.searchsorted(ordered[np.maximum(stop - length, 0)])
    return (sums[stop] - sums[first]) / (stop - first)[:, None]


def recency_weights(times: Times) -> Matrix:
    half_life = HALF_LIFE * max(int(np.ptp(times)), 1)
    weights = 0.5 ** ((times.max() - times) / half_life)
    return weights / weights.mean()


def latest_known(known: Times | None, count: int) -> Rows:
    """The positions of the labels that set the level for new rows."""
    if known is None:
        return at_most(np.arange(count), LATEST_ROWS)
    share = max(LATEST_SHARE, FEWEST_TRAILING_ROWS / count)
    return at_most(np.flatnonzero(known >= start_of_last(known, share)), LATEST_ROWS)


def censored(labels: Labels) -> bool:
    """Whether the last rows can hold only the quick outcomes, over a stretch long enough to matter."""
    if labels.times is None or labels.known is None:
        return False
    quick, slow = np.quantile(labels.known - labels.times, [0.05, 0.95])
    return bool(slow - quick > CENSORED_WAIT * np.ptp(labels.times))


def echoes(labels: Labels) -> bool:
    """Whether entities are often labelled again while their last outcome is open, and mostly with the same result."""
    if labels.times is None or labels.known is None or not labels.ids:
        return False
    order, truth = np.lexsort((labels.times, entity := entities(labels))), answers(labels.target)
    before, after = order[:-1], order[1:]
    overlap = (entity[before] == entity[after]) & (labels.known[before] > labels.times[after])
    if overlap.sum() < OVERLAPPING_SHARE * len(labels):
        return False
    correlation = 1 - ((truth[before] - truth[after])[overlap] ** 2).mean() / (2 * truth.var(axis=0).mean() or 1)
    return bool(correlation > ECHO_CORRELATION)


def settled(train: Labels, test: Labels) -> Rows:
    """The scored rows that had time for slow outcomes too, or else the earliest third. Choices are made on these.

    The others are all quick, so they would favour a model that predicts too little difference.
    """
    if test.times is None or test.known is None or not len(test) or not censored(train):
        return np.arange(len(test))
    enough = np.quantile(test.known - test.times, SETTLED_SHARE)
    rows = np.flatnonzero(test.times <= max(test.known.max() - enough, np.quantile(test.times, 1 / 3)))
    return rows if np.ptp(test.y[rows]) else np.arange(len(test))


def ranks(values: Matrix) -> Matrix:
    """Each value's rank in its column, from 0 to 1. Gaps rank last, together."""
    ranked = np.empty(values.shape[::-1], np.float32)
    for result, column in zip(ranked, values.T, strict=True):
        _, places, counts = np.unique(column, return_inverse=True, return_counts=True)
        result[:] = ((np.cumsum(counts) - counts / 2) / len(column))[places]
    return ranked.T


def time_shares(values: Matrix, times: Times) -> Matrix:
    """For each column, the share of its variation that the period alone explains."""
    rows = at_most(np.arange(len(times)), 4000)
    period, ranked = periods(times[rows], 8), ranks(values[rows])
    return group_means(period, ranked)[period].var(axis=0) / np.maximum(ranked.var(axis=0), 1e-9)
