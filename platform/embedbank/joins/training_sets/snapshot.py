"""Every entity as of one time, without label rows; and a table's vector column seen as an embedding."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from embedbank.embeddings.releases import Release
from embedbank.embeddings.versions import Version, draft, to_matrix
from embedbank.errors import InputError
from embedbank.joins.asof import match
from embedbank.joins.features import Columns, Vectors
from embedbank.joins.plan import Plan
from embedbank.joins.resolve import Resolver
from embedbank.joins.training_sets.result import TrainingSet
from embedbank.storage.repository import Repository
from embedbank.tables.keys import TEXT, as_keys, whole
from embedbank.tables.revisions import STATIC, Table
from embedbank.tables.times import instant_or_now
from embedbank.tables.writing.adding import names


def snapshot(
    store: Repository,
    features: Iterable[Any],
    *,
    at: Any = None,
    key: str | Sequence[str] | None = None,
    full_names: bool = False,
) -> TrainingSet:
    """The features of every entity that is known at `at` (by default now), in order of key.

    The entities are those of the features that are matched on `key`, which defaults to the first feature's.
    """
    plan, time = Plan.resolve(store, features, full_names=full_names), instant_or_now(at)
    keyed = [feature for feature in plan.features if getattr(feature, "key", None)]
    columns = names(key) or (names(keyed[0].key) if keyed else ())
    parts = [_entities(feature, time) for feature in keyed if names(feature.key) == columns]
    if not parts or not set(plan.inputs) <= set(columns):
        raise InputError(
            f"A snapshot has one row for each {list(columns) or 'key'}, but these features need {plan.inputs}. "
            "Ask for features of one entity, or give rows to training_set with at=."
        )
    rows = _distinct(columns, parts)
    return plan.run(rows, np.full(len(rows), time))


def _entities(feature: Any, time: int) -> list[pa.Array]:
    if not isinstance(feature, Vectors):
        return _known_keys(feature.table, feature.by, time)
    release = feature.embedding
    version = release.newest if release.pinned else release.at(time)
    return [release.newest.keys[:0] if version is None else version.keys]


def _known_keys(table: Table, by: tuple[str, ...], time: int) -> list[pa.Array]:
    """The keys that have a row known by then, once for each segment that has one."""
    parts = []
    for segment in table.segments:
        runs = segment.runs(by)
        firsts = runs.starts[:-1]
        rows = runs.rows(firsts[runs.usable_from[firsts] <= time] if table.definition.time else firsts)
        parts.append(segment.columns.select(list(by)).take(rows))
    return [as_keys(column, name) for name, column in zip(by, pa.concat_tables(parts).columns, strict=True)]


def _distinct(columns: tuple[str, ...], parts: list[list[pa.Array]]) -> pa.Table:
    merged = {}
    for name, pieces in zip(columns, zip(*parts, strict=True), strict=True):
        mixed = len({piece.type for piece in pieces}) > 1
        merged[name] = pa.chunked_array([piece.cast(TEXT) if mixed else piece for piece in pieces])
    return pa.table(merged).group_by(list(columns)).aggregate([]).sort_by([(name, "ascending") for name in columns])


def resolve_release(store: Repository, ref: str, at: Any = None) -> Release:
    """The release behind "user" or "user@3", or for a vector column, one that holds its vectors as of `at`."""
    source = Resolver(store).vector_source(ref)
    if isinstance(source, Release):
        return source
    time = at if isinstance(at, int) else instant_or_now(at)
    return Release(ref, names(source.by)[0], [_column_version(store, source, time)])


def settled(store: Repository, table: Table, by: tuple[str, ...], time: int) -> bool:
    """Whether this revision gives the same answers at `time` and ever after, so that they can be kept."""

    def last_change() -> int:
        return max(int(segment.runs(by).usable_from.max(initial=STATIC)) for segment in table.segments)

    return table.definition.ttl is None and time >= store.remember((table.digest, by), last_change)


def _column_version(store: Repository, source: Columns, time: int) -> Version:
    table, by, (column,) = source.table, names(source.by), names(source.columns)

    def build() -> Version:
        keys = whole(_distinct(by, [_known_keys(table, by, time)])[0])
        vectors = to_matrix(match(table, by, [keys], np.full(len(keys), time)).picked.column(column))
        usable = np.isfinite(vectors).all(axis=1)
        info = {"method": "column", "sources": [table.ref]}
        return draft(keys.filter(usable), vectors[usable], as_of=STATIC, info=info)

    return store.remember((table.digest, by, column), build) if settled(store, table, by, time) else build()
