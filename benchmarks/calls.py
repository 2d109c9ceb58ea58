"""Timing many short calls of one contender in a process of its own.

A contender is a generator of `Calls`. Its memory is the most that the process has added, since importing the suite, to
its resident memory that no file backs.
"""

import importlib
import json
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash

from benchmarks.harness import Figure, in_process, watch_heap

ROUNDS, ROUND_SECONDS = 5, 0.15


def digest(numbers: Any) -> str:
    return xxhash.xxh3_64_hexdigest(np.ascontiguousarray(numbers, np.float32).data)


@dataclass(frozen=True)
class Calls:
    """The first request warms up, unless it is the only one, and its `answer` is kept. No request is sent twice."""

    case: str
    call: Callable[[Any], Any]
    requests: Sequence[Any]
    answer: Callable[[Any], Any] = digest


@dataclass(frozen=True)
class Timing:
    seconds: float
    heap: float
    answer: Any


def measure(contender: Callable[..., Iterator[Calls]], *arguments: Any) -> dict[str, Timing]:
    """For each case, the mean time of a call in the best round. Arguments travel as JSON, and paths as text."""
    told = json.dumps([contender.__module__, contender.__name__, arguments], default=str)
    return {case: Timing(*fields) for case, fields in in_process(__name__, told).items()}


def versus(case: str, ours: Timing, peer: str, theirs: Timing, target: float | None, *, per: int = 1) -> Figure:
    heaps = {"heap": ours.heap, "their_heap": theirs.heap}
    return Figure(case, ours.seconds / per, "s", peer, theirs.seconds / per, target, **heaps)


def agreed(case: str, ours: Timing, peer: str, theirs: Timing, target: float | None) -> Figure:
    assert ours.answer == theirs.answer, (case, peer)
    return versus(case, ours, peer, theirs, target)


def _round(calls: Calls, requests: Sequence[Any]) -> float:
    start = time.perf_counter()
    for done, request in enumerate(requests, start=1):  # noqa: B007
        calls.call(request)
        if time.perf_counter() - start > ROUND_SECONDS:
            break
    return (time.perf_counter() - start) / done


if __name__ == "__main__":
    suite, function, given = json.loads(sys.argv[1])
    cases, peak, timings = getattr(importlib.import_module(suite), function)(*given), watch_heap(), {}
    before = peak()
    for calls in cases:
        (first, *rest), start = calls.requests, time.perf_counter()
        reply = calls.call(first)
        rounds = [time.perf_counter() - start]
        heap, answer = peak(), calls.answer(reply)
        del reply
        if rest:
            rounds, heap = [_round(calls, rest[at::ROUNDS]) for at in range(min(ROUNDS, len(rest)))], peak()
        timings[calls.case] = min(rounds), heap - before, answer
    print(json.dumps(timings))
