"""What changed between two versions of an embedding."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embedbank.arguments import Count
from embedbank.embeddings.alignment import MAX_ANCHORS, procrustes, residual
from embedbank.embeddings.versions import Version
from embedbank.kernels import in_parallel
from embedbank.neighbours.embedding import open_embedding
from embedbank.neighbours.exact import ExactIndex, MetricSpace, unit
from embedbank.storage.repository import Repository
from embedbank.types import Float32s, Int64s

_SAMPLE = 500
_BLOCK_VALUES = 1 << 17


@dataclass(frozen=True)
class Diff:
    """Drift is a cosine distance: 0 for the same direction, 1 for an unrelated one. Without shared keys it is None."""

    old: str
    new: str
    shared: int
    gained: int
    lost: int
    gained_keys: list[Any]
    lost_keys: list[Any]
    overlap: float | None = None
    """The share of an entity's nearest neighbours, among the shared keys, that it has in both versions."""
    drift: float | None = None
    """The mean drift after rotating the new version onto the old: the change that no alignment removes."""
    raw_drift: float | None = None
    """The mean drift as stored, which is what a following model meets. None if the dimensions differ."""
    residual: float | None = None
    moved: list[dict[str, Any]] = field(default_factory=list)
    """The `key` and `drift` of the entities that moved most."""

    def __str__(self) -> str:
        counts = f"{self.old} to {self.new}: {self.shared:,} keys shared, {self.gained:,} gained, {self.lost:,} lost."
        if self.overlap is None:
            return counts
        stored = "" if self.raw_drift is None else f", and {self.raw_drift:.3f} as stored"
        moved = ", ".join(f"{one['key']} ({one['drift']:.3f})" for one in self.moved[:3])
        return (
            f"{counts}\n{self.overlap:.0%} of neighbours stay. Drift is {self.drift:.3f} after alignment{stored}.\n"
            f"Moved most: {moved}."
        )

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def diff(store: Repository, old: str, new: str, *, k: Count = 10, top: Count = 10) -> Diff:
    """Compare two versions, such as "user@2" and "user@3", by their `k` neighbours, with `top` keys as examples."""
    before, after = (open_embedding(store, ref).require_version() for ref in (old, new))
    return compare(before, after, k=k, top=top)


def compare(old: Version, new: Version, *, k: int = 10, top: int = 10) -> Diff:
    positions = old.positions(new.keys)
    in_new = np.flatnonzero(positions >= 0)
    in_old = positions[in_new].astype(np.int64)
    gained = np.flatnonzero(positions < 0)
    lost = np.flatnonzero(np.bincount(in_old, minlength=old.rows) == 0)
    examples = new.keys.take(gained[:top]).to_pylist(), old.keys.take(lost[:top]).to_pylist()
    counts = Diff(old.ref, new.ref, len(in_new), len(gained), len(lost), *examples)
    if not counts.shared:
        return counts

    dim, anchors = max(old.dim, new.dim), slice(None, None, -(-counts.shared // MAX_ANCHORS))
    before, after = in_parallel(lambda side: _gather(*side, dim), [(old, in_old), (new, in_new)], rows=len(in_new))
    # The best rotation depends only on this product, for which float32 will do.
    rotation = procrustes(np.eye(dim), after[anchors].T @ before[anchors])
    rotated = after @ rotation
    fit = residual(rotated[anchors], before[anchors])

    def measure(rows: slice) -> NDArray[np.float32]:
        """Each row's drift, rotated and as stored. It leaves `before` and `rotated` with rows of length 1."""
        before[rows], rotated[rows] = unit(before[rows]), unit(rotated[rows])
        return np.array([_drift(before[rows], other) for other in (rotated[rows], unit(after[rows]))])

    step = max(1, _BLOCK_VALUES // dim)
    drifts, raw = np.hstack(in_parallel(measure, [slice(at, at + step) for at in range(0, counts.shared, step)]))
    most = np.argpartition(-drifts, range(min(top, len(drifts))))[:top]
    keys = new.keys.take(in_new[most]).to_pylist()
    return replace(
        counts,
        overlap=_overlap(before, rotated, k),
        drift=float(drifts.mean()),
        raw_drift=float(raw.mean()) if old.dim == new.dim else None,
        residual=fit,
        moved=[{"key": key, "drift": drift} for key, drift in zip(keys, drifts[most].tolist(), strict=True)],
    )


def _gather(version: Version, rows: NDArray[np.int64], dim: int) -> Float32s:
    vectors = version.vectors.take(rows, axis=0)
    return vectors if vectors.shape[1] == dim else np.pad(vectors, ((0, 0), (0, dim - vectors.shape[1])))


def _drift(before: Float32s, after: Float32s) -> NDArray[np.float32]:
    """The cosine distance of vectors of length 1."""
    change = before - after
    return np.einsum("nd,nd->n", change, change) / 2


def _overlap(old: Float32s, new: Float32s, k: int) -> float | None:
    """For a sample of unit rows, how many new neighbours were as near as the k-th old one, so that ties agree."""
    if not (k := min(k, len(old) - 1)):
        return None
    asked: Int64s = np.random.default_rng(0).choice(len(old), min(_SAMPLE, len(old)), replace=False)
    spaces = MetricSpace(old, "dot"), MetricSpace(new, "dot")
    before, after = (ExactIndex(space).search(space.vectors[asked], k, asked) for space in spaces)
    as_they_were = spaces[0].best(old[asked], after.positions, k)
    return float((as_they_were.scores >= before.scores[:, -1:] - 1e-6).mean())
