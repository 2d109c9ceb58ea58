"""`monitor`: the figures and alerts of a model, period by period."""

from dataclasses import replace
from functools import cache
from typing import Unpack

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from embedbank import progress
from embedbank.aliases import Data, Duration, Json, Time
from embedbank.errors import InputError
from embedbank.learning.predictions import RowOptions
from embedbank.lifecycle.monitoring.drift import DriftCheck
from embedbank.lifecycle.monitoring.outcomes import Outcomes, match_predictions, read_outcomes, realised
from embedbank.lifecycle.monitoring.periods import Alert, Period, periods_between
from embedbank.lifecycle.monitoring.predictions import Predicted, PredictionFinder
from embedbank.lifecycle.monitoring.result import Monitoring
from embedbank.lifecycle.monitoring.tables import TableCheck
from embedbank.models.inspection import kept_labels, last_label, timed_tables, version_times
from embedbank.models.model import Model, open_model
from embedbank.models.recording import PREDICTED_BY, outcome_rows, record_outcomes
from embedbank.storage.repository import Repository
from embedbank.tables.freshness import LONG_WEEKEND, newest_times
from embedbank.tables.periods import parse_every
from embedbank.tables.revisions import STATIC
from embedbank.tables.time_units import DAY
from embedbank.tables.times import format_instant, instant, instant_or_now, now, to_datetime


def monitor(
    store: Repository,
    model: str | Model,
    labels: Data | None = None,
    *,
    every: Duration = "month",
    start: Time | None = None,
    at: Time | None = None,
    **reading: Unpack[RowOptions],
) -> Monitoring:
    """Check a model in each period since its fit: its tables, its drift and, with labels, how well it did.

    A period is judged on its recorded predictions. One that has none is predicted now, as of its own time: for its
    labels, or else for the entities that were active at its start. If the model follows an embedding, the labels are
    kept in the table `<name>_outcomes`, for the promotion gate.

    Args:
        model: A model or its name. A name without a version, such as "churn", covers the predictions of all versions.
        labels: Rows with the model's target, entity and time, such as those of `make_labels`.
        every: The periods: "month", "week", "day", or a duration such as "14d".
        start: A time in the first period. By default, that of the model's last label or just before its first
            recorded prediction.
        at: When to look from: a time, or "now". By default, the time of the latest prediction, label or row.
        **reading: `timezone`, which also sets the calendar, and the options for reading the labels' file.

    Returns:
        The `periods` and `alerts`. Print it for a table, `save` it as a page with charts, and test `ok`.

    Raises:
        InputError: The labels lack a column, or have other classes than the model.
        NotFoundError: There is no such model.
    """
    opened = open_model(store, model) if isinstance(model, str) else model
    zone = reading.get("timezone") or opened.signature.timezone
    tables = timed_tables(opened)
    step = parse_every(every, zone or next((table.definition.timezone for table in tables), None))
    outcomes = None if labels is None else read_outcomes(opened, labels, **reading)
    limit = instant_or_now(at, zone)
    if outcomes is not None and opened.time:
        outcomes = outcomes.take(outcomes.known <= limit)
    all_versions = isinstance(model, str) and "@" not in model
    finder = PredictionFinder(store, opened, outcomes, limit, all_versions=all_versions)

    first, last = _span(opened, finder, outcomes, limit)
    last = last if at is None else limit
    first = first if start is None else instant(start, zone)
    if first > last:
        raise InputError(f"There is no period to check: {format_instant(first)} is after {format_instant(last)}.")
    periods = periods_between(step, step.floor(first), last)
    checks = {table.name: TableCheck(store, table, last, *finder.seen_in(table.name)) for table in tables}
    watcher = _Watcher(opened, finder, outcomes, checks)
    with progress.task("Monitoring"):
        figures = [watcher.check(period) for period in periods]
    if opened.follows and opened.time and watcher.outcomes:
        record_outcomes(store, opened, pa.concat_tables(watcher.outcomes, promote_options="permissive"))

    causes = [alert for check in checks.values() for alert in check.alerts(periods)]
    alerts = sorted(_attributed(causes, watcher.alerts(), periods, figures), key=lambda alert: alert.period)
    return Monitoring(opened.ref, opened.report.metric, opened.report.score, to_datetime(last), figures, alerts)


def _span(model: Model, finder: PredictionFinder, outcomes: Outcomes | None, limit: int) -> tuple[int, int]:
    """The first and the last time to check by default. The rows just before a prediction are what it depends on."""
    recorded = finder.recorded_times
    firsts = [last_label(model)] if last_label(model) > STATIC else []
    lasts = [*firsts, *(int(newest_times(table, np.array([limit]))[0]) for table in timed_tables(model))]
    if model.time and not timed_tables(model):
        lasts += [time for time in version_times(model) if time <= limit]
    if len(recorded):
        firsts.append(int(recorded.min()) - bool(timed_tables(model)))
        lasts.append(int(recorded.max()))
    if outcomes is not None and (model.time or not len(recorded)):
        lasts.append(int(outcomes.times.max(initial=STATIC)))
    last = max(lasts, default=now())
    return min(firsts, default=last), last


def _attributed(causes: list[Alert], effects: list[Alert], periods: list[Period], figures: list[Json]) -> list[Alert]:
    """Fold the model's alerts into those of the earlier periods whose rows its predictions lacked."""
    position = {period.name: at for at, period in enumerate(periods)}

    def explains(cause: Alert, effect: Alert) -> bool:
        at = position[effect.period]
        later_by = at - position[cause.period]
        age = (figures[at]["tables"][cause.subject]["age_days"] or 0) * DAY
        saw_none_of_it = age > LONG_WEEKEND and periods[at].start - age < periods[position[cause.period]].end
        return (later_by > 0 and saw_none_of_it) or (later_by == 1 and cause.open)

    alerts = []
    for cause in reversed(causes):
        explained = [effect for effect in effects if explains(cause, effect)]
        effects = [effect for effect in effects if effect not in explained]
        message = cause.message
        for name in dict.fromkeys(effect.period for effect in explained):
            harms = [effect.message for effect in explained if effect.period == name and effect.kind != "feature"]
            message = " ".join([message, f"The predictions of {name} were made without them.", *harms])
        alerts.append(replace(cause, message=message, open=cause.open or any(effect.open for effect in explained)))
    return [*reversed(alerts), *effects]


class _Watcher:
    """Checks one period after another, and gathers the alerts about the model and the outcomes that it met."""

    def __init__(
        self, model: Model, finder: PredictionFinder, labels: Outcomes | None, tables: dict[str, TableCheck]
    ) -> None:
        self._model = model
        self._finder = finder
        self._labels = labels
        self._tables = tables
        self._drift_check = cache(DriftCheck)
        self._drift_alerts: list[list[Alert]] = []
        self._metric_alerts: list[list[Alert]] = []
        self.outcomes: list[pa.Table] = []

    def check(self, period: Period) -> Json:
        """The figures of the next period."""
        predicted = self._finder.of(period)
        times = np.empty(0, np.int64) if predicted is None else predicted.times
        figures: Json = {"period": period.name, "start": to_datetime(period.start), "rows": len(times), "labelled": 0}
        figures["tables"] = {name: check.figures(period, times) for name, check in self._tables.items()}
        if predicted is None:
            return figures
        ref = predicted.rows[PREDICTED_BY][-1].as_py()
        version = self._finder.versions.get(ref)
        figures |= {"source": predicted.source, "model": ref}
        if self._model.kind != "multiclass":
            figures["mean_prediction"] = float(predicted.values.mean())
        if version is not None and len(kept_labels(version)[1]):  # An erasure may have emptied its sample.
            figures |= self._drift(period, version, predicted)
        if self._labels is not None:
            figures |= self._realised(period, version or self._model, predicted, self._labels)
        return figures

    def alerts(self) -> list[Alert]:
        """The alerts so far. One is over once a later period has been checked for the same."""
        return [
            replace(alert, open=alerts is by_period[-1])
            for by_period in (self._drift_alerts, self._metric_alerts)
            for alerts in by_period
            for alert in alerts
        ]

    def _drift(self, period: Period, version: Model, predicted: Predicted) -> Json:
        own = pc.equal(predicted.rows[PREDICTED_BY], version.ref).to_numpy()
        check = self._drift_check(version)
        figures, alerts = check.check(period, predicted.rows.filter(own), predicted.times[own], predicted.values[own])
        if alerts is not None:
            self._drift_alerts.append(alerts)
        return figures | {"in_sample": bool(predicted.times.min() <= last_label(version))}

    def _realised(self, period: Period, version: Model, predicted: Predicted, labels: Outcomes) -> Json:
        if self._model.time:
            labels = labels.take(period.holds(labels.times))
        positions = match_predictions(self._model, labels.rows, predicted.rows)
        if 2 * (positions >= 0).sum() < min(len(positions), len(predicted.times)) and self._model.time:
            # The predictions were made at other times than the labels', as when a scheduler asks "now".
            predicted = self._finder.of_labels(period, version) or predicted
            positions = match_predictions(self._model, labels.rows, predicted.rows)
        unmatched = int((positions[labels.times > last_label(version)] < 0).sum()) if self._model.time else 0
        labels = labels.take(positions >= 0)
        positions = positions[positions >= 0]
        if not len(positions):
            return {"unmatched": unmatched}
        figures, alerts = realised(version, period, labels, predicted.values[positions])
        if alerts is not None:
            self._metric_alerts.append(alerts)
        self.outcomes.append(outcome_rows(self._model, predicted.rows.take(positions), labels.y, labels.known))
        return {"labelled": len(positions), "unmatched": unmatched, "metric_source": predicted.source} | figures
