"""Keeps what is computed from a version, such as an index, a filter or a map, in the store's memory cache."""

import weakref
from collections.abc import Callable, Hashable
from typing import TypeVar

from embedbank.embeddings.versions import Version
from embedbank.storage.memory_cache import DEFAULT_BYTES
from embedbank.storage.repository import Repository

T = TypeVar("T")


def cached_for(store: Repository, version: Version, key: Hashable, make: Callable[[], T], size: int = 0) -> T:
    """Return `make()`, computed once for this version and `key`. `size` is the bytes that the result holds."""
    source = version.file or weakref.ref(version.contents)  # The vectors of a table's column have no file.
    return store.memory_cache.get((cached_for, version.ref, source, key), make, lambda _: DEFAULT_BYTES + size)
