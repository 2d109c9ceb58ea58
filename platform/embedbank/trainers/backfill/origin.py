"""Which version a train goes on from, and whose space its result joins."""

from dataclasses import dataclass, replace

from embedbank.embeddings.releases import Release
from embedbank.embeddings.versions import Version
from embedbank.errors import InputError, LeakageError
from embedbank.joins.training_sets.snapshot import resolve_release
from embedbank.storage.repository import Repository
from embedbank.tables.times import format_instant
from embedbank.trainers.methods import Method


@dataclass(frozen=True)
class Origin:
    """The version that training goes on from, and the release whose space the result is rotated into."""

    start: Version | None
    onto: Release | None

    @property
    def parents(self) -> list[Version]:
        return [parent for parent in (self.start, self.onto.newest if self.onto else None) if parent]


def init_version(store: Repository, init: str, first_cutoff: int, method: Method) -> Version:
    """The version of the embedding `init` that the first cut-off may see."""
    release = resolve_release(store, init, at=first_cutoff - 1)
    version = release.at(first_cutoff)
    if version is None:
        raise LeakageError(
            f"init={init!r} is as of {format_instant(release.versions[0].as_of_ns)}, so a version as of "
            f"{format_instant(first_cutoff)} would learn from its future. "
            "Give a later as_of or start, or an earlier init."
        )
    if not version.number:  # A table's vector column, as it stood just before the first cut-off.
        version = replace(version, name=init, as_of_ns=first_cutoff)
    if method.dim not in (None, version.dim):
        raise InputError(f"dim is {method.dim}, but init={init!r} has dimension {version.dim}. Leave out dim.")
    return version


def choose_origin(
    current: Release | None, init: Version | None, first_cutoff: int, method: Method, space: str | None
) -> Origin:
    """Stay in the current space if it has a version of the right dimension that the first cut-off may see."""
    dim = init.dim if init else method.dim
    previous = current.at(first_cutoff) if current and space != "new" else None
    if previous is not None and dim not in (None, previous.dim):
        previous = None
    if method.freeze and init is not None:
        # Frozen vectors are never rotated, so they share a space only with the same frozen vectors.
        if previous is not None and init.ref not in (previous.ref, _frozen_from(previous)):
            previous = None
    elif method.freeze and previous is None:
        raise InputError("freeze keeps the vectors that training starts from, so it needs init.")
    if previous is None and space == "same":
        raise InputError(
            "space='same' needs a current version of the same dimension that is no later than the first cut-off, "
            f"{format_instant(first_cutoff)}. Leave it out to start a new space."
        )
    return Origin(init or previous, current if previous else None)


def _frozen_from(version: Version) -> str | None:
    return version.info.get("init") if version.info.get("options", {}).get("freeze") else None
