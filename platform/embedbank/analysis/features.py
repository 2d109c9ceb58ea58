"""The features of an embedding's entities, which filter neighbours and are shown beside them."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from embedbank.analysis.caching import cached_for
from embedbank.analysis.neighbours.index import bitmap
from embedbank.analysis.neighbours.results import COLUMNS
from embedbank.embeddings.versions import Version
from embedbank.errors import InputError, suggest
from embedbank.joins.asof import PickedRows, match
from embedbank.joins.training_sets.snapshot import settled
from embedbank.joins.windows.filters import checked_filter, passing
from embedbank.storage.repository import Repository
from embedbank.tables.revisions import Table, find_table, list_tables
from embedbank.tables.time_units import SECOND
from embedbank.tables.times import now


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


class EntityFeatures:
    """The columns of the feature tables that have the embedding's key, as of `at` or else now.

    A name is "table:column", "table:*", or a column that only one of those tables has. A table that `visible`
    rejects is treated as absent, in error messages too.
    """

    def __init__(
        self, store: Repository, key: str, at: int | None, visible: Callable[[str], bool] = lambda table: True
    ) -> None:
        self.store = store
        self.key = key
        self.at = at
        self.visible = visible

    def available(self) -> list[str]:
        """List the features that hold one value for each entity."""
        return [one.ref for one in self._all if not pa.types.is_nested(one.type)]

    def values(self, names: Sequence[str], keys: pa.Array) -> dict[str, pa.Array]:
        """Read features for `keys`. A name that clashes with a column of the result becomes "table:column"."""
        features = {}
        for name in names:
            for feature in self._resolve(name):
                features[feature.ref if ":" in name or name in COLUMNS else name] = feature
        tables = {feature.table.name: feature.table for feature in features.values()}
        rows = {name: self._rows(table, keys) for name, table in tables.items()}
        return {name: rows[feature.table.name].column(feature.column) for name, feature in features.items()}

    def width(self, names: Sequence[str]) -> int:
        """Count the numbers that `values` gives for each key."""
        features = [feature for name in names for feature in self._resolve(name)]
        return sum(getattr(one.type, "list_size", 1) for one in features)

    def allowed(self, where: Mapping[str, object], version: Version) -> bytes:
        """Return the bitmap of the entities that meet every condition.

        The bitmap is cached until a table changes. If rows may yet expire or become known, a bitmap for "now" is
        cached for the current second only.
        """
        tests = [
            (feature.table, checked_filter({feature.column: _parse_condition(condition, feature)}, feature.table) or {})
            for name, condition in where.items()
            for feature in self._resolve(name)
        ]

        def evaluate() -> bytes:
            mask = np.ones(version.rows, dtype=bool)
            for table, test in tests:
                passed = passing(test, None, self._rows(table, version.keys).column)
                if passed is not None:
                    mask &= passed
            return bitmap(mask)

        time = now() if self.at is None else self.at
        changing = not all(settled(self.store, table, (self.key,), time) for table, _ in tests)
        when = changing and (("now", time // SECOND) if self.at is None else ("at", time))
        key = (repr([(table.digest, table.ref, test) for table, test in tests]), when)
        return cached_for(self.store, version, key, evaluate, version.rows // 8)

    @cached_property
    def _all(self) -> list[_TableColumn]:
        def read() -> list[_TableColumn]:
            return [feature for table in list_tables(self.store) for feature in self._columns_of(table)]

        features = self.store.until_next_write().get((EntityFeatures, self.key), read)
        return [feature for feature in features if self.visible(feature.table.name)]

    def _columns_of(self, table: Table | None) -> list[_TableColumn]:
        if table is None or table.definition.kind != "features" or table.definition.keys != (self.key,):
            return []
        return [_TableColumn(table, column) for column in table.feature_columns]

    def _resolve(self, name: str) -> list[_TableColumn]:
        table, colon, column = name.partition(":")
        if colon:
            offered = [feature for feature in self._all if feature.table.name == table]
            offered = offered or self._columns_of(find_table(self.store, table) if self.visible(table) else None)
            found = [feature for feature in offered if column in ("*", feature.column)]
        else:
            found = [feature for feature in self._all if feature.column == name]
        if len(found) > 1 and not colon:
            raise InputError(f"Several tables have {name!r}. Write {' or '.join(repr(one.ref) for one in found)}.")
        if not found:
            hint = suggest(name, [one.ref if colon else one.column for one in self._all])
            raise InputError(f"There is no feature {name!r} in a table of features keyed by {self.key!r}.{hint}")
        return found

    def _rows(self, table: Table, keys: pa.Array) -> PickedRows:
        times = np.full(len(keys), now() if self.at is None else self.at)
        return match(table, (self.key,), [keys], times).picked


def _parse_condition(condition: object, feature: _TableColumn) -> object:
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
