"""Finding the entities whose history is too long to read on every lookup, and a time up to which to remember it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from embedbank.joins.windows.timeline import SortedRows
from embedbank.tables.revisions import Table

CHECKPOINT_EVENTS = 512
"""A checkpoint is taken at a multiple of this many events of a segment, so it serves until as many more have come."""


class EarlierEvents(NamedTuple):
    """Identifies all of one entity's events `before` a time.

    For each segment it has the file, a digest of its replaced rows, the first row and the row count. Segments never
    change, so appending later events leaves this the same. Appending earlier ones, or corrections, does not.
    """

    before: int
    ranges: tuple[tuple[str, int, int, int], ...]


def long_histories(table: Table, key: str, rows: SortedRows) -> Iterator[tuple[int, EarlierEvents]]:
    """For each key with a long history before its first row, yield its position and what identifies its checkpoint."""
    segments = [
        ((segment.file, replaced.digest), segment.runs((key,)))
        for segment, replaced in zip(table.segments, table.replaced, strict=True)
        if segment.rows
    ]
    runs_of_keys = [runs.find(rows.keys, rows.key_count) for _, runs in segments]
    checkpoints: dict[int, int] = {}
    for (_, runs), found in zip(segments, runs_of_keys, strict=True):
        sizes = np.where(found < 0, 0, runs.starts[found + 1] - runs.starts[found])
        for entity in np.flatnonzero(sizes > CHECKPOINT_EVENTS).tolist():
            own = slice(runs.starts[found[entity]], runs.starts[found[entity] + 1])
            # Stop short of the events that a delay still hides, or the checkpoint could not be used yet.
            earlier = int(runs.usable_from[own].searchsorted(rows.times[rows.starts[entity]]))
            if earlier > CHECKPOINT_EVENTS:
                time = int(runs.times[own][(earlier - 1) // CHECKPOINT_EVENTS * CHECKPOINT_EVENTS])
                checkpoints[entity] = max(time, checkpoints.get(entity, time))

    for entity, before in checkpoints.items():
        ranges = []
        for (state, runs), found in zip(segments, runs_of_keys, strict=True):
            if found[entity] >= 0:
                first, end = runs.starts[found[entity] : found[entity] + 2].tolist()
                count = int(runs.times[first:end].searchsorted(before))
                ranges += [(*state, first, count)] if count else []
        if ranges:
            yield entity, EarlierEvents(before, tuple(ranges))
