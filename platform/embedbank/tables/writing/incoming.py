"""Rows on their way into a table: typed, digested file by file, and sorted into segments."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile

import pyarrow as pa

from embedbank.aliases import Bools
from embedbank.storage.repository import Repository
from embedbank.tables.buffers import flags
from embedbank.tables.definition import Definition
from embedbank.tables.revisions import Table
from embedbank.tables.segments import Segment
from embedbank.tables.writing.casting import cast_to_schema, with_hidden_times, with_new_types, with_stored_types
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


class Incoming:
    """The rows of one write, in the schema `onto` if they are appended to a table.

    Rows beyond `SEGMENT_BYTES` are written as segments at once. The last piece stays in memory until `table` is asked
    for, so a retry writes nothing. `counts` are the files' row counts, which the reader fills in as it goes.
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
        self._written: list[Segment] = []
        self._held: list[pa.Table] = []
        self.definition = definition
        self.schema: pa.Schema = onto
        self.all_rows = Part(0, 0)
        self.parts: list[Part] = []
        size = 0
        for batch in _cut(batches):
            rows = with_stored_types(batch, definition)
            if not (self._held or self._written):
                self.schema = rows.schema if onto is None else with_new_types(onto, rows.schema)
            rows = cast_to_schema(rows, self.schema, definition, name)
            self._digest(rows, counts)
            if self._held and size + rows.nbytes > SEGMENT_BYTES:
                self._write_held()
                size = 0
            self._held.append(with_hidden_times(rows, definition))
            size += rows.nbytes
        self.parts = self.parts or [self.all_rows]

    def __len__(self) -> int:
        return self.all_rows.stop

    def rows(self, part: Part) -> pa.Table:
        """A part's rows in memory, with their hidden columns."""
        return pa.concat_tables(rows for _, rows in self._pieces(part))

    def only(self, keep: Bools) -> "Incoming":
        """The rows for which `keep` is true."""
        kept = (
            rows.select(self.schema.names).filter(flags(keep[start : start + len(rows)]))
            for start, rows in self._pieces(self.all_rows)
        )
        return self if keep.all() else Incoming(self._store, self._name, self.definition, kept, self.schema)

    def _pieces(self, part: Part) -> Iterator[tuple[int, pa.Table]]:
        """A part's rows, piece by piece, each with the number of the piece's first row."""
        offset = 0
        for piece in (*self._written, *self._held):
            count = piece.rows if isinstance(piece, Segment) else len(piece)
            if offset < part.stop and offset + count > part.start:
                rows = piece.as_added() if isinstance(piece, Segment) else piece
                yield offset, rows[max(0, part.start - offset) : part.stop - offset]
            offset += count

    @cached_property
    def table(self) -> Table:
        """These rows alone, as a table."""
        self._write_held()
        digest = chain(repr(self.definition), self.all_rows.digest)
        return Table(self._name, 0, self.definition, self.schema, tuple(self._written), digest)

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

    def _write_held(self) -> None:
        self._written.append(Segment.write(self._store.files, self._held, self.definition))


def _cut(batches: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Cut batches that are larger than a segment."""
    for batch in batches:
        pieces = -(-batch.get_total_buffer_size() // SEGMENT_BYTES)
        step = max(1, -(-len(batch) // max(1, pieces)))
        yield from (batch.slice(start, step) for start in range(0, max(1, len(batch)), step))
