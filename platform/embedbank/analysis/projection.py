"""A version in two dimensions, for the explorer's map."""

from typing import Literal

import numpy as np

from embedbank.aliases import Float32s
from embedbank.analysis.clustering import sample_rows
from embedbank.analysis.neighbours.exact import ExactIndex, MetricSpace, unit

SAMPLE = 2_000
_FEWEST_FOR_TSNE = 10
_ANCHORS = 3


class Projection:
    """PCA or t-SNE of a sample of the vectors, scaled to length 1. `explained` is PCA's share of variance."""

    def __init__(self, vectors: Float32s, method: Literal["pca", "tsne"]) -> None:
        self.sample = sample_rows(len(vectors), SAMPLE)
        self._directions = unit(vectors[self.sample])
        self._centre = self._directions.sum(axis=0) / max(1, len(self.sample))
        _, spread, axes = np.linalg.svd(self._directions - self._centre, full_matrices=False)
        self._axes = np.pad(axes[:2], ((0, 2 - len(axes[:2])), (0, 0))).T
        # An axis's sign is arbitrary. Fixing it keeps the map of a similar version from turning over.
        self._axes *= np.where(self._axes.max(axis=0) < -self._axes.min(axis=0), -1, 1)
        variance = float(np.square(spread).sum())
        self.explained: float | None = float(np.square(spread[:2]).sum()) / variance if variance else 1.0
        self._layout: Float32s | None = None
        if method == "tsne" and len(self.sample) >= _FEWEST_FOR_TSNE and variance > 1e-6 and vectors.shape[1] > 1:
            from sklearn.manifold import TSNE

            layout = TSNE(perplexity=min(30, len(self.sample) / 3), max_iter=500, random_state=0)
            self._layout = layout.fit_transform(self._directions)
            self.explained = None

    def place(self, vectors: Float32s) -> Float32s:
        """Return a point for each vector. t-SNE cannot place new points, so they go among the nearest sampled ones."""
        directions = unit(vectors)
        if self._layout is None:
            return (directions - self._centre) @ self._axes
        nearest = ExactIndex(MetricSpace(self._directions, "dot")).search(directions, _ANCHORS)
        weights = np.maximum(1 - nearest.scores, 1e-6) ** -3  # So steep that a sampled point keeps its own place.
        weights /= weights.sum(axis=1, keepdims=True)
        return np.einsum("na,nad->nd", weights, self._layout[nearest.positions])
