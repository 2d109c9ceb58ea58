"""Drift and censoring: keeping the passage of time out of what a model learns.

The target's mean, its level, drifts. Near the end of the labels the level also seems to move because slow outcomes
have not arrived yet: those labels are censored. A model that can tell the time learns both, and extrapolates them.

So the level for new rows comes from the labels that arrived last. These hold quick and slow outcomes in their true
proportion, which the rows that started last do not. For censored labels, each period's level is also an offset in
training. Other labels get no such offset, since it would hide the part of the level that the features explain.
"""

import numpy as np

from embedbank.aliases import Int64s
from embedbank.learning.labels import Labels
from embedbank.learning.metrics import mid_ranks
from embedbank.learning.splits import at_most, entities, start_of_last
from embedbank.models.margins import Matrix, target_matrix, to_margins

PERIODS = 12
"""A rule of thumb. Period offsets lower the log loss of the incident log's SLA cases by 6% to 10%."""
HALF_LIFE = 0.45
"""Of a censored label's weight, as a share of the labels' span. Early rows saw a history that was still filling up.

Only the incident log supports the value. On the wide suite's uncensored tasks such weights gain nothing.
"""
LATEST_SHARE = 0.3
"""The level for new rows comes from this last share of the labels, unless a backtest prefers `TRAILING_SHARE`."""
LATEST_ROWS = 20_000
"""Those labels are sampled down to this many, which bounds the time of a fit."""
TRAILING_SHARE = 0.05
FEWEST_TRAILING_ROWS = 300
"""A running level is the mean of this share of the labels, or of this many if that is more. Rules of thumb."""
ARRIVED_SHARE = 0.99
"""A row is uncensored once the time has passed in which this share of outcomes arrive. A rule of thumb."""
CENSORED_WAIT = 0.05
"""Labels are censored if the waits for their outcomes differ by more than this share of the labels' span.

A rule of thumb. Labels with a fixed horizon have equal waits, and are never censored.
"""
OVERLAPPING_SHARE = 1 / 3
OVERLAP_CORRELATION = 0.5
"""Labels overlap if this share of them start before the entity's last outcome is known, and correlate this well.

Rules of thumb. The rule saves up to 6% of the loss on the shop's churn cases, and costs 2% on the hotel prices.
"""


def periods(times: Int64s, count: int = PERIODS) -> Int64s:
    """Number each row's period, where periods hold about equally many rows. Rows of one time share a period."""
    return np.unique(np.sort(times).searchsorted(times) * count // len(times), return_inverse=True)[1]


def group_means(groups: Int64s, values: Matrix) -> Matrix:
    """The mean of each column in each group, (groups, columns)."""
    sums = np.column_stack([np.bincount(groups, column) for column in values.T])
    return sums / np.maximum(np.bincount(groups), 1)[:, None]


def period_offsets(task: str, y: Matrix, times: Int64s | None) -> Matrix:
    """The margin of each row's period, shrunk to the overall margin as far as chance could explain the difference."""
    overall = y.mean(axis=0)
    if times is None:
        return np.tile(to_margins(task, overall), (len(y), 1))
    period = periods(times)
    deviations = group_means(period, y) - overall
    noise = y.var(axis=0) / np.bincount(period)[:, None]
    signal = np.maximum((deviations**2 - noise).mean(axis=0), 0)
    return to_margins(task, overall + deviations * signal / np.maximum(signal + noise, 1e-300))[period]


def trailing_means(y: Matrix, known: Int64s) -> Matrix:
    """For each label, the mean of the labels that arrived just before it or with it. No later label is used."""
    order = np.argsort(known, kind="stable")
    arrivals = known[order]
    sums = np.vstack([np.zeros(y.shape[1]), np.cumsum(y[order], axis=0, dtype=float)])
    stop = arrivals.searchsorted(known, "right")
    length = max(FEWEST_TRAILING_ROWS, int(TRAILING_SHARE * len(known)))
    first = arrivals.searchsorted(arrivals[np.maximum(stop - length, 0)])
    return (sums[stop] - sums[first]) / (stop - first)[:, None]


def recency_weights(times: Int64s) -> Matrix:
    """Sample weights that halve with age, and average 1."""
    half_life = HALF_LIFE * max(int(np.ptp(times)), 1)
    weights = 0.5 ** ((times.max() - times) / half_life)
    return weights / weights.mean()


def latest_known(labels: Labels) -> Int64s:
    """The positions of the labels that set the level for new rows: fewer, where the level wanders."""
    if labels.known is None:
        return at_most(np.arange(len(labels)), LATEST_ROWS)
    shares = [LATEST_SHARE] if censored(labels) else [LATEST_SHARE, TRAILING_SHARE]
    counts = [max(int(share * len(labels)), FEWEST_TRAILING_ROWS) for share in shares]
    y = target_matrix(labels.target)[np.argsort(labels.known, kind="stable")]
    count = min(counts, key=lambda count: _level_error(y, count))
    return at_most(np.flatnonzero(labels.known >= start_of_last(labels.known, count / len(labels))), LATEST_ROWS)


def _level_error(y: Matrix, count: int) -> float:
    """How badly the mean of the last `count` labels foretold that of the next fifth, at 20 points of their order."""
    ahead = len(y) // 5 + 1
    cuts = np.linspace(ahead, len(y) - ahead, 20).astype(int)
    misses = [y[max(cut - count, 0) : cut].mean(axis=0) - y[cut : cut + ahead].mean(axis=0) for cut in cuts]
    return float(np.square(misses).mean())


def censored(labels: Labels) -> bool:
    """Whether the last rows can hold only the quick outcomes, over a stretch long enough to matter."""
    if labels.times is None or labels.known is None:
        return False
    quick, slow = np.quantile(labels.known - labels.times, [0.05, 0.95])
    return bool(slow - quick > CENSORED_WAIT * np.ptp(labels.times))


def labels_overlap(labels: Labels) -> bool:
    """Whether entities are often labelled again while their last outcome is open, and mostly with the same result."""
    if labels.times is None or labels.known is None or labels.entity is None:
        return False
    entity = entities(labels)
    order = np.lexsort((labels.times, entity))
    before = order[:-1]
    after = order[1:]
    overlap = (entity[before] == entity[after]) & (labels.known[before] > labels.times[after])
    if overlap.sum() < OVERLAPPING_SHARE * len(labels):
        return False
    y = target_matrix(labels.target)
    correlation = 1 - ((y[before] - y[after])[overlap] ** 2).mean() / (2 * y.var(axis=0).mean() or 1)
    return bool(correlation > OVERLAP_CORRELATION)


def uncensored_rows(train: Labels, test: Labels) -> Int64s:
    """The positions of the test rows that had time for slow outcomes too, and at least the earliest third.

    Later rows hold only quick outcomes, so they would favour a model that predicts too little difference.
    """
    if test.times is None or test.known is None or not len(test) or not censored(train):
        return np.arange(len(test))
    long_wait = np.quantile(test.known - test.times, ARRIVED_SHARE)
    rows = np.flatnonzero(test.times <= max(test.known.max() - long_wait, np.quantile(test.times, 1 / 3)))
    return rows if np.ptp(test.y[rows]) else np.arange(len(test))


def ranks(values: Matrix) -> Matrix:
    """Each value's rank in its column, from 0 to 1. Missing values rank last, together."""
    ranked = np.empty(values.shape, np.float32)
    for place, column in enumerate(values.T):
        ranked[:, place] = mid_ranks(column)
    return ranked


def time_shares(values: Matrix, times: Int64s) -> Matrix:
    """For each column, the share of the variance of its ranks that the period alone explains."""
    rows = at_most(np.arange(len(times)), 4000)
    period = periods(times[rows], 8)
    ranked = ranks(values[rows])
    return group_means(period, ranked)[period].var(axis=0) / np.maximum(ranked.var(axis=0), 1e-9)
