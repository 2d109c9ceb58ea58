"""The loops behind windows and pools. Each walks one key's rows in time, taking in events as they become known.

They share their first arguments: where each key's rows and events start; each row's number in the output, and its
window `[low, high)` among the events; and `Events.arrivals`.
"""

from typing import Any

import numpy as np

from embedbank.kernels import fast_kernel, inline, kernel

SUM, MIN, MAX, SPREAD = range(4)
_BLOCK = 16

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
def _result(op: int, summary: Any) -> float:
    """The extreme or the sum; for SPREAD, the count times the sum of squared distances from the mean."""
    n, high, low, squares, squares_low = summary
    if op != SPREAD:
        return high + low if np.isfinite(high) else high
    high, low = _add(high, low)
    left, left_lost = _multiply(n, squares)
    right, right_lost = _multiply(high, high)
    gap, gap_lost = _add(left, -right)
    spread = gap + (gap_lost + (left_lost + n * squares_low) - (right_lost + 2 * high * low))
    return 0.0 if spread < left * 2.0**-90 else spread


@inline
def _node(tree: Any, node: int) -> Any:
    return tree[node, 0], tree[node, 1], tree[node, 2], tree[node, 3], tree[node, 4]


@inline
def _insert(op: int, tree: Any, node: int, summary: Any) -> None:
    while node > 0:
        tree[node, 0], tree[node, 1], tree[node, 2], tree[node, 3], tree[node, 4] = _combine(
            op, _node(tree, node), summary
        )
        node -= node & -node


@kernel
def fold(
    asked_starts: Any, starts: Any, rows: Any, low: Any, high: Any, arrivals: Any, arrived: Any,
    asked: Any, known: Any, values: Any, op: int, counts: Any, results: Any,
) -> None:  # fmt: skip
    """Summarise each window without ever subtracting, so that a huge value outside it cannot blur it.

    All events that have arrived are before the row, so a window is a suffix of them. Blocks of events go into a
    Fenwick tree of suffixes, all but the one that is still filling; the block in which the window starts is read
    event by event.
    """
    late, longest = len(known) > 0, 0
    for key in range(len(starts) - 1):
        longest = max(longest, starts[key + 1] - starts[key])
    tree = np.empty((longest // _BLOCK + 1, len(_EMPTY)), np.float64)
    for key in range(len(starts) - 1):
        first = starts[key]
        for node in range((starts[key + 1] - first) // _BLOCK + 1):
            tree[node, 0], tree[node, 1], tree[node, 2], tree[node, 3], tree[node, 4] = _EMPTY
        block, pending = 0, _EMPTY
        for row in range(asked_starts[key], asked_starts[key + 1]):
            head = (low[row] - first) // _BLOCK
            head_end = first + (head + 1) * _BLOCK
            for at in range(arrived[row] if late else max(arrived[row], head_end), arrived[row + 1]):
                event = arrivals[at] if late else at
                if event >= head_end:
                    if (event - first) // _BLOCK != block:
                        _insert(op, tree, block, pending)
                        block, pending = (event - first) // _BLOCK, _EMPTY
                    pending = _combine(op, pending, _single(op, values[event]))

            window = pending if block > head else _EMPTY
            for event in range(low[row], min(head_end, high[row])):
                if not late or known[event] <= asked[row]:
                    window = _combine(op, window, _single(op, values[event]))
            node = head + 1
            while first + node * _BLOCK < high[row]:
                window = _combine(op, window, _node(tree, node))
                node += node & -node
            counts[rows[row]], results[rows[row]] = window[0], _result(op, window)


@kernel
def count_distinct(
    asked_starts: Any, starts: Any, rows: Any, low: Any, high: Any, arrivals: Any, arrived: Any,
    codes: Any, kinds: int, inside: Any, results: Any,
) -> None:  # fmt: skip
    """Count each window's different codes, with a tally of how often each is in it."""
    late, tally = len(arrivals) > 0, np.zeros(kinds, np.int32)
    for key in range(len(starts) - 1):
        distinct, oldest, end = 0, 0, 0
        for row in range(asked_starts[key], asked_starts[key + 1]):
            for event in range(oldest, min(low[row], end)):
                tally[codes[event]] -= inside[event]
                distinct -= inside[event] & (tally[codes[event]] == 0)
            oldest, end = low[row], high[row]
            for at in range(arrived[row] if late else max(arrived[row], oldest), arrived[row + 1]):
                event = arrivals[at] if late else at
                if event >= oldest:
                    distinct += tally[codes[event]] == 0
                    tally[codes[event]] += 1
                    inside[event] = 1
            results[rows[row]] = distinct
        for event in range(oldest, end):
            tally[codes[event]] = 0


@inline
def _shift(total: Any, scale: float, weight: float, vector: Any) -> None:
    for dimension in range(len(total)):
        total[dimension] = total[dimension] * scale + weight * vector[dimension]


@fast_kernel
def pool(
    asked_starts: Any, starts: Any, rows: Any, low: Any, high: Any, arrivals: Any, arrived: Any,
    asked: Any, times: Any, weights: Any, positions: Any, matrix: Any, rate: float, mean: bool,
    inside: Any, filled: Any, results: Any,
) -> None:  # fmt: skip
    """Keep a running sum of weighted vectors, decayed to the time of the newest one so that it cannot underflow.

    Events that leave are subtracted. Once most of the weight has left, the sum is made afresh from the rest.
    """
    late, total = len(arrivals) > 0, np.zeros(matrix.shape[1], np.float64)
    for key in range(len(starts) - 1):
        n, oldest, end, newest, weight_sum, mass, peak = 0, 0, 0, 0, 0.0, 0.0, 0.0
        for row in range(asked_starts[key], asked_starts[key + 1]):
            for event in range(oldest, min(low[row], end)):
                if inside[event]:
                    weight = weights[event] * (np.exp(rate * (times[event] - newest)) if rate else 1.0)
                    _shift(total, 1.0, -weight, matrix[positions[event]])
                    n, weight_sum, mass = n - 1, weight_sum - weight, mass - abs(weight)
            oldest, afresh = low[row], n == 0 or mass < peak / 64
            if afresh:
                n, weight_sum, mass, peak = 0, 0.0, 0.0, 0.0
            again = max(0, end - oldest) if afresh else 0
            first_new, end = arrived[row] if late else max(arrived[row], oldest), high[row]
            for at in range(first_new - again, arrived[row + 1]):
                event = oldest + first_new - 1 - at if at < first_new else arrivals[at] if late else at
                if event < oldest or (at < first_new and not inside[event]):
                    continue
                scale, weight = 1.0 if n else 0.0, weights[event]
                if n == 0 or times[event] > newest:
                    scale, newest = np.exp(rate * (newest - times[event])) if n and rate else scale, times[event]
                elif rate:
                    weight *= np.exp(rate * (times[event] - newest))
                _shift(total, scale, weight, matrix[positions[event]])
                n, weight_sum, mass = n + 1, weight_sum * scale + weight, mass * scale + abs(weight)
                peak, inside[event] = max(peak * scale, mass), 1
            if n and (not mean or abs(weight_sum) > 1e-12 * mass):
                factor = 1 / weight_sum if mean else np.exp(rate * (newest - asked[row])) if rate else 1.0
                filled[rows[row]] = True
                for dimension in range(len(total)):
                    results[rows[row], dimension] = total[dimension] * factor
