"""Every entity as of one time, without label rows; and a table's vector column seen as an embedding."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from embedbank.aliases import Time
from embedbank.arguments import as_tuple
from embedbank.embeddings.releases import Release
from embedbank.embeddings.versions import Version, draft
from embedbank.errors import InputError
from embedbank.joins.entities import known_keys, sorted_distinct
from embedbank.joins.features import FeatureLike
from embedbank.joins.plan import Plan
from embedbank.joins.resolve import Resolver
from embedbank.joins.resolved import ColumnsJoin, TableJoin, VectorsJoin
from embedbank.joins.training_sets.result import TrainingSet
from embedbank.joins.vectors import find_vectors, visible_keys
from embedbank.storage.repository import Repository
from embedbank.tables.keys import contiguous
from embedbank.tables.revisions import STATIC, Table
from embedbank.tables.times import instant_or_now


def snapshot(
    store: Repository,
    features: Iterable[FeatureLike],
    *,
    at: Time | None = None,
    key: str | Sequence[str] | None = None,
    full_names: bool = False,
) -> TrainingSet:
    """Get the features of every entity that is known at one time.

    Args:
        features: As for `training_set`. They must all be about one kind of entity.
        at: The time. By default, now.
        key: The entity's key columns. By default, those of the first feature.
        full_names: Put the table's name before each of its columns.

    Returns:
        One row for each key that any of the features knows by then, in order of key.

    Raises:
        InputError: A feature cannot be used, or needs another column than `key`.
        NotFoundError: A table, embedding or version does not exist.
    """
    plan = Plan.resolve(store, features, full_names=full_names)
    time = instant_or_now(at)
    keyed = [join for join in plan.features if isinstance(join, TableJoin | VectorsJoin) and join.keys]
    columns: tuple[str, ...] = as_tuple(key) or (keyed[0].keys if keyed else ())
    entities = known_entities(plan, columns, time)
    if entities is None or not set(plan.inputs) <= set(columns):
        raise InputError(
            f"A snapshot has one row for each {list(columns) or 'key'}, but these features need {plan.inputs}. "
            "Ask for features of one entity, or give rows to training_set with at=."
        )
    return plan.run_at(entities, at=time)


def known_entities(plan: Plan, columns: tuple[str, ...], time: int) -> pa.Table | None:
    """The keys, in order, that the plan's joins on these columns know by `time`. None if it has no such join."""
    joins = [join for join in plan.features if isinstance(join, TableJoin | VectorsJoin) and join.keys == columns]
    sources = {(join.table, join.by) if isinstance(join, TableJoin) else join.embedding: join for join in joins}
    parts = [_known_keys(join, time) for join in sources.values()]
    return sorted_distinct(columns, parts) if parts and columns else None


def resolve_release(store: Repository, ref: str, at: Time | int | None = None) -> Release:
    """Return the release behind "user" or "user@3". A vector column gives one that holds its vectors as of `at`."""
    source = Resolver(store).vector_source(ref)
    if isinstance(source, Release):
        return source
    time = at if isinstance(at, int) else instant_or_now(at)
    if settled(store, source.table, source.by, time):
        key = (_column_version, source.table.digest, source.by, source.columns)
        version = store.memory_cache.get(key, lambda: _column_version(source, time), lambda made: made.vectors.nbytes)
    else:
        version = _column_version(source, time)
    return Release(ref, source.by[0], [version])


def settled(store: Repository, table: Table, by: tuple[str, ...], time: int) -> bool:
    """Return whether this revision gives the same rows at `time` and ever after, so that results can be cached."""

    def last_change() -> int:
        changes = [
            *(segment.runs(by).usable_from for segment in table.segments),
            *(one.times for one in table.replaced),
        ]
        return max(int(times.max(initial=STATIC)) for times in changes)

    return table.definition.ttl is None and time >= store.memory_cache.get((settled, table.digest, by), last_change)


def _column_version(source: ColumnsJoin, time: int) -> Version:
    keys = contiguous(sorted_distinct(source.by, [_known_keys(source, time)])[0])
    matrix, positions = find_vectors(source, keys, np.full(len(keys), time))
    info = {"method": "column", "sources": [source.table.ref]}
    return draft(keys.filter(positions >= 0), matrix[positions[positions >= 0]], as_of=STATIC, info=info)


def _known_keys(join: TableJoin | VectorsJoin, time: int) -> list[pa.Array]:
    """Return the key columns of the entities that a join knows by `time`. A key may come more than once."""
    if isinstance(join, VectorsJoin):
        return [visible_keys(join.embedding, time)]
    return known_keys(join.table, join.by, time)
