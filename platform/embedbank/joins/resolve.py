"""Checking requested features against the store, and pinning the tables and releases that they read.

A resolved feature is the same dataclass with nothing left to default: its table is a `Table`, its embedding a
`Release`, its names tuples, and its durations nanoseconds.
"""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from embedbank.arguments import checked_value
from embedbank.catalog.records import split_ref
from embedbank.embeddings.releases import Release, find_head, list_embeddings, open_release
from embedbank.errors import InputError, NotFoundError, shown, suggest
from embedbank.joins.calendar import holidays_of, local_hours
from embedbank.joins.current import until_next_write
from embedbank.joins.features import (
    Calendar,
    Columns,
    Feature,
    History,
    Pool,
    Vectors,
    Window,
    checked_feature,
    from_mapping,
)
from embedbank.joins.windows.filters import checked_filter
from embedbank.storage.repository import Repository
from embedbank.tables.definition import is_vector
from embedbank.tables.revisions import Table, find_table, list_tables, open_table
from embedbank.tables.times import duration, format_duration
from embedbank.tables.writing.adding import names


class Resolver:
    """Each name is looked up once, so that all features of a request see the same revision and release."""

    def __init__(self, store: Repository, keys: Mapping[str, str] | None = None, full_names: bool = False) -> None:
        self._store, self._keys, self._full_names = store, keys or {}, full_names
        self._shared = until_next_write(store)
        self._opened: dict[Hashable, Any] = {}

    def resolve(self, feature: Any) -> Feature:
        if isinstance(feature, Feature):
            feature = checked_feature(feature)
        match feature:
            case Mapping():
                return self.resolve(from_mapping(feature))
            case str() if feature.startswith("{"):
                return self.resolve(_parse_mapping(feature))
            case str():
                source = self.source(feature)
                return self.resolve(Vectors(source) if isinstance(source, Release) else source)
            case Release():
                return self.resolve(Vectors(feature))
            case Columns():
                return self._columns(feature)
            case Vectors():
                return self._vectors(feature)
            case Window():
                return self._window(feature)
            case History():
                return self._history(feature)
            case Pool():
                release = self._release(feature.embedding)
                return replace(feature, embedding=release, name=feature.name or f"{feature.column}_{_label(release)}")
            case Calendar():
                return _calendar(feature)
        raise InputError(
            f"{shown(feature)} is not a feature. Give text such as 'usage:minutes' or 'user', or an eb.Window, "
            "eb.History, eb.Pool, eb.Calendar, eb.Columns or eb.Vectors."
        )

    def source(self, ref: str) -> Release | Columns:
        """What text stands for: an embedding, or one or all columns of a table."""
        holder, _, column = checked_value("A feature", ref, str).partition(":")
        if release := self._once(_find_release, holder):
            if column not in ("", "*", name := release.name):
                raise InputError(f"{name!r} is an embedding, which has no column {column!r}. Ask for {holder!r}.")
            return release
        if "@" not in holder and self._once(find_table, holder) is None:
            known = [one.name for one in list_tables(self._store)] + [one.name for one in list_embeddings(self._store)]
            hint = suggest(holder, known) or f" The store has: {', '.join(known[:30]) or 'none'}."
            raise NotFoundError(f"There is no table or embedding {holder!r}.{hint}")
        return Columns(self._table(holder), None if column in ("", "*") else (column,))

    def _once(self, find: Callable[[Repository, str], Any], ref: str) -> Any:
        if (key := (find, ref)) not in self._opened:
            found = self._opened[key] = self._shared[key] if key in self._shared else find(self._store, ref)
            if find is not find_table or (found and found.revision):
                self._shared[key] = found
        return self._opened[key]

    def vector_source(self, ref: Any) -> Release | Columns:
        """An embedding, or the vector column that text such as "tickets:text" or a table's bare name stands for."""
        source = self.source(ref) if isinstance(ref, str) else ref
        if isinstance(source, Release):
            return source
        if not isinstance(source, Columns):
            raise InputError(f"An embedding is given by its name, such as 'user'; got {shown(ref)}.")
        source = self._columns(checked_feature(source))
        schema = source.table.schema
        vectors = tuple(column for column in names(source.columns) if is_vector(schema.field(column).type))
        if len(vectors) != 1 or len(names(source.by)) != 1:
            raise InputError(f"{ref!r} is neither an embedding, nor one vector column of a table with one key column.")
        return replace(source, columns=vectors)

    def _release(self, ref: Any) -> Release:
        if not isinstance(source := self.vector_source(ref), Release):
            raise InputError(f"{ref!r} is a column of a table. Here an embedding is needed.")
        return source

    def _table(self, table: Any) -> Table:
        if isinstance(table, Table):
            return table
        table = checked_value("table", table, str)
        return self._once(find_table, table) or open_table(self._store, table)

    def _matched(self, table: Table, by: Any, key: Any) -> dict[str, Any]:
        """A table, the columns of it to match on, and the label columns that they are matched with."""
        by = names(by)
        if len(set(by)) < len(by):
            raise InputError(f"by names a column twice: {shown(by)}. Give each once.")
        table.check_columns(by)
        key = tuple(self._keys.get(column, column) for column in by) if key is None else names(key)
        if len(key) != len(by):
            raise InputError(f"Table {table.name!r} is matched on {list(by)}, so key needs as many columns; got {key}.")
        return {"table": table, "by": by, "key": key}

    def _columns(self, feature: Columns) -> Columns:
        table = self._table(feature.table)
        ids = table.definition.keys
        if feature.by is None and table.definition.kind == "events" and len(ids) > 1:
            raise InputError(
                f"Table {table.name!r} holds events with several IDs, so say whose last event you mean: "
                f"eb.Columns({table.name!r}, by={ids[0]!r}), or an eb.Window."
            )
        columns = tuple(table.feature_columns) if feature.columns in (None, "*") else names(feature.columns)
        table.check_columns(columns)
        prefix = feature.prefix or (f"{table.name}__" if self._full_names else "")
        matched = self._matched(table, ids if feature.by is None else feature.by, feature.key)
        return replace(feature, columns=columns, prefix=prefix, **matched)

    def _vectors(self, feature: Vectors) -> Vectors:
        release = self._release(feature.embedding)
        name = feature.name or (f"{feature.key}_{_label(release)}" if feature.key not in (None, release.key) else None)
        key = feature.key or self._keys.get(release.key, release.key)
        return replace(feature, embedding=release, key=key, name=name or _label(release))

    def _events(self, feature: Window | History) -> dict[str, Any]:
        table = self._table(feature.table)
        if table.definition.time is None:
            raise InputError(f"Table {table.name!r} is static, so it has no history. Add it with time=.")
        over, where = _length("over", feature.over), checked_filter(feature.where, table)
        return {**self._matched(table, feature.by, feature.key), "over": over, "where": where}

    def _window(self, feature: Window) -> Window:
        window = replace(feature, **self._events(feature))
        if window.column is not None:
            _check_type(window.table, window.column, window.agg)
        elif window.agg not in ("count", "active_days", "since_first", "since_last"):
            raise InputError(f"A Window with agg={window.agg!r} needs column=, the column to aggregate.")
        return replace(window, name=window.name or _default_name(window, window.column, window.agg))

    def _history(self, feature: History) -> History:
        source, half_life = self.vector_source(feature.embedding), _length("half_life", feature.half_life)
        history = replace(feature, embedding=source, half_life=half_life, **self._events(feature))
        column: str | None
        if isinstance(source, Release):
            label, column = _label(source), feature.column or source.key
        else:
            own = source.table.name == history.table.name
            label, column = names(source.columns)[0], feature.column or (None if own else names(source.by)[0])
        history.table.check_columns(names(column))
        if history.weight is not None:
            _check_type(history.table, history.weight, "sum")
        return replace(history, column=column, name=history.name or _default_name(history, label, history.agg))


def _find_release(store: Repository, ref: str) -> Release | None:
    with store.catalog.read() as db:
        exists = find_head(db, split_ref(ref)[0]) is not None
    return open_release(store, ref) if exists else None


def _parse_mapping(text: str) -> Any:
    from embedbank.documents import load_yaml

    return load_yaml(text, f"The feature {shown(text)}")


def _label(release: Release) -> str:
    return f"{release.name}_v{release.newest.number}" if release.pinned else release.name


def _default_name(feature: Window | History, subject: str | None, agg: str) -> str:
    """Such as `tickets_cost_sum_30d_by_user_id`."""
    over = format_duration(feature.over) if feature.over else None
    by = "by_" + "_".join(names(feature.key)) if feature.key else None
    return "_".join(part for part in (feature.table.name, subject, agg, over, by) if part)


class Nanoseconds(int):
    """A duration that is resolved already. A bare number from a user has no unit, and is refused."""


def _length(option: str, value: Any) -> int | None:
    if value is None or isinstance(value, Nanoseconds):
        return value
    if not (length := duration(value)):
        raise InputError(f"{option} must be longer than 0. Leave it out for no limit.")
    return Nanoseconds(length)


def _check_type(table: Table, column: str, agg: str) -> None:
    table.check_columns([column])
    kind, types = table.schema.field(column).type, pa.types
    number = types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind) or types.is_decimal(kind)
    if (agg in ("sum", "mean", "std") and not number) or (agg in ("min", "max", "distinct") and types.is_nested(kind)):
        raise InputError(f"Column {column!r} of table {table.name!r} holds {kind}, which has no {agg}.")


def _calendar(feature: Calendar) -> Calendar:
    parts: Any = names(feature.parts) or ("hour", "weekday", "month", "weekend", *["holiday"] * bool(feature.country))
    local_hours(np.zeros(1, np.int64), feature.timezone)
    if feature.country:
        holidays_of(feature.country)
    elif "holiday" in parts:
        raise InputError("Holidays need country=, such as 'US' or 'DE-BY'.")
    return replace(feature, parts=parts)
