"""Finding the label rows that are copies of each other. A model that trained on one would know the other's outcome."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from embedbank.aliases import Array, Int64s
from embedbank.learning.columns import decoded, is_missing
from embedbank.learning.labels import Labels
from embedbank.learning.leakage.hashing import Hashes, row_hashes, with_outcomes
from embedbank.tables.arrays import is_text

FEWEST_DISTINCT_ROWS = 30
MOST_COPIES = 10
"""Where the usual row occurs more often than this and no column is a measurement, equal rows are a category."""
DISAGREEMENT = 0.2
"""Copies differ in their outcome at most this share as often as rows drawn at random do."""
ENTITY_DISAGREEMENT = 0.05
"""The same for the rows of one entity. It is stricter, because an ID that merely predicts well is no leak."""


def repeats(labels: Labels) -> Int64s:
    """A number for each row, which the rows that repeat its label share."""
    entities = _entities_with_one_outcome(labels)
    return _copies(labels) if entities is None else entities


def _entities_with_one_outcome(labels: Labels) -> Int64s | None:
    """Each row's entity, if the outcome is the entity's own, as when a user's churn is joined onto each order."""
    if not labels.ids or pa.types.is_nested(labels.rows[labels.ids[0]].type):
        return None
    hashes = row_hashes(labels.rows, labels.ids[:1])
    unnamed = is_missing(labels.rows[labels.ids[0]])
    if unnamed.any():  # A row without an ID shares its label only with its copies.
        hashes = np.where(unnamed, _copies(labels).astype(hashes.dtype), hashes)
    _, groups, sizes = np.unique(hashes, return_inverse=True, return_counts=True)
    if len(sizes) <= FEWEST_DISTINCT_ROWS or np.median(sizes) > MOST_COPIES:
        return None
    by_chance = _mixed_groups(groups, np.random.default_rng(0).permutation(labels.y))
    constant = _mixed_groups(groups, labels.y) <= ENTITY_DISAGREEMENT * by_chance
    return groups if constant and by_chance > FEWEST_DISTINCT_ROWS else None


def _copies(labels: Labels) -> Int64s:
    """A number for each row, which its copies share.

    Rows with equal inputs are copies if such rows nearly always have the same outcome. Otherwise they are separate
    observations, such as the orders of one user, and a model may learn from some to predict the others.
    """
    targets = {target.name for target in labels.targets}
    inputs = [
        name for name in labels.rows.column_names if name not in targets and not _is_row_number(labels.rows[name])
    ]
    hashes = row_hashes(labels.rows, inputs)
    _, groups, sizes = np.unique(hashes, return_inverse=True, return_counts=True)
    if not FEWEST_DISTINCT_ROWS < len(sizes) < len(labels):
        return np.arange(len(labels))
    measured = any(_is_measurement(labels.rows[name]) for name in inputs)
    shuffled = np.random.default_rng(0).permutation(labels.y)
    agree = _mixed_groups(groups, labels.y) <= DISAGREEMENT * _mixed_groups(groups, shuffled)
    if agree and (measured or np.median(sizes) <= MOST_COPIES):
        return groups
    return _repeats_of_the_whole(with_outcomes(hashes, labels.y))


def _repeats_of_the_whole(hashes: Hashes) -> Int64s:
    """If every row occurs a multiple of k times, the labels were repeated k times: each k equal rows are one."""
    times = np.gcd.reduce(np.unique(hashes, return_counts=True)[1])
    if times == 1:
        return np.arange(len(hashes))
    return np.argsort(np.argsort(hashes, kind="stable")) // times


def _mixed_groups(groups: Int64s, y: Array) -> int:
    """How many groups hold more than one outcome."""
    one_of_each = np.empty(groups.max() + 1, y.dtype)
    one_of_each[groups] = y
    return len(np.unique(groups[y != one_of_each[groups]]))


def _is_row_number(column: pa.ChunkedArray) -> bool:
    """Whether a column is a row number or the like, which a copy would get afresh."""
    values = decoded(column)
    return bool((pa.types.is_integer(values.type) or is_text(values.type)) and len(pc.unique(values)) == len(values))


def _is_measurement(column: pa.ChunkedArray) -> bool:
    """Whether a column has so many fractional values that separate rows would hardly share one."""
    if not pa.types.is_floating(column.type):
        return False
    distinct = pc.unique(column).to_numpy(zero_copy_only=False)
    return bool(np.count_nonzero(distinct > np.floor(distinct)) > FEWEST_DISTINCT_ROWS)
