"""The features of an embedding's entities, which filter neighbours and are shown beside them."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
import pyarrow as pa

from embedbank.aliases import Bools
from embedbank.analysis.caching import cached_for
from embedbank.analysis.neighbours.index import bitmap
from embedbank.analysis.neighbours.results import COLUMNS
from embedbank.arguments import as_tuple
from embedbank.embeddings.versions import Version
from embedbank.errors import InputError, shown, suggest
from embedbank.joins.features import Window, from_mapping
from embedbank.joins.plan import Plan
from embedbank.joins.training_sets.snapshot import settled
from embedbank.joins.windows.filters import Filter, checked_filter, passing
from embedbank.storage.repository import Repository
from embedbank.tables.matching import match
from embedbank.tables.revisions import Table, find_table, list_tables
from embedbank.tables.time_units import SECOND
from embedbank.tables.times import now

Where = Mapping[str | Window, object]
Show = Sequence[str | Window]


@dataclass(frozen=True)
class _TableColumn:
    table: Table
    column: str

    @property
    def ref(self) -> str:
        return f"{self.table.name}:{self.column}"

    @property
    def type(self) -> pa.DataType:
        return self.table.schema.field(self.column).type

    @property
    def is_feature(self) -> bool:
        """Whether the column is neither an ID nor a time."""
        return self.column in self.table.feature_columns


@dataclass(frozen=True)
class _EntityWindow:
    """The `plan` of one window, whose output is `column`. `ids` gives its keys other than the entity's own."""

    plan: Plan
    ids: Mapping[str, _TableColumn]
    column: str
    type: pa.DataType

    @property
    def ref(self) -> str:
        return self.column

    @property
    def table(self) -> Table:
        return self.plan.tables[0]


_Feature = _TableColumn | _EntityWindow


class EntityFeatures:
    """What the store knows about an embedding's entities, as of `at` or else now.

    A name is "table:column", "table:*", or a column that only one table has. The tables are those of features with the
    embedding's key, and those of events with it among their IDs, of which the newest event counts. A `Window`, or its
    text form, may be by the key or by another ID in such a table. A table that `visible` rejects is treated as absent,
    in error messages too.
    """

    def __init__(
        self, store: Repository, key: str, at: int | None, visible: Callable[[str], bool] = lambda table: True
    ) -> None:
        self.store = store
        self.key = key
        self.at = at
        self.visible = visible

    def tables(self) -> list[Table]:
        """List the tables about these entities that may be seen."""
        return [table for table in list_tables(self.store) if self._has_entities(table) and self.visible(table.name)]

    def available(self, events: bool = False) -> list[str]:
        """List the features that hold one value for each entity. With `events`, also those of its newest events."""
        listed = [one for one in self._all if one.is_feature and (events or one.table.definition.kind == "features")]
        return [one.ref for one in listed if not pa.types.is_nested(one.type)]

    def values(self, names: Show, keys: pa.Array) -> dict[str, pa.Array]:
        """Read features for `keys`. A name that clashes with a column of the result becomes "table:column"."""
        features: dict[str, _Feature] = {}
        for name in as_tuple(names):
            for feature in self._resolve(name):
                is_bare = isinstance(feature, _TableColumn) and name == feature.column and name not in COLUMNS
                features[feature.column if is_bare else feature.ref] = feature
        return dict(zip(features, self._read(list(features.values()), keys), strict=True))

    def width(self, names: Show) -> int:
        """Count the numbers that `values` gives for each key."""
        features = [feature for name in as_tuple(names) for feature in self._resolve(name)]
        return sum(getattr(one.type, "list_size", 1) for one in features)

    def allowed(self, where: Where, version: Version) -> bytes:
        """Return the bitmap of a version's entities that meet every condition. It is cached by `filter_key`."""
        key = self.filter_key(where)
        return cached_for(
            self.store, version, key, lambda: bitmap(self.passing(where, version.keys)), version.rows // 8
        )

    def passing(self, where: Where, keys: pa.Array) -> Bools:
        """Return which of the keys meet every condition."""
        tests = self._tests(where)
        mask = np.ones(len(keys), np.bool_)
        for (feature, test), values in zip(tests, self._read([feature for feature, _ in tests], keys), strict=True):
            passed = passing(test, None, {feature.column: values}.__getitem__)
            if passed is not None:
                mask &= passed
        return mask

    def filter_key(self, where: Where) -> Hashable:
        """Return what stays equal for as long as a filter lets the same entities through."""
        tests = self._tests(where)
        if any(isinstance(feature, _EntityWindow) for feature, _ in tests):  # A window moves with time.
            tables = [(one.table.ref, one.table.digest) for one in self._all]
            return repr([where, [feature.table.digest for feature, _ in tests]]), frozenset(tables), self._instant
        moment = self.moment([(feature.table, (self.key,)) for feature, _ in tests])
        return repr([(feature.table.digest, feature.table.ref, test) for feature, test in tests]), moment

    def moment(self, tables: Iterable[tuple[Table, tuple[str, ...]]]) -> Hashable:
        """Return a cache key for the time at which tables are read by these columns: None, once no row can change."""
        return None if all(settled(self.store, table, by, self.time) for table, by in tables) else self._instant

    @property
    def time(self) -> int:
        return now() if self.at is None else self.at

    @property
    def _instant(self) -> Hashable:
        """The time as a cache key. What is computed for "now" serves the current second."""
        return ("now", now() // SECOND) if self.at is None else ("at", self.at)

    def _tests(self, where: Where) -> list[tuple[_Feature, Filter]]:
        tests = []
        for name, condition in where.items():
            for feature in self._resolve(name):
                typed = replace(feature.table, schema=pa.schema({feature.column: feature.type}))
                tests.append(
                    (feature, checked_filter({feature.column: _parse_condition(condition, feature)}, typed) or {})
                )
        return tests

    @cached_property
    def _all(self) -> list[_TableColumn]:
        def read() -> list[_TableColumn]:
            return [feature for table in list_tables(self.store) for feature in self._columns_of(table)]

        features = self.store.until_next_write().get((EntityFeatures, self.key), read)
        return [feature for feature in features if self.visible(feature.table.name)]

    def _columns_of(self, table: Table | None) -> list[_TableColumn]:
        if table is None or not self._has_entities(table):
            return []
        return [_TableColumn(table, column) for column in table.schema.names if column != self.key]

    def _has_entities(self, table: Table) -> bool:
        keys = table.definition.keys
        return self.key in keys if table.definition.kind == "events" else keys == (self.key,)

    def _resolve(self, name: str | Window) -> Sequence[_Feature]:
        if not isinstance(name, str) or name.startswith("{"):
            return [self._window(name)]
        table, colon, column = name.partition(":")
        if colon:
            offered = [feature for feature in self._all if feature.table.name == table]
            offered = offered or self._columns_of(find_table(self.store, table) if self.visible(table) else None)
            found = [one for one in offered if column == one.column or (column == "*" and one.is_feature)]
        else:
            found = [feature for feature in self._all if feature.column == name]
            found = [one for one in found if one.is_feature and one.table.definition.kind == "features"] or found
        if len(found) > 1 and not colon:
            raise InputError(f"Several tables have {name!r}. Write {' or '.join(repr(one.ref) for one in found)}.")
        if not found:
            hint = suggest(name, [one.ref if colon else one.column for one in self._all])
            raise InputError(f"There is no feature {name!r} in a table keyed by {self.key!r}.{hint}")
        return found

    def _window(self, given: str | Window) -> _EntityWindow:
        from embedbank.documents import load_yaml  # YAML is slow to import, and seldom needed.

        window = from_mapping(load_yaml(given, f"The feature {shown(given)}")) if isinstance(given, str) else given
        if not isinstance(window, Window):
            raise InputError(f"where and show take columns and windows; got {shown(given)}.")
        name = window.table if isinstance(window.table, str) else getattr(window.table, "name", "")
        if not (self.visible(name) and "@" not in name and find_table(self.store, name)):
            raise InputError(f"There is no table {shown(name)} for a window.")
        plan = Plan.resolve(self.store, [window])
        ids = {column: self._id_column(column) for column in plan.inputs if column != self.key}
        no_rows = pa.table({column: pa.nulls(0, pa.int64()) for column in [self.key, *ids]})
        [(column, values)] = plan.run(no_rows, np.empty(0, np.int64)).features.items()
        return _EntityWindow(plan, ids, column, values.type)

    def _id_column(self, name: str) -> _TableColumn:
        """Find an entity's other ID, such as a ticket's customer. The largest table that has it decides."""
        found = [feature for feature in self._all if feature.column == name]
        if not found:
            raise InputError(f"The window is by {name!r}, but no table keyed by {self.key!r} has such a column.")
        return max(found, key=lambda feature: feature.table.rows)

    def _read(self, features: Sequence[_Feature], keys: pa.Array) -> list[pa.Array]:
        times = np.full(len(keys), self.time)
        rows = cache(lambda table: match(table, (self.key,), [keys], times).picked)

        def read(feature: _Feature) -> pa.Array:
            if isinstance(feature, _TableColumn):
                return rows(feature.table).column(feature.column)
            ids = pa.table({self.key: keys} | {name: read(column) for name, column in feature.ids.items()})
            return feature.plan.run(ids, times).features[feature.column]

        return list(map(read, features))


def _parse_condition(condition: object, feature: _Feature) -> object:
    """Convert text in a condition, as a command line or a form gives it, to the column's number or boolean."""
    if isinstance(condition, Mapping):
        return {test: _parse_condition(value, feature) for test, value in condition.items()}
    if isinstance(condition, list):
        return [_parse_condition(value, feature) for value in condition]
    if not isinstance(condition, str) or not pa.types.is_primitive(feature.type) or pa.types.is_temporal(feature.type):
        return condition
    for kind in (feature.type, pa.float64()):
        with suppress(pa.ArrowInvalid, UnicodeError):
            return pa.scalar(condition.strip()).cast(kind).as_py()
    raise InputError(f"{feature.ref} holds {feature.type}, so it cannot be compared with {condition!r:.80}.")
