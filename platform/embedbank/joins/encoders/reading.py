"""Reading vectors from a version that is an encoder."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Protocol

import numpy as np
import pyarrow as pa

from embedbank.aliases import Bools, Float32s, Int32s, Int64s
from embedbank.embeddings.versions import ENCODER, NO_VECTOR, Version, draft
from embedbank.joins.encoders.profile import Profile
from embedbank.joins.encoders.ticket import TicketEncoder
from embedbank.joins.encoders.ticket_cache import TextVectors
from embedbank.joins.entities import known_keys, sorted_distinct
from embedbank.storage.memory_cache import MemoryCache
from embedbank.tables.buffers import to_flags
from embedbank.tables.keys import contiguous
from embedbank.tables.revisions import Table


class Encoder(Protocol):
    """Fitted parameters. The same rows must give the same vector, whatever the key and the other rows asked."""

    def encode(
        self, tables: Mapping[str, Table], keys: pa.Array, times: Int64s, out: Float32s, cache: MemoryCache
    ) -> Bools:
        """Write each key's vector at its time into `out`, and return whether any row of the key was known by then."""
        ...


ENCODERS: dict[str, Callable[[bytes], Encoder]] = {"profile": Profile.from_bytes, "ticket": TicketEncoder.from_bytes}
"""How each kind of encoder is read from its version's attachment."""


def load(version: Version) -> Encoder:
    """Return a version's parameters."""
    read = ENCODERS[version.info[ENCODER]["kind"]]
    return _cache(version).get((read, version.attachments[ENCODER]), lambda: read(version.attachment(ENCODER)))


def _cache(version: Version) -> MemoryCache:
    return version.files.memory_cache if version.files else MemoryCache()


def warm(version: Version) -> None:
    """Cache a ticket embedding's text vectors for its tables' segments, while earlier caches can still lend theirs."""
    encoder = load(version)
    if isinstance(encoder, TicketEncoder) and encoder.meaning is not None:
        TextVectors(version.tables[encoder.table], encoder.meaning).fill()


def encode(version: Version, keys: pa.Array, times: Int64s) -> tuple[Float32s, Int32s]:
    """Return the vectors of keys at their times, in the form of `joins.vectors.find_vectors`."""
    matrix = np.empty((len(keys) + 2, version.dim), np.float32)
    matrix[NO_VECTOR] = np.nan
    matrix[-1] = version.fallback
    found = load(version).encode(version.tables, keys, times, matrix, _cache(version))
    positions = np.where(found, np.arange(len(keys), dtype=np.int32), np.int32(-1))
    if keys.null_count:
        positions[to_flags(keys.is_null())] = NO_VECTOR
    return matrix, positions


def entities(tables: Iterable[Table], key: str, time: int) -> pa.Array:
    """Return, in order, every key that has a row known by `time` in any of the tables."""
    return contiguous(sorted_distinct((key,), [known_keys(table, (key,), time) for table in tables])[0])


def snapshot(version: Version, key: str, time: int) -> Version:
    """Return the version as a plain table of every entity's vector at one time, held in memory."""
    keys = entities([table for table, _ in version.reads], key, time)
    matrix, positions = encode(version, keys, np.full(len(keys), time))
    found = positions >= 0
    vectors = matrix[: len(keys)] if found.all() else matrix[positions[found]]
    info = {name: value for name, value in version.info.items() if name != ENCODER}
    plain = draft(keys.filter(found), vectors, as_of=version.as_of_ns, fallback=version.fallback, info=info, copy=False)
    return replace(plain, name=version.name, number=version.number, space=version.space)
