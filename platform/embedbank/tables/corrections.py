"""Which rows of a table with `unique=` were replaced, and when.

Every version of a row stays in its segment, and a version that corrects another is marked in the column `CORRECTED`.
Nothing points from one to the other, so segments can be merged or rewritten freely. A revision finds the replaced
rows by looking up the IDs of the marked ones, which costs what the corrections do and not what the table does.

A row is in force at `t` if it is known by `t` and `t` is before the time at which it was replaced.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from embedbank.aliases import Bools, Int32s, Int64s
from embedbank.kernels import in_parallel
from embedbank.tables.buffers import frozen, nullable, to_flags, to_numbers
from embedbank.tables.definition import CORRECTED, KNOWN, ROW, Definition
from embedbank.tables.keys import contiguous
from embedbank.tables.row_ids import fingerprints, row_codes
from embedbank.tables.segments import Segment
from embedbank.tables.sorting import suffix_minimum
from embedbank.tables.time_units import NEVER

if TYPE_CHECKING:
    from embedbank.tables.revisions import Table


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
    """Some rows of a table, in the order added: each one's segment, its row there, and its number in the table."""

    segments: Int64s
    rows: Int64s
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
    owners = np.arange(len(segments)).repeat([len(found) for found in rows])
    numbers = np.concatenate(added) + _offsets(segments).take(owners)
    return Versions(owners, np.concatenate(rows), numbers, pa.concat_tables(values))


def _offsets(segments: Sequence[Segment]) -> Int64s:
    """How many of the table's rows come before each segment, and then how many there are."""
    return np.cumsum([0, *(segment.rows for segment in segments)])


def find_replaced(segments: Sequence[Segment], definition: Definition) -> list[Replaced]:
    """The replaced rows of each segment. A version is replaced as soon as any later version of its row is known."""
    versions, order, starts = _histories(segments, definition)
    if not len(order):
        return [NOTHING_REPLACED] * len(segments)
    arrivals = _integers(pc.coalesce(versions.values[CORRECTED], versions.values[KNOWN])).take(order)
    suffix_minimum(frozen(starts), arrivals)
    has_later = np.ones(len(order), bool)
    has_later[starts[1:] - 1] = False
    earlier = order[has_later]
    times = arrivals[1:][has_later[:-1]]
    replaced = []
    for number, segment in enumerate(segments):
        own = versions.segments.take(earlier) == number
        rows = versions.rows.take(earlier[own])
        ascending = rows.argsort()
        replaced.append(Replaced(segment.rows, rows.take(ascending), times[own].take(ascending)))
    return replaced


def with_earlier_versions(table: "Table", masks: Sequence[Bools]) -> list[Bools]:
    """Add to marked rows, given for each segment, the versions that they replaced, which would otherwise come back."""
    marked = [mask.copy() for mask in masks]
    if not table.has_corrections:
        return marked
    versions, order, starts = _histories(table.segments, table.definition)
    offsets = _offsets(table.segments)
    places = (offsets.take(versions.segments) + versions.rows).take(order)
    together = np.concatenate(marked)
    spared = (~together.take(places)).astype(np.int64)
    suffix_minimum(frozen(starts), spared)
    together[places[spared == 0]] = True
    return np.split(together, offsets[1:-1])


def _histories(segments: Sequence[Segment], definition: Definition) -> tuple[Versions, Int64s, Int64s]:
    """The versions of all corrected rows, their order by ID and then from first to last, and where each ID starts."""
    unique = definition.unique
    marked = []
    for segment in segments:
        stored = segment.columns
        if stored[CORRECTED].null_count < segment.rows:
            marked.append(fingerprints(stored.select(unique).filter(stored[CORRECTED].is_valid())))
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
