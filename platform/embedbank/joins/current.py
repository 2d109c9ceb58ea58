"""What was read from the catalog, kept until the next write. Asking whether there was one costs far less."""

from collections.abc import Hashable
from typing import Any

from embedbank.storage.repository import Repository

_MOST = 1024


def until_next_write(store: Repository) -> dict[Hashable, Any]:
    """A place that all readers of this store share. It is a new one after a write by any process.

    A view that the user declared to Feast can change without a write, so it does not belong here.
    """
    slot: list[tuple[int, dict[Hashable, Any]]] = store.remember(__name__, lambda: [(-1, {})])
    generation, (seen, kept) = store.catalog.generation(), slot[0]
    if seen != generation or len(kept) > _MOST:
        slot[0] = generation, (kept := {})
    return kept
