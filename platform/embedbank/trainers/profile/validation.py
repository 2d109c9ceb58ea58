"""How well a profile predicts what entities do next, on a later time and on entities that it never saw."""

from collections.abc import Callable
from typing import TypedDict

import numpy as np
from scipy.stats import rankdata

from embedbank.aliases import Float32s, Float64s
from embedbank.joins.encoders.event_kernel import FREQUENCY_COLUMN, RECENCY_COLUMN
from embedbank.joins.encoders.event_summary import EventSummary
from embedbank.joins.encoders.profile import Profile, standardised, summary_matrix
from embedbank.learning.metrics import auc
from embedbank.tables.revisions import STATIC
from embedbank.tables.time_units import SECOND
from embedbank.tables.times import format_duration, format_instant
from embedbank.trainers.profile.fitting import choose_horizon
from embedbank.trainers.profile.history import Sample
from embedbank.trainers.profile.outcomes import PastExamples, draw_examples, fit_ridge, past_cutoffs
from embedbank.trainers.profile.summaries import choose_period
from embedbank.trainers.protocol import TooLittleData

HELD_OUT_SHARE = 0.25
FEWEST_SCORED = 20


class Score(TypedDict):
    """`metric` is "auc" for an outcome of yes or no, and otherwise Spearman's "correlation"."""

    outcome: str
    metric: str
    profile: float
    baseline: float


class Validation(TypedDict):
    """The scores of `entities` held-out entities, for the `horizon` after the time `at`."""

    at: str
    horizon: str
    entities: int
    scores: list[Score]


def validate(
    sample: Sample, fit: Callable[[Sample], Profile], seed: int, not_before: int = STATIC
) -> Validation | None:
    """Fit a trial profile without the last horizon and a quarter of the entities, then score it on just those.

    One ridge regression reads the profile's vectors, and another, the baseline, only each table's recency and
    frequency. In a retrain, `not_before` is the time of the previous profile: the scored period is shortened so that
    it holds no event which that profile learned from. Returns None if too little data is left to fit or to score.
    """
    horizon = choose_horizon(sample)
    end = sample.end // SECOND * SECOND
    if end - horizon < not_before:
        period = min(map(choose_period, sample.histories))
        horizon = (end - not_before) // period * period
        if horizon < 2 * period:
            return None
    cutoff = end - horizon
    held_out = np.random.default_rng(seed).random(len(sample.keys)) < HELD_OUT_SHARE
    earlier = Sample(sample.sources, sample.keys.filter(~held_out), cutoff)
    later = Sample(sample.sources, sample.keys.filter(held_out), sample.before)
    try:
        profile = fit(earlier)
    except TooLittleData:
        return None
    training = draw_examples(earlier, profile.summaries, past_cutoffs(earlier, horizon), horizon, seed)
    scored = draw_examples(later, profile.summaries, [cutoff], horizon, seed)
    if min(len(training.keys), len(scored.keys)) < FEWEST_SCORED:
        return None

    tables = sample.sources.tables
    baseline_columns = _recency_and_frequency(profile)

    def inputs(examples: PastExamples) -> tuple[Float32s, Float32s]:
        summary = summary_matrix(profile.summaries, tables, profile.key, examples.keys, examples.times)
        values = standardised(summary, profile.centres, profile.scales)
        return np.hstack([values @ profile.forecasts, values[:, profile.kept]]), values[:, baseline_columns]

    predictions = [
        new @ fit_ridge(old, training.outcomes) for old, new in zip(inputs(training), inputs(scored), strict=True)
    ]
    scores = []
    for column, name in enumerate(scored.names):
        rows = ~np.isnan(scored.outcomes[:, column])
        y = scored.outcomes[rows, column]
        if len(y) >= FEWEST_SCORED and len(values := np.unique(y)) > 1:
            metric = "auc" if set(values) == {0, 1} else "correlation"
            ours, baseline = (_score(metric, y, one[rows, column]) for one in predictions)
            scores.append(Score(outcome=name, metric=metric, profile=ours, baseline=baseline))
    return Validation(
        at=format_instant(cutoff), horizon=format_duration(horizon), entities=len(scored.keys), scores=scores
    )


def _recency_and_frequency(profile: Profile) -> list[int]:
    """The columns of the summaries that hold each event table's time since the last event, and its visits in all."""
    columns, first = [], 0
    for summary in profile.summaries:
        if isinstance(summary, EventSummary):
            columns += [first + RECENCY_COLUMN, first + FREQUENCY_COLUMN]
        first += len(summary.columns)
    return columns


def _score(metric: str, y: Float64s, predicted: Float64s) -> float:
    if metric == "auc":
        value = auc(y, predicted)
    else:
        ranks = rankdata(predicted)
        value = np.corrcoef(ranks, rankdata(y))[0, 1] if np.ptp(ranks) else 0.0
    return round(float(value), 4)
