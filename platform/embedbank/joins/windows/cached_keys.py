"""The prepared events of the single keys that were asked about lately.

The usual online request is a few rows of one key. What was worked out from that key's events stays in the store's
cache, so the time of its next request does not grow with its history.

A long history is kept in two parts, so that an append does not undo that work. The older part has the key's events in
the table's first segments, which never change. Only the newer part, with the few events in later segments, is read
again after a write. Both are made afresh when the newer one has grown long, or an event of the older one is corrected.
"""

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import Generic, TypeVar

import numpy as np
import pyarrow as pa
import xxhash

from embedbank.joins.resolved import TableJoin
from embedbank.joins.windows.timeline import SortedRows, Timeline, count_events
from embedbank.tables.buffers import nullable
from embedbank.tables.keys import as_keys
from embedbank.tables.revisions import STATIC
from embedbank.tables.time_units import NEVER

T = TypeVar("T")

LONG_HISTORY = 8192
"""Up to this many events are read and prepared in about a millisecond."""
_FEW_ROWS = 100
"""A request for one key counts as an online one up to this many rows."""
_KEY_BYTES = 256 << 10
"""The rough size of what is cached for a key, however few its events."""


@dataclass(frozen=True)
class CachedKey(Generic[T]):
    """One key's prepared events, from the revision with that `digest`. They change as they are used, hence the lock.

    `parts` has one part, or the older and the newer one. `older_segments` identifies each segment behind the older part
    of a long history, and is empty for a short one.
    """

    digest: str
    parts: list[T]
    older_segments: list[Hashable]
    lock: threading.Lock = field(default_factory=threading.Lock)


@dataclass(frozen=True)
class KeyCache(Generic[T]):
    """Finds or makes the `CachedKey` of a request.

    Attributes:
        join: Gives the table and its key columns.
        name: Identifies all else that the result of `prepare` depends on.
        prepare: Makes a part from its events.
        longest: The longest window, or None for all history.
        event_bytes: The rough size of a part, for each of its events.
        only_long: Whether to leave short histories uncached.
    """

    join: TableJoin
    name: str
    prepare: Callable[[Timeline], T]
    longest: int | None
    event_bytes: int
    only_long: bool = False

    def find(self, rows: SortedRows) -> CachedKey[T] | None:
        """Return None unless these are a few rows of one key, whose events fit in half of the cache."""
        if rows.key_count != 1 or rows.count > _FEW_ROWS:
            return None
        table = self.join.table
        cache = table.segments[0].files.memory_cache
        since, until = self._span(rows)
        key = (KeyCache, table.name, self.join.by, self.name, since, until, *(one[0].as_py() for one in rows.keys))
        cached: CachedKey[T] | None = cache.find(key)
        if cached is not None and cached.digest == table.digest:
            return cached
        wanted = (table, self.join.by, rows.keys, np.array([since]), np.array([until]))
        counts = count_events(*wanted)
        read = partial(Timeline, *wanted)
        is_long = sum(counts) > LONG_HISTORY
        size = _KEY_BYTES + self.event_bytes * sum(counts)
        if size > cache.budget // 2 or (self.only_long and not is_long):
            return None
        if is_long:
            cached = self._in_parts(cached, rows.keys, counts, read)
        else:
            cached = CachedKey(table.digest, [self.prepare(read())], [])
        cache.put(key, cached, size)
        return cached

    def _span(self, rows: SortedRows) -> tuple[int, int]:
        """Return the times of the events to read: whole multiples of the longest window, to serve later rows too."""
        if self.longest is None:
            return STATIC, NEVER
        since = (int(rows.times[0]) // self.longest - 1) * self.longest
        until = (int(rows.times[-1]) // self.longest + 1) * self.longest
        return max(since, STATIC), min(until, NEVER)

    def _in_parts(
        self, cached: CachedKey[T] | None, keys: list[pa.Array], counts: list[int], read: Callable[[slice], Timeline]
    ) -> CachedKey[T]:
        """Prepare a long history, with the older part of `cached` if that still serves. `counts` are by segment."""
        split = 0 if cached is None else len(cached.older_segments)
        if cached is None or sum(counts[split:]) > LONG_HISTORY or cached.older_segments != self._identify(keys, split):
            # The last segments stay out of the older part while they hold few events, since appends soon merge them.
            split = int(np.count_nonzero(np.cumsum(counts[::-1]) > LONG_HISTORY // 4))
            cached = CachedKey("", [self.prepare(read(slice(split)))], self._identify(keys, split))
        newer = [self.prepare(read(slice(split, None)))] if any(counts[split:]) else []
        return CachedKey(self.join.table.digest, [cached.parts[0], *newer], cached.older_segments, cached.lock)

    def _identify(self, keys: list[pa.Array], count: int) -> list[Hashable]:
        """Identify a key's events in the first `count` segments. Corrections of other keys do not count."""
        table = self.join.table
        by = self.join.by
        identities: list[Hashable] = []
        for segment, replaced in zip(table.segments[:count], table.replaced, strict=False):
            own = np.zeros(0, bool)
            if replaced:
                runs = segment.runs(by)
                theirs = [as_keys(segment.columns[name].take(nullable(replaced.rows)), name) for name in by]
                own = runs.find(theirs, len(replaced)) == runs.find(keys, 1)
            corrections = xxhash.xxh3_64_intdigest(replaced.rows[own].tobytes() + replaced.times[own].tobytes())
            identities.append((segment.file, table.definition, table.has_corrections, corrections))
        return identities
