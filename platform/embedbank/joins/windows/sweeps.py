"""The loops behind distinct counts and pools. Each walks one key's rows in time, taking in events as they are known.

They share their first arguments: where each key's rows and events start; each row's number in the output; and
`Sweep.windows`.
"""

from typing import Any

import numpy as np

from embedbank.kernels import fast_kernel, inline, kernel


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
