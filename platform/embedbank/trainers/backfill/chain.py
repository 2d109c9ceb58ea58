"""A chain of versions: each from what was known before its cut-off, and each in the space of the one before."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from embedbank import progress
from embedbank.embeddings.alignment import align
from embedbank.embeddings.releases import Release
from embedbank.embeddings.versions import Version, draft
from embedbank.errors import InputError
from embedbank.learning.leakage import label_sets
from embedbank.learning.preprocessing import same_type
from embedbank.tables.times import format_instant
from embedbank.trainers.protocol import Learned, TooLittleData, Trainer, TrainingData


def links(data: TrainingData, cutoffs: Sequence[int]) -> Iterator[TrainingData]:
    """The data as it stood at each cut-off, passing over those that bring nothing new."""
    data = replace(data, memory={})
    if data.known is None:
        yield replace(data, as_of=max(cutoffs))
        return
    data = data.in_known_order()
    ordered = sorted(cutoffs)
    ends = np.searchsorted(np.asarray(data.known), ordered).tolist()
    for cutoff, before, end in zip(ordered, [0, *ends], ends, strict=False):
        if end > before:
            yield replace(data.take(slice(0, end)), as_of=cutoff, final=data.final and end == ends[-1])


def fit_chain(
    trainer: Trainer,
    data: TrainingData,
    cutoffs: Sequence[int],
    *,
    start: Version | None = None,
    space: Release | None = None,
    info: dict[str, Any] | None = None,
) -> list[Version]:
    """Unpublished versions for the cut-offs, or `TooLittleData` if there is none.

    The first goes on from `start`, which the caller has checked is no later than it. Each is rotated onto the newest
    earlier version, whether of this chain or of the release `space`, unless the trainer has `freeze` or not `rotate`.
    """
    versions: list[Version] = []
    seen, shortage = 0, None
    with progress.task(f"Learning {data.key}", total=len(cutoffs)) as advance:
        for link in links(data, cutoffs):
            previous = versions[-1] if versions else start
            try:
                learned = trainer.fit(replace(link, seen=seen), previous)
            except TooLittleData as error:
                shortage = error
            else:
                if not isinstance(learned, Learned):
                    raise InputError(f"A trainer's fit must return eb.Learned; got {type(learned).__name__}.")
                onto = space.at(link.as_of) if space else None
                if onto is None or (versions and onto.as_of_ns < versions[-1].as_of_ns):
                    onto = previous
                if getattr(trainer, "freeze", False) or not getattr(trainer, "rotate", True):
                    onto = None
                versions.append(linked(learned, link, previous, onto, info or {}))
                seen = len(link)
            advance()
    if not versions:
        raise shortage or TooLittleData(
            f"No row was known before {format_instant(max(cutoffs))}, so there is nothing to learn from. "
            "Give a later as_of, or check the times of the data."
        )
    return versions


def linked(
    learned: Learned, data: TrainingData, previous: Version | None, onto: Version | None, info: dict[str, Any]
) -> Version:
    """What a trainer learned as a version in the space of `onto`, with the keys of `previous` that it left out."""
    parents = [parent for parent in (previous, onto) if parent is not None]
    entries, attachments = label_sets.learned_from(data.labels, data.key, parents)
    info = info | {"seed": data.seed, "rows": len(data)} | dict(learned.info)
    if entries:
        info["label_set"] = entries
    attachments |= learned.attachments
    common: dict[str, Any] = {"as_of": data.as_of, "attachments": attachments}
    version = draft(learned.keys, learned.vectors, fallback=learned.fallback, info=info, **common)
    if previous is None:
        return version
    if version.dim != previous.dim:
        raise InputError(
            f"The trainer gave dimension {version.dim}, but was to go on from dimension {previous.dim}. "
            "Another dimension needs space='new'."
        )
    if onto is not None:
        version = align(version, onto)

    new_keys, old_keys = same_type(version.keys, previous.keys)
    lost = np.flatnonzero(version.positions(old_keys) < 0)
    lost = lost[previous.vectors[lost].any(axis=1)]  # A zero vector says nothing, so the fallback serves better.
    if not len(lost):
        return version
    if onto not in (None, previous):
        previous = align(replace(previous, as_of_ns=version.as_of_ns), version)
    kept = previous.vectors[lost]
    keys, vectors = pa.concat_arrays([new_keys, old_keys.take(lost)]), np.concatenate([version.vectors, kept])
    return draft(keys, vectors, fallback=version.fallback, info=version.info, **common)
