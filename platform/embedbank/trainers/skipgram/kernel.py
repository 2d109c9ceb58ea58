"""The compiled loops of `skipgram`. One thread, so that a seed always gives the same vectors."""

import numpy as np
from numpy.typing import NDArray

from embedbank.kernels import fast_kernel, inline

STEPS = 1024
LARGEST_SCORE = 8.0


@inline
def _next(state: np.uint64) -> np.uint64:
    return state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)


@inline
def _below(state: np.uint64, bound: int) -> int:
    return np.int64(((state >> np.uint64(32)) * np.uint64(bound)) >> np.uint64(32))  # type: ignore[return-value]


@fast_kernel
def skipgram_epoch(
    tokens: NDArray[np.int32],
    sequences: NDArray[np.int64],
    chances: NDArray[np.float32],
    keep: NDArray[np.float32],
    noise: NDArray[np.int32],
    vectors: NDArray[np.float32],
    outputs: NDArray[np.float32],
    window: int,
    negatives: int,
    frozen: int,
    first_rate: float,
    last_rate: float,
    seed: int,
) -> float:
    """One pass, which returns the mean loss per pair. The first `frozen` vectors stay as they are.

    A token survives thinning with its word's chance in `keep`, and is then a centre with its own in `chances`. All the
    neighbours of one centre share its negative samples, which keeps those rows in the fastest cache.
    """
    sigmoid = (1 / (1 + np.exp(-np.linspace(-LARGEST_SCORE, LARGEST_SCORE, STEPS + 1)))).astype(np.float32)
    surprise = -np.log(sigmoid)
    state, dim = np.uint64(seed), vectors.shape[1]

    kept, count = np.empty(len(tokens), np.int64), 0
    for position in range(len(tokens)):
        state = _next(state)
        kept[count] = position
        count += _below(state, 2**24) < keep[tokens[position]] * 2**24

    targets, pulls = np.empty(negatives + 1, np.int64), np.empty(negatives + 1, np.float32)
    change = np.empty(dim, np.float32)
    loss, pairs = 0.0, 0
    for centre in range(count):
        state = _next(state)
        if _below(state, 2**24) >= chances[kept[centre]] * 2**24:
            continue
        rate = np.float32(first_rate + (last_rate - first_rate) * centre / count)
        targets[0], used = tokens[kept[centre]], 1
        for _ in range(negatives):
            state = _next(state)
            targets[used] = noise[_below(state, len(noise))]
            used += targets[used] != targets[0]
        state = _next(state)
        reach = 1 + _below(state, window)
        for near in range(max(0, centre - reach), min(count, centre + reach + 1)):
            if near == centre or sequences[kept[near]] != sequences[kept[centre]]:
                continue
            word = tokens[kept[near]]
            for index in range(used):
                target, score = targets[index], np.float32(0)
                for axis in range(dim):
                    score += vectors[word, axis] * outputs[target, axis]
                step = min(max(int((score + LARGEST_SCORE) * (STEPS / 2 / LARGEST_SCORE) + 0.5), 0), STEPS)
                pulls[index] = (np.float32(index == 0) - sigmoid[step]) * rate
                loss += surprise[step if index == 0 else STEPS - step]
            change[:] = 0
            for index in range(used):
                target, pull = targets[index], pulls[index]
                for axis in range(dim):
                    change[axis] += pull * outputs[target, axis]
                    outputs[target, axis] += pull * vectors[word, axis]
            if word >= frozen:
                for axis in range(dim):
                    vectors[word, axis] += change[axis]
            pairs += 1
    return loss / max(pairs, 1)
