"""`make_labels`: outcomes from windows that run forward from regular cut-offs.

The window engine only looks back. So each cut-off is asked at the time when all its events were known, with a window
that reaches back to the cut-off and a filter that ends it at the outcome's end.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from embedbank.aliases import Duration, Int64s, Json, Time
from embedbank.arguments import as_tuple
from embedbank.errors import InputError, shown, warn
from embedbank.joins.features import FeatureLike, Window
from embedbank.joins.plan import Plan
from embedbank.joins.resolve import Resolver
from embedbank.joins.resolved import WindowJoin
from embedbank.joins.training_sets.active import active_entities, activity_windows
from embedbank.joins.training_sets.result import TrainingSet
from embedbank.joins.windows.filters import checked_filter, passing
from embedbank.joins.windows.timeline import Timeline
from embedbank.storage.repository import Repository
from embedbank.tables.freshness import complete_until, daily_counts, find_holes, times_between
from embedbank.tables.keys import contiguous
from embedbank.tables.periods import Step, cutoffs_between, parse_every
from embedbank.tables.revisions import STATIC
from embedbank.tables.time_units import DAY, NEVER, SECOND, TIMESTAMP
from embedbank.tables.times import format_duration, format_instant, instant, instant_or_now, now

MOST_CUTOFFS = 10_000
TIME = "time"
KNOWN_AT = "known_at"
_COMPARISON = re.compile(r"\s*(==|!=|<=|>=|<|>|=)\s*(-?\d+(?:\.\d+)?)\s*")


def make_labels(
    store: Repository,
    outcome: FeatureLike | Sequence[FeatureLike],
    *,
    every: Duration,
    active: Duration | FeatureLike | None = None,
    positive: int | float | bool | str | Mapping[str, object] | None = None,
    start: Time | None = None,
    end: Time | None = None,
    complete_at: Time | None = None,
    allow_stale: bool = False,
    timezone: str | None = None,
) -> TrainingSet:
    """Make labels from what each entity did after regular cut-offs.

    A cut-off is left out unless its outcome is complete: the table must reach the window's end, and have no hole in it.

    Args:
        outcome: A `Window` with `over`, or several with the same keys. Here it covers `[time, time + over)`, and
            "since_first" and "since_last" are the seconds from `time` to the first and the last event.
        every: How often to cut off: "week", "month", "quarter", or a duration such as "14d".
        active: Which entities get a label: those with any event in this long before the cut-off, such as "180d", or
            those with an event in a `Window` that looks back. By default, all that have an earlier event.
        positive: Makes the outcome true or false, by a comparison such as "== 0" or ">= 100", or by a test of `where`.
        start: The first cut-off. By default, the end of the period that holds the first event.
        end: No cut-off is later than this.
        complete_at: Your promise that the table has all events before this time. By default its newest event decides.
        allow_stale: Keep the cut-offs whose outcome overlaps a hole in the table, if the silence is real.
        timezone: The zone of the calendar, and of times that name none. By default, the table's.

    Returns:
        The keys, `time`, `known_at` and the outcome, in order of time and key. `known_at` is the window's end plus the
        table's delay, or when the entity's events in the window were last added to or corrected if that is later.

    Raises:
        InputError: The outcome is not a window with `over`, or no cut-off has a complete outcome.
        NotFoundError: The table does not exist.

    Example:
        labels = store.make_labels(eb.Window("orders", by="user_id", over="90d", name="lapsed"),
                                   every="month", active="180d", positive="== 0")
    """
    windows = _outcome_windows(store, outcome)
    activity = activity_windows(store, active, windows[0].key, [(window.table, window.by) for window in windows])
    zone = timezone or windows[0].table.definition.timezone
    complete = None if complete_at is None else min(instant_or_now(complete_at, zone), now())
    first = None if start is None else instant(start, zone)
    last = None if end is None else instant(end, zone)
    cutoffs = _complete_cutoffs(windows, parse_every(every, zone), first, last, complete)
    if not allow_stale:
        cutoffs = _without_holes(windows, cutoffs)
    parts = [_labels_at(cutoff, windows, active_entities(activity, cutoff)) for cutoff in cutoffs]
    labels = pa.concat_tables(parts)
    outcomes = {window.name: contiguous(labels[window.name]) for window in windows}
    if positive is not None:
        outcomes = {window.name: _is_positive(window, outcomes[window.name], positive) for window in windows}
    coverage = {
        name: {"found": len(values) - values.null_count, "fallback": 0, "expired": 0, "missing": values.null_count}
        for name, values in outcomes.items()
    }
    return TrainingSet(labels.drop_columns(list(outcomes)), outcomes, coverage)


def _outcome_windows(store: Repository, outcome: FeatureLike | Sequence[FeatureLike]) -> list[WindowJoin]:
    """Resolve the outcomes, and refuse those that cannot run forward."""
    resolver = Resolver(store)
    windows: list[WindowJoin] = []
    for asked in as_tuple(outcome) or [outcome]:
        window = resolver.resolve(asked) if isinstance(asked, Window | dict | str) else None
        if not isinstance(window, WindowJoin) or not window.over:
            raise InputError(
                "An outcome is a Window with over=, such as eb.Window('orders', by='user_id', over='90d'); "
                f"got {shown(asked)}."
            )
        if windows and window.key != windows[0].key:
            raise InputError(f"All outcomes need the same keys; got {list(windows[0].key)} and {list(window.key)}.")
        if window.name in (TIME, KNOWN_AT, *window.key, *(other.name for other in windows)):
            raise InputError(f"The labels would have two columns {window.name!r}. Give the window another name=.")
        if clash := {TIME, KNOWN_AT}.intersection(window.key):
            raise InputError(f"The labels would have two columns {clash.pop()!r}. Give the window another key=.")
        windows.append(window)
    return windows


def _complete_cutoffs(
    windows: list[WindowJoin], step: Step, first: int | None, last: int | None, complete: int | None
) -> list[int]:
    """The cut-offs from `first` to `last` whose windows the tables cover."""
    present = now()
    if first is None:
        known = times_between(windows[0].table, STATIC, present)[1]
        if not len(known):
            raise InputError(f"Table {windows[0].table.name!r} has no events yet, so there is nothing to label.")
        first = step.after(step.floor(int(known.min())))
    if last is not None and last < first:
        raise InputError(f"end ({format_instant(last)}) is before the first cut-off ({format_instant(first)}).")
    for window in windows:
        table = window.table
        over = window.over or 0
        reached = complete_until(table, present, whole_days=over >= DAY) if complete is None else complete
        latest = min(reached, present - table.definition.delay) - over
        if latest < first:
            raise InputError(
                f"No outcome is complete yet: the first cut-off is {format_instant(first)}, its window takes "
                f"{format_duration(over)}, and table {table.name!r} "
                + ("has no events." if reached == STATIC else f"is filled up to {format_instant(reached)}.")
            )
        last = latest if last is None else min(last, latest)
    return cutoffs_between(step, first, first if last is None else last, most=MOST_CUTOFFS, making="cut-offs")


def _without_holes(windows: list[WindowJoin], cutoffs: list[int]) -> list[int]:
    """Leave out, with a warning, the cut-offs in whose outcome days are missing. Everyone would seem to have left."""
    for window in windows:
        for hole in find_holes(*daily_counts(window.table, now())):
            kept = [cutoff for cutoff in cutoffs if not hole.overlaps(cutoff, cutoff + (window.over or 0))]
            if len(kept) == len(cutoffs):
                continue
            message = (
                f"Table {window.table.name!r} has no event from {hole}, so the outcomes of "
                f"{len(cutoffs) - len(kept):,} of {len(cutoffs):,} cut-offs are not complete, and are left out. "
                "Add the missing events or, if the silence is real, pass allow_stale=True (--allow-stale)."
            )
            if not kept:
                raise InputError(message)
            warn(message)
            cutoffs = kept
    return cutoffs


def _labels_at(cutoff: int, windows: list[WindowJoin], entities: pa.Table) -> pa.Table:
    """The labels of one cut-off."""
    known = np.full(len(entities), cutoff)
    outcomes = {}
    for window in windows:
        end = cutoff + (window.over or 0)
        arrivals = _known_times(window, entities, cutoff, end)
        asked = int(arrivals.max(initial=end))
        backward = replace(window, over=asked - cutoff, where=_ending_at(window, end) if asked > end else window.where)
        values = Plan([backward]).run_at(entities, at=asked).features[window.name]
        if window.agg in ("since_first", "since_last"):
            values = pc.subtract((asked - cutoff) / SECOND, values)
        outcomes[window.name] = values
        known = np.maximum(known, arrivals)
    times = {TIME: pa.array(np.full(len(entities), cutoff), TIMESTAMP), KNOWN_AT: pa.array(known, TIMESTAMP)}
    return pa.table({name: entities[name] for name in entities.column_names} | times | outcomes)


def _known_times(window: WindowJoin, entities: pa.Table, start: int, end: int) -> Int64s:
    """When each entity's events in `[start, end)` last changed, and no earlier than the end plus the delay."""
    definition = window.table.definition
    known = np.full(len(entities), end + definition.delay)
    if definition.known_column is not None and len(entities):
        keys = [contiguous(column) for column in entities.columns]
        timeline = Timeline(window.table, window.by, keys, np.full_like(known, start), np.full_like(known, end))
        events = timeline.matching(window.where, window.column)
        owners = np.arange(len(known)).repeat(np.diff(events.starts))
        for changes in filter(len, [events.known, events.replaced]):
            np.maximum.at(known, owners, np.where(changes == NEVER, STATIC, changes))
    return known


def _ending_at(window: WindowJoin, end: int) -> Json:
    """The window's filter, which also leaves out the events from `end` on."""
    where = window.where or {}
    column = window.table.definition.time_column
    tests = where.get(column, {})
    limit = min(end, instant(tests["<"])) if "<" in tests else end
    return where | {column: tests | {"<": format_instant(limit)}}


def _is_positive(window: WindowJoin, values: pa.Array, positive: object) -> pa.Array:
    """Test the outcomes. A null one, such as the mean of no events, passes only a test for None."""
    if isinstance(positive, str) and (spelt := _COMPARISON.fullmatch(positive)):
        operator, number = spelt.groups()
        positive = {"==" if operator == "=" else operator: float(number) if "." in number else int(number)}
    outcomes = replace(window.table, schema=pa.schema({window.name: values.type}))
    try:
        test = checked_filter({window.name: positive}, outcomes)
    except InputError as error:
        raise InputError(f"positive must be a comparison such as '== 0' or '>= 100'. {error}") from None
    return pa.array(passing(test or {}, None, lambda _: values))
