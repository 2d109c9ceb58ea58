"""What changed between two versions of an embedding."""

from dataclasses import asdict, dataclass, field, replace

import numpy as np

from embedbank.aliases import Float32s, Int64s, Json
from embedbank.analysis.embedding import open_embedding
from embedbank.analysis.neighbours.exact import ExactIndex, MetricSpace, unit
from embedbank.arguments import Count
from embedbank.embeddings.alignment import MAX_ANCHORS, procrustes, residual
from embedbank.embeddings.versions import Version
from embedbank.kernels import in_parallel
from embedbank.storage.repository import Repository

_SAMPLE = 500
_BLOCK_VALUES = 1 << 17


@dataclass(frozen=True)
class Diff:
    """How version `new` differs from `old`. `shared`, `gained` and `lost` count keys, and some are listed.

    Drift is a cosine distance: 0 for the same direction, 1 for an unrelated one. Without shared keys it is None.
    """

    old: str
    new: str
    shared: int
    gained: int
    lost: int
    gained_keys: list[int | str]
    lost_keys: list[int | str]
    overlap: float | None = None
    """The share of an entity's nearest neighbours, among the shared keys, that it has in both versions."""
    drift: float | None = None
    """The mean drift after rotating the new version onto the old: the change that no alignment removes."""
    raw_drift: float | None = None
    """The mean drift as stored, which is what a following model meets. None if the dimensions differ."""
    residual: float | None = None
    """The error that is left after the best rotation, as `alignment.residual` measures it."""
    moved: list[Json] = field(default_factory=list)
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

    def to_json(self) -> Json:
        """Convert the comparison to plain values.

        Returns:
            A dict of the fields.
        """
        return asdict(self)


def diff(store: Repository, old: str, new: str, *, k: Count = 10, top: Count = 10) -> Diff:
    """Compare two versions of an embedding.

    Args:
        old: A version, such as "user@2".
        new: The version to compare it with, such as "user@3".
        k: How many neighbours of each entity to compare.
        top: How many keys to list as gained, lost and moved most.

    Returns:
        A `Diff` with the keys gained and lost, the share of neighbours kept, and the drift. Print it for a summary.

    Raises:
        NotFoundError: There is no such version.
    """
    before, after = (open_embedding(store, ref).require_version() for ref in (old, new))
    return diff_versions(before, after, k=k, top=top)


def diff_versions(old: Version, new: Version, *, k: int = 10, top: int = 10) -> Diff:
    """Compare two stored versions, as `diff` does for references."""
    positions = old.positions(new.keys)
    in_new = np.flatnonzero(positions >= 0)
    in_old = positions[in_new].astype(np.int64)
    gained = np.flatnonzero(positions < 0)
    lost = np.flatnonzero(np.bincount(in_old, minlength=old.rows) == 0)
    examples = new.keys.take(gained[:top]).to_pylist(), old.keys.take(lost[:top]).to_pylist()
    counts = Diff(old.ref, new.ref, len(in_new), len(gained), len(lost), *examples)
    if not counts.shared:
        return counts

    dim = max(old.dim, new.dim)
    anchors = slice(None, None, -(-counts.shared // MAX_ANCHORS))
    before, after = in_parallel(lambda side: _gather(*side, dim), [(old, in_old), (new, in_new)], rows=len(in_new))
    # The best rotation depends only on this product, for which float32 will do.
    rotation = procrustes(np.eye(dim, dtype=np.float32), after[anchors].T @ before[anchors])
    rotated = after @ rotation
    fit = residual(rotated[anchors], before[anchors])

    def measure(rows: slice) -> Float32s:
        """Each row's drift, rotated and as stored. It leaves `before` and `rotated` with rows of length 1."""
        before[rows] = unit(before[rows])
        rotated[rows] = unit(rotated[rows])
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


def _gather(version: Version, rows: Int64s, dim: int) -> Float32s:
    """Copy some of a version's vectors, padded with zeros to `dim`."""
    vectors = version.vectors.take(rows, axis=0)
    return vectors if vectors.shape[1] == dim else np.pad(vectors, ((0, 0), (0, dim - vectors.shape[1])))


def _drift(before: Float32s, after: Float32s) -> Float32s:
    """Return the cosine distance between each pair of unit vectors."""
    change = before - after
    return np.einsum("nd,nd->n", change, change) / 2


def _overlap(old: Float32s, new: Float32s, k: int) -> float | None:
    """Return the share of new neighbours, in a sample of rows, that were as near as the k-th old neighbour.

    Comparing scores, and not positions, lets tied neighbours agree.
    """
    k = min(k, len(old) - 1)
    if not k:
        return None
    asked: Int64s = np.random.default_rng(0).choice(len(old), min(_SAMPLE, len(old)), replace=False)
    spaces = MetricSpace(old, "dot"), MetricSpace(new, "dot")
    before, after = (ExactIndex(space).search(space.vectors[asked], k, asked) for space in spaces)
    as_they_were = spaces[0].best(old[asked], after.positions, k)
    return float((as_they_were.scores >= before.scores[:, -1:] - 1e-6).mean())
