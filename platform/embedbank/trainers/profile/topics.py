"""Topics: groups of IDs and categories that the same entities have, such as a family of products.

They are the leading singular vectors of the entity-by-value counts, turned by a varimax rotation so that each rests on
a few values. That lets a topic be named, and lets a tree or a model with few labels use it by itself.
"""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from embedbank.aliases import Float32s, Int32s
from embedbank.joins.encoders.columns import Axis, CategoryColumn
from embedbank.joins.encoders.event_summary import EventSummary
from embedbank.tables.key_index import KeyIndex
from embedbank.tables.keys import as_keys
from embedbank.trainers.decomposition import reduce
from embedbank.trainers.profile.history import EventHistory

FEWEST_ENTITIES = 3
"""A value joins the topics once this many entities have had it."""
MOST_VALUES = 50_000
"""The most values of one column that one training takes in, commonest first."""
LEAST_RECURRENCE = 0.5
"""A column is left out if less than this share of its events in the last quarter of the time have a value seen earlier,
as with invoice numbers.
"""
RARITY = 1 / 3
"""Each value's log counts are divided by (1 + their sum of squares) to this power, so that the commonest values take
fewer topics.
"""
ROTATION_STEPS = 30
ROTATED_VALUES = 5_000
NAMED_LENGTH = 40
NAMED_VALUES = 3


@dataclass(frozen=True)
class Topics:
    """`loadings` has a row for each value of each of `categories` in turn, and a column for each of `axes`."""

    categories: list[CategoryColumn]
    loadings: Float32s
    axes: list[Axis]


def fit_topics(history: EventHistory, columns: list[str], count: int, seed: int) -> Topics:
    """At most `count` topics of these columns."""
    categories = [CategoryColumn(name, _shared_values(history, name)) for name in columns]
    categories = [category for category in categories if category.values and _recurs(history, category)]
    if not categories or not count:
        return Topics([], np.empty((0, 0), np.float32), [])
    matrix = _weighted_counts(history, categories)
    reduced = reduce(matrix, min(count, *matrix.shape), np.random.default_rng(seed), centre=False)
    loadings = _varimax(reduced.directions(matrix)[:, reduced.vectors.any(axis=0)])
    loadings = loadings[:, np.argsort(-np.square(matrix @ loadings).sum(axis=0))]
    loadings = (loadings / np.abs(loadings).max(axis=0)).astype(np.float32)
    axes = [_axis(history.table.name, categories, topic) for topic in loadings.T]
    return Topics(categories, loadings, _with_distinct_names(axes))


def with_new_values(summary: EventSummary, history: EventHistory) -> EventSummary:
    """The same topics, which now also hold the values that have become common since. Known values do not move."""
    if not summary.categories:
        return summary
    categories, is_known = [], []
    for old in summary.categories:
        shared = as_keys(_shared_values(history, old.name), old.name)
        new = shared.filter(old.codes(shared) < 0).to_pylist() if len(shared) else []
        categories.append(CategoryColumn(old.name, as_keys([*old.values, *new], old.name).to_pylist()))
        is_known += [True] * len(old.values) + [False] * len(new)
    known = np.array(is_known)
    matrix = _weighted_counts(history, categories)
    # Singular vectors are the coefficients of each column's regression on the entities' topic scores.
    scores = matrix[:, known] @ summary.loadings
    basis = np.linalg.lstsq(scores.T @ scores, (matrix.T @ scores).T, rcond=1e-5)[0].T
    loadings = np.clip(basis * np.square(summary.loadings).sum(axis=0), -1, 1).astype(np.float32)
    loadings[known] = summary.loadings
    return replace(summary, categories=categories, loadings=loadings)


def _counts(history: EventHistory, codes: Int32s, values: int) -> sparse.csr_array:
    """How many events each entity has with each value."""
    kept = codes >= 0
    shape = (int(history.entities.max(initial=0)) + 1, values)
    return sparse.csr_array((np.ones(kept.sum(), np.float32), (history.entities[kept], codes[kept])), shape=shape)


def _shared_values(history: EventHistory, column: str) -> list[int] | list[str]:
    """The values that several entities have, commonest first."""
    keys = as_keys(history.columns[column], column)
    index, codes = KeyIndex.encode([keys], sort=True)
    entities = np.bincount(_counts(history, codes, len(index)).indices, minlength=len(index))
    order = np.argsort(-entities, kind="stable")[: min(MOST_VALUES, np.count_nonzero(entities >= FEWEST_ENTITIES))]
    return pc.unique(keys).drop_null().sort().take(pa.array(order)).to_pylist()


def _recurs(history: EventHistory, category: CategoryColumn) -> bool:
    """Whether the events of the last quarter of the time mostly have values that were seen before it."""
    column = history.columns[category.name]
    codes = category.codes(column)
    first, last = history.span
    late = history.times > last - (last - first) // 4
    seen = np.append(np.bincount(codes[~late & (codes >= 0)], minlength=len(category.values)) > 0, False)
    newest = codes[late & column.is_valid().to_numpy(zero_copy_only=False)]
    return bool(len(newest) and seen[newest].mean() >= LEAST_RECURRENCE)


def _weighted_counts(history: EventHistory, categories: list[CategoryColumn]) -> sparse.csr_array:
    blocks = [_counts(history, one.codes(history.columns[one.name]), len(one.values)) for one in categories]
    matrix = sparse.hstack(blocks, format="csr")
    matrix.data = np.log1p(matrix.data)
    lengths = np.bincount(matrix.indices, np.square(matrix.data), matrix.shape[1])
    matrix.data *= ((1 + lengths) ** -RARITY).astype(np.float32)[matrix.indices]
    return matrix


def _varimax(directions: Float32s) -> Float32s:
    """The rotation of orthonormal columns that has the most uneven squares, with each one's main values positive."""
    main = directions[np.argsort(-np.square(directions).sum(axis=1))[:ROTATED_VALUES]]
    rotation = np.eye(directions.shape[1], dtype=np.float32)
    for _ in range(ROTATION_STEPS):
        turned = main @ rotation
        squares = np.square(turned)
        left, _, right = np.linalg.svd(main.T @ (turned * (squares - squares.sum(axis=0) / len(directions))))
        rotation = left @ right
    turned = directions @ rotation
    return turned * np.where((turned * np.square(turned)).sum(axis=0) < 0, -1, 1).astype(np.float32)


def _axis(table: str, categories: list[CategoryColumn], loadings: Float32s) -> Axis:
    """A topic is named after its main values, and grouped under the column that most of those belong to."""
    firsts = np.cumsum([0, *(len(category.values) for category in categories)])
    main = [code for code in np.argsort(-loadings)[:NAMED_VALUES] if loadings[code] >= 0.5 * loadings.max()]
    owners = [int(firsts.searchsorted(code, side="right")) - 1 for code in main]
    owner = Counter(owners).most_common(1)[0][0]
    values = [categories[owner].values[code - firsts[at]] for code, at in zip(main, owners, strict=True) if at == owner]
    group = f"{table}: {categories[owner].name}"
    return Axis(f"{group} like {', '.join(str(value)[:NAMED_LENGTH] for value in values)}", group)


def _with_distinct_names(axes: list[Axis]) -> list[Axis]:
    """Number the repeats of a name, which long values that start alike give."""
    seen: Counter[str] = Counter()
    named = []
    for axis in axes:
        seen[axis.name] += 1
        named.append(axis if seen[axis.name] == 1 else replace(axis, name=f"{axis.name} ({seen[axis.name]})"))
    return named
