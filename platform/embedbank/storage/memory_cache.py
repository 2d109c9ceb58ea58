"""The one in-memory cache of an open store: mapped files, resolved features, window trees, indexes and models."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")

BUDGET_BYTES = 1 << 30
"""The memory that one open store may keep between calls. docs/operations.md states it."""
DEFAULT_BYTES = 1 << 20
"""What a small or memory-mapped value counts as, so that the number of open files is bounded too."""
_ABSENT = object()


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
        self._entries: OrderedDict[Hashable, tuple[object, int]] = OrderedDict()  # each value with its size
        self._turns: WeakValueDictionary[Hashable, threading.RLock] = WeakValueDictionary()  # of values being made
        self._generation = -1
        self._lock = threading.RLock()

    def __reduce__(self) -> tuple[type, tuple[int]]:
        """A copy for another process, such as a Ray worker, starts empty."""
        return type(self), (self.budget,)

    def get(self, key: Hashable, make: Callable[[], T], size: Callable[[T], int] | None = None) -> T:
        """Return the value of `key`, calling `make` if there is none. Threads that ask together share one call.

        `size` gives the bytes that the value holds, without memory-mapped ones. An exception is not kept.
        `make` must not wait for another thread that asks for the same key.
        """
        value = self.find(key, _ABSENT)
        if value is not _ABSENT:
            return value
        with self._lock:
            turn = self._turns.setdefault(key, threading.RLock())
        with turn:
            value = self.find(key, _ABSENT)
            if value is _ABSENT:
                value = make()
                self.put(key, value, DEFAULT_BYTES if size is None else size(value))
            return value

    def find(self, key: Hashable, default: object = None) -> Any:
        """Return the value of `key`, or `default`."""
        with self._lock:
            entry = self._entries.get(key)
            if entry is None:
                return default
            self._entries.move_to_end(key)
            return entry[0]

    def put(self, key: Hashable, value: object, size: int = DEFAULT_BYTES) -> None:
        """Set or replace the value of `key`.

        A value counts as at most a quarter of the budget. Otherwise one large index and the small values around it
        would push each other out on every request.
        """
        size = min(size, self.budget // 4)
        with self._lock:
            self.discard(key)
            self._entries[key] = (value, size)
            self.size += size
            while self.size > self.budget:
                self.discard(next(iter(self._entries)))

    def discard(self, key: Hashable) -> None:
        """Drop the value of `key`, if there is one."""
        with self._lock:
            _, size = self._entries.pop(key, (None, 0))
            self.size -= size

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
                    self.discard(key)
        return GenerationCache(self, generation)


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
