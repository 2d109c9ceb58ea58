"""An encoder has no fixed table of vectors, so searches and exports use a snapshot of all its entities."""

from typing import NamedTuple

from embedbank.embeddings.versions import ENCODER, Version
from embedbank.joins.encoders.reading import snapshot
from embedbank.storage.repository import Repository
from embedbank.tables.time_units import SECOND
from embedbank.tables.times import now

KEPT_FOR = 600 * SECOND
"""The longest that a snapshot of "now" is used."""
ALWAYS_CURRENT = 50_000
"""Up to this many entities, a snapshot is cheap, and is also taken again after each write to its tables. So is that
of a ticket embedding, whose vectors are cached."""


class Snapshot(NamedTuple):
    """Every entity's vector at `time`, as a plain version in memory."""

    version: Version
    time: int


def recent_snapshot(store: Repository, version: Version, key: str, at: int | None) -> Snapshot:
    """Return the snapshot at `at`, or for None a recent one. It is shared through the store's cache."""
    time = now() if at is None else at
    digests = tuple(table.digest for table in version.tables.values())
    is_cheap = version.rows <= ALWAYS_CURRENT or version.info[ENCODER]["kind"] == "ticket"
    moment = (at, digests) if at is not None else (None, time // KEPT_FOR, is_cheap and digests)
    return store.memory_cache.get(
        (Snapshot, version.ref, moment),
        lambda: Snapshot(snapshot(version, key, time), time),
        lambda taken: taken.version.vectors.nbytes,
    )
