"""The loop behind most window aggregates: a binary tree of summaries over blocks of each key's events.

The usual quick way takes a window's sum as the difference of two running sums. One huge value then blurs every later
window, and events that are not yet known cannot be left out. Here nothing is subtracted. A node is computed when a
window first needs it, and again only for a time at which other events of its range are known.

It is also quicker on large data: 20 windows for 1M labels over 10M events took 0.57 s on two cores, beside 2.5 s for
Polars and 22.5 s for DuckDB. For 10,000 labels it took 14 ms, and Polars 25 ms (the benchmark suite `windows`).

In the functions below, `known` is when each event was known, and is empty if none is late. `replaced` is when each was
replaced, and is empty if none was. `values` is empty if the events' own positions are summarised. Node `n` has the
children `2n` and `2n + 1`, and the leaves come last.
"""

import numpy as np

from embedbank.aliases import Bytes, Float64s, Int64s
from embedbank.kernels import inline, kernel
from embedbank.tables.time_units import NEVER, SECOND

SUM, MIN, MAX, SPREAD = range(4)
"""The kinds of summary, called `op` below. SPREAD keeps the sum and the sum of squares."""
COUNT, VALUE, MEAN, DEVIATION, EVENT, AGE = range(6)
"""The results that a summary can give. COUNT and EVENT (a position) are int64, and the rest are float64."""

Summary = tuple[float, float, float, float, float]
"""The count; the extreme, or the sum as a high and a low part; and for SPREAD the sum of squares as two parts.

With twice a float's digits, the rounded result does not depend on the order of the additions. So a row gets the same
bits whichever other rows are asked with it.
"""

_EMPTY = (0.0, 0.0, 0.0, 0.0, 0.0)
_BLOCK = 16
"""The events in a leaf. The ends of a window that fill no whole block are read one by one."""
_EARLIEST = -(2**63)
_SPLITTER = 2.0**27 + 1
"""Veltkamp's constant, which splits a float64 into two halves whose products are exact."""
_ROUNDING = 2.0**-90
"""A variance below this share of the mean square is rounding error, and counts as 0."""


@inline
def _add(a: float, b: float) -> tuple[float, float]:
    """Return the rounded sum, and exactly what rounding lost (Knuth's two-sum)."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


@inline
def _split(a: float) -> tuple[float, float]:
    high = a * _SPLITTER - (a * _SPLITTER - a)
    return high, a - high


@inline
def _multiply(a: float, b: float) -> tuple[float, float]:
    """Return the rounded product, and exactly what rounding lost (Dekker's product)."""
    a_high, a_low = _split(a)
    b_high, b_low = _split(b)
    return a * b, ((a_high * b_high - a * b) + a_high * b_low + a_low * b_high) + a_low * b_low


@inline
def _single(op: int, value: float) -> Summary:
    square, lost = _multiply(value, value) if op == SPREAD else (0.0, 0.0)
    return 1.0, value, 0.0, square, lost


@inline
def _combine(op: int, a: Summary, b: Summary) -> Summary:
    if op == MIN or op == MAX:  # noqa: SIM109
        takes_b = a[0] == 0 or (b[0] > 0 and (b[1] < a[1] if op == MIN else b[1] > a[1]))
        return a[0] + b[0], b[1] if takes_b else a[1], 0.0, 0.0, 0.0
    total, lost = _add(a[1], b[1])
    squares, squares_lost = _add(a[3], b[3]) if op == SPREAD else (0.0, 0.0)
    return a[0] + b[0], total, a[2] + (b[2] + lost), squares, a[4] + (b[4] + squares_lost)


@inline
def _value(summary: Summary) -> float:
    """Return the extreme or the sum."""
    return summary[1] + summary[2] if np.isfinite(summary[1]) else summary[1]


@inline
def _deviation(summary: Summary) -> float:
    """Return the sample standard deviation, from `n * sum(x^2) - sum(x)^2` in double-length arithmetic."""
    n, high, low, squares, squares_low = summary
    high, low = _add(high, low)
    left, left_lost = _multiply(n, squares)
    right, right_lost = _multiply(high, high)
    gap, gap_lost = _add(left, -right)
    spread = gap + (gap_lost + (left_lost + n * squares_low) - (right_lost + 2 * high * low))
    return 0.0 if spread < left * _ROUNDING else np.sqrt(spread / max(n * (n - 1), 1.0))


@inline
def new_tree(events: int) -> tuple[Float64s, Int64s]:
    """Allocate one key's tree: `nodes`, each a summary, and `spans`, the times `[since, until)` when each is valid."""
    size = 2 * (events // _BLOCK) + 1
    return np.empty((size, len(_EMPTY)), np.float64), np.zeros((size, 2), np.int64)


def empty_summaries(windows: int, rows: int) -> Float64s:
    """Allocate the argument `carried` of `summarise`."""
    return np.zeros((windows, rows, len(_EMPTY)))


@inline
def _get(nodes: Float64s, node: int) -> Summary:
    return nodes[node, 0], nodes[node, 1], nodes[node, 2], nodes[node, 3], nodes[node, 4]


@inline
def _put(nodes: Float64s, node: int, summary: Summary) -> None:
    nodes[node, 0], nodes[node, 1], nodes[node, 2], nodes[node, 3], nodes[node, 4] = summary


@inline
def _is_valid(spans: Int64s, node: int, time: int) -> bool:
    return (spans[node, 0] <= time) & (time < spans[node, 1])


@inline
def _scan(op: int, known: Int64s, replaced: Int64s, values: Float64s, low: int, high: int, time: int) -> Summary:
    """Summarise, one by one, the events in `[low, high)` that are in force at `time`."""
    summary = _EMPTY
    for event in range(np.uint64(low), np.uint64(high)):  # Unsigned indices spare Numba's test for negative ones.
        if len(known) == 0 or (known[event] <= time and (len(replaced) == 0 or time < replaced[event])):
            summary = _combine(op, summary, _single(op, values[event] if len(values) else np.float64(event)))
    return summary


@inline
def _narrowed(since: int, until: int, changes: Int64s, low: int, time: int) -> tuple[int, int]:
    """Narrow a span around `time`, so that it holds none of the `changes` of the block that starts at `low`."""
    for event in range(low, low + _BLOCK if len(changes) else low):
        since = max(since, changes[event] if changes[event] <= time else since)
        until = min(until, changes[event] if changes[event] > time else until)
    return since, until


@inline
def _refresh(
    op: int, known: Int64s, replaced: Int64s, values: Float64s, first: int, leaves: int, nodes: Float64s, spans: Int64s,
    top: int, time: int,
) -> None:  # fmt: skip
    """Make the node `top` valid at `time`, after the nodes under it. `first` is the key's first event."""
    node = top
    while node >= top:
        left = 2 * node
        right = left + 1
        if node >= leaves:
            low = first + (node - leaves) * _BLOCK
            _put(nodes, node, _scan(op, known, replaced, values, low, low + _BLOCK, time))
            since = _EARLIEST
            until = NEVER
            since, until = _narrowed(since, until, known, low, time)
            since, until = _narrowed(since, until, replaced, low, time)
        elif _is_valid(spans, left, time) and _is_valid(spans, right, time):
            _put(nodes, node, _combine(op, _get(nodes, left), _get(nodes, right)))
            since = max(spans[left, 0], spans[right, 0])
            until = min(spans[left, 1], spans[right, 1])
        else:
            node = right if _is_valid(spans, left, time) else left
            continue
        spans[node, 0] = since
        spans[node, 1] = until
        node >>= 1


@inline
def _blocks(
    op: int, known: Int64s, replaced: Int64s, values: Float64s, first: int, leaves: int, nodes: Float64s, spans: Int64s,
    left: int, right: int, time: int,
) -> Summary:  # fmt: skip
    """Summarise a key's blocks `[left, right)`, climbing the tree from both ends."""
    summary = _EMPTY
    left += leaves
    right += leaves
    while left < right:
        if left & 1:
            node = left
            left += 1
        elif right & 1:
            right -= 1
            node = right
        else:
            left >>= 1
            right >>= 1
            continue
        if not _is_valid(spans, node, time):
            _refresh(op, known, replaced, values, first, leaves, nodes, spans, node, time)
        summary = _combine(op, summary, _get(nodes, node))
    return summary


@kernel
def summarise(
    row_starts: Int64s, starts: Int64s, numbers: Int64s, row_times: Int64s, bounds: Int64s, kept_before: Int64s,
    times: Int64s, known: Int64s, replaced: Int64s, values: Float64s, op: int, nodes: Float64s, spans: Int64s,
    windows: Int64s, carried: Float64s, results: Float64s, sizes: Bytes,
) -> None:  # fmt: skip
    """Compute several windows of one kind of summary, for every row.

    `bounds` come from `Sweep.bounds` on all of a timeline's events. If these events are a filtered part of those,
    `kept_before` translates the bounds. Each row of `windows`, shortest first, holds a row of `bounds`, the result
    that is wanted, and the row of `results` and `sizes` to write. A size is the event count, capped at 2.

    If `nodes` is empty, one tree is allocated here and used for each key in turn. Unless `carried` is empty, it has a
    summary of other events for each row of `results` and each label. These events are added to it, and the results are
    those of the whole.
    """
    integers = results.view(np.int64)
    bounds_suffice = len(values) == 0 and len(known) == 0  # Counts and positions need no tree if nothing is late.
    own_tree = len(nodes) == 0 and not bounds_suffice
    if own_tree:
        longest = 0
        for key in range(len(starts) - 1):
            longest = max(longest, starts[key + 1] - starts[key])
        nodes, spans = new_tree(longest)
    # Rows that follow each other closely need the same blocks, so each window keeps its last range and summary.
    last_range = np.zeros((len(windows), 2), np.int64)
    last_summary = np.empty((len(windows), len(_EMPTY)))
    for key in range(len(starts) - 1):
        first = starts[key]
        leaves = (starts[key + 1] - first) // _BLOCK
        for node in range(2 * leaves if own_tree else 0):
            spans[node, 0] = spans[node, 1] = 0
        for row in range(row_starts[key], row_starts[key + 1]):
            time = min(row_times[row], NEVER - 1)
            # Each window extends the one before. `summary` covers the events [done, end), and `newer` [high, end).
            summary = newer = _EMPTY
            high = done = end = kept_before[bounds[0, row]] if len(kept_before) else bounds[0, row]
            for at in range(len(windows)):
                low = bounds[windows[at, 0], row]
                low = kept_before[low] if len(kept_before) else low
                if bounds_suffice:
                    summary = (np.float64(end - low), np.float64(low if op == MIN else end - 1), 0.0, 0.0, 0.0)
                elif low < done:
                    left = (low - first + _BLOCK - 1) // _BLOCK
                    right = (high - first) // _BLOCK
                    if left < right:
                        loose = _scan(op, known, replaced, values, first + right * _BLOCK, high, time)
                        newer = _combine(op, newer, loose)
                        high = first + left * _BLOCK
                        if len(known) or last_range[at, 0] != high or last_range[at, 1] != right:
                            last_range[at, 0] = high
                            last_range[at, 1] = right
                            blocks = _blocks(
                                op, known, replaced, values, first, leaves, nodes, spans, left, right, time
                            )
                            _put(last_summary, at, blocks)
                        newer = _combine(op, newer, _get(last_summary, at))
                    summary = _combine(op, newer, _scan(op, known, replaced, values, low, high, time))
                    done = low
                whole = summary
                if len(carried):
                    whole = _combine(op, _get(carried[windows[at, 2]], row), summary if summary[0] else _EMPTY)
                    _put(carried[windows[at, 2]], row, whole)
                if whole[0] == 0:
                    continue
                wanted = windows[at, 1]
                place = (windows[at, 2], numbers[row])
                sizes[place] = min(whole[0], 2)
                if wanted == COUNT or wanted == EVENT:  # noqa: SIM109
                    integers[place] = whole[0] if wanted == COUNT else whole[1]
                elif wanted == AGE:
                    results[place] = (row_times[row] - times[np.int64(whole[1])]) / SECOND
                elif wanted == DEVIATION:
                    results[place] = _deviation(whole)
                else:
                    results[place] = _value(whole) / whole[0] if wanted == MEAN else _value(whole)
