"""Writing to a table with `unique=`: which rows are new, which correct an earlier one, and from when.

Rows with the same ID and the same `known_at`, or none, share a slot, in which the last row counts. A row that equals
it changes nothing. A row that differs has no time of its own for the change, so it is known from the moment it is
written: any earlier time would alter what a past training set returned.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from embedbank.aliases import Bools, Int64s
from embedbank.errors import InputError
from embedbank.storage.repository import Repository
from embedbank.tables.buffers import flags, nullable, to_flags, to_numbers
from embedbank.tables.corrections import find_versions
from embedbank.tables.definition import CORRECTED, KNOWN, Definition
from embedbank.tables.keys import as_keys, contiguous
from embedbank.tables.revisions import Table
from embedbank.tables.row_ids import fingerprints, row_codes
from embedbank.tables.segments import Segment
from embedbank.tables.time_units import TIMESTAMP
from embedbank.tables.times import nanoseconds, now
from embedbank.tables.writing.casting import check_ids, in_schema
from embedbank.tables.writing.digest import chain
from embedbank.tables.writing.incoming import Incoming, Part, Patch
from embedbank.tables.writing.loads import Load


@dataclass(frozen=True)
class NewVersions:
    """The incoming rows to `keep`, and a `patch` with the times and inherited values of corrections, if there are any.

    `conflicting` counts the rows that differ from an earlier one of their slot in the same file or batch.
    """

    keep: Bools
    patch: Patch | None
    conflicting: int


def new_versions(
    incoming: Incoming,
    keep: Bools,
    table: Table | None,
    reloaded: Sequence[tuple[Part, list[Load]]],
    lacking: Sequence[set[str]],
) -> NewVersions:
    """Compare the rows in `keep` with the table's, and with each other.

    `reloaded` are the files that have changed since they were loaded, each with its earlier loads. `lacking` has,
    for each file, the columns that only others have.
    """
    definition = incoming.definition
    names = incoming.schema.names
    suspects, held, numbers = _with_known_ids(incoming, keep, table)
    rows = incoming.rows(incoming.all_rows, wanted=suspects)
    positions = np.flatnonzero(suspects)
    dated = np.zeros(len(rows), bool)
    if definition.known_at:
        dated = to_flags(contiguous(rows[definition.known_at]).is_valid())
    parts = np.searchsorted([part.stop for part in incoming.parts], positions, side="right")
    absent = {name: marks.take(parts) for name, marks in _absent(incoming, lacking).items()}
    both = _Comparison(held, rows.select(names), absent, definition)

    previous = both.last_in_slot(both.held)
    has_own_time = dated & (previous < 0)
    # Where a new ID comes twice without a date, its first row is the original, and its last one the correction.
    first = both.last_in_slot(both.new[::-1])
    new_id = both.last_with_id(both.held) < 0
    previous = np.where(new_id & ~dated, first, previous)
    changes = (both.new == both.last_in_slot(both.new)) & ~both.equals(previous)
    for part, loads in reloaded:
        # What a file said before is no news, even if another file has corrected it since.
        from_file = np.any([(load.start <= numbers) & (numbers < load.stop) for load in loads], axis=0)
        in_file = (part.start <= positions) & (positions < part.stop)
        changes &= ~(in_file & both.equals(both.last_in_slot(both.held[from_file])))
    stored = changes | (new_id & ~dated & (both.new == first))
    original = new_id & (both.new == both.last_with_id(both.new[stored][::-1]))

    keep = keep.copy()
    keep[positions] = stored
    corrects = stored & ~original
    known = nanoseconds(rows[KNOWN], column=KNOWN)
    since = np.where(has_own_time, known, now())
    values = {name: both.rows[name][len(held) :] for name in absent}
    values[KNOWN] = nullable(np.where(corrects, np.maximum(known, since), known)).view(TIMESTAMP)
    values[CORRECTED] = nullable(since, corrects).view(TIMESTAMP)
    conflicting = (parts == parts[first - len(held)]) & ~both.equals(first)
    return NewVersions(keep, Patch(positions, pa.table(values)) if corrects.any() else None, int(conflicting.sum()))


def _absent(incoming: Incoming, lacking: Sequence[set[str]]) -> dict[str, Bools]:
    """For each column that some of the incoming rows do not have, mark the parts that do not."""
    by_part = [lacks.union(incoming.absent) for lacks in lacking or [set()] * len(incoming.parts)]
    names = [name for name in incoming.schema.names if any(name in lacks for lacks in by_part)]
    return {name: np.array([name in lacks for lacks in by_part]) for name in names}


class _Comparison:
    """A table's rows, followed by incoming ones. `held` and `new` are their numbers.

    New rows that are marked as `absent` from a column get its value in the version before, since they say nothing of
    it. Each method answers for every new row. Where there is no such row, its number is -1.
    """

    def __init__(self, held: pa.Table, new: pa.Table, absent: dict[str, Bools], definition: Definition) -> None:
        self.rows = pa.concat_tables([held, new])
        self.held = np.arange(len(held))
        self.new = np.arange(len(held), len(self.rows))
        self._ids = row_codes(self.rows.select(definition.unique))
        self._slots = row_codes(self.rows.select(_slot_columns(definition))) if definition.known_at else self._ids
        if absent:
            self._inherit(absent, definition.known_at)
        self._contents = row_codes(self.rows)

    def _inherit(self, absent: dict[str, Bools], known_at: str | None) -> None:
        dates = [self.rows[known_at]] if known_at else []
        keys = pa.table([nullable(self._ids), *dates], ["id", "date"][: 1 + len(dates)])
        order = to_numbers(pc.sort_indices(keys, [(name, "ascending") for name in keys.column_names]), np.int64)
        opens_id = np.diff(self._ids.take(order), prepend=-1) > 0
        for name, marks in absent.items():
            has_own = opens_id | np.append(np.ones(len(self.held), bool), ~marks).take(order)
            sources = np.empty_like(order)
            sources[order] = order.take(np.maximum.accumulate(np.arange(len(order)) * has_own))
            values = contiguous(self.rows[name]).take(nullable(sources))
            self.rows = self.rows.set_column(self.rows.column_names.index(name), name, values)

    def last_with_id(self, rows: Int64s) -> Int64s:
        return self._last(self._ids, rows)

    def last_in_slot(self, rows: Int64s) -> Int64s:
        return self._last(self._slots, rows)

    def equals(self, others: Int64s) -> Bools:
        return np.asarray((others >= 0) & (self._contents[self.new] == self._contents[others]))

    def _last(self, codes: Int64s, rows: Int64s) -> Int64s:
        places = np.full(len(codes), -1)
        np.maximum.at(places, codes[rows], np.arange(len(rows)))
        return np.append(rows, -1).take(places[codes[self.new]])


def _with_known_ids(incoming: Incoming, keep: Bools, table: Table | None) -> tuple[Bools, pa.Table, Int64s]:
    """Mark the rows whose ID may have come before, and return the table's rows with those IDs, and their numbers."""
    unique = incoming.definition.unique
    ids = fingerprints(incoming.rows(incoming.all_rows, unique))
    ordered = np.sort(ids[keep])
    held = incoming.rows(Part(0, 0), incoming.schema.names)
    numbers = np.zeros(0, np.int64)
    if table is not None:
        found = find_versions(table.segments, unique, ordered, table.schema.names)
        held = in_schema(found.values, incoming.schema)
        numbers = found.numbers
    repeated = np.concatenate([ordered[1:][ordered[1:] == ordered[:-1]], fingerprints(held.select(unique))])
    return keep & _among(ids, repeated), held, numbers


def _among(values: Int64s, others: Int64s) -> Bools:
    return to_flags(pc.is_in(nullable(values), nullable(others)))


def _slot_columns(definition: Definition) -> list[str]:
    return list(dict.fromkeys([*definition.unique, *filter(None, [definition.known_at])]))


def with_unique(store: Repository, table: Table, definition: Definition) -> Table:
    """Write a table that had no `unique=` again with one. Of rows that share an ID, the last counts from now on."""
    if absent := [name for name in definition.unique if name not in table.schema.names]:
        raise InputError(f"Table {table.name!r} has no column {absent[0]!r}, so its rows so far would have no ID.")

    def typed(rows: pa.Table) -> pa.Table:
        for name in set(definition.unique) & set(definition.id_columns):
            rows = rows.set_column(rows.column_names.index(name), name, as_keys(rows[name], name))
        check_ids(rows, definition)
        return rows

    unique = definition.unique
    ordered = np.sort(np.concatenate([fingerprints(typed(part.columns.select(unique))) for part in table.segments]))
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    moment = now()
    segments = []
    for segment in table.segments:
        rows = typed(segment.as_added())
        known = rows[table.definition.known_column or definition.time_column]
        corrected = nullable(np.full(len(rows), moment), _among(fingerprints(rows.select(unique)), repeated))
        rows = rows.select(table.schema.names)
        schema = rows.schema
        rows = rows.append_column(KNOWN, known).append_column(CORRECTED, corrected.view(TIMESTAMP))
        segments.append(Segment.write(store.files, [rows], definition))
    digest = chain(table.digest, repr(unique), str(moment))
    return replace(table, definition=definition, schema=schema, segments=tuple(segments), digest=digest)


def only_slots_of(store: Repository, table: Table, incoming: Incoming) -> Table:
    """Remove from a table the rows whose slot the incoming rows lack. It is the table itself if there are none."""
    names = _slot_columns(table.definition)
    given = incoming.rows(incoming.all_rows, names)
    codes = row_codes(pa.concat_tables([given, *(segment.columns.select(names) for segment in table.segments)]))
    stays = _among(codes[len(given) :], codes[: len(given)])
    if stays.all():
        return table
    segments = []
    bounds = np.cumsum([segment.rows for segment in table.segments])
    for segment, own in zip(table.segments, np.split(stays, bounds[:-1]), strict=True):
        if own.all():
            segments.append(segment)
        else:
            rows = segment.as_added().filter(flags(own.take(segment.added_order())))
            segments.append(Segment.write(store.files, [rows], table.definition))
    return replace(table, segments=tuple(segments), digest=chain(table.digest, *(part.file for part in segments)))
