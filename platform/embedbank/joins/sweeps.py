"""The loops behind windows and pools. Each walks one key's rows in time, taking in events as they become known.

They share their first arguments: where each key's rows and events start; each row's number in the output, and its
window `[low, high)` among the events; and `Events.arrivals`.
"""

from typing import Any

import numpy as np

from embedbank.kernels import fast_kernel, inline, kernel

SUM, MIN, MAX, SPREAD = range(4)
_BLOCK = 16


@inline
def _combine(op: int, n: float, value: float, m2: float, more: float, other: float, other_m2: float) -> Any:
    """Two summaries as one. For SPREAD the value is the mean, and m2 the sum of squared distances from it."""
    if op == SUM:
        return n + more, value + other, 0.0
    if n == 0 or more == 0:
        return (more, other, other_m2) if n == 0 else (n, value, m2)
    if op == SPREAD:
        gap, share = other - value, more / (n + more)
        return n + more, value + gap * share, m2 + other_m2 + gap * gap * n * share
    return n + more, min(value, other) if op == MIN else max(value, other), 0.0


@inline
def _insert(op: int, tree: Any, node: int, n: float, value: float, m2: float) -> None:
    while node > 0:
        tree[node, 0], tree[node, 1], tree[node, 2] = _combine(
            op, tree[node, 0], tree[node, 1], tree[node, 2], n, value, m2
        )
        node -= node & -node


@kernel
def fold(
    asked_starts: Any, starts: Any, rows: Any, low: Any, high: Any, arrivals: Any, arrived: Any,
    asked: Any, known: Any, values: Any, op: int, counts: Any, results: Any,
) -> None:  # fmt: skip
    """Summarise each window without ever subtracting, so that a huge value outside it cannot blur it.

    All events that have arrived are before the row, so a window is a suffix of them. Blocks of events go into a
    Fenwick tree of suffixes; the block in which the window starts is read event by event.
    """
    late, longest = len(known) > 0, 0
    for key in range(len(starts) - 1):
        longest = max(longest, starts[key + 1] - starts[key])
    tree = np.empty((longest // _BLOCK + 1, 3), np.float64)
    for key in range(len(starts) - 1):
        first = starts[key]
        for node in range((starts[key + 1] - first) // _BLOCK + 1):
            tree[node, 0] = tree[node, 1] = tree[node, 2] = 0.0
        for row in range(asked_starts[key], asked_starts[key + 1]):
            head = (low[row] - first) // _BLOCK
            head_end = first + (head + 1) * _BLOCK
            block, n, value, m2 = 0, 0.0, 0.0, 0.0
            for at in range(arrived[row] if late else max(arrived[row], head_end), arrived[row + 1]):
                event = arrivals[at] if late else at
                if event >= head_end:
                    if (event - first) // _BLOCK != block:
                        _insert(op, tree, block, n, value, m2)
                        block, n, value, m2 = (event - first) // _BLOCK, 0.0, 0.0, 0.0
                    n, value, m2 = _combine(op, n, value, m2, 1.0, values[event], 0.0)
            _insert(op, tree, block, n, value, m2)

            n, value, m2 = 0.0, 0.0, 0.0
            for event in range(low[row], min(head_end, high[row])):
                if not late or known[event] <= asked[row]:
                    n, value, m2 = _combine(op, n, value, m2, 1.0, values[event], 0.0)
            node = head + 1
            while first + node * _BLOCK < high[row]:
                n, value, m2 = _combine(op, n, value, m2, tree[node, 0], tree[node, 1], tree[node, 2])
                node += node & -node
            counts[rows[row]] = n
            results[rows[row]] = m2 if op == SPREAD else value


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
