"""Fitting each table's summary: its time scales, and how each of its columns is read."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import ndtri

from embedbank.embeddings.versions import to_matrix
from embedbank.joins.encoders.columns import CategoryColumn, NumberColumn, VectorColumn
from embedbank.joins.encoders.event_kernel import LARGEST_NUMBER
from embedbank.joins.encoders.event_summary import KNOTS, PERIODS, EventSummary
from embedbank.joins.encoders.row_summary import RowSummary
from embedbank.joins.windows.aggregates import as_floats
from embedbank.tables.arrays import is_text
from embedbank.tables.definition import is_vector
from embedbank.tables.keys import as_keys
from embedbank.tables.revisions import Table
from embedbank.trainers.decomposition import reduce
from embedbank.trainers.profile.history import EventHistory
from embedbank.trainers.profile.topics import fit_topics

HALF_LIVES_IN_GAPS = (0.5, 2, 8)
"""The half-lives, as multiples of the median time between an entity's visits."""
PERIODS_IN_A_LIFE = 7
"""The period is the longest unit that fits this many times into the upper quartile of the entities' spans of time."""
FLAGS_PER_CATEGORY = 12
_SAMPLED_VALUES = 100_000
_LARGEST_COMPONENT = 1e12
"""Directions are not learned from vectors with larger values, whose squares would overflow float32."""


def has_categories(history: EventHistory) -> bool:
    """Whether the table has a column of IDs or categories, which topics are made of."""
    _, categories, _ = _by_kind(history.table, history.columns)
    return bool(categories)


def fit_event_summary(history: EventHistory, topics: int, components: int, seed: int) -> EventSummary:
    """A summary with at most this many topics, and this many components of each vector column."""
    period = choose_period(history)
    gap = median_visit_gap(history, period)
    half_lives = [max(1, round(gap * multiple / period)) * period for multiple in HALF_LIVES_IN_GAPS]
    numbers, categories, vectors = _by_kind(history.table, history.columns)
    learned = fit_topics(history, list(categories), topics, seed)
    return EventSummary(
        history.table.name,
        period,
        half_lives,
        _fit_numbers(numbers),
        learned.categories,
        _fit_vectors(vectors, components, seed),
        learned.loadings,
        learned.axes,
    )


def fit_row_summary(table: Table, columns: Mapping[str, pa.Array], components: int, seed: int) -> RowSummary:
    numbers, categories, vectors = _by_kind(table, columns)
    flagged = [CategoryColumn(name, _common_values(as_keys(values, name))) for name, values in categories.items()]
    flagged = [category for category in flagged if category.values]
    return RowSummary(table.name, _fit_numbers(numbers), flagged, _fit_vectors(vectors, components, seed))


def choose_period(history: EventHistory) -> int:
    """A day for customers, but an hour or a minute for what lives only briefly, such as a ticket or a session."""
    firsts = np.flatnonzero(history.starts_entity)
    lives = history.times[np.roll(firsts, -1) - 1] - history.times[firsts]
    longer = np.quantile(lives[lives > 0], 0.75) if lives.any() else np.inf
    return next((period for period in PERIODS if longer >= PERIODS_IN_A_LIFE * period), min(PERIODS))


def median_visit_gap(history: EventHistory, period: int) -> float:
    """The median gap between visits, or an eighth of the table's span if no entity comes back. At least two periods."""
    visits = history.starts_visit(period)
    gaps = np.diff(history.times[visits])[~history.starts_entity[visits][1:]]
    span = history.span[1] - history.span[0] if len(history.times) else 0
    return max(float(np.median(gaps) if len(gaps) else span / 8), 2.0 * period)


def _by_kind(table: Table, columns: Mapping[str, pa.Array]) -> tuple[dict[str, pa.Array], ...]:
    """The numbers, the IDs and categories, and the vectors."""
    numbers, categories, vectors = {}, {}, {}
    for name, values in columns.items():
        if is_vector(values.type):
            vectors[name] = values
        elif name in table.definition.keys or is_text(values.type):
            categories[name] = values
        else:
            numbers[name] = values
    return numbers, categories, vectors


def _fit_numbers(columns: Mapping[str, pa.Array]) -> list[NumberColumn]:
    fitted = []
    shares = np.linspace(0.005, 0.995, KNOTS)
    for name, column in columns.items():
        values = as_floats(column)
        values = values[np.abs(values) <= LARGEST_NUMBER]
        values = values[:: len(values) // _SAMPLED_VALUES + 1]
        if not values.any():
            continue
        quantiles = np.quantile(values, shares)
        _, ties = np.unique(quantiles, return_inverse=True)
        scores = (np.bincount(ties, ndtri(shares)) / np.bincount(ties))[ties]
        if not ties.any():  # Nearly always one value, as for a rare flag: the ends then stand for the exceptions.
            quantiles[[0, -1]] = values.min(), values.max()
            scores[[0, -1]] = ndtri(shares[[0, -1]]) * (quantiles[[0, -1]] != quantiles[1])
        unit = max(float(np.median(np.abs(values[values != 0]))), 1 / LARGEST_NUMBER)
        fitted.append(NumberColumn(name, unit, quantiles, scores))
    return fitted


def _fit_vectors(columns: Mapping[str, pa.Array], components: int, seed: int) -> list[VectorColumn]:
    fitted = []
    for name, column in columns.items():
        matrix = to_matrix(column)[:: len(column) // _SAMPLED_VALUES + 1].astype(np.float32)
        matrix = matrix[(np.abs(matrix) <= _LARGEST_COMPONENT).all(axis=1)]
        if len(matrix) > 1:
            reduced = reduce(matrix, min(components, matrix.shape[1]), np.random.default_rng(seed), centre=True)
            fitted.append(VectorColumn(name, reduced.directions(matrix - matrix.mean(axis=0))))
    return fitted


def _common_values(values: pa.Array) -> list[int] | list[str]:
    """The commonest values that at least a hundredth of the entities have."""
    counts = pa.Table.from_struct_array(pc.value_counts(values.drop_null()))
    counts = counts.filter(pc.greater_equal(counts["counts"], max(2, len(values) // 100)))
    counts = counts.sort_by([("counts", "descending"), ("values", "ascending")])
    return counts["values"][:FLAGS_PER_CATEGORY].to_pylist()
