"""The one in-memory cache of an open store: mapped files, resolved features, window trees, indexes and models."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")

BUDGET_BYTES = 1 << 30
"""The memory that one open store may keep between calls. docs/operations.md states it."""
DEFAULT_BYTES = 1 << 20
"""What a small or memory-mapped value counts as, so that the number of open files is bounded too."""


class _Entry(NamedTuple):
    value: Any
    size: int


class _Dated(NamedTuple):
    """The key of a value that holds for one generation of the catalog."""

    generation: int
    key: Hashable
    marker: object = object()  # No plain tuple equals this key.


class MemoryCache:
    """A thread-safe map that drops its least recently used values when their sizes exceed the budget.

    Begin a key with a class, function or name of your own, so that it cannot equal another module's key.
    """

    def __init__(self, budget: int = BUDGET_BYTES) -> None:
        self.budget = budget
        self.size = 0
        self._entries: OrderedDict[Hashable, _Entry] = OrderedDict()
        self._making: dict[Hashable, threading.RLock] = {}
        self._generation = -1
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type, tuple[int]]:
        """A copy for another process, such as a Ray worker, starts empty."""
        return type(self), (self.budget,)

    def get(self, key: Hashable, make: Callable[[], T], size: Callable[[T], int] | None = None) -> T:
        """Return the value of `key`, calling `make` if there is none. Threads that ask together share one call.

        `size` gives the bytes that the value holds, without memory-mapped ones. An exception is not kept.
        `make` must not wait for another thread that asks for the same key.
        """
        entry = self._touch(key)
        if entry is not None:
            return entry.value
        with self._lock:
            turn = self._making.setdefault(key, threading.RLock())
        with turn:
            try:
                entry = self._touch(key)
                if entry is not None:
                    return entry.value
                value = make()
                self.put(key, value, DEFAULT_BYTES if size is None else size(value))
                return value
            finally:
                with self._lock:
                    self._making.pop(key, None)

    def find(self, key: Hashable) -> Any:
        """Return the value of `key`, or None."""
        entry = self._touch(key)
        return None if entry is None else entry.value

    def put(self, key: Hashable, value: object, size: int = DEFAULT_BYTES) -> None:
        """Set or replace the value of `key`.

        A value counts as at most a quarter of the budget. Otherwise one large index and the small values around it
        would push each other out on every request.
        """
        entry = _Entry(value, min(size, self.budget // 4))
        with self._lock:
            self._remove(key)
            self._entries[key] = entry
            self.size += entry.size
            while self.size > self.budget:
                self._remove(next(iter(self._entries)))

    def discard(self, key: Hashable) -> None:
        """Drop the value of `key`, if there is one."""
        with self._lock:
            self._remove(key)

    def clear(self) -> None:
        """Drop every value, so that the next read opens the files again."""
        with self._lock:
            self._entries.clear()
            self.size = 0

    def at_generation(self, generation: int) -> "GenerationCache":
        """Return the part of the cache for one generation of the catalog, and drop the values of other generations."""
        if generation != self._generation:
            with self._lock:
                self._generation = generation
                for key in [key for key in self._entries if isinstance(key, _Dated)]:
                    self._remove(key)
        return GenerationCache(self, generation)

    def _touch(self, key: Hashable) -> _Entry | None:
        with self._lock:
            entry = self._entries.get(key)
            if entry is not None:
                self._entries.move_to_end(key)
            return entry

    def _remove(self, key: Hashable) -> None:
        entry = self._entries.pop(key, None)
        if entry is not None:
            self.size -= entry.size


@dataclass(slots=True)
class GenerationCache:
    """The values of a `MemoryCache` that hold until the next write to the catalog. The methods are the same."""

    cache: MemoryCache
    generation: int

    def get(self, key: Hashable, make: Callable[[], T], size: Callable[[T], int] | None = None) -> T:
        return self.cache.get(_Dated(self.generation, key), make, size)

    def find(self, key: Hashable) -> Any:
        return self.cache.find(_Dated(self.generation, key))

    def put(self, key: Hashable, value: object, size: int = DEFAULT_BYTES) -> None:
        self.cache.put(_Dated(self.generation, key), value, size)
