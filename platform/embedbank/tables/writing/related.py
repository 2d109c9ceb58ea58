"""`join=`: the columns that rows take from other tables when they are written, each row as of its own time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from embedbank.aliases import Bools, Int64s
from embedbank.arguments import as_tuple, checked_options
from embedbank.errors import InputError, check_choice, shown
from embedbank.storage.repository import Repository
from embedbank.tables.buffers import frozen, nullable, to_numbers
from embedbank.tables.definition import Definition, Related
from embedbank.tables.keys import as_keys, contiguous
from embedbank.tables.matching import match
from embedbank.tables.revisions import STATIC, Table, open_table
from embedbank.tables.time_units import NEVER
from embedbank.tables.times import nanoseconds

Names = str | Sequence[str]
JoinItem = str | Mapping[str, object]
"""An item of `join=`: "table:column", or a mapping of the fields of `_Options`."""


@dataclass(frozen=True)
class _Options:
    """A join as it is given. `Related` describes the fields."""

    table: str
    columns: Names
    key: Names | None = None
    by: Names | None = None
    prefix: str = ""
    drop_unmatched: bool = False


def parse_join(store: Repository, name: str, join: JoinItem | Sequence[JoinItem] | None) -> tuple[Related, ...]:
    """Check the `join=` of the table `name`. Items such as "orders:time" that name one table make one join."""
    options: list[Mapping[str, object]] = []
    columns_of: dict[str, list[str]] = {}
    for item in as_tuple(join):
        if not isinstance(item, str):
            options.append(item)
            continue
        table, _, column = item.partition(":")
        if column in ("", "*"):
            raise InputError(f"join names each column that it takes, as in 'orders:customer_id'; got {shown(item)}.")
        if table not in columns_of:
            columns_of[table] = []
            options.append({"table": table, "columns": columns_of[table]})
        columns_of[table].append(column)
    for given in options:
        for option in given:
            check_choice("An option of a join", option, _Options.__annotations__)
        if not given.get("table") or not given.get("columns"):
            raise InputError(f"A join needs table and columns; got {shown(given)}.")
    return tuple(_resolved(store, name, _Options(**checked_options(_Options, given))) for given in options)


def _resolved(store: Repository, name: str, options: _Options) -> Related:
    if options.table.partition("@")[0] == name:
        raise InputError(f"Table {name!r} cannot take columns from itself.")
    other = open_table(store, options.table)
    columns = tuple(dict.fromkeys(as_tuple(options.columns)))
    by = as_tuple(options.by) or _usual_key(other, columns, as_tuple(options.key))
    other.check_columns([*columns, *by])
    key = as_tuple(options.key) or by
    if len(key) != len(by):
        raise InputError(f"The join of {other.name!r} matches {list(key)} with {list(by)}. Give as many of each.")
    return Related(options.table, columns, key, by, options.prefix, options.drop_unmatched)


def _usual_key(other: Table, taken: Sequence[str], key: tuple[str, ...]) -> tuple[str, ...]:
    """The columns of the other table to match on, where `by` does not say."""
    definition = other.definition
    if definition.kind == "features":
        return definition.keys
    if key and set(key) <= set(definition.id_columns):
        return key
    if definition.unique and set(definition.unique) <= set(definition.id_columns):
        return definition.unique
    candidates = tuple(column for column in definition.keys if column not in taken)
    if len(candidates) != 1:
        example = {"table": other.name, "columns": list(taken), "by": (candidates or definition.keys)[0]}
        raise InputError(
            f"The events {other.name!r} have the IDs {', '.join(definition.keys)}. Say which to match on: {example}."
        )
    return candidates


@dataclass(frozen=True)
class Taken:
    """The `columns` that rows take from one table, which rows `found` a match, and when each match was `known`."""

    columns: dict[str, pa.Array]
    found: Bools
    known: Int64s


def take_columns(rows: pa.Table, definition: Definition, related: Related, other: Table) -> Taken:
    """Match rows with another table.

    A row gets the other table's newest row that was known by its time. Failing that, it gets the newest that had
    happened by then and became known later. Rows that are to get their time here take their key's newest row.
    """
    other.check_columns([*related.columns, *related.by])
    keys = [as_keys(rows[column], column) for column in related.key]
    timed = definition.time in rows.column_names
    if timed:
        times = nanoseconds(rows[definition.time], column=definition.time_column)
    elif definition.time in related.names or other.definition.time is None:
        times = np.full(len(rows), NEVER - 1)
        other = replace(other, definition=replace(other.definition, ttl=None))
    else:
        raise InputError(
            f"Table {other.name!r} changes over time, so rows need a time to take columns from it. "
            "Give time=, and if a join brings that column, put that join first."
        )
    clocks = [other.definition.time_column, *filter(None, [other.definition.known_column])]
    names = [*related.columns, *clocks]
    matched = match(other, related.by, keys, frozen(times))
    columns = matched.picked.columns(names)
    found = matched.found
    if timed and other.definition.known_column and not found.all():
        later = match(other, related.by, keys, frozen(times), hindsight=True)
        chosen = nullable(np.arange(len(rows)) + len(rows) * ~found)
        columns = [
            pa.concat_arrays(pair).take(chosen) for pair in zip(columns, later.picked.columns(names), strict=True)
        ]
        found = found | later.found
    known = np.maximum.reduce([to_numbers(contiguous(clock), np.int64) for clock in columns[len(related.columns) :]])
    dated = found & (other.definition.time is not None)
    return Taken(dict(zip(related.names, columns, strict=False)), found, np.where(dated, known, STATIC))
