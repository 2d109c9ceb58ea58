"""One training run: the cut-offs that are left to do, the version to warm-start from, and fitting them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from embedbank.embeddings.releases import Release
from embedbank.embeddings.versions import STATIC, Version
from embedbank.errors import InputError, LeakageError
from embedbank.joins.training_sets.snapshot import resolve_release
from embedbank.joins.untimed import has_history
from embedbank.storage.repository import Repository
from embedbank.tables.times import format_instant
from embedbank.trainers.backfill.chain import fit_chain
from embedbank.trainers.backfill.digests import KnownRows
from embedbank.trainers.backfill.resuming import (
    EarlierRun,
    Remainder,
    with_resume_info,
    within_space,
    without_removed_keys,
)
from embedbank.trainers.backfill.schedule import Schedule
from embedbank.trainers.methods import Method
from embedbank.trainers.protocol import TrainingData
from embedbank.trainers.sources import Prepared


@dataclass(frozen=True)
class Origin:
    """The version that training goes on from, and the release whose space the result is rotated into."""

    start: Version | None
    onto: Release | None

    @property
    def parents(self) -> list[Version]:
        return [parent for parent in (self.start, self.onto.newest if self.onto else None) if parent]


@dataclass(frozen=True)
class Work:
    """The cut-offs to fit, what they go on from, and the versions of the current release that they replace."""

    cutoffs: list[int]
    origin: Origin
    stale: Sequence[Version] = ()


class Job:
    """A method with its rows and cut-offs. `current` is the embedding's release, and `init` names one to start from."""

    def __init__(
        self,
        store: Repository,
        method: Method,
        source: Prepared,
        schedule: Schedule,
        current: Release | None,
        init: str | None,
    ) -> None:
        self._store = store
        self._method = method
        self._schedule = schedule
        self._tables = source.tables
        self._static = source.static and schedule.as_of is None
        self._current = current
        # A repeated run also compares the rows with those of the current versions, which may be later.
        last = max(schedule.cutoffs[-1], current.newest.as_of_ns if current else STATIC)
        self._data = _sorted_until(source.data, last)
        self._info = source.info | method.info | {"seed": source.data.seed}
        self._init = None
        if init is not None:
            self._init = _init_version(store, init, self._first_cutoff(schedule.cutoffs), method)
            self._info["init"] = self._init.ref
        # A train as of now has a new cut-off each time, so only a train with dates of its own can be a repeat.
        repeatable = self._data.known is not None and (schedule.step is not None or schedule.as_of is not None)
        self._rows = KnownRows(self._data, source.columns) if repeatable else None

    def remaining_work(self, space: str | None) -> Work | Version:
        """Return what is left to fit. If an earlier run did it all, return that run's last version."""
        cutoffs = self._schedule.cutoffs
        current = self._current
        if self._rows is not None and current is not None and space != "new":
            earlier = EarlierRun(self._store, current, self._rows, self._info, self._method.reads)
            left = earlier.remainder(self._schedule)
            if left is None:
                cutoffs = within_space(current, cutoffs)
            elif left.cutoffs:
                return Work(left.cutoffs, Origin(self._resume_from(current, left, self._rows), current), left.stale)
            else:
                return current.at(left.last) or current.newest
        origin = _choose_origin(current, self._init, self._first_cutoff(cutoffs), self._method, space)
        static = self._static and all(parent.as_of is None for parent in origin.parents)
        return Work([STATIC] if static else cutoffs, origin)

    def fit(self, work: Work) -> list[Version]:
        """Return the unpublished versions of the work's cut-offs."""
        origin = work.origin
        info = self._info | {"timed": self._has_history(origin)}
        drafts = fit_chain(
            self._method.trainer, self._data, work.cutoffs, start=origin.start, space=origin.onto, info=info
        )
        drafts = [replace(version, tables=self._tables) for version in drafts]
        if work.stale and drafts[-1].as_of_ns < work.stale[-1].as_of_ns:
            # The rows of the last stale version are gone, so nothing was fitted for its date. Replace it all the same.
            drafts.append(replace(drafts[-1], as_of_ns=work.stale[-1].as_of_ns))
        if self._rows is None:
            return drafts
        return with_resume_info(drafts, self._rows, self._schedule.step, work.cutoffs[0])

    def _first_cutoff(self, cutoffs: list[int]) -> int:
        """The first cut-off that has any row before it."""
        known = self._data.known
        earliest = STATIC if known is None or not len(known) else int(known[0])
        return next((cutoff for cutoff in cutoffs if cutoff > earliest), cutoffs[-1])

    def _resume_from(self, current: Release, left: Remainder, rows: KnownRows) -> Version:
        """The version that the remaining cut-offs go on from: usually the last that stays."""
        kept = current.at(left.cutoffs[0] - 1)
        if self._init is not None and (self._method.freeze or kept is None or kept.info.get("init") != self._init.ref):
            return self._init
        return kept or without_removed_keys(left.stale[0], rows)

    def _has_history(self, origin: Origin) -> bool:
        """Whether the rows, their features or the versions that they go on from depend on time."""
        labels = self._data.labels
        if self._data.known is not None or (labels is not None and labels.joined_history):
            return True
        return any(has_history(self._store, parent) for parent in origin.parents)


def _sorted_until(data: TrainingData, cutoff: int) -> TrainingData:
    """The rows in the order in which they became known. Sorting copies a table, so it leaves out the later rows.

    Labels stay whole, since a version without a digest is compared with all the labels of its run.
    """
    if data.known is None or data.labels is not None or np.all(data.known[1:] >= data.known[:-1]):
        return data.in_known_order()
    kept = np.flatnonzero(data.known < cutoff)
    return data.take(kept[np.argsort(data.known[kept], kind="stable")])


def _init_version(store: Repository, init: str, first_cutoff: int, method: Method) -> Version:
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


def _choose_origin(
    current: Release | None, init: Version | None, first_cutoff: int, method: Method, space: str | None
) -> Origin:
    """Stay in the current space if it has a version of the right dimension that the first cut-off may see."""
    dim = init.dim if init else method.dim
    previous = current.at(first_cutoff) if current and space != "new" else None
    if previous is not None and not (dim in (None, previous.dim) and method.continues(previous)):
        previous = None
    if method.freeze and init is not None:
        # Frozen vectors are never rotated, so they share a space only with the same frozen vectors.
        if previous is not None and init.ref not in (previous.ref, _frozen_from(previous)):
            previous = None
    elif method.freeze and previous is None:
        raise InputError("freeze keeps the vectors that training starts from, so it needs init.")
    if previous is None and space == "same":
        raise InputError(
            "space='same' needs a current version of the same kind and dimension, no later than the first cut-off, "
            f"{format_instant(first_cutoff)}. Leave it out to start a new space."
        )
    return Origin(init or previous, current if previous else None)


def _frozen_from(version: Version) -> str | None:
    return version.info.get("init") if version.info.get("options", {}).get("freeze") else None
