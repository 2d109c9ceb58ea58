"""Publishing a training run's versions, without storing a second copy of those that the gate refused last time."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from embedbank.catalog.ownership import describe
from embedbank.embeddings.publishing import commit, current_release, promote, warn_if_refused
from embedbank.embeddings.releases import Release, list_versions
from embedbank.embeddings.versions import Version
from embedbank.errors import PromotionRefused
from embedbank.storage.repository import Repository


def commit_once(
    store: Repository,
    name: str,
    drafts: Sequence[Version],
    *,
    key: str,
    onto: Release | None,
    force: bool,
    **notes: str,
) -> Version:
    """Commit drafts in the space of `onto`, or in a new one. If they are stored already, promote those."""
    stored = _stored_already(store, name, drafts, onto)
    if stored is None:
        return commit(store, name, drafts, key=key, space="same" if onto else "new", onto=onto, force=force, **notes)
    try:
        version = promote(store, stored.ref, force=force)
    except PromotionRefused as error:
        version = replace(stored, refusal=str(error))
        warn_if_refused(version)
        return version
    apply_notes(store, name, notes)
    return version


def apply_notes(store: Repository, name: str, notes: Mapping[str, str]) -> None:
    """Set the owner and description of an embedding that gets no new version."""
    with store.writing(), store.catalog.write() as db:
        describe(db, "embedding", name, notes)


def _stored_already(store: Repository, name: str, drafts: Sequence[Version], onto: Release | None) -> Version | None:
    """The last version stored, if it ends an unpromoted copy of these drafts that would make the same release."""
    if current_release(store, name) is None or (onto and onto.newest.as_of_ns > drafts[-1].as_of_ns):
        return None
    last = list_versions(store, name)[-len(drafts) :]
    space = last[0].number if onto is None else onto.newest.space
    if len(last) < len(drafts) or any(version.promoted or version.space != space for version in last):
        return None
    return last[-1] if all(map(_same, last, drafts)) else None


def _same(stored: Version, draft: Version) -> bool:
    parts = ("data", "method", "options", "seed", "trainer")
    alike = stored.as_of_ns == draft.as_of_ns and all(stored.info.get(part) == draft.info.get(part) for part in parts)
    return alike and stored.keys.equals(draft.keys) and np.array_equal(stored.vectors, draft.vectors)
