"""Rows on their way into a table: typed, digested file by file, and sorted into segments."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from embedbank.storage.repository import Repository
from embedbank.tables.buffers import flags
from embedbank.tables.definition import Definition
from embedbank.tables.revisions import Table
from embedbank.tables.segments import Segment
from embedbank.tables.writing.batches import Digest, fitted, typed, with_hidden_times, with_new_types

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
        """A catalog may know the rows by either digest."""
        return {self.digest, self.content.hex()}


class Incoming:
    """The last piece is not written until it is certain that the rows are new.

    `counts` are the files' numbers of rows. The reader may fill them in while it makes the batches.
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
        self.schema = onto
        self.whole = Part(0, 0)
        self.parts: list[Part] = []
        size = 0
        for batch in _cut(batches):
            rows = typed(batch, definition)
            if not (self._held or self._written):
                self.schema = rows.schema if onto is None else with_new_types(onto, rows)
            rows = fitted(rows, self.schema, definition, name)
            self._digest(rows, counts)
            if self._held and size + rows.nbytes > SEGMENT_BYTES:
                self._write_held()
                size = 0
            self._held.append(with_hidden_times(rows, definition))
            size += rows.nbytes
        self.parts = self.parts or [self.whole]

    def __len__(self) -> int:
        return self.whole.stop

    @property
    def column_names(self) -> list[str]:
        return [] if self.schema is None else self.schema.names

    def rows(self, part: Part) -> pa.Table:
        """A part's rows in memory, with their hidden columns."""
        pieces = []
        offset = 0
        for piece in (*self._written, *self._held):
            count = piece.rows if isinstance(piece, Segment) else len(piece)
            if offset < part.stop and offset + count > part.start:
                rows = piece.as_added() if isinstance(piece, Segment) else piece
                pieces.append(rows[max(0, part.start - offset) : part.stop - offset])
            offset += count
        return pa.concat_tables(pieces)

    def only(self, keep: NDArray[np.bool_]) -> "Incoming":
        """The rows for which `keep` is true."""

        def kept() -> Iterator[pa.Table]:
            offset = 0
            for piece in (*self._written, *self._held):
                rows = piece.as_added() if isinstance(piece, Segment) else piece
                yield rows.select(self.column_names).filter(flags(keep[offset : offset + len(rows)]))
                offset += len(rows)

        return self if keep.all() else Incoming(self._store, self._name, self.definition, kept(), self.schema)

    @cached_property
    def table(self) -> Table:
        """These rows alone, as a table."""
        self._write_held()
        digest = chain(repr(self.definition), self.whole.digest)
        return Table(self._name, 0, self.definition, self.schema, tuple(self._written), digest)

    def _digest(self, rows: pa.Table, counts: Sequence[int]) -> None:
        offset = self.whole.stop
        self.whole.content.update(rows)
        self.whole.stop += len(rows)
        if len(counts) < 2:
            return
        for count in counts[len(self.parts) :]:
            start = self.parts[-1].stop if self.parts else 0
            self.parts.append(Part(start, start + count))
        for part in takewhile(lambda part: part.stop > offset, reversed(self.parts)):
            if part.start < self.whole.stop:
                part.content.update(rows[max(0, part.start - offset) : part.stop - offset])

    def _write_held(self) -> None:
        self._written.append(Segment.write(self._store.files, self._held, self.definition))


def _cut(batches: Iterable[pa.Table]) -> Iterator[pa.Table]:
    for batch in batches:
        pieces = -(-batch.get_total_buffer_size() // SEGMENT_BYTES)
        step = max(1, -(-len(batch) // max(1, pieces)))
        yield from (batch.slice(start, step) for start in range(0, max(1, len(batch)), step))


def chain(*digests: str) -> str:
    return xxhash.xxh3_128_hexdigest("\n".join(digests).encode())
