"""A profile's vector from its definition: each row by itself, with no running totals. It shares only parameters."""

import numpy as np
import pandas as pd

from embedbank.embeddings.versions import ENCODER
from embedbank.joins.encoders.event_summary import EventSummary
from embedbank.joins.encoders.profile import Profile


def signed_log(value):
    return np.sign(value) * np.log1p(np.abs(value))


def ratio(top, bottom):
    return top / bottom if bottom else np.nan


def components(column, rows):
    present = [vector for vector in rows[column.name] if vector is not None]
    return np.mean(present, axis=0) @ column.directions if present else np.full(column.directions.shape[1], np.nan)


def of_events(summary, rows, time):
    rows = rows[(rows.time < time) & (rows.known <= time)].sort_values("time")
    times = rows.time.to_numpy("datetime64[ns]").astype(np.int64)
    ages = (time.value - times) / summary.period
    weights = [*(0.5 ** (ages * summary.period / life) for life in summary.half_lives), np.ones(len(rows))]
    _, visits = np.unique(times // summary.period, return_index=True)

    idle, age = (ages.min(), ages.max()) if len(rows) else (np.nan, np.nan)
    gap = np.log1p(ratio(age, len(visits)))
    values = [*np.log1p([idle, age, age - idle]), gap, np.log1p(idle) - gap, np.log(ratio(len(rows), len(visits)))]
    values += [np.log1p(weight.sum()) for weight in weights]
    values += [np.log1p(weight[visits].sum()) for weight in weights]
    for number in summary.numbers:
        amounts = rows[number.name].to_numpy(float)
        filled = np.isfinite(amounts)
        amounts = amounts[filled]
        scores = np.interp(amounts, number.quantiles, number.scores)
        values += [signed_log(weight[filled] @ amounts / number.unit) for weight in weights]
        values += [ratio(weights[at][filled] @ scores, weights[at][filled].sum()) for at in (1, 3)]
        values += [signed_log(ratio(amounts.sum(), len(visits)) / number.unit), np.log1p((amounts < 0).sum())]

    starts = pd.DatetimeIndex(times[visits])
    since_thursday = (starts.dayofweek - 3) % 7 * 24 + starts.hour
    for turns in (starts.hour / 24, since_thursday / 168):
        values += [ratio(wave(2 * np.pi * turns.to_numpy()).sum(), len(visits)) for wave in (np.cos, np.sin)]
    for column in summary.vectors:
        values += list(components(column, rows))
    counts = [(rows[column.name] == value).sum() for column in summary.categories for value in column.values]
    topics = np.array(counts) @ np.maximum(summary.loadings, 0) ** 1.5
    return [*values, *np.sqrt(topics / (1 + len(rows)) ** 0.25)]


def of_features(summary, rows, time):
    newest = rows[rows.time <= time].sort_values("time").tail(1)
    values = [np.interp(newest[number.name].mean(), number.quantiles, number.scores) for number in summary.numbers]
    return values + [(newest[column.name] == value).any() for column in summary.categories for value in column.values]


def vectors(version, tables, asked):
    """`tables` holds a data frame for each table's name. Those of events have the column `known`."""
    profile = Profile.from_bytes(version.attachment(ENCODER))
    summaries = []
    for customer, time in zip(asked.customer, asked.time, strict=True):
        values = []
        for summary in profile.summaries:
            rows = tables[summary.table]
            summarise = of_events if isinstance(summary, EventSummary) else of_features
            values += summarise(summary, rows[rows.customer == customer], time)
        summaries.append(values)
    standard = np.nan_to_num(np.clip((np.array(summaries, float) - profile.centres) * profile.scales, -6, 6))
    return np.hstack([standard @ profile.forecasts, standard[:, profile.kept]])
