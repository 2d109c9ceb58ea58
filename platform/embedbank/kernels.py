"""Compiled loops and the threads that run them. Numba loads when the first loop is called."""

import functools
import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R")

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
PARALLEL_ROWS = 20_000
"""Under this many rows, starting threads costs more than it saves."""

_helpers: list[Callable[..., Any]] = []
_compiling = threading.Lock()


def inline(function: Callable[P, R]) -> Callable[P, R]:
    """Let the kernels of the same module call this function."""
    _helpers.append(function)
    return function


def kernel(function: Callable[P, R], **options: Any) -> Callable[P, R]:
    """Compile a loop over NumPy arrays on first use, cache it on disk, and run it without the GIL."""

    @functools.cache
    def compiled() -> Callable[P, R]:
        with _compiling:
            import numba.extending

            while _helpers:
                numba.extending.register_jitable(forceinline=True, error_model="numpy")(_helpers.pop())
            return numba.njit(cache=True, nogil=True, error_model="numpy", **options)(function)

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        return compiled()(*args, **kwargs)

    return call


def fast_kernel(function: Callable[P, R]) -> Callable[P, R]:
    """A kernel whose float sums may be reordered, so that they vectorise."""
    return kernel(function, fastmath={"reassoc", "contract"})


def in_parallel(function: Callable[[T], R], items: Iterable[T], *, rows: int = PARALLEL_ROWS) -> list[R]:
    """`function` of each item, in order, on all cores unless each call has only a few `rows` to work on."""
    work = list(items)
    if len(work) < 2 or rows < PARALLEL_ROWS:
        return [function(item) for item in work]
    with ThreadPoolExecutor(min(CORES, len(work))) as pool:
        return list(pool.map(function, work))


def slices(rows: int) -> list[slice]:
    """Cut `rows` rows into one even piece for each core, or leave them whole if they are few."""
    pieces = max(1, min(CORES, rows // PARALLEL_ROWS))
    return [slice(start, stop) for start, stop in pairwise(rows * piece // pieces for piece in range(pieces + 1))]
