"""The backfill loop, and the chain of versions that it makes: each is in the space of the one before."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from embedbank import progress
from embedbank.aliases import Json
from embedbank.embeddings.alignment import align
from embedbank.embeddings.releases import Release
from embedbank.embeddings.versions import ENCODER, SNAPSHOT_AT, STATIC, Version, draft
from embedbank.errors import InputError
from embedbank.learning.leakage import label_sets
from embedbank.learning.vocabulary import same_type
from embedbank.tables.times import format_instant
from embedbank.trainers.protocol import Learned, TooLittleData, Trainer, TrainingData


def backfill(fit: Callable[[TrainingData], None], data: TrainingData, cutoffs: Sequence[int]) -> None:
    """Call `fit` with the rows as they stood just before each cut-off, earliest first.

    A cut-off is passed over if it brings no new row, or if `fit` raises `TooLittleData`. If all are, that is raised.
    """
    fitted = False
    seen = 0
    last_cutoff = STATIC
    memory: dict[str, Any] = {}
    shortage = None
    with progress.task(f"Learning {data.key}", total=len(cutoffs)) as advance:
        for known in _at_cutoffs(data, cutoffs):
            if _corrected(data, last_cutoff, known.as_of):  # What the trainer has counted so far no longer holds.
                seen = 0
                memory = {}
            last_cutoff = known.as_of
            try:
                fit(replace(known, seen=seen, memory=memory))
                fitted = True
                seen = len(known)
            except TooLittleData as error:
                shortage = error
            advance()
    if not fitted:
        raise shortage or TooLittleData(
            f"No row was known before {format_instant(max(cutoffs))}, so there is nothing to learn from. "
            "Give a later as_of, or check the times of the data."
        )


def _at_cutoffs(data: TrainingData, cutoffs: Sequence[int]) -> Iterator[TrainingData]:
    if data.known is None:
        yield replace(data, as_of=max(cutoffs))
        return
    data = data.in_known_order()
    ordered = sorted(cutoffs)
    ends = np.searchsorted(np.asarray(data.known), ordered).tolist()
    for cutoff, before, end in zip(ordered, [0, *ends], ends, strict=False):
        if end > before:
            known = data.take(slice(0, end))
            if known.replaced is not None:
                known = replace(known.take(np.flatnonzero(known.replaced >= cutoff)), replaced=None)
            if len(known):
                yield replace(known, as_of=cutoff, final=data.final and end == ends[-1])


def _corrected(data: TrainingData, earlier: int, later: int) -> bool:
    """Whether a row that was in force at one cut-off is replaced by a later one."""
    if data.replaced is None or data.known is None:
        return False
    return bool(np.any((data.known < earlier) & (earlier <= data.replaced) & (data.replaced < later)))


def fit_chain(
    trainer: Trainer,
    data: TrainingData,
    cutoffs: Sequence[int],
    *,
    start: Version | None = None,
    space: Release | None = None,
    info: Mapping[str, object] | None = None,
) -> list[Version]:
    """Backfill a trainer's unpublished versions. `start`, `space` and `info` are those of `VersionChain`."""
    rotate = getattr(trainer, "rotate", True) and not getattr(trainer, "freeze", False)
    chain = VersionChain(info or {}, start, space, rotate)
    backfill(lambda known: chain.append(trainer.fit(known, chain.last), known), data, cutoffs)
    return chain.versions


@dataclass
class VersionChain:
    """Turns what a trainer learned at each cut-off into unpublished versions of one space.

    Attributes:
        info: What every version records.
        start: The version that the first goes on from. The caller has checked that it is no later.
        space: A release to share a space with.
        rotate: Whether to rotate each version onto the newest earlier one, of this chain or of `space`.
    """

    info: Mapping[str, object]
    start: Version | None = None
    space: Release | None = None
    rotate: bool = True
    versions: list[Version] = field(default_factory=list)

    @property
    def last(self) -> Version | None:
        """The version that the next one goes on from."""
        return self.versions[-1] if self.versions else self.start

    def append(self, learned: Learned, data: TrainingData) -> None:
        """Add the version learned from `data`: aligned, and with the keys of the last version that it left out."""
        if not isinstance(learned, Learned):
            raise InputError(f"A trainer's fit must return eb.Learned; got {type(learned).__name__}.")
        previous = self.last
        onto = self._alignment_target(data.as_of)
        parents = [parent for parent in (previous, onto) if parent is not None]
        entries, attachments = label_sets.learned_from(data.labels, data.key, parents)
        attachments |= learned.attachments
        info: Json = {**self.info, "seed": data.seed, "rows": len(data), **learned.info}
        entries += [entry for entry in info.get("label_set", ()) if entry not in entries]
        if entries:
            info["label_set"] = entries
        version = draft(
            learned.keys,
            learned.vectors,
            as_of=STATIC if SNAPSHOT_AT in info else data.as_of,
            fallback=learned.fallback,
            info=info,
            attachments=attachments,
            copy=ENCODER not in info,  # A user's trainer may go on changing its matrix.
        )
        if previous is not None and not version.is_encoder:  # An encoder keeps its axes and keys by itself.
            if version.dim != previous.dim:
                raise InputError(
                    f"The trainer gave dimension {version.dim}, but was to go on from dimension {previous.dim}. "
                    "Another dimension needs space='new'."
                )
            if onto is not None:
                version = align(version, onto)
            version = _with_old_keys(version, previous, attachments, realign=onto not in (None, previous))
        self.versions.append(version)

    def _alignment_target(self, as_of: int) -> Version | None:
        if not self.rotate:
            return None
        released = self.space.at(as_of) if self.space else None
        if released is None or (self.versions and released.as_of_ns <= self.versions[-1].as_of_ns):
            return self.last
        return released


def _with_old_keys(version: Version, previous: Version, attachments: dict[str, bytes], *, realign: bool) -> Version:
    """Add the vectors of the keys that only `previous` has. With `realign`, rotate them into the version's space."""
    new_keys, old_keys = same_type(version.keys, previous.keys)
    lost = np.flatnonzero(version.positions(old_keys) < 0)
    lost = lost[previous.vectors[lost].any(axis=1)]  # A zero vector says nothing, so the fallback serves better.
    if not len(lost):
        return version
    if realign:
        previous = align(replace(previous, as_of_ns=version.as_of_ns), version)
    keys = pa.concat_arrays([new_keys, old_keys.take(lost)])
    vectors = np.concatenate([version.vectors, previous.vectors[lost]])
    return draft(
        keys, vectors, as_of=version.as_of_ns, fallback=version.fallback, info=version.info, attachments=attachments
    )
