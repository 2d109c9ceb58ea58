"""The loops behind distinct counts, recent values and pooled vectors. Each walks a key's rows in time.

They share these arguments:

- `row_starts`, `starts`: where each key's rows and events start. `Sweep.run` passes them.
- `numbers`: each sorted row's place in the results.
- `low`, `high`: the range of events in each row's window, known or not.
- `arrivals`: the events in the order in which rows first see them. It is empty if no event is late, and the order is
  then the events' own.
- `arrived`: row `r` is the first to see the arrivals `arrived[r]:arrived[r + 1]`.
- `departures`, `departed`: the same for the first row that sees an event replaced. Both are empty if none was.

`inside` starts as zeros, and marks the events that were added to the total and not replaced.
"""

import numpy as np

from embedbank.aliases import Array, Bools, Float32s, Float64s, Int32s, Int64s
from embedbank.kernels import fast_kernel, inline, kernel
from embedbank.tables.revisions import STATIC
from embedbank.tables.time_units import NEVER

_REBUILD_SHARE = 1 / 64
"""A pooled sum is rebuilt when its weight falls below this share of its peak, so subtraction loses about 6 bits."""


@inline
def _departing(departed: Int64s, row: int) -> tuple[int, int]:
    """The range of the departures that a row is the first to see."""
    return (departed[row], departed[row + 1]) if len(departed) else (0, 0)


@inline
def _uncount(tally: Int32s, code: int, inside: int) -> int:
    """Take an event out of the tally if it is `inside`, and return 1 if it was the last with its code."""
    tally[code] -= inside
    return int(inside & (tally[code] == 0))


@kernel
def count_distinct(
    row_starts: Int64s, starts: Int64s, numbers: Int64s, low: Int64s, high: Int64s, arrivals: Int64s, arrived: Int64s,
    departures: Int64s, departed: Int64s, codes: Int32s, code_count: int, inside: Array, results: Int64s,
) -> None:  # fmt: skip
    """Count each window's distinct codes, keeping a tally of how often each code is in the window."""
    late = len(arrivals) > 0
    tally = np.zeros(code_count, np.int32)
    for key in range(len(starts) - 1):
        distinct = oldest = end = 0
        for row in range(row_starts[key], row_starts[key + 1]):
            for event in range(oldest, min(low[row], end)):
                distinct -= _uncount(tally, codes[event], inside[event])
            oldest = low[row]
            for at in range(*_departing(departed, row)):
                event = departures[at]
                if event >= oldest:
                    distinct -= _uncount(tally, codes[event], inside[event])
                    inside[event] = 0
            end = high[row]
            for at in range(arrived[row] if late else max(arrived[row], oldest), arrived[row + 1]):
                event = arrivals[at] if late else at
                if event >= oldest:
                    distinct += tally[codes[event]] == 0
                    tally[codes[event]] += 1
                    inside[event] = 1
            results[numbers[row]] = distinct
        for event in range(oldest, end):
            tally[codes[event]] = 0


@inline
def _scale_and_add(total: Float64s, scale: float, weight: float, vector: Array) -> None:
    for dimension in range(len(total)):
        total[dimension] = total[dimension] * scale + weight * vector[dimension]


@inline
def _subtract(total: Float64s, vector: Float32s, weight: float, decay: float, offset: int) -> float:
    """Take an event that is `offset` from the newest one out of the total, and return its decayed weight."""
    weight *= np.exp(decay * offset) if decay else 1.0
    _scale_and_add(total, 1.0, -weight, vector)
    return weight


@inline
def _write_pool(total: Float64s, weight_sum: float, mass: float, fading: float, mean: bool, out: Float32s) -> bool:
    """Write the mean, or the sum times `exp(fading)`, and return whether there is one."""
    if mean and abs(weight_sum) <= 1e-12 * mass:  # Weights that cancel out have no mean.
        return False
    factor = 1 / weight_sum if mean else np.exp(fading) if fading else 1.0
    for dimension in range(len(out)):
        out[dimension] = total[dimension] * factor
    return True


@fast_kernel
def pool(
    row_starts: Int64s, starts: Int64s, numbers: Int64s, low: Int64s, high: Int64s, arrivals: Int64s, arrived: Int64s,
    departures: Int64s, departed: Int64s, row_times: Int64s, times: Int64s, weights: Float64s, positions: Int32s,
    matrix: Float32s, decay: float, mean: bool, inside: Array, filled: Bools, results: Float32s,
) -> None:  # fmt: skip
    """Sum or average the weighted vectors `matrix[positions]` of each window.

    The running sum is decayed to the time of its newest event, so that it cannot underflow. Events that leave the
    window are subtracted. `mass` is the sum of absolute weights, and `peak` its highest value since the last rebuild.
    """
    late = len(arrivals) > 0
    total = np.zeros(matrix.shape[1], np.float64)
    for key in range(len(starts) - 1):
        count = oldest = end = newest = 0
        weight_sum = mass = peak = 0.0
        for row in range(row_starts[key], row_starts[key + 1]):
            for event in range(oldest, min(low[row], end)):
                if inside[event]:
                    weight = _subtract(total, matrix[positions[event]], weights[event], decay, times[event] - newest)
                    count, weight_sum, mass = count - 1, weight_sum - weight, mass - abs(weight)
            oldest = low[row]
            for at in range(*_departing(departed, row)):
                event = departures[at]
                if event >= oldest and inside[event]:
                    weight = _subtract(total, matrix[positions[event]], weights[event], decay, times[event] - newest)
                    count, weight_sum, mass = count - 1, weight_sum - weight, mass - abs(weight)
                    inside[event] = 0
            repeats = 0
            if count == 0 or mass < peak * _REBUILD_SHARE:
                count = 0
                weight_sum = mass = peak = 0.0
                repeats = max(0, end - oldest)
            end = high[row]
            first_new = arrived[row] if late else max(arrived[row], oldest)
            # After a rebuild, the steps before `first_new` add again the events that are still in the window.
            for at in range(first_new - repeats, arrived[row + 1]):
                event = oldest + first_new - 1 - at if at < first_new else arrivals[at] if late else at
                if event < oldest or (at < first_new and not inside[event]):
                    continue
                scale = 1.0 if count else 0.0
                weight = weights[event]
                if count == 0 or times[event] > newest:
                    scale = np.exp(decay * (newest - times[event])) if count and decay else scale
                    newest = times[event]
                elif decay:
                    weight *= np.exp(decay * (times[event] - newest))
                _scale_and_add(total, scale, weight, matrix[positions[event]])
                count += 1
                weight_sum = weight_sum * scale + weight
                mass = mass * scale + abs(weight)
                peak = max(peak * scale, mass)
                inside[event] = 1
            if count:
                fading = decay * (newest - row_times[row])
                filled[numbers[row]] = _write_pool(total, weight_sum, mass, fading, mean, results[numbers[row]])


@inline
def _in_force(known: Int64s, replaced: Int64s, event: int, time: int) -> bool:
    return (len(known) == 0 or known[event] <= time) and (len(replaced) == 0 or time < replaced[event])


@inline
def _share_of(total: Float64s, newest: int, time: int, decay: float) -> float:
    """Return how much something from `time` counts in a total as of `newest`. If it is newer, the total decays."""
    if decay and time < newest:
        return float(np.exp(decay * (time - newest)))
    if decay and newest != STATIC:
        kept = np.exp(decay * (newest - time))
        for at in range(len(total)):
            total[at] *= kept
    return 1.0


@inline
def _pool_events(
    times: Int64s, known: Int64s, replaced: Int64s, weights: Float64s, positions: Int32s, matrix: Float32s,
    decay: float, low: int, high: int, time: int, total: Float64s, newest: int,
) -> int:  # fmt: skip
    """Add to a total the events in `[low, high)` that are in force at `time`, and return the time of its newest."""
    for event in range(high - 1, low - 1, -1):
        if _in_force(known, replaced, event, time):
            weight = weights[event] * _share_of(total, newest, times[event], decay)
            _scale_and_add(total[:-2], 1.0, weight, matrix[positions[event]])
            total[-2] += weight
            total[-1] += abs(weight)
            newest = max(newest, times[event])
    return newest


@inline
def _span_around(time: int, known: Int64s, replaced: Int64s, low: int, high: int) -> tuple[int, int]:
    """Return the times `[since, until)` at which the same events of `[low, high)` are in force as at `time`."""
    since = STATIC
    until = NEVER
    for changes in (known, replaced):
        for change in changes[low:high]:
            since = max(since, change if change <= time else since)
            until = min(until, change if change > time else until)
    return since, until


@fast_kernel
def pool_blocks(
    numbers: Int64s, low: Int64s, high: Int64s, row_times: Int64s, times: Int64s, known: Int64s, replaced: Int64s,
    weights: Float64s, positions: Int32s, matrix: Float32s, decay: float, mean: bool, block_size: int,
    blocks: Float64s, block_times: Int64s, totals: Float64s, newest: Int64s, filled: Bools, results: Float32s,
) -> None:  # fmt: skip
    """Do as `pool` does for a few rows of one key, from totals of blocks of its events that are kept between calls.

    A total is a sum of weighted vectors, then the sum of the weights and that of their absolute values. It is decayed
    to the time of its newest event, which is STATIC while it has none. Each row adds these events to its own, in
    `totals` and `newest`. As with the nodes of a summary tree, a block is computed when it is first needed, and again
    only when other events of it are in force: `block_times` has each one's span `[since, until)` and newest time.
    """
    events = (times, known, replaced, weights, positions, matrix, decay)
    for row in range(len(row_times)):
        time = min(row_times[row], NEVER - 1)
        total = totals[row]
        end = high[row]
        while end > low[row]:
            block = (end - 1) // block_size
            start = max(block * block_size, low[row])
            if end - start < block_size:
                newest[row] = _pool_events(*events, start, end, time, total, newest[row])
            else:
                if not block_times[block, 0] <= time < block_times[block, 1]:
                    blocks[block] = 0
                    block_times[block, 2] = _pool_events(*events, start, end, time, blocks[block], STATIC)
                    block_times[block, 0], block_times[block, 1] = _span_around(time, known, replaced, start, end)
                if block_times[block, 2] != STATIC:
                    share = _share_of(total, newest[row], block_times[block, 2], decay)
                    _scale_and_add(total, 1.0, share, blocks[block])
                    newest[row] = max(newest[row], block_times[block, 2])
            end = start
        if newest[row] != STATIC:
            fading = decay * (newest[row] - row_times[row])
            filled[numbers[row]] = _write_pool(total, total[-2], total[-1], fading, mean, results[numbers[row]])


@kernel
def latest_events(
    row_starts: Int64s, starts: Int64s, numbers: Int64s, low: Int64s, high: Int64s, row_times: Int64s, known: Int64s,
    replaced: Int64s, results: Int64s,
) -> None:  # fmt: skip
    """Fill each row of `results` with the last events in force in its window, newest first, as far as they go."""
    for row in range(row_starts[0], row_starts[-1]):
        time = row_times[row]
        found = 0
        event = high[row] - 1
        while event >= low[row] and found < results.shape[1]:
            if _in_force(known, replaced, event, time):
                results[numbers[row], found] = event
                found += 1
            event -= 1
