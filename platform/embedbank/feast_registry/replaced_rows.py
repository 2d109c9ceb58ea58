"""Rows that hide replaced ones from a stock Feast client, which knows only that a key's newest row wins.

That is enough for a correction of values. But one that moves a row to another key or an earlier time would leave the
old version as its key's newest row. So from each moment at which that happens, the key gets one more row, with the old
version's time and the values that are really in force: those of an earlier row, or nulls.
"""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from embedbank.aliases import Int64s
from embedbank.tables.buffers import flags, frozen, nullable, to_flags
from embedbank.tables.definition import KNOWN, ROW
from embedbank.tables.keys import contiguous
from embedbank.tables.matching import match
from embedbank.tables.revisions import Table
from embedbank.tables.row_ids import row_codes
from embedbank.tables.sorting import concatenated_ranges
from embedbank.tables.time_units import NEVER, TIMESTAMP
from embedbank.tables.times import nanoseconds

_TICK = 1000
"""Feast tells times apart to the microsecond."""


def covering_rows(table: Table, by: tuple[str, ...]) -> pa.Table | None:
    """The rows to add to a table's view by the keys `by`, in the columns of its segments. None if it needs none."""
    if not table.has_corrections:
        return None
    time = table.definition.time_column
    unaware = replace(table, definition=replace(table.definition, unique=()))  # the table as Feast sees it
    keys, since = _newest_when_replaced(table, unaware, by)
    if not len(keys):
        return None
    keys, moments = _changes(table, keys, since)
    names = table.segments[0].columns.column_names
    right = _rows_at(table, keys, moments, names)
    identity = list(dict.fromkeys([*table.definition.unique, time, KNOWN, ROW]))
    newest = _rows_at(unaware, keys, moments, identity)
    codes = row_codes(pa.concat_tables([right.select(identity), newest]))
    columns = {name: keys[name] if name in by else right[name] for name in names}
    columns |= {time: newest[time], KNOWN: nullable(moments).view(TIMESTAMP)}
    return pa.table(columns).filter(flags(codes[: len(keys)] != codes[len(keys) :]))


def _rows_at(table: Table, keys: pa.Table, times: Int64s, names: list[str]) -> pa.Table:
    matched = match(table, tuple(keys.column_names), [contiguous(column) for column in keys.columns], frozen(times))
    return pa.table(matched.picked.columns(names), names)


def _newest_when_replaced(table: Table, unaware: Table, by: tuple[str, ...]) -> tuple[pa.Table, Int64s]:
    """The keys of the few replaced rows that Feast would go on showing, each with the time from which it would.

    A row that is not its key's newest when it is replaced never is again.
    """
    clocks = [table.definition.time_column, KNOWN]
    rows = pa.concat_tables(
        segment.columns.select([*by, *clocks]).take(nullable(replaced.rows))
        for segment, replaced in zip(table.segments, table.replaced, strict=True)
    )
    times, known = (nanoseconds(rows[name], column=name) for name in clocks)
    since = np.maximum.reduce([times, known, np.concatenate([replaced.times for replaced in table.replaced])])
    newest = _rows_at(unaware, rows.select(by), since, clocks)
    same = pc.and_(*(pc.equal(newest[name], rows[name]) for name in clocks))
    shown = to_flags(contiguous(pc.and_kleene(same, same.is_valid())))
    return rows.select(by).filter(flags(shown)), since[shown]


def _changes(table: Table, keys: pa.Table, since: Int64s) -> tuple[pa.Table, Int64s]:
    """The moments from `since` on at which a row of these keys appears, is replaced or expires, each with its key."""
    earliest = since.argsort()
    _, firsts = np.unique(row_codes(keys).take(earliest), return_index=True)
    distinct = earliest.take(firsts)
    asked = [contiguous(column).take(nullable(distinct)) for column in keys.columns]
    pairs = []
    for segment, replaced in zip(table.segments, table.replaced, strict=True):
        runs = segment.runs(tuple(keys.column_names))
        found = runs.find(asked, len(distinct))
        starts = runs.starts[found[found >= 0]]
        stops = runs.starts[found[found >= 0] + 1]
        owners = distinct[found >= 0].repeat(stops - starts)
        positions = concatenated_ranges(starts, stops)
        times = runs.times.take(positions)
        changes = [np.maximum(times, runs.known.take(positions)), replaced.of(runs.rows(positions))]
        if table.definition.ttl is not None:
            changes.append(times + table.definition.ttl + _TICK)
        for moments in changes:
            later = (since.take(owners) <= moments) & (moments < NEVER)
            pairs.append(np.stack([owners[later], moments[later]]))
    owners, moments = np.ascontiguousarray(np.unique(np.hstack(pairs), axis=1))
    return keys.take(nullable(owners)), moments
