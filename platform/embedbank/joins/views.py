"""What a Feast view gives for keys at times. Feast has no fallback vectors, so an unknown key gives null."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from embedbank.aliases import Bools, Int64s
from embedbank.embeddings.lookup import FOUND
from embedbank.embeddings.releases import Release
from embedbank.embeddings.versions import to_vector_column
from embedbank.feast_registry.foreign import NO_ENTITY
from embedbank.joins.vectors import find_vectors, release_vectors, visible_keys
from embedbank.tables.keys import as_keys, contiguous
from embedbank.tables.matching import match
from embedbank.tables.revisions import STATIC, Table
from embedbank.tables.times import nanoseconds

KeyColumns = Mapping[str, pa.Array]


@dataclass(slots=True)
class ViewRows:
    """The features of each row asked, whether it has any, and a function for their times (0 where there is none)."""

    features: dict[str, pa.Array]
    found: Bools
    times: Callable[[], Int64s]


@dataclass(frozen=True)
class TableView:
    """A table, matched on the columns `by`."""

    table: Table
    by: tuple[str, ...]

    @cached_property
    def _columns(self) -> set[str]:
        return set(self.table.schema.names)

    def read(self, features: Sequence[str], keys: KeyColumns, times: Int64s) -> ViewRows:
        """Read the features of each key at its own time."""
        time = self.table.definition.time_column
        if not self._columns.issuperset(features):
            self.table.check_columns([name for name in features if name != time])
        matched = match(self.table, self.by, [as_keys(keys[name], name) for name in self.by], times)
        columns = dict(zip(features, matched.picked.columns(features), strict=True))
        return ViewRows(
            columns, matched.found, lambda: nanoseconds(matched.picked.column(time).fill_null(0), column=time)
        )

    def latest(self, features: Sequence[str], keys: KeyColumns, time: int) -> ViewRows:
        """Read the features of all keys at one time."""
        return self.read(features, keys, np.full(len(keys[self.by[0]]), time))

    def keys(self, time: int) -> dict[str, pa.Array]:
        """Return every key that may have a value at that time, once."""
        rows = pa.concat_tables(segment.columns.select(self.by) for segment in self.table.segments)
        distinct = rows.group_by(self.by).aggregate([]).drop_null()
        return {name: contiguous(distinct[name]) for name in self.by}


@dataclass(frozen=True)
class EmbeddingView:
    """An embedding, with the methods of `TableView`. As in Feast, even a pinned version hides from earlier rows."""

    release: Release

    def read(self, features: Sequence[str], keys: KeyColumns, times: Int64s) -> ViewRows:
        release = replace(self.release, pinned=False)
        vectors, codes = release_vectors(release, as_keys(keys[release.key], release.key), times)
        found = codes == FOUND
        as_of = np.array([_feast_time(version.as_of_ns) for version in release.versions])
        dates = times if release.newest.is_encoder else as_of[release.visible(times)]
        column = to_vector_column(vectors, ~found)
        return ViewRows(dict.fromkeys(features, column), found, lambda: found * dates)

    def latest(self, features: Sequence[str], keys: KeyColumns, time: int) -> ViewRows:
        """One version serves all the rows, which leaves less to do than in `read`."""
        version = self.release.at(time)
        asked = as_keys(keys[self.release.key], self.release.key)
        times = np.full(len(asked), time)
        if version is None:
            return self.read(features, keys, times)
        matrix, positions = find_vectors(version, asked, times)
        found = positions >= 0
        column = to_vector_column(matrix.take(positions, axis=0), ~found)
        date = time if version.is_encoder else _feast_time(version.as_of_ns)
        return ViewRows(dict.fromkeys(features, column), found, lambda: found * date)

    def keys(self, time: int) -> dict[str, pa.Array]:
        return {self.release.key: visible_keys(replace(self.release, pinned=False), time)}


def key_columns(keys: Iterable[str], renamed: Mapping[str, str]) -> dict[str, str]:
    """Map each of a view's keys to the column of a request that holds it."""
    return {name: renamed.get(name, name) for name in keys if name != NO_ENTITY}


def keys_for(columns: Mapping[str, str], request: KeyColumns, count: int) -> dict[str, pa.Array]:
    """Return a request's `key_columns` under the view's names for them. A view of no entity has one blank key."""
    return {name: request[column] for name, column in columns.items()} or {NO_ENTITY: pa.repeat("", count)}


def _feast_time(as_of: int) -> int:
    return 0 if as_of == STATIC else as_of
