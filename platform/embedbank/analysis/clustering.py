"""Seeded sampling and k-means, so that an analysis gives the same answer each time."""

import numpy as np

from embedbank.aliases import Float32s, Int64s

_ROWS_PER_CLUSTER = 1_000
"""Centres are fitted on a sample of this many rows for each, and all rows are then assigned."""
_ITERATIONS = 25


def sample_rows(rows: int, most: int) -> Int64s:
    """Return all row numbers, or `most` random ones, in order."""
    return np.arange(rows) if rows <= most else np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


def k_means(vectors: Float32s, clusters: int, *, restarts: int) -> Int64s:
    """Return each vector's cluster, from 0 for the largest. Vectors that coincide may leave fewer than `clusters`."""
    import faiss

    model = faiss.Kmeans(
        vectors.shape[1],
        clusters,
        niter=_ITERATIONS,
        nredo=restarts,
        min_points_per_centroid=1,
        max_points_per_centroid=_ROWS_PER_CLUSTER,
        init_method=faiss.ClusteringInitMethod_KMEANS_PLUS_PLUS,
    )
    model.train(vectors)
    nearest = model.assign(vectors)[1]
    by_size = np.argsort(-np.bincount(nearest), kind="stable")
    return np.argsort(by_size)[nearest].astype(np.int64)
