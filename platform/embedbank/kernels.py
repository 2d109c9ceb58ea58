"""Compiled loops and the threads that run them. Numba loads when the first loop is called."""

import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import pairwise
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R")

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
FEW_ROWS = 20_000
"""A loop over this many rows takes less time as plain Python than Numba takes to load."""
PARALLEL_ROWS = 20_000
"""Under this many rows, starting threads costs more than it saves."""

_helpers: list[Callable[..., object]] = []
_THREADS = "embedbank-kernel"
_compiling = threading.Lock()
_one_off = ContextVar("one_off", default=False)


def inline(function: Callable[P, R]) -> Callable[P, R]:
    """Mark a function that the kernels of its module may call."""
    _helpers.append(function)
    return function


def kernel(function: Callable[P, R], is_small: Callable[..., bool] | None = None, **options: object) -> Callable[P, R]:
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
        if is_small and _one_off.get() and is_small(args):
            import numpy as np

            with np.errstate(over="ignore"):
                return function(*args, **kwargs)
        _one_off.set(False)  # Once Numba is loaded, compiled loops are always quicker.
        return compiled()(*args, **kwargs)

    return call


def kernel_sized_by(argument: str, few: int = FEW_ROWS) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """A kernel whose work grows with the size of one array. Under `one_off`, up to `few` items run uncompiled."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        position = function.__code__.co_varnames.index(argument)
        return kernel(function, lambda args: args[position].size <= few)

    return decorate


def array_kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Declare a kernel written in NumPy's whole-array operations, whose first argument has an item for each row.

    Compiling helps only on a few rows, where each operation costs more to call than to do. Many rows, and any number
    under `one_off`, run as plain NumPy and never wait for Numba to load.
    """
    compiled = kernel(function)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> R:
        return (compiled if len(args[0]) < FEW_ROWS // 10 and not _one_off.get() else function)(*args, **kwargs)

    return call


@contextmanager
def one_off() -> Iterator[None]:
    """Run small kernels as plain Python inside this block, for a process that answers once and ends.

    Loading Numba and a first cached kernel takes 0.32 s, against about 0.5 s for a whole short command.
    """
    token = _one_off.set(True)
    try:
        yield
    finally:
        _one_off.reset(token)


def is_one_off() -> bool:
    """Whether this is a `one_off` block that has not had to load Numba."""
    return _one_off.get()


def fast_kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Declare a kernel whose float sums may be reordered, so that they vectorise."""
    return kernel(function, fastmath={"reassoc", "contract"})


def in_parallel(function: Callable[[T], R], items: Iterable[T], *, rows: int = PARALLEL_ROWS) -> list[R]:
    """Map `function` over `items` on all cores, or on this thread if each call has only a few `rows` to work on."""
    work = list(items)
    if len(work) < 2 or rows < PARALLEL_ROWS or threading.current_thread().name.startswith(_THREADS):
        return [function(item) for item in work]
    calls = [_pool(os.getpid()).submit(function, item) for item in work]
    wait(calls)  # Even after a failure, since the others may be using what the caller would then clean up.
    return [call.result() for call in calls]


def ahead(function: Callable[[T], R], items: Iterable[T], threads: int = CORES) -> Generator[R, None, None]:
    """Map `function` over `items` lazily and in order, while threads compute the next few results."""
    with ThreadPoolExecutor(threads) as pool:
        calls = deque[Future[R]]()
        for item in items:
            calls.append(pool.submit(function, item))
            if len(calls) > threads:
                yield calls.popleft().result()
        while calls:
            yield calls.popleft().result()


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Return this process's thread pool. Threads do not survive a fork, so the process id is the cache key."""
    return ThreadPoolExecutor(CORES, _THREADS)


def slices(rows: int) -> list[slice]:
    """Cut `rows` rows into one even piece for each core, or leave them whole if they are few."""
    pieces = min(CORES, rows // PARALLEL_ROWS)
    if pieces < 2:
        return [slice(0, rows)]
    return [slice(start, stop) for start, stop in pairwise(rows * piece // pieces for piece in range(pieces + 1))]
