"""Rows that hide replaced ones from a stock Feast client, which knows only that a key's newest row wins.

That is enough for a correction of values. But one that moves a row to another key or an earlier time would leave the
old version as its key's newest row. So from each moment at which that happens, the key gets one more row, with the old
version's time and the values that are really in force: those of an earlier row, or nulls.
"""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from embedbank.aliases import Bools, Int64s
from embedbank.tables.buffers import flags, frozen, nullable
from embedbank.tables.definition import KNOWN, ROW
from embedbank.tables.keys import contiguous
from embedbank.tables.matching import Match, match
from embedbank.tables.revisions import Table
from embedbank.tables.row_ids import row_codes
from embedbank.tables.time_units import NEVER, TIMESTAMP
from embedbank.tables.times import nanoseconds

_TICK = 1000
"""Feast tells times apart to the microsecond."""


def covering_rows(table: Table, by: tuple[str, ...]) -> pa.Table | None:
    """The rows to add to a table's view by the keys `by`, in the columns of its segments. None if it needs none."""
    if not table.has_corrections:
        return None
    time = table.definition.time_column
    # A row that is not the newest when it is replaced never is again, so few keys need a closer look.
    replaced = pa.concat_tables(
        segment.columns.select([*by, time, KNOWN]).take(nullable(gone.rows))
        for segment, gone in zip(table.segments, table.replaced, strict=True)
    )
    clocks = [nanoseconds(replaced[name], column=name) for name in (time, KNOWN)]
    since = np.maximum.reduce([*clocks, np.concatenate([gone.times for gone in table.replaced])])
    keys = replaced.select(by)
    misled, _, _ = _compare(table, keys, since)
    if not misled.any():
        return None
    keys, moments = _changes(table, keys.filter(flags(misled)), since[misled])
    misled, right, newest = _compare(table, keys, moments)
    names = table.segments[0].columns.column_names
    columns = dict(zip(names, right.picked.columns(names), strict=True))
    columns |= {name: keys[name] for name in by}
    columns |= {time: newest.picked.column(time), KNOWN: nullable(moments).view(TIMESTAMP)}
    return pa.table(columns).filter(flags(misled))


def _compare(table: Table, keys: pa.Table, times: Int64s) -> tuple[Bools, Match, Match]:
    """Whether a key's newest row at each time is a replaced one, the row that is in force, and that newest row."""
    definition = table.definition
    asked = (tuple(keys.column_names), [contiguous(column) for column in keys.columns], frozen(times))
    right = match(table, *asked)
    newest = match(replace(table, definition=replace(definition, unique=())), *asked)
    identity = list(dict.fromkeys([*definition.unique, definition.time_column, KNOWN, ROW]))
    codes = row_codes(pa.concat_tables(pa.table(one.picked.columns(identity), identity) for one in (right, newest)))
    return codes[: len(times)] != codes[len(times) :], right, newest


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
        sizes = np.where(found < 0, 0, runs.starts[found + 1] - runs.starts[found])
        owners = distinct.repeat(sizes)
        positions = np.arange(len(owners)) + (runs.starts[found] - (sizes.cumsum() - sizes)).repeat(sizes)
        times = runs.times.take(positions)
        changes = [np.maximum(times, runs.known.take(positions)), replaced.of(runs.rows(positions))]
        if table.definition.ttl is not None:
            changes.append(times + table.definition.ttl + _TICK)
        for moments in changes:
            later = (since.take(owners) <= moments) & (moments < NEVER)
            pairs.append(np.stack([owners[later], moments[later]]))
    owners, moments = np.ascontiguousarray(np.unique(np.hstack(pairs), axis=1))
    return keys.take(nullable(owners)), moments
