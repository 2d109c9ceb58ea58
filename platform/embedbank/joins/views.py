"""What a Feast view gives for keys at times. Feast has no fallback vectors, so an unknown key gives null."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from embedbank.embeddings.releases import Release
from embedbank.embeddings.versions import to_vector_column
from embedbank.feast_registry.foreign import NO_ENTITY
from embedbank.joins.asof import match
from embedbank.joins.features import Vectors
from embedbank.joins.request import Answer, Request
from embedbank.joins.vectors import join_vectors
from embedbank.tables.keys import as_keys, whole
from embedbank.tables.revisions import STATIC, Table
from embedbank.tables.times import nanoseconds


@dataclass(slots=True)
class Found:
    """The features of each row asked, whether it has any, and a function for their times (0 where there is none)."""

    features: dict[str, pa.Array]
    found: NDArray[np.bool_]
    times: Callable[[], NDArray[np.int64]]


@dataclass(frozen=True)
class TableView:
    table: Table
    by: tuple[str, ...]

    @cached_property
    def _columns(self) -> set[str]:
        return set(self.table.schema.names)

    def read(self, features: Sequence[str], keys: Mapping[str, Any], times: NDArray[np.int64]) -> Found:
        time = self.table.definition.time_column
        if not self._columns.issuperset(features):
            self.table.check_columns([name for name in features if name != time])
        matched = match(self.table, self.by, [as_keys(keys[name], name) for name in self.by], times)
        columns = matched.picked.columns(features)
        return Found(
            dict(zip(features, columns, strict=True)),
            matched.found,
            lambda: nanoseconds(matched.picked.column(time).fill_null(0), column=time),
        )

    def latest(self, features: Sequence[str], keys: Mapping[str, Any], time: int) -> Found:
        return self.read(features, keys, np.full(len(keys[self.by[0]]), time))

    def keys(self, time: int) -> dict[str, pa.Array]:
        """Every key that may have a value at that time, once."""
        rows = pa.concat_tables(segment.columns.select(self.by) for segment in self.table.segments)
        distinct = rows.group_by(self.by).aggregate([]).drop_null()
        return {name: whole(distinct[name]) for name in self.by}


@dataclass(frozen=True)
class EmbeddingView:
    """A version shows nothing to rows before its `as_of`, pinned or not, as for a stock client."""

    release: Release

    def read(self, features: Sequence[str], keys: Mapping[str, Any], times: NDArray[np.int64]) -> Found:
        release, answer = replace(self.release, pinned=False), Answer()
        request = Request(pa.table({release.key: keys[release.key]}), times)
        join_vectors(Vectors(release, key=release.key, name="vector"), request, answer)
        absent = answer.columns["vector_status"].indices.to_numpy() != 0
        vectors = answer.columns["vector"].values.to_numpy().reshape(len(times), release.dim)
        as_of = np.array([_shown(version.as_of_ns) for version in release.versions])
        return Found(
            dict.fromkeys(features, to_vector_column(vectors, absent)),
            ~absent,
            lambda: np.where(absent, 0, as_of[release.visible(times)]),
        )

    def latest(self, features: Sequence[str], keys: Mapping[str, Any], time: int) -> Found:
        """What `read` gives when all rows are asked at one time, with less to do for a few rows."""
        version, asked = self.release.at(time), as_keys(keys[self.release.key], self.release.key)
        if version is None:
            return self.read(features, keys, np.full(len(asked), time))
        positions = version.matrix_rows(asked)
        found = positions >= 0
        missing = None if np.count_nonzero(found) == len(found) else ~found
        vectors = to_vector_column(version.contents.matrix.take(positions, axis=0), missing)
        return Found(dict.fromkeys(features, vectors), found, lambda: found * _shown(version.as_of_ns))

    def keys(self, time: int) -> dict[str, pa.Array]:
        version = self.release.at(time)
        return {self.release.key: version.keys if version else self.release.newest.keys[:0]}


def key_columns(keys: Iterable[str], renamed: Mapping[str, str]) -> dict[str, str]:
    """For each of a view's keys, the column of a request that holds it."""
    return {name: renamed.get(name, name) for name in keys if name != NO_ENTITY}


def keys_for(columns: Mapping[str, str], request: Mapping[str, Any], count: int) -> dict[str, Any]:
    """A request's `key_columns` under the view's names for them. A view of no entity has one blank key."""
    return {name: request[column] for name, column in columns.items()} or {NO_ENTITY: pa.repeat("", count)}


def _shown(as_of: int) -> int:
    return 0 if as_of == STATIC else as_of
