"""Telling from their values whether two sets of labels hold the same outcomes under different names."""

import numpy as np

from embedbank.aliases import Array, Float64s
from embedbank.learning.leakage.hashing import Hashes
from embedbank.learning.metrics import mid_ranks

STANDARD_ERRORS = 4
"""Chance gets this far once in 16,000 comparisons."""
MOST_CLASSES = 10
HIGHEST_CORRELATION = 0.95
"""Two targets whose entity means correlate more than this are one target, however little noise they have."""
HIGHEST_FOR_ONE_LABEL = 0.5
"""The same where each entity had a single outcome, which its vector can hold exactly."""


def same_outcome(learned_keys: Hashes, learned_y: Float64s, keys: Hashes, y: Array) -> bool:
    """Whether the entities' mean outcomes in the two sets agree better than separate observations could.

    An entity's mean is its true level plus the noise of its few rows. Separate observations share at most the level,
    so their means correlate by at most the geometric mean of their reliabilities (Spearman's attenuation). Labels that
    were copied, respelled, corrected or sampled share the noise too, and exceed that.
    """
    shared = np.intersect1d(learned_keys, keys)
    if len(shared) <= 3:
        return False
    learned, learned_reliability = _entity_means(shared, learned_keys, learned_y)
    scored, reliability = _entity_means(shared, keys, y)
    correlation = np.abs(learned.T @ scored) / len(shared)
    highest = np.where(learned_reliability > 0.999, HIGHEST_FOR_ONE_LABEL, HIGHEST_CORRELATION)
    limit = np.minimum(np.sqrt(np.outer(learned_reliability, reliability)), highest[:, None])
    excess = np.arctanh(correlation.clip(max=1 - 1e-12)) - np.arctanh(limit)  # Fisher's z
    return bool((excess > STANDARD_ERRORS / np.sqrt(len(shared) - 3)).any())


def _entity_means(entities: Hashes, keys: Hashes, y: Array) -> tuple[Float64s, Float64s]:
    """Standardised means, (entities, columns), and their reliability: the share of variance that is not noise."""
    kept = np.isin(keys, entities)
    codes = entities.searchsorted(keys[kept])
    values = _as_columns(y[kept])
    counts = np.bincount(codes)
    means = np.column_stack([np.bincount(codes, column) / counts for column in values.T])
    within = np.square(values - means[codes]).sum(axis=0) / max(len(codes) - len(entities), 1)
    variance = np.maximum(means.var(axis=0), 1e-18)
    reliability = 1 - within * np.mean(1 / counts) / variance
    return (means - means.mean(axis=0)) / np.sqrt(variance), reliability.clip(0, 1)


def _as_columns(y: Array) -> Float64s:
    """Ranks, and a flag for each common value. No spelling of classes or change of units alters all of them."""
    _, codes, counts = np.unique(y, return_inverse=True, return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[:MOST_CLASSES]
    common = commonest[counts[commonest] >= 30]
    return np.column_stack([mid_ranks(y), codes[:, None] == common])
