"""The loop behind every window but the distinct counts: a tree of summaries over each key's events.

Nothing is ever subtracted, so a huge value outside a window cannot blur it. A node is worked out when a window first
needs it, and again only for a time at which other events of its range are known.
"""

from typing import Any

import numpy as np

from embedbank.kernels import inline, kernel
from embedbank.tables.times import SECOND

SUM, MIN, MAX, SPREAD = range(4)
"""What a summary keeps. SPREAD keeps the sum too."""
COUNT, VALUE, MEAN, DEVIATION, EVENT, AGE = range(6)
"""What a window gives. Counts and the numbers of events are int64, and the rest float64."""

_BLOCK = 16
_EARLIEST, _NEVER = -(2**63), 2**63 - 1

# A summary is five floats: the count; the extreme, or the sum in a high and a low part; and for SPREAD the sum of
# squares in two parts. With twice a float's digits, the rounded result does not depend on the order of additions,
# so a row gets the same bits whichever other rows are asked with it.
_EMPTY = (0.0, 0.0, 0.0, 0.0, 0.0)


@inline
def _add(a: float, b: float) -> tuple[float, float]:
    """The rounded sum, and exactly what rounding lost."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


@inline
def _multiply(a: float, b: float) -> tuple[float, float]:
    """The rounded product, and exactly what rounding lost, from halves of 26 bits whose products are exact."""
    a_scaled, b_scaled, product = a * 134217729.0, b * 134217729.0, a * b
    a_high, b_high = a_scaled - (a_scaled - a), b_scaled - (b_scaled - b)
    a_low, b_low = a - a_high, b - b_high
    return product, ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low


@inline
def _single(op: int, value: float) -> Any:
    square, lost = _multiply(value, value) if op == SPREAD else (0.0, 0.0)
    return 1.0, value, 0.0, square, lost


@inline
def _combine(op: int, a: Any, b: Any) -> Any:
    if op == MIN or op == MAX:  # noqa: SIM109
        takes_b = a[0] == 0 or (b[0] > 0 and (b[1] < a[1] if op == MIN else b[1] > a[1]))
        return a[0] + b[0], b[1] if takes_b else a[1], 0.0, 0.0, 0.0
    total, lost = _add(a[1], b[1])
    squares, squares_lost = _add(a[3], b[3]) if op == SPREAD else (0.0, 0.0)
    return a[0] + b[0], total, a[2] + (b[2] + lost), squares, a[4] + (b[4] + squares_lost)


@inline
def _value(summary: Any) -> float:
    """The extreme or the sum."""
    return summary[1] + summary[2] if np.isfinite(summary[1]) else summary[1]


@inline
def _deviation(summary: Any) -> float:
    n, high, low, squares, squares_low = summary
    high, low = _add(high, low)
    left, left_lost = _multiply(n, squares)
    right, right_lost = _multiply(high, high)
    gap, gap_lost = _add(left, -right)
    spread = gap + (gap_lost + (left_lost + n * squares_low) - (right_lost + 2 * high * low))
    return 0.0 if spread < left * 2.0**-90 else np.sqrt(spread / max(n * (n - 1), 1.0))


@inline
def new_tree(events: int) -> tuple[Any, Any]:
    """Room for one key's nodes: each one's summary, and the times `[since, until)` for which that holds."""
    size = 2 * (events // _BLOCK) + 1
    return np.empty((size, len(_EMPTY)), np.float64), np.zeros((size, 2), np.int64)


@inline
def _node(nodes: Any, node: int) -> Any:
    return nodes[node, 0], nodes[node, 1], nodes[node, 2], nodes[node, 3], nodes[node, 4]


@inline
def _put(nodes: Any, node: int, summary: Any) -> None:
    nodes[node, 0], nodes[node, 1], nodes[node, 2], nodes[node, 3], nodes[node, 4] = summary


@inline
def _holds(spans: Any, node: int, time: int) -> bool:
    return (spans[node, 0] <= time) & (time < spans[node, 1])


@inline
def _scan(op: int, known: Any, values: Any, low: int, high: int, time: int) -> Any:
    """The summary of the events in `[low, high)` that are known at `time`. Without values, that of their numbers."""
    summary = _EMPTY
    for event in range(np.uint64(low), np.uint64(high)):
        if len(known) == 0 or known[event] <= time:
            summary = _combine(op, summary, _single(op, values[event] if len(values) else np.float64(event)))
    return summary


@inline
def _refresh(
    op: int, known: Any, values: Any, first: int, leaves: int, nodes: Any, spans: Any, top: int, time: int
) -> None:
    """Make the node `top` hold at `time`, and first those under it that do not."""
    node = top
    while node >= top:
        since, until, left, right = _EARLIEST, _NEVER, 2 * node, 2 * node + 1
        if node >= leaves:
            low = first + (node - leaves) * _BLOCK
            summary = _scan(op, known, values, low, low + _BLOCK, time)
            for event in range(low, low + _BLOCK if len(known) else low):
                since = max(since, known[event] if known[event] <= time else since)
                until = min(until, known[event] if known[event] > time else until)
        elif _holds(spans, left, time) and _holds(spans, right, time):
            summary = _combine(op, _node(nodes, left), _node(nodes, right))
            since, until = max(spans[left, 0], spans[right, 0]), min(spans[left, 1], spans[right, 1])
        else:
            node = right if _holds(spans, left, time) else left
            continue
        _put(nodes, node, summary)
        spans[node, 0], spans[node, 1] = since, until
        node >>= 1


@inline
def _blocks(
    op: int, known: Any, values: Any, first: int, leaves: int, nodes: Any, spans: Any, left: int, right: int, time: int
) -> Any:
    """The summary of a key's blocks `[left, right)`."""
    summary, left, right = _EMPTY, left + leaves, right + leaves
    while left < right:
        if left & 1:
            node, left = left, left + 1
        elif right & 1:
            node = right = right - 1
        else:
            left, right = left >> 1, right >> 1
            continue
        if not _holds(spans, node, time):
            _refresh(op, known, values, first, leaves, nodes, spans, node, time)
        summary = _combine(op, summary, _node(nodes, node))
    return summary


@kernel
def summarise(
    asked_starts: Any, starts: Any, rows: Any, asked: Any, bounds: Any, ranks: Any, times: Any, known: Any,
    values: Any, op: int, nodes: Any, spans: Any, wanted: Any, results: Any, sizes: Any,
) -> None:  # fmt: skip
    """Answer windows over some of a timeline's events. `ranks` turns the timeline's `bounds` into theirs.

    Each of `wanted`, shortest first, is a row of `bounds`, what to give, and the row of `results` and `sizes` to give
    it in. A size is the window's number of events, up to 2. With no tree given, one is made for each key in turn.
    """
    own_tree, whole_numbers, plain = len(nodes) == 0, results.view(np.int64), len(values) + len(known) == 0
    if own_tree:
        longest = 0
        for key in range(0 if plain else len(starts) - 1):
            longest = max(longest, starts[key + 1] - starts[key])
        nodes, spans = new_tree(longest)
    # Rows that follow each other closely ask for the same blocks, so each window keeps its last ones.
    last_asked, last_found = np.zeros((len(wanted), 2), np.int64), np.empty((len(wanted), len(_EMPTY)))
    for key in range(len(starts) - 1):
        first, leaves = starts[key], (starts[key + 1] - starts[key]) // _BLOCK
        for node in range(2 * leaves if own_tree and not plain else 0):
            spans[node, 0] = spans[node, 1] = 0
        for row in range(asked_starts[key], asked_starts[key + 1]):
            time, window, newer = min(asked[row], _NEVER - 1), _EMPTY, _EMPTY
            high = done = end = ranks[bounds[0, row]] if len(ranks) else bounds[0, row]
            for at in range(len(wanted)):
                low, give, place = bounds[wanted[at, 0], row], wanted[at, 1], (wanted[at, 2], rows[row])
                low = ranks[low] if len(ranks) else low
                if plain:
                    window = (np.float64(end - low), np.float64(low if op == MIN else end - 1), 0.0, 0.0, 0.0)
                elif low < done:
                    # `newer` covers [high, end). It grows by whole blocks, and the rest is read event by event.
                    left, right = (low - first + _BLOCK - 1) // _BLOCK, (high - first) // _BLOCK
                    if left < right:
                        newer = _combine(op, newer, _scan(op, known, values, first + right * _BLOCK, high, time))
                        high = first + left * _BLOCK
                        if len(known) or last_asked[at, 0] != high or last_asked[at, 1] != right:
                            last_asked[at, 0], last_asked[at, 1] = high, right
                            found = _blocks(op, known, values, first, leaves, nodes, spans, left, right, time)
                            _put(last_found, at, found)
                        newer = _combine(op, newer, _node(last_found, at))
                    window, done = _combine(op, newer, _scan(op, known, values, low, high, time)), low
                if window[0] == 0:
                    continue
                sizes[place] = min(window[0], 2)
                if give == COUNT or give == EVENT:  # noqa: SIM109
                    whole_numbers[place] = window[0] if give == COUNT else window[1]
                elif give == AGE:
                    results[place] = (asked[row] - times[np.int64(window[1])]) / SECOND
                elif give == DEVIATION:
                    results[place] = _deviation(window)
                else:
                    results[place] = _value(window) / window[0] if give == MEAN else _value(window)
