"""Bringing each batch of a write into the table's form: types, columns from other tables, and hidden times."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from embedbank.aliases import Bools, Int64s
from embedbank.errors import InputError, check_columns, shown
from embedbank.storage.repository import Repository
from embedbank.tables.buffers import flags
from embedbank.tables.definition import Definition, Related
from embedbank.tables.erased import erased_keys
from embedbank.tables.revisions import STATIC, Table, open_table
from embedbank.tables.writing.casting import cast_to_schema, in_schema, with_hidden_times, with_stored_types
from embedbank.tables.writing.related import Taken, take_columns


@dataclass
class _Batch:
    """Rows, their `positions` among those given, and the time before which each cannot be known."""

    rows: pa.Table
    positions: Int64s
    earliest: Int64s

    def keep(self, wanted: Bools) -> None:
        if not wanted.all():
            self.rows = self.rows.filter(flags(wanted))
            self.positions = self.positions[wanted]
            self.earliest = self.earliest[wanted]


class Conformer:
    """Converts the batches of one write to the table `name`, whose columns so far are `onto`.

    Attributes:
        schema: The table's columns. It grows, and its integers widen, as the batches require.
        given: The columns that the data itself has.
    """

    def __init__(self, store: Repository, name: str, definition: Definition, onto: pa.Schema | None) -> None:
        self.name = name
        self.definition = definition
        self.schema = pa.schema([]) if onto is None else onto
        self.given: list[str] = []
        self._erased = erased_keys(store)
        self._others = [open_table(store, related.table) for related in definition.join]
        self._unmatched: dict[Related, tuple[int, str]] = {}  # how many rows, and the key of the first

    @property
    def notices(self) -> list[str]:
        """A sentence for each join that some rows did not match."""
        notices = []
        for related, (count, key) in self._unmatched.items():
            fate = "They were left out" if related.drop_unmatched else f"They have no {', '.join(related.names)}"
            notices.append(f"{count:,} of the rows match nothing in {related.table!r}, such as {key}. {fate}.")
        return notices

    def typed(self, batch: pa.Table) -> pa.Table:
        """Return all the rows of a batch, with its own columns in the table's types."""
        definition = self.definition
        joined = definition.joined_columns
        needed = [name for name in definition.id_columns + definition.given_times if name not in joined]
        check_columns(needed, batch.column_names, "the data")
        self.given = batch.column_names
        return self._cast(batch)

    def completed(self, rows: pa.Table) -> tuple[pa.Table, Int64s]:
        """Return typed rows with all the stored columns, and the positions of those that were left out."""
        count = len(rows)
        batch = _Batch(rows, np.arange(count), np.full(count, STATIC))
        self._without_erased(batch)  # First, since the rows that erased ones would match may be gone.
        for related, other in zip(self.definition.join, self._others, strict=True):
            self._join(batch, related, other)
            self._without_erased(batch)
        left_out = np.ones(count, bool)
        left_out[batch.positions] = False
        rows = with_hidden_times(in_schema(batch.rows, self.schema), self.definition, batch.earliest)
        return rows, np.flatnonzero(left_out)

    def _cast(self, rows: pa.Table) -> pa.Table:
        rows = with_stored_types(rows, self.definition)
        rows, self.schema = cast_to_schema(rows, self.schema, self.definition, self.name)
        return rows

    def _without_erased(self, batch: _Batch) -> None:
        if self._erased:
            batch.rows, erased = self._erased.screen(batch.rows)
            batch.keep(~erased)

    def _join(self, batch: _Batch, related: Related, other: Table) -> None:
        rows = batch.rows
        check_columns(related.key, rows.column_names, f"the rows when they are matched with {related.table!r}")
        if clash := [name for name in related.names if name in rows.column_names]:
            raise InputError(
                f"The rows have a column {clash[0]!r} already, and table {self.name!r} takes one from "
                f"{related.table!r}. Leave one out, or give the join a prefix."
            )
        taken = take_columns(rows, self.definition, related, other)
        if not taken.found.all():
            self._note_unmatched(rows, related, taken)
        batch.rows = self._cast(pa.table({**dict(zip(rows.column_names, rows.columns, strict=True)), **taken.columns}))
        batch.earliest = np.maximum(batch.earliest, taken.known)
        if related.drop_unmatched:
            batch.keep(taken.found)

    def _note_unmatched(self, rows: pa.Table, related: Related, taken: Taken) -> None:
        unmatched = np.flatnonzero(~taken.found)
        key = ", ".join(f"{name} {shown(rows[name][unmatched[0]].as_py())}" for name in related.key)
        if self.definition.time in related.names and not related.drop_unmatched:
            raise InputError(
                f"{len(unmatched):,} of the rows match nothing in {related.table!r}, such as {key}, so they have no "
                f"time. Add those to {related.table!r} first, or give the join drop_unmatched to leave the rows out."
            )
        count, first = self._unmatched.get(related, (0, key))
        self._unmatched[related] = (count + len(unmatched), first)
