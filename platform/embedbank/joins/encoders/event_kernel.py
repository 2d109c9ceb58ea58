"""The compiled loop that summarises each entity's events at the times asked.

It walks one entity's events in order of time and keeps running totals, so any number of times cost one pass. Every
row is worked out alone and in one order, so its result does not depend on the other rows or on the entity's key.
"""

import math
from typing import NamedTuple

import numpy as np

from embedbank.aliases import Float32s, Float64s, Int32s, Int64s
from embedbank.kernels import inline, kernel
from embedbank.tables.time_units import NEVER

HALF_LIVES = 4
"""Totals are kept at this many half-lives, from short to long. The last is infinite."""
TIMING_COLUMNS = 6
ACTIVITY_COLUMNS = 2 * HALF_LIVES
COLUMNS_PER_NUMBER = HALF_LIVES + 4
CYCLE_COLUMNS = 4
RECENCY_COLUMN = 0
FREQUENCY_COLUMN = TIMING_COLUMNS + ACTIVITY_COLUMNS - 1
LARGEST_NUMBER = 1e100
"""A larger number counts as missing, as an infinite one does, so that no sum overflows."""

_EVENTS, _ACTIVE_PERIODS, _FIRST_NUMBER = 0, 1, 2
_SUM, _SCORE, _FILLED, _NEGATIVE, _TOTALS_PER_NUMBER = range(5)
_RECENT, _ALL_TIME = 1, HALF_LIVES - 1
_FIRST, _LAST = 0, 1
_HOUR = 3_600 * 10**9
_WEEK_HOURS = 7 * 24
_ANGLES = 2 * np.pi * np.arange(_WEEK_HOURS)[:, None] / [24, _WEEK_HOURS]
_CYCLES = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], axis=2).reshape(_WEEK_HOURS, CYCLE_COLUMNS)
"""Each hour of the week as a point on the circle of the day, then on that of the week."""


class Parameters(NamedTuple):
    """What the loop needs of a fitted `EventSummary`, which explains these."""

    period: int
    decay_rates: Float64s  # (HALF_LIVES,), for each nanosecond
    units: Float64s  # (numbers,)
    quantiles: Float64s  # (numbers, knots)
    scores: Float64s  # (numbers, knots)
    memberships: Float32s  # (IDs, topics)


class EventArrays(NamedTuple):
    """Events in order of entity and time."""

    starts: Int64s  # (entities + 1,), where each entity's events start
    times: Int64s
    known: Int64s
    replaced: Int64s  # empty if no event was replaced
    numbers: Float64s  # (numbers, events), NaN where missing
    ids: Int32s  # (ID columns, events), rows of `memberships` or -1
    vectors: Float32s  # (events, components), NaN where missing


class EventTotals(NamedTuple):
    """What is kept of the events so far, for each of some entities."""

    times: Int64s  # (entities, 2), of the first and the last event
    decayed: Float64s  # (entities, totals, HALF_LIVES), as of the last event
    sums: Float64s  # (entities, sums): cycles, vector components, their counts, topics

    @classmethod
    def empty(cls, entities: int, numbers: int, components: int, topics: int) -> "EventTotals":
        return cls(
            np.zeros((entities, 2), np.int64),
            np.zeros((entities, _FIRST_NUMBER + _TOTALS_PER_NUMBER * numbers, HALF_LIVES)),
            np.zeros((entities, CYCLE_COLUMNS + 2 * components + topics)),
        )


@inline
def _copy(source: EventTotals, source_row: int, target: EventTotals, target_row: int) -> None:
    for at in range(2):
        target.times[target_row, at] = source.times[source_row, at]
    for total in range(source.decayed.shape[1]):
        for life in range(HALF_LIVES):
            target.decayed[target_row, total, life] = source.decayed[source_row, total, life]
    for at in range(source.sums.shape[1]):
        target.sums[target_row, at] = source.sums[source_row, at]


@inline
def _normal_score(parameters: Parameters, number: int, value: float) -> float:
    """The value's rank among those seen in training, on the scale of a standard normal distribution."""
    quantiles = parameters.quantiles
    below = 0
    for knot in range(1, quantiles.shape[1] - 1):
        below += quantiles[number, knot] < value
    step = quantiles[number, below + 1] - quantiles[number, below]
    share = min(max((value - quantiles[number, below]) / step, 0.0), 1.0) if step else 0.0
    return (1 - share) * parameters.scores[number, below] + share * parameters.scores[number, below + 1]


@inline
def _add_event(parameters: Parameters, events: EventArrays, event: int, totals: EventTotals, row: int) -> None:
    time = events.times[event]
    last = totals.times[row, _LAST]
    decayed = totals.decayed
    is_first = decayed[row, _EVENTS, _ALL_TIME] == 0
    if is_first:
        totals.times[row, _FIRST] = time
    elif time > last:
        for life in range(_ALL_TIME):
            kept = math.exp(-parameters.decay_rates[life] * (float(time) - float(last)))
            for total in range(decayed.shape[1]):
                decayed[row, total, life] *= kept
    totals.times[row, _LAST] = time

    new_period = is_first or (time > last and time // parameters.period > last // parameters.period)
    for life in range(HALF_LIVES):
        decayed[row, _EVENTS, life] += 1
        decayed[row, _ACTIVE_PERIODS, life] += new_period
    if new_period:
        hour = time // _HOUR % _WEEK_HOURS
        for at in range(CYCLE_COLUMNS):
            totals.sums[row, at] += _CYCLES[hour, at]

    for number in range(len(events.numbers)):
        value = events.numbers[number, event]
        if abs(value) <= LARGEST_NUMBER:
            score = _normal_score(parameters, number, value)
            total = _FIRST_NUMBER + _TOTALS_PER_NUMBER * number
            for life in range(HALF_LIVES):
                decayed[row, total + _SUM, life] += value
                decayed[row, total + _SCORE, life] += score
                decayed[row, total + _FILLED, life] += 1
                decayed[row, total + _NEGATIVE, life] += value < 0

    components = events.vectors.shape[1]
    for at in range(components):
        if math.isfinite(events.vectors[event, at]):
            totals.sums[row, CYCLE_COLUMNS + at] += events.vectors[event, at]
            totals.sums[row, CYCLE_COLUMNS + components + at] += 1
    first_topic = CYCLE_COLUMNS + 2 * components
    for column in range(len(events.ids)):
        code = events.ids[column, event]
        for topic in range(parameters.memberships.shape[1] if code >= 0 else 0):
            # An unsigned index needs no check for a negative one, so the loop vectorises.
            totals.sums[row, np.uint64(first_topic + topic)] += parameters.memberships[code, topic]


@inline
def _signed_log(value: float) -> float:
    return math.copysign(math.log(1 + abs(value)), value)


@inline
def _write_summary(parameters: Parameters, totals: EventTotals, row: int, time: int, out: Float32s, line: int) -> None:
    """Fill `out[line]`, in the order of `EventSummary.columns`. What needs an event is NaN where there is none."""
    decayed = totals.decayed
    count = decayed[row, _EVENTS, _ALL_TIME]
    active = decayed[row, _ACTIVE_PERIODS, _ALL_TIME]
    idle = float(time) - float(totals.times[row, _LAST]) if count else np.nan
    age = float(time) - float(totals.times[row, _FIRST]) if count else np.nan
    out[line, RECENCY_COLUMN] = recency = _signed_log(idle / parameters.period)
    out[line, 1] = _signed_log(age / parameters.period)
    out[line, 2] = _signed_log((age - idle) / parameters.period)
    out[line, 3] = usual_gap = _signed_log(age / parameters.period / active)
    out[line, 4] = recency - usual_gap
    out[line, 5] = math.log(count / active)

    numbers = len(parameters.units)
    first_number = TIMING_COLUMNS + ACTIVITY_COLUMNS
    for life in range(HALF_LIVES):
        kept = math.exp(-parameters.decay_rates[life] * idle) if count else 0.0
        out[line, TIMING_COLUMNS + life] = _signed_log(kept * decayed[row, _EVENTS, life])
        out[line, TIMING_COLUMNS + HALF_LIVES + life] = _signed_log(kept * decayed[row, _ACTIVE_PERIODS, life])
        for number in range(numbers):
            amount = kept * decayed[row, _FIRST_NUMBER + _TOTALS_PER_NUMBER * number + _SUM, life]
            out[line, first_number + COLUMNS_PER_NUMBER * number + life] = _signed_log(
                amount / parameters.units[number]
            )
    for number in range(numbers):
        total = _FIRST_NUMBER + _TOTALS_PER_NUMBER * number
        at = first_number + COLUMNS_PER_NUMBER * number + HALF_LIVES
        out[line, at] = decayed[row, total + _SCORE, _RECENT] / decayed[row, total + _FILLED, _RECENT]
        out[line, at + 1] = decayed[row, total + _SCORE, _ALL_TIME] / decayed[row, total + _FILLED, _ALL_TIME]
        out[line, at + 2] = _signed_log(decayed[row, total + _SUM, _ALL_TIME] / active / parameters.units[number])
        out[line, at + 3] = _signed_log(decayed[row, total + _NEGATIVE, _ALL_TIME])

    at = first_number + COLUMNS_PER_NUMBER * numbers
    for cycle in range(CYCLE_COLUMNS):
        out[line, at + cycle] = totals.sums[row, cycle] / active
    at += CYCLE_COLUMNS
    topics = parameters.memberships.shape[1]
    components = (totals.sums.shape[1] - CYCLE_COLUMNS - topics) // 2
    for component in range(components):
        place = CYCLE_COLUMNS + component
        out[line, at + component] = totals.sums[row, place] / totals.sums[row, place + components]
    at += components
    # Between a count and a share: a count repeats the activity columns, and a share is noisy for a few events.
    damping = (1 + count) ** -0.25
    for topic in range(topics):
        out[line, at + topic] = math.sqrt(damping * totals.sums[row, CYCLE_COLUMNS + 2 * components + topic])


@inline
def _replaced_at(events: EventArrays, event: int) -> int:
    return events.replaced[event] if len(events.replaced) else NEVER


@inline
def _in_force(events: EventArrays, event: int, time: int) -> bool:
    return events.known[event] <= time < _replaced_at(events, event)


@inline
def _next_change(events: EventArrays, event: int, time: int) -> int:
    """The first moment after `time` at which an event becomes known or is replaced, or NEVER."""
    if _replaced_at(events, event) <= time:
        return NEVER
    return events.known[event] if events.known[event] > time else _replaced_at(events, event)


@kernel
def summarise(
    parameters: Parameters,
    events: EventArrays,
    asked_starts: Int64s,
    asked: Int64s,
    earlier: EventTotals,
    earlier_rows: Int64s,
    work: EventTotals,
    out: Float32s,
) -> None:
    """For each time in `asked`, a row of `out` that summarises its entity's events before it that were in force then.

    Entity `e` is asked at the rising times `asked[asked_starts[e] : asked_starts[e + 1]]`, and starts from the totals
    in row `earlier_rows[e]` of `earlier`. `work` has two rows; the first ends as the totals of the last time asked.
    """
    current, settled = 0, 1
    for entity in range(len(asked_starts) - 1):
        # `current` has the events that are in force. `settled` stops at the first that will yet become known or be
        # replaced. When one does, `current` starts again from `settled`, so events are always added in order of time.
        _copy(earlier, earlier_rows[entity], work, current)
        _copy(earlier, earlier_rows[entity], work, settled)
        event = first_unsettled = events.starts[entity]
        end = events.starts[entity + 1]
        next_change = NEVER
        for line in range(asked_starts[entity], asked_starts[entity + 1]):
            time = asked[line]
            if next_change <= time:
                while first_unsettled < event and _next_change(events, first_unsettled, time) == NEVER:
                    if _in_force(events, first_unsettled, time):
                        _add_event(parameters, events, first_unsettled, work, settled)
                    first_unsettled += 1
                _copy(work, settled, work, current)
                event = first_unsettled
                next_change = NEVER
            while event < end and events.times[event] < time:
                if _in_force(events, event, time):
                    _add_event(parameters, events, event, work, current)
                next_change = min(next_change, _next_change(events, event, time))
                event += 1
            _write_summary(parameters, work, current, time, out, line)
