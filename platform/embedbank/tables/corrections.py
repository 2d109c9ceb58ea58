"""Which rows of a table with `unique=` were replaced, and when.

Every version of a row stays in its segment, and a version that corrects another is marked in the column `CORRECTED`.
Nothing points from one to the other, so segments can be merged or rewritten freely. A revision finds the replaced
rows by looking up the IDs of the marked ones, which costs what the corrections do and not what the table does. Where a
segment has many, the answer up to it is cached on disk, so later revisions look up only their own.

A row is in force at `t` if it is known by `t` and `t` is before the time at which it was replaced.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from embedbank.aliases import Bools, Int32s, Int64s
from embedbank.kernels import in_parallel
from embedbank.storage.mapped import mapped
from embedbank.tables.buffers import frozen, nullable, to_flags, to_numbers
from embedbank.tables.definition import CORRECTED, KNOWN, ROW, Definition
from embedbank.tables.keys import contiguous
from embedbank.tables.row_ids import fingerprints, row_codes
from embedbank.tables.segments import Segment
from embedbank.tables.sorting import suffix_minimum
from embedbank.tables.time_units import NEVER

if TYPE_CHECKING:
    from embedbank.tables.revisions import Table

_MANY_CORRECTIONS = 2_000
"""Looking up this many IDs takes about as long as writing a cache."""


@dataclass(frozen=True, eq=False)
class Replaced:
    """The replaced `rows` of a segment of `size` rows, in ascending order, and the `times` when they were replaced."""

    size: int
    rows: Int64s
    times: Int64s

    def __len__(self) -> int:
        return len(self.rows)

    def of(self, rows: Int32s | Int64s) -> Int64s:
        """When each of these rows of the segment was replaced, or NEVER."""
        times = np.full(len(rows), NEVER)
        if len(self):
            replaced = np.flatnonzero(self._marks.take(rows))
            times[replaced] = self.times.take(self.rows.searchsorted(rows.take(replaced)))
        return times

    @cached_property
    def _marks(self) -> Bools:
        marks = np.zeros(self.size, bool)
        marks[self.rows] = True
        return marks

    @cached_property
    def digest(self) -> int:
        """A hash of the rows and times, for the keys of caches."""
        return xxhash.xxh3_64_intdigest(self.rows.tobytes() + self.times.tobytes())


NOTHING_REPLACED = Replaced(0, np.zeros(0, np.int64), np.zeros(0, np.int64))


@dataclass(frozen=True)
class Versions:
    """Some rows of a table, in the order added: their `places` among the stored rows, and `numbers` as added."""

    places: Int64s
    numbers: Int64s
    values: pa.Table


def find_versions(segments: Sequence[Segment], unique: tuple[str, ...], wanted: Int64s, names: list[str]) -> Versions:
    """Read the columns `names` of every row whose ID has one of the sorted fingerprints `wanted`."""

    def read(segment: Segment) -> tuple[Int64s, Int64s, pa.Table]:
        rows = segment.row_index(unique).find(wanted)
        added = to_numbers(contiguous(segment.columns[ROW]), np.int32).take(rows).astype(np.int64)
        rows = rows.take(added.argsort())
        return rows, np.sort(added), segment.columns.select(names).take(nullable(rows))

    rows, added, values = zip(*in_parallel(read, segments, rows=len(wanted)), strict=True)
    offsets = _offsets(segments)[:-1].repeat([len(found) for found in rows])
    return Versions(np.concatenate(rows) + offsets, np.concatenate(added) + offsets, pa.concat_tables(values))


def _offsets(segments: Sequence[Segment]) -> Int64s:
    """How many of the table's rows come before each segment, and then how many there are."""
    return np.cumsum([0, *(segment.rows for segment in segments)])


def find_replaced(segments: Sequence[Segment], definition: Definition) -> list[Replaced]:
    """The replaced rows of each segment. A version is replaced as soon as any later version of its row is known."""
    if not any(map(_correction_count, segments)):
        return [NOTHING_REPLACED] * len(segments)
    found = _replaced_places(segments, definition)
    offsets = _offsets(segments)
    cuts = found["places"].searchsorted(offsets)
    return [
        Replaced(segment.rows, found["places"][start:stop] - offset, found["times"][start:stop].copy())
        for segment, offset, start, stop in zip(segments, offsets, cuts, cuts[1:], strict=False)
    ]


def _correction_count(segment: Segment) -> int:
    return int(segment.rows - segment.columns[CORRECTED].null_count)


def _replaced_places(segments: Sequence[Segment], definition: Definition) -> Mapping[str, Int64s]:
    """The ascending `places` of the replaced rows, with the segments put end to end, and their `times`."""
    cached = [end for end, segment in enumerate(segments, 1) if _correction_count(segment) >= _MANY_CORRECTIONS]
    settled = max((end for end in cached if end < len(segments)), default=0)

    def compute() -> dict[str, Int64s]:
        versions, order, starts = _histories(segments, definition, settled)
        arrivals = _integers(pc.coalesce(versions.values[CORRECTED], versions.values[KNOWN])).take(order)
        suffix_minimum(frozen(starts), arrivals)
        has_later = np.ones(len(order), bool)
        has_later[starts[1:] - 1] = False
        places = [versions.places.take(order[has_later])]
        times = [arrivals[1:][has_later[:-1]]]
        if settled:
            before = _replaced_places(segments[:settled], definition)
            places.append(before["places"])
            times.append(before["times"])
        ascending, firsts = np.unique(np.concatenate(places), return_index=True)  # The newer answer for a row counts.
        return {"places": ascending, "times": np.concatenate(times).take(firsts)}

    if len(segments) not in cached:
        return compute()
    variant = json.dumps(["replaced rows", definition.unique, definition.known_at, [part.file for part in segments]])
    return mapped(segments[-1].files, segments[-1].file, variant, compute, is_costly=True)


def with_earlier_versions(table: "Table", masks: Sequence[Bools]) -> list[Bools]:
    """Add to marked rows, given for each segment, the versions that they replaced, which would otherwise come back."""
    marked = [mask.copy() for mask in masks]
    if not table.has_corrections:
        return marked
    versions, order, starts = _histories(table.segments, table.definition)
    places = versions.places.take(order)
    together = np.concatenate(marked)
    spared = (~together.take(places)).astype(np.int64)
    suffix_minimum(frozen(starts), spared)
    together[places[spared == 0]] = True
    return np.split(together, _offsets(table.segments)[1:-1])


def _histories(segments: Sequence[Segment], definition: Definition, first: int = 0) -> tuple[Versions, Int64s, Int64s]:
    """The versions of corrected rows, their order by ID and then from first to last, and where each ID starts.

    Only the rows count that are corrected in the segment `first` or a later one.
    """
    unique = definition.unique
    corrected = (segment.columns for segment in segments[first:] if _correction_count(segment))
    marked = [fingerprints(stored.select(unique).filter(stored[CORRECTED].is_valid())) for stored in corrected]
    dates = [*filter(None, [definition.known_at]), CORRECTED]
    wanted = np.sort(np.concatenate([np.zeros(0, np.int64), *marked]))
    versions = find_versions(segments, unique, wanted, list(dict.fromkeys([*unique, *dates, KNOWN])))
    ids = row_codes(versions.values.select(unique))
    # Versions follow their `known_at`, or else the time when they were written. A version with neither came first.
    date = contiguous(pc.coalesce(*(versions.values[name] for name in dates)))
    order = np.lexsort((np.where(to_flags(date.is_null()), -NEVER, _integers(date)), ids))
    return versions, order, np.append(np.flatnonzero(np.diff(ids.take(order), prepend=-1)), len(order))


def _integers(times: pa.Array | pa.ChunkedArray) -> Int64s:
    return to_numbers(contiguous(times), np.int64)
