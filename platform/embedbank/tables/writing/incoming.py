"""Rows on their way into a table: typed, digested file by file, and sorted into segments."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import starmap, takewhile

import numpy as np
import pyarrow as pa

from embedbank.aliases import Bools, Int64s
from embedbank.storage.repository import Repository
from embedbank.tables.buffers import flags, nullable
from embedbank.tables.definition import Definition
from embedbank.tables.keys import contiguous
from embedbank.tables.revisions import Table
from embedbank.tables.segments import Segment
from embedbank.tables.writing.casting import in_schema
from embedbank.tables.writing.conforming import Conformer
from embedbank.tables.writing.digest import Digest, chain

SEGMENT_BYTES = 768 << 20
"""Rows are sorted in memory, in pieces of about this size, so a write of any size needs a few times this much."""


@dataclass
class Part:
    """The rows of one file, or all of them where there are no files."""

    start: int
    stop: int
    content: Digest = field(default_factory=Digest)

    @cached_property
    def digest(self) -> str:
        return self.content.hex(all_types=False)  # so that it stays the same when an empty column gets a type

    @cached_property
    def aliases(self) -> set[str]:
        """The digests under which the catalog may know these rows. Older stores have the one with all types."""
        return {self.digest, self.content.hex()}


@dataclass(frozen=True)
class Patch:
    """Other `values` for some columns of the incoming rows at these ascending `positions`."""

    positions: Int64s
    values: pa.Table

    def apply(self, numbers: slice, rows: pa.Table) -> pa.Table:
        """Patch the rows that have these numbers."""
        own = np.arange(*self.positions.searchsorted([numbers.start, numbers.stop]))
        sources = np.arange(len(rows))
        sources[self.positions[own] - numbers.start] = len(rows) + own
        for name in self.values.column_names:
            both = pa.chunked_array(rows[name].chunks + self.values[name].chunks, rows[name].type)
            rows = rows.set_column(rows.column_names.index(name), name, contiguous(both).take(nullable(sources)))
        return rows


class _Pieces:
    """Rows in the order added. Those beyond `SEGMENT_BYTES` are written as segments at once, and the rest are held."""

    def __init__(self, store: Repository, definition: Definition, batches: Iterable[pa.Table]) -> None:
        self._files = store.files
        self._definition = definition
        self._written: list[Segment] = []
        self._held: list[pa.Table] = []
        size = 0
        for rows in batches:
            if self._held and (size + rows.nbytes > SEGMENT_BYTES or rows.schema != self._held[0].schema):
                self.segments()
                size = 0
            self._held.append(rows)
            size += rows.nbytes

    def segments(self) -> tuple[Segment, ...]:
        """Write the rows that are held, and return all the segments."""
        if self._held:
            self._written.append(Segment.write(self._files, self._held, self._definition))
        return tuple(self._written)

    def between(self, start: int, stop: int) -> Iterator[tuple[slice, pa.Table]]:
        """Yield a range of the rows piece by piece, each with its row numbers. An empty range has empty pieces."""
        offset = 0
        for piece in (*self._written, *self._held):
            count = piece.rows if isinstance(piece, Segment) else len(piece)
            if offset <= stop and offset + count >= start:
                rows = piece.as_added() if isinstance(piece, Segment) else piece
                yield slice(max(start, offset), min(stop, offset + count)), rows[max(0, start - offset) : stop - offset]
            offset += count


class Incoming:
    """The rows of one write, in the schema `onto` and beyond it if they are appended to a table.

    The last rows stay in memory until `table` is asked for, so a retry writes nothing. `counts` are the files' row
    counts, which the reader fills in as it goes. Digests are those of the rows as given, so a retry is recognised
    whatever has happened to joined tables or erased keys since.

    Attributes:
        schema: The columns that the table needs for these rows and its own.
        given: The columns that the data itself has.
        absent: The table's columns that the data neither has nor takes from another table.
        notices: What the user should hear about the rows.
    """

    def __init__(
        self,
        store: Repository,
        name: str,
        definition: Definition,
        batches: Iterable[pa.Table],
        onto: pa.Schema | None,
        counts: Sequence[int] = (),
    ) -> None:
        self._store = store
        self._name = name
        self.definition = definition
        self.onto = onto
        self.all_rows = Part(0, 0)
        self.parts: list[Part] = []
        conformer = Conformer(store, name, definition, onto)
        left_out = []
        schemas = set()

        def stored(batch: pa.Table) -> pa.Table:
            offset = self.all_rows.stop
            rows = conformer.typed(batch)
            self._digest(rows, counts)
            rows, dropped = conformer.completed(rows)
            left_out.append(offset + dropped)
            schemas.add(conformer.schema)
            return rows

        self._pieces = _Pieces(store, definition, map(stored, _cut(batches)))
        self.schema = conformer.schema
        self.given = conformer.given
        self.absent = [name for name in self.schema.names if name not in (*self.given, *definition.joined_columns)]
        self.notices = conformer.notices
        gone = np.concatenate(left_out)
        self._complete = not len(gone) and not definition.join  # whether the digest of the given rows says it all
        for part in (self.all_rows, *self.parts):
            part.start -= int(gone.searchsorted(part.start))
            part.stop -= int(gone.searchsorted(part.stop))
        self.parts = self.parts or [self.all_rows]
        if len(schemas) > 1:  # A later batch widened a column.
            pieces = self._pieces.between(0, len(self))
            self._pieces = _Pieces(store, definition, (in_schema(rows, self.schema) for _, rows in pieces))

    def __len__(self) -> int:
        return self.all_rows.stop

    def rows(self, part: Part, names: Sequence[str] | None = None, wanted: Bools | None = None) -> pa.Table:
        """A part's rows in memory, by default with all columns, hidden ones too. `wanted` marks some of all rows."""
        pieces = []
        for numbers, rows in self._pieces.between(part.start, part.stop):
            chosen = rows if names is None else rows.select(names)
            pieces.append(chosen if wanted is None else chosen.filter(flags(wanted[numbers])))
        return pa.concat_tables(pieces)

    def table(self, keep: Bools, patch: Patch | None = None) -> Table:
        """The rows in `keep` alone, as a table."""
        pieces = self._pieces
        digest = self.all_rows.digest
        if not (self._complete and keep.all() and patch is None):
            content = Digest()

            def kept(numbers: slice, rows: pa.Table) -> pa.Table:
                rows = rows if patch is None else patch.apply(numbers, rows)
                rows = rows if keep[numbers].all() else rows.filter(flags(keep[numbers]))
                content.update(rows)
                return rows

            pieces = _Pieces(self._store, self.definition, starmap(kept, pieces.between(0, len(self))))
            digest = content.hex()
        return Table(
            self._name, 0, self.definition, self.schema, pieces.segments(), chain(repr(self.definition), digest)
        )

    def _digest(self, rows: pa.Table, counts: Sequence[int]) -> None:
        """Add a batch to the digest of all rows, and to those of the files that it comes from."""
        offset = self.all_rows.stop
        self.all_rows.content.update(rows)
        self.all_rows.stop += len(rows)
        if len(counts) < 2:
            return
        for count in counts[len(self.parts) :]:
            start = self.parts[-1].stop if self.parts else 0
            self.parts.append(Part(start, start + count))
        for part in takewhile(lambda part: part.stop > offset, reversed(self.parts)):
            if part.start < self.all_rows.stop:
                part.content.update(rows[max(0, part.start - offset) : part.stop - offset])


def _cut(batches: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Cut batches that are larger than a segment."""
    for batch in batches:
        pieces = -(-batch.get_total_buffer_size() // SEGMENT_BYTES)
        step = max(1, -(-len(batch) // max(1, pieces)))
        yield from (batch.slice(start, step) for start in range(0, max(1, len(batch)), step))
