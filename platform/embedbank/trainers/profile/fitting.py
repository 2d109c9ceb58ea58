"""Fitting a profile: a summary of each table, forecasts from the summaries, and the choice of the vector's axes.

The constants of this package were chosen with `python -m benchmarks.profile_validation`, on dates before any test row.
"""

from dataclasses import replace

import numpy as np

from embedbank.aliases import Float32s, Float64s, Int64s
from embedbank.joins.encoders.columns import Axis
from embedbank.joins.encoders.event_summary import EventSummary
from embedbank.joins.encoders.profile import Profile, Summary, standardised, summary_matrix
from embedbank.tables.times import format_duration
from embedbank.trainers.profile.history import Sample
from embedbank.trainers.profile.outcomes import draw_examples, fit_ridge, past_cutoffs
from embedbank.trainers.profile.summaries import (
    choose_period,
    fit_event_summary,
    fit_row_summary,
    has_categories,
    median_visit_gap,
)
from embedbank.trainers.profile.topics import with_new_values
from embedbank.trainers.protocol import TooLittleData

TOPIC_SHARE = 1 / 2
FORECAST_SHARE = 1 / 8
COMPONENT_SHARE = 1 / 8
"""The most of a vector that goes to topics, to forecasts, and to the components of one vector column."""
FORECAST_WEIGHT = 3
"""Forecasts get this much more spread than other axes, so that a linear model with few labels leans on them."""
HORIZON_IN_GAPS = 4
FEWEST_ENTITIES = 20
FEWEST_PERIODS = 8
_LEAST_FORECAST_SPREAD = 0.05
_LEAST_NEW_VARIANCE = 1e-3
_SCALED_ENTITIES = 20_000


def fit_profile(sample: Sample, dim: int, seed: int) -> Profile:
    """A new profile of at most `dim` axes. Raises `TooLittleData` if the sample has too few entities or days."""
    horizon = choose_horizon(sample)
    sources = sample.sources
    summaries = _fit_summaries(sample, dim, seed)
    columns = [axis for summary in summaries for axis in summary.columns]

    keys = sample.keys[:: len(sample.keys) // _SCALED_ENTITIES + 1]
    latest = summary_matrix(summaries, sources.tables, sources.key, keys, np.full(len(keys), _last_moment(sample)))
    centres, scales = _fit_scaling(latest)
    latest = standardised(latest, centres, scales)

    examples = draw_examples(sample, summaries, past_cutoffs(sample, horizon), horizon, seed)
    inputs = summary_matrix(summaries, sources.tables, sources.key, examples.keys, examples.times)
    inputs = standardised(inputs, centres, scales)
    forecasts, outcomes = _fit_forecasts(inputs, examples.outcomes, latest, max(1, int(dim * FORECAST_SHARE)))

    topics = {axis for summary in summaries if isinstance(summary, EventSummary) for axis in summary.topics}
    is_topic = np.array([axis in topics for axis in columns])
    others = np.flatnonzero(~is_topic)
    chosen = others[representative_columns(latest[:, others], dim - len(outcomes) - int(is_topic.sum()))]
    kept = np.union1d(chosen, np.flatnonzero(is_topic))
    if not len(kept):
        raise TooLittleData(f"Every {sources.key!r} has the same history, so a profile has nothing to tell apart.")
    axes = [Axis(f"forecast of {examples.names[outcome]}", "forecasts") for outcome in outcomes]
    return Profile(sources.key, summaries, centres, scales, forecasts, kept, axes + [columns[at] for at in kept])


def extend_profile(profile: Profile, sample: Sample) -> Profile:
    """Add the event tables' new IDs and categories to the topics. Every axis keeps its meaning and its scale."""
    histories = {history.table.name: history for history in sample.histories}
    summaries = [
        with_new_values(summary, histories[summary.table]) if isinstance(summary, EventSummary) else summary
        for summary in profile.summaries
    ]
    return replace(profile, summaries=summaries)


def choose_horizon(sample: Sample) -> int:
    """How far ahead to forecast: a few of the busiest table's gaps between visits, within a quarter of the time."""
    key = sample.sources.key
    if (entities := np.count_nonzero(sample.first_seen < sample.before)) < FEWEST_ENTITIES:
        raise TooLittleData(
            f"Only {entities} values of {key!r} had an event in time, and a profile needs {FEWEST_ENTITIES}. "
            "Give more events or a later as_of."
        )
    for history in sample.histories:
        if not len(history.times):
            raise TooLittleData(f"Table {history.table.name!r} had no event of a {key!r} in time. Give a later as_of.")
    busiest = max(sample.histories, key=lambda history: len(history.times))
    period = choose_period(busiest)
    span = sample.end - 1 - sample.start
    if span < FEWEST_PERIODS * period:
        raise TooLittleData(
            f"The events known in time span {format_duration(span)}, and a profile needs "
            f"{format_duration(FEWEST_PERIODS * period)} of history to learn what comes next. "
            "Give more events or a later as_of, or use method='svd'."
        )
    return int(min(span / 4, HORIZON_IN_GAPS * median_visit_gap(busiest, period))) // period * period


def representative_columns(values: Float32s, count: int) -> Int64s:
    """At most `count` centred columns, each in turn the one that explains most of what the others still hold.

    Unlike principal components, the columns keep their names, and trees can split on them.
    """
    covariance = (values.T @ values / len(values)).astype(np.float64)
    chosen: list[int] = []
    while len(chosen) < count and (useful := np.diag(covariance) > _LEAST_NEW_VARIANCE).any():
        gains = np.square(covariance).sum(axis=0) / np.where(useful, np.diag(covariance), np.inf)
        best = int(gains.argmax())
        chosen.append(best)
        covariance -= np.outer(covariance[best], covariance[best]) / covariance[best, best]
    return np.array(sorted(chosen), np.int64)


def _last_moment(sample: Sample) -> int:
    """When the events end. A row asked at the cut-off itself would see what became known only then."""
    return min(sample.end, sample.before - 1)


def _fit_summaries(sample: Sample, dim: int, seed: int) -> list[Summary]:
    """The event tables share the topics. Those that can use fewest go first, and leave the rest to the others."""
    components = max(1, int(dim * COMPONENT_SHARE))
    topics = int(dim * TOPIC_SHARE)
    fitted: dict[str, Summary] = {}
    waiting = sorted(sample.histories, key=lambda history: (has_categories(history), len(history.times)))
    for done, history in enumerate(waiting):
        summary = fit_event_summary(history, topics // (len(waiting) - done), components, seed)
        topics -= len(summary.topics)
        fitted[summary.table] = summary
    for table in sample.sources.features:
        fitted[table.name] = fit_row_summary(table, sample.newest_rows(table), components, seed)
    return [fitted[name] for name in sample.sources.tables]


def _fit_scaling(summary: Float32s) -> tuple[Float32s, Float32s]:
    """Each column's mean, and one over its standard deviation. A constant column gets the scale 0."""
    values = np.ma.masked_invalid(summary.astype(np.float64))
    centres = values.mean(axis=0).filled(0)
    spreads = values.std(axis=0).filled(0)
    varies = spreads > 1e-5 * np.abs(centres) + 1e-12
    return centres.astype(np.float32), (1 / np.where(varies, spreads, np.inf)).astype(np.float32)


def _fit_forecasts(inputs: Float32s, outcomes: Float64s, latest: Float32s, most: int) -> tuple[Float32s, Int64s]:
    """The weights of at most `most` forecasts, and which outcomes they are of. Better forecasts get more spread."""
    weights = fit_ridge(inputs, outcomes)
    strengths = (inputs @ weights).std(axis=0)
    spreads = (latest @ weights).std(axis=0)
    usable = np.flatnonzero(np.minimum(strengths, spreads) > _LEAST_FORECAST_SPREAD)
    weights = weights[:, usable] / spreads[usable] * strengths[usable]
    if len(usable) > most:
        chosen = representative_columns(latest @ weights, most)
        usable = usable[chosen]
        weights = weights[:, chosen]
    if len(usable):
        weights *= FORECAST_WEIGHT / np.sqrt(np.square(strengths[usable]).mean())
    return np.ascontiguousarray(weights, np.float32), usable
