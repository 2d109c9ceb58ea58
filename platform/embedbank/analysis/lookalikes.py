"""The entities that are most like a set of seeds.

The seeds are split into groups, and each group gives one direction to search in: either its mean, or the linear
discriminant that tells it from all entities. The number of groups and the kind of direction are chosen by
cross-validation, as those that rank held-out seeds highest. Groups that lie well apart are never merged.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np

from embedbank.aliases import Float32s, Float64s, Int64s
from embedbank.analysis.clustering import k_means, sample_rows
from embedbank.analysis.neighbours.exact import Nearest, unit
from embedbank.analysis.neighbours.index import Index

_GROUPS = (1, 2, 3, 4, 6, 8, 12, 16)
_FOLDS = 5
_MOST_SEEDS = 2_000
_MOST_OTHERS = 5_000
"""Directions are fitted on samples of these sizes. More rows only take longer."""
_FEW_SEEDS = 5
"""Up to this many seeds are too few to validate on, so each is a group of its own."""
_PLAIN_SILHOUETTE = 0.5
"""Above this, Kaufman and Rousseeuw call a clustering's structure reasonable."""


@dataclass(frozen=True)
class Directions:
    """A unit vector for each group of seeds, and each group's share of the seeds."""

    vectors: Float32s
    shares: Float64s


class _Population:
    """A sample of all entities as unit vectors, against which seeds are told apart and ranked."""

    def __init__(self, vectors: Float32s) -> None:
        self.sample = unit(vectors[sample_rows(len(vectors), _MOST_OTHERS)])
        self._mean = self.sample.mean(axis=0)
        centred = self.sample - self._mean
        _, spreads, self._axes = np.linalg.svd(centred, full_matrices=False)
        variances = spreads**2 / len(centred)
        self._precisions = 1 / (variances + variances.mean() + 1e-12)  # Halfway between whitening and none.

    def discriminants(self, centres: Float32s) -> Float32s:
        """Return the direction that best tells each centre from the population."""
        return ((centres - self._mean) @ self._axes.T * self._precisions @ self._axes).astype(np.float32)

    def ranks(self, directions: Directions, vectors: Float32s) -> Float64s:
        """Return the share of the population that a search in these directions finds before each vector."""
        others = np.sort(directions.vectors @ self.sample.T, axis=1)
        scores = directions.vectors @ vectors.T
        ahead = len(self.sample) - np.array(list(map(np.searchsorted, others, scores)))
        return np.minimum(((ahead + 0.5) / directions.shares[:, None]).min(axis=0) / len(self.sample), 1)


def fit_directions(seeds: Float32s, vectors: Float32s) -> Directions:
    """Choose the directions in which to search `vectors` for more entities like `seeds`."""
    seeds = unit(seeds[sample_rows(len(seeds), _MOST_SEEDS)])
    if len(seeds) <= _FEW_SEEDS:
        return Directions(seeds, np.full(len(seeds), 1 / len(seeds)))
    population = _Population(vectors)
    fold_of = np.random.default_rng(0).permutation(len(seeds)) % _FOLDS
    counts = [count for count in _GROUPS if count <= np.count_nonzero(fold_of)]
    counts = counts[counts.index(_plain_groups(seeds, counts)) :]
    losses = np.empty((len(counts), 2, len(seeds)))
    for (row, count), fold in product(enumerate(counts), range(_FOLDS)):
        held_out = fold_of == fold
        for kind, directions in enumerate(_candidates(seeds[~held_out], count, population)):
            # The square root makes the top of the list count most, which is the part that people use.
            losses[row, kind, held_out] = np.sqrt(population.ranks(directions, seeds[held_out]))
    row, kind = divmod(_simplest_good(losses.reshape(-1, len(seeds))), 2)
    return _candidates(seeds, counts[row], population)[kind]


def _plain_groups(seeds: Float32s, counts: list[int]) -> int:
    """Return the number of groups into which the seeds plainly fall, by their silhouette, or else 1.

    Cross-validation would not ask for these: one direction can rank all of them well, yet put one wholly first.
    """
    silhouettes = {1: _PLAIN_SILHOUETTE}
    for count in counts[1:]:
        group_of = k_means(seeds, count, restarts=1)
        members = np.eye(group_of.max() + 1, dtype=np.float32)[group_of] > 0
        sizes = members.sum(axis=0)
        distances = sizes - seeds @ (seeds.T @ members)  # the sum of cosine distances to each group's seeds
        within = distances[members] / np.maximum(sizes[group_of] - 1, 1)
        between = np.where(members, 2, distances / sizes).min(axis=1)
        widths = (between - within) / np.maximum(np.maximum(between, within), 1e-6)
        silhouettes[count] = float(np.mean(widths * (sizes[group_of] > 1))) if len(sizes) > 1 else 0
    return max(silhouettes, key=silhouettes.__getitem__)


def _candidates(seeds: Float32s, groups: int, population: _Population) -> tuple[Directions, Directions]:
    """Split the seeds into groups. Return the groups' means, and their discriminants."""
    group_of = k_means(seeds, groups, restarts=1)
    sizes = np.bincount(group_of)
    centres = np.array([seeds[group_of == group].mean(axis=0) for group in range(len(sizes))])
    shares = sizes / len(seeds)
    return Directions(unit(centres), shares), Directions(unit(population.discriminants(centres)), shares)


def _simplest_good(losses: Float64s) -> int:
    """Return the first candidate whose mean loss is within one standard error of the best one's."""
    behind = losses - losses[losses.mean(axis=1).argmin()]
    errors = behind.std(axis=1) / np.sqrt(losses.shape[1])
    return int(np.argmax(behind.mean(axis=1) <= errors))


def search(index: Index, directions: Directions, k: int, seeds: Int64s, allowed: bytes | None) -> Nearest:
    """Find `k` entities other than the `seeds`, best first. The groups take turns, in proportion to their sizes."""
    found = index.search(directions.vectors, k + len(seeds), allowed=allowed, exact=True)
    wanted = (found.positions >= 0) & ~np.isin(found.positions, seeds)
    turns = (wanted.cumsum(axis=1) - 0.5) / directions.shares[:, None]
    in_turn = np.lexsort((-found.scores[wanted], turns[wanted]))
    positions = found.positions[wanted][in_turn]
    scores = found.scores[wanted][in_turn]
    chosen = np.sort(np.unique(positions, return_index=True)[1])[:k]
    best_first = chosen[np.argsort(-scores[chosen], kind="stable")]
    return Nearest(positions[best_first], scores[best_first])
