"""Turning the features that a user asks for into joins: checking them, and pinning their tables and releases."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from embedbank.aliases import Duration, Json
from embedbank.arguments import as_tuple, checked_value
from embedbank.catalog.records import split_ref
from embedbank.embeddings.releases import Release, find_head, list_embeddings, open_release
from embedbank.errors import InputError, NotFoundError, shown, suggest
from embedbank.joins.calendar import holidays_of, local_hours
from embedbank.joins.features import (
    Calendar,
    CalendarPart,
    Columns,
    Feature,
    FeatureLike,
    History,
    Names,
    Pool,
    Vectors,
    Window,
    checked_feature,
    from_mapping,
)
from embedbank.joins.resolved import CalendarJoin, ColumnsJoin, HistoryJoin, Join, PoolJoin, VectorsJoin, WindowJoin
from embedbank.joins.windows.aggregates import check_aggregate
from embedbank.joins.windows.filters import checked_filter
from embedbank.storage.repository import Repository
from embedbank.tables import derived
from embedbank.tables.definition import is_vector
from embedbank.tables.revisions import Table, find_table, list_tables, open_table
from embedbank.tables.times import duration, format_duration


class Resolver:
    """Resolves features. Each name is looked up once, so that all of them see the same revision and release.

    `keys` maps the store's key columns to those of the labels. `full_names` puts a table's name before its columns.
    """

    def __init__(self, store: Repository, keys: Mapping[str, str] | None = None, full_names: bool = False) -> None:
        self._store = store
        self._keys = keys or {}
        self._full_names = full_names
        self._cache = store.until_next_write()
        self._tables: dict[str, Table | None] = {}
        self._releases: dict[str, Release | None] = {}

    def resolve(self, feature: FeatureLike | Join) -> Join:
        if isinstance(feature, Join):
            return feature
        match checked_feature(feature) if isinstance(feature, Feature) else feature:
            case Mapping() as options:
                return self.resolve(from_mapping(options))
            case str() as text:
                return self.resolve(_parse_mapping(text) if text.startswith("{") else self.source(text))
            case Release() as release:
                return self._vectors(Vectors(release))
            case Columns() as columns:
                return self._columns(columns)
            case Vectors() as vectors:
                return self._vectors(vectors)
            case Window() as window:
                return self._window(window)
            case History() as history:
                return self._history(history)
            case Pool() as pool:
                release = self._release(pool.embedding)
                name = pool.name or f"{pool.column}_{_label(release)}"
                return PoolJoin(**vars(replace(pool, embedding=release, name=name)))
            case Calendar() as calendar:
                return _calendar(calendar)
        raise InputError(
            f"{shown(feature)} is not a feature. Give text such as 'usage:minutes' or 'user', or an eb.Window, "
            "eb.History, eb.Pool, eb.Calendar, eb.Columns or eb.Vectors."
        )

    def source(self, ref: str) -> Release | Columns:
        """Return what text stands for: an embedding, or one or all columns of a table."""
        holder, _, column = checked_value("A feature", ref, str).partition(":")
        release = self.find_release(holder)
        if release is not None:
            if column not in ("", "*", release.name):
                raise InputError(
                    f"{release.name!r} is an embedding, which has no column {column!r}. Ask for {holder!r}."
                )
            return release
        if "@" not in holder and self.find_table(holder) is None:
            known = [one.name for one in list_tables(self._store)] + [one.name for one in list_embeddings(self._store)]
            hint = suggest(holder, known) or f" The store has: {', '.join(known[:30]) or 'none'}."
            raise NotFoundError(f"There is no table or embedding {holder!r}.{hint}")
        return Columns(self.table(holder), None if column in ("", "*") else (column,))

    def vector_source(self, ref: object) -> Release | ColumnsJoin:
        """Return an embedding, or the vector column that "tickets:text" or a table's bare name stands for."""
        source = self.source(ref) if isinstance(ref, str) else ref
        if isinstance(source, Release):
            return source
        if not isinstance(source, Columns):
            raise InputError(f"An embedding is given by its name, such as 'user'; got {shown(ref)}.")
        join = self._columns(checked_feature(source))
        vectors = tuple(column for column in join.columns if is_vector(join.table.schema.field(column).type))
        if len(vectors) != 1 or len(join.by) != 1:
            raise InputError(f"{ref!r} is neither an embedding, nor one vector column of a table with one key column.")
        return replace(join, columns=vectors)

    def table(self, ref: str | Table) -> Table:
        if isinstance(ref, Table):
            return ref
        table = self.find_table(ref) or open_table(self._store, ref)
        if "@" not in ref:
            self.check_up_to_date(table)
        return table

    def check_up_to_date(self, table: Table) -> None:
        derived.check_up_to_date(self._store, table)

    def _release(self, ref: str | Release) -> Release:
        source = self.vector_source(ref)
        if not isinstance(source, Release):
            raise InputError(f"{ref!r} is a column of a table. Here an embedding is needed.")
        return source

    def find_table(self, ref: str) -> Table | None:
        """Every table is looked up here, and every embedding in `find_release`."""
        if ref not in self._tables:
            table = self._cache.find((Table, ref)) or find_table(self._store, ref)
            if table is not None and table.revision:  # A view declared to Feast can change without a write.
                self._cache.put((Table, ref), table)
            self._tables[ref] = table
        return self._tables[ref]

    def find_release(self, ref: str) -> Release | None:
        def find() -> Release | None:
            with self._store.catalog.read() as db:
                exists = find_head(db, split_ref(ref)[0]) is not None
            return open_release(self._store, ref) if exists else None

        if ref not in self._releases:
            self._releases[ref] = self._cache.get((Resolver, ref), find)
        return self._releases[ref]

    def _match_options(self, table: Table, by: Names, key: Names | None) -> Json:
        """Return the fields of a `TableJoin`."""
        by = as_tuple(by)
        if len(set(by)) < len(by):
            raise InputError(f"by names a column twice: {shown(by)}. Give each once.")
        table.check_columns(by)
        key = tuple(self._keys.get(column, column) for column in by) if key is None else as_tuple(key)
        if len(key) != len(by):
            raise InputError(f"Table {table.name!r} is matched on {list(by)}, so key needs as many columns; got {key}.")
        return {"table": table, "by": by, "key": key}

    def _event_options(self, feature: Window | History) -> Json:
        """Return the feature's options, with those that choose its events resolved."""
        table = self.table(feature.table)
        if table.definition.time is None:
            raise InputError(f"Table {table.name!r} is static, so it has no history. Add it with time=.")
        chosen = {"over": _length("over", feature.over), "where": checked_filter(feature.where, table)}
        return vars(feature) | chosen | self._match_options(table, feature.by, feature.key)

    def _columns(self, feature: Columns) -> ColumnsJoin:
        table = self.table(feature.table)
        ids = table.definition.keys
        if feature.by is None and table.definition.kind == "events" and len(ids) > 1:
            raise InputError(
                f"Table {table.name!r} holds events with several IDs, so say whose last event you mean: "
                f"eb.Columns({table.name!r}, by={ids[0]!r}), or an eb.Window."
            )
        asked = table.feature_columns if feature.columns in (None, "*") else feature.columns
        columns: tuple[str, ...] = as_tuple(asked)
        table.check_columns(columns)
        prefix = feature.prefix or (f"{table.name}__" if self._full_names else "")
        matching = self._match_options(table, ids if feature.by is None else feature.by, feature.key)
        return ColumnsJoin(columns=columns, prefix=prefix, **matching)

    def _vectors(self, feature: Vectors) -> VectorsJoin:
        release = self._release(feature.embedding)
        prefix = "" if feature.key in (None, release.key) else f"{feature.key}_"
        key = feature.key or self._keys.get(release.key, release.key)
        name = feature.name or prefix + _label(release)
        return VectorsJoin(embedding=release, key=key, name=name, allow_leakage=feature.allow_leakage)

    def _window(self, feature: Window) -> WindowJoin:
        join = WindowJoin(**self._event_options(feature), cache=self._store.memory_cache)
        check_aggregate(join.agg, join.table, join.column)
        return join if feature.name else replace(join, name=_default_name(join, join.column))

    def _history(self, feature: History) -> HistoryJoin:
        source = self.vector_source(feature.embedding)
        half_life = _length("half_life", feature.half_life)
        join = replace(HistoryJoin(**self._event_options(feature)), embedding=source, half_life=half_life)
        if isinstance(source, Release):
            join = replace(join, column=feature.column or source.key)
        else:
            own_vectors = source.table.name == join.table.name
            join = replace(join, column=feature.column or (None if own_vectors else source.by[0]))
        join.table.check_columns(as_tuple(join.column))
        if join.weight is not None:
            check_aggregate("sum", join.table, join.weight)
        label = _label(source) if isinstance(source, Release) else source.columns[0]
        return replace(join, name=feature.name or _default_name(join, label))


def _parse_mapping(text: str) -> Json:
    from embedbank.documents import load_yaml  # YAML is slow to import, and seldom needed.

    return load_yaml(text, f"The feature {shown(text)}")


def _label(release: Release) -> str:
    return f"{release.name}_v{release.newest.number}" if release.pinned else release.name


def _default_name(join: WindowJoin | HistoryJoin, subject: str | None) -> str:
    """Return a name such as `tickets_cost_sum_30d_by_user_id`."""
    over = format_duration(join.over) if join.over else None
    by = "by_" + "_".join(join.key) if join.key else None
    return "_".join(part for part in (join.table.name, subject, join.agg, over, by) if part)


def _length(option: str, value: Duration | None) -> int | None:
    length = None if value is None else duration(value)
    if length == 0:
        raise InputError(f"{option} must be longer than 0. Leave it out for no limit.")
    return length


def _calendar(feature: Calendar) -> CalendarJoin:
    holiday: tuple[CalendarPart, ...] = ("holiday",) if feature.country else ()
    parts: tuple[CalendarPart, ...] = as_tuple(feature.parts) or ("hour", "weekday", "month", "weekend", *holiday)
    local_hours(np.zeros(1, np.int64), feature.timezone)  # Refuses an unknown zone.
    if feature.country:
        holidays_of(feature.country)  # Refuses an unknown country.
    elif "holiday" in parts:
        raise InputError("Holidays need country=, such as 'US' or 'DE-BY'.")
    return CalendarJoin(parts=parts, timezone=feature.timezone, country=feature.country, prefix=feature.prefix)
