"""Indexes, filters and maps of a version, kept in memory for as long as its vectors are."""

import functools
import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from embedbank.embeddings.versions import Version

T = TypeVar("T")

_KEPT = 64
_slots: WeakKeyDictionary[Any, Callable[[Hashable], "_Slot"]] = WeakKeyDictionary()


class _Slot:
    def __init__(self, _: Hashable) -> None:
        self.lock = threading.Lock()
        self.value: Any = None


def derived(version: Version, key: Hashable, make: Callable[[], T]) -> T:
    """What `make` returns, made once even if several threads ask. It must not refer to the version itself."""
    if (slots := _slots.get(version.contents)) is None:
        slots = _slots.setdefault(version.contents, functools.lru_cache(_KEPT)(_Slot))
    slot = slots(key)
    with slot.lock:
        if slot.value is None:
            slot.value = make()
        return slot.value
