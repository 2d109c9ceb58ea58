"""Which incoming rows a table has already. A retry adds nothing, and a real change is never dropped."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from embedbank.aliases import Bools, Int64s
from embedbank.errors import ConflictError
from embedbank.tables.buffers import flags, nullable, to_flags, to_numbers
from embedbank.tables.definition import ROW, Definition
from embedbank.tables.keys import contiguous
from embedbank.tables.revisions import Table
from embedbank.tables.row_ids import row_codes
from embedbank.tables.times import nanoseconds
from embedbank.tables.writing.casting import in_schema
from embedbank.tables.writing.incoming import Incoming, Part
from embedbank.tables.writing.loads import Load, LoadHistory, Selection, SourceFile

_FIRST_ROWS = 10
"""A file of unknown history is an old one if the table has this many of its first rows: too many for chance."""
_DISTINCT_SHARE = 0.9
"""Where fewer of a batch's rows differ from each other, equal events are common, and chance can repeat a batch."""


def new_rows(incoming: Incoming, table: Table | None, history: LoadHistory, selection: Selection | None) -> Bools:
    """Mark the rows to add to `table`, or to a new table. docs/tables.md lists the cases under "Appending files"."""
    keep = np.ones(len(incoming), bool)
    if incoming.definition.unique:
        return _from_new_files(incoming, history, selection)
    events = incoming.definition.kind == "events"
    resent = np.zeros(len(incoming), bool)  # features that may have come before: added only if they change a lookup
    seen = set(history.digests)
    retry = bool(incoming.all_rows.aliases & seen)
    for position, part in enumerate(incoming.parts):
        rows = slice(part.start, part.stop)
        file = selection.wanted[position] if selection else None
        known = retry or bool(part.aliases & seen)
        seen.add(part.digest)
        if part.start == part.stop:
            continue
        if (selection and file and selection.is_loaded(file, history)) or (known and events):
            keep[rows] = False
        elif known:
            resent[rows] = True
        elif table and selection and file and (table.unlisted or history.knows(file)):
            # A file of features that is named alone says all its values again.
            old = _length_of_loaded_prefix(incoming, part, file, history) if events or selection.several else 0
            if old:
                keep[part.start : part.start + old] = False
            elif events:
                keep[rows] = _new_events(_event_rows(incoming, part, table), file, table, history)
            else:
                resent[rows] = True
        elif table and events:
            keep[rows] = ~_in_earlier_batches(incoming, part, table, history)
    if resent.any():
        kept = incoming.rows(incoming.all_rows, wanted=keep)
        keep[keep] = _changes(kept, resent[keep], table, incoming.definition)
    return keep


def _from_new_files(incoming: Incoming, history: LoadHistory, selection: Selection | None) -> Bools:
    """Mark the rows to compare by their ID. A file that comes again is passed over, so that it undoes no correction."""
    keep = np.ones(len(incoming), bool)
    seen = set(history.digests)
    for file, part in zip(selection.wanted if selection else (), incoming.parts, strict=False):
        if history.is_unchanged(file) or file.location not in history.by_location:
            keep[part.start : part.stop] = not part.aliases & seen
        else:
            keep[part.start : part.start + _length_of_loaded_prefix(incoming, part, file, history)] = False
        seen.add(part.digest)
    return keep


def _event_rows(incoming: Incoming, part: Part, table: Table) -> pa.Table:
    """A part's rows, in the columns by which earlier events are recognised: those that every write brought."""
    definition = table.definition
    always = [name for name in incoming.given if name in table.schema.names and name not in table.optional]
    return incoming.rows(part, list(dict.fromkeys([*always, *definition.keys, definition.time_column])))


def loads(incoming: Incoming | None, keep: Bools, held: int, history: LoadHistory, selection: Selection) -> list[Load]:
    """What to record of the selection's files, when the rows in `keep` go after `held` others."""
    read = {}
    start = held
    for file, part in zip(selection.wanted, incoming.parts if incoming is not None else (), strict=True):
        stop = start + int(keep[part.start : part.stop].sum())
        # A file at a new location that adds no row repeats rows which may lie anywhere in the table.
        first = start if stop > start or file.location in history.by_location else 0
        read[file.content] = Load(file, part.digest, part.stop - part.start, first, stop)
        start = stop
    return [
        replace(read.get(file.content) or history.by_content[file.content][-1], file=file)
        for file in selection.files
        if not history.is_unchanged(file) or (keep.any() and not selection.is_loaded(file, history))
    ]


def _changes(rows: pa.Table, resent: Bools, table: Table | None, definition: Definition) -> Bools:
    """Mark the rows to keep. A row that is marked as `resent` is kept only if it would change the result of a lookup.

    Rows with the same key and times share a slot, and a lookup gets the last row of a slot.
    """
    held = _held_rows(table, rows, by=definition.keys[0]) if table else rows[:0]
    both = pa.concat_tables([held, rows])
    identity = [*definition.keys, definition.time_column, *filter(None, [definition.known_column])]
    slots = row_codes(both.select(list(dict.fromkeys(identity))))
    contents = row_codes(both)
    certain = np.concatenate([np.ones(len(held), bool), ~resent])
    last = np.full(len(both), -1)
    last_certain = last.copy()
    np.maximum.at(last, slots, np.arange(len(both)))
    np.maximum.at(last_certain, slots[certain], np.flatnonzero(certain))
    otherwise = last_certain[slots]
    changes = (last[slots] == np.arange(len(both))) & ((otherwise < 0) | (contents != contents[otherwise]))
    return (certain | changes)[len(held) :]


def _length_of_loaded_prefix(incoming: Incoming, part: Part, file: SourceFile, history: LoadHistory) -> int:
    """For a file that has only gained rows at its end, the number that it had when last loaded. Otherwise 0."""
    if file.location not in history.by_location:
        return 0
    last = history.by_location[file.location][-1]
    if not 0 < last.rows < part.stop - part.start:
        return 0
    start = Part(part.start, part.start + last.rows)
    start.content.update(incoming.rows(start, incoming.given))
    return last.rows if start.digest == last.digest else 0


def _new_events(rows: pa.Table, file: SourceFile, table: Table, history: LoadHistory) -> Bools:
    """Mark the new events of a file that may have been loaded before.

    Either the file has changed since it was loaded, or the table's first `unlisted` rows were written by an older
    embedbank, which did not record the files that they came from.
    """
    earlier = history.by_location.get(file.location, [])
    if file.content in history.by_content:
        raise ConflictError(
            f"Table {table.name!r} holds the events of {file.location} already, read with other options. "
            "To read them again, give all the files with mode='replace'."
        )
    held = _held_rows(table, rows, ranges=[(load.start, load.stop) for load in earlier] or [(0, table.unlisted)])
    repeated = _among(rows, held)
    if repeated.sum() == len(held) or (not earlier and repeated[:_FIRST_ROWS].all()):
        return ~repeated
    identity = [*table.definition.keys, table.definition.time_column]
    if earlier and 2 * _among(rows.select(identity), held.select(identity)).sum() >= len(held):
        raise ConflictError(
            f"{file.location} has changed since table {table.name!r} took its events: {len(held) - repeated.sum():,} "
            "of them were altered or removed, which an append cannot do. Give all the files with mode='replace', or, "
            "if these are all new events, give the file another name."
        )
    return np.ones(len(rows), bool)


def _in_earlier_batches(incoming: Incoming, part: Part, table: Table, history: LoadHistory) -> Bools:
    """Mark the events that repeat whole earlier files or batches, in any order.

    A query that is retried may return its rows in another order, and a cumulative export holds the earlier ones.
    """
    size = part.stop - part.start
    none = np.zeros(size, bool)
    bounds = np.array(sorted({0, *history.ends}))
    sizes = np.diff(bounds)
    possible = np.flatnonzero(sizes <= size if size >= _FIRST_ROWS else sizes == size)
    if size == 1 or not len(possible):
        return none
    rows = _event_rows(incoming, part, table)
    # A batch's first row rules out nearly all batches, without reading the rest of them.
    firsts, numbers = _numbered_held_rows(table, rows, ranges=[(start, start + 1) for start in bounds[possible]])
    if not len(firsts):
        return none
    clock = table.definition.time_column
    simultaneous = rows.filter(pc.is_in(rows[clock], contiguous(firsts[clock])))
    possible = bounds.searchsorted(numbers[_among(firsts, simultaneous)])
    if not len(possible):
        return none
    held, numbers = _numbered_held_rows(table, rows, ranges=[(bounds[at], bounds[at + 1]) for at in possible])
    batches = bounds.searchsorted(numbers, side="right") - 1
    whole = np.bincount(batches[_among(held, rows)], minlength=len(sizes)) == sizes
    largest = sizes[whole].max(initial=0)
    if largest == size or (largest >= _FIRST_ROWS and len(np.unique(row_codes(rows))) >= _DISTINCT_SHARE * size):
        return _among(rows, held.filter(flags(whole[batches])))
    return none


def _among(rows: pa.Table, others: pa.Table) -> Bools:
    """Mark the rows that have an equal row among `others`. Each of `others` matches at most one row."""
    codes = row_codes(pa.concat_tables([others, rows]))
    available = np.bincount(codes[: len(others)], minlength=len(codes))
    own = codes[len(others) :]
    return _occurrence(own) < available[own]


def _held_rows(
    table: Table, rows: pa.Table, *, by: str | None = None, ranges: Sequence[tuple[int, int]] | None = None
) -> pa.Table:
    """The table's rows in the time span of `rows`, as added. `by` narrows to their keys, `ranges` to row numbers."""
    return _numbered_held_rows(table, rows, by=by, ranges=ranges)[0]


def _numbered_held_rows(
    table: Table, rows: pa.Table, *, by: str | None = None, ranges: Sequence[tuple[int, int]] | None = None
) -> tuple[pa.Table, Int64s]:
    """The rows of `_held_rows`, and their row numbers in the table."""
    clock = table.definition.time_column
    times = nanoseconds(rows[clock], column=clock)
    first = times.min()
    last = times.max()
    wanted = np.full(table.stored_rows, ranges is None)
    for start, stop in ranges or ():
        wanted[start:stop] = True
    pieces = [rows[:0]]
    numbers = [np.zeros(0, np.int64)]
    offset = 0
    for segment in table.segments:
        runs = segment.runs(table.definition.sort_key)
        if runs.first_time <= last and runs.last_time >= first and wanted[offset : offset + segment.rows].any():
            stored = segment.columns
            added = to_numbers(contiguous(stored[ROW]), np.int32)
            held = nanoseconds(stored[clock], column=clock)
            chosen = (held >= first) & (held <= last) & wanted[offset:][added]
            if by is not None:
                chosen &= to_flags(contiguous(pc.is_in(stored[by], contiguous(rows[by]))))
            positions = np.flatnonzero(chosen)
            in_order = nullable(positions[added[positions].argsort()])
            present = stored.select([name for name in rows.column_names if name in stored.column_names])
            pieces.append(in_schema(present.take(in_order), rows.schema))
            numbers.append(np.sort(added[positions]).astype(np.int64) + offset)
        offset += segment.rows
    return pa.concat_tables(pieces), np.concatenate(numbers)


def _occurrence(codes: Int64s) -> Int64s:
    """How often each code has come before."""
    order = codes.argsort(kind="stable")
    ordered = codes[order]
    before = np.empty_like(codes)
    before[order] = np.arange(len(codes)) - ordered.searchsorted(ordered)
    return before
