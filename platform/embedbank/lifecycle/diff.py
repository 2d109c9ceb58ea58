"""What changed between two versions of an embedding."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embedbank.embeddings.alignment import MAX_ANCHORS, procrustes, residual
from embedbank.embeddings.versions import Version
from embedbank.neighbours.approximate import without
from embedbank.neighbours.embedding import open_embedding
from embedbank.neighbours.exact import ExactIndex, Matrix, Positions, Space, unit
from embedbank.neighbours.results import check_count
from embedbank.storage.repository import Repository

_SAMPLE = 500
_BLOCK = 1 << 15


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

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def diff(store: Repository, old: str, new: str, *, k: int = 10, top: int = 10) -> Diff:
    """Compare two versions, such as "user@2" and "user@3", by their `k` neighbours, with `top` keys as examples."""
    before, after = (open_embedding(store, ref).require_version() for ref in (old, new))
    return compare(before, after, k=check_count("k", k), top=check_count("top", top))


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

    dim = max(old.dim, new.dim)

    def pair(rows: slice) -> tuple[Matrix, Matrix]:
        return _widened(old.vectors[in_old[rows]], dim), _widened(new.vectors[in_new[rows]], dim)

    target, source = pair(slice(None, None, -(-counts.shared // MAX_ANCHORS)))
    rotation = procrustes(source, target)
    blocks = (pair(slice(start, start + _BLOCK)) for start in range(0, counts.shared, _BLOCK))
    drifts = np.concatenate([_drift(before, after @ rotation) for before, after in blocks])
    most = np.argsort(-drifts)[:top]
    keys = new.keys.take(in_new[most]).to_pylist()
    return replace(
        counts,
        overlap=_overlap(old.vectors[in_old], new.vectors[in_new], k),
        drift=float(drifts.mean()),
        raw_drift=float(_drift(target, source).mean()) if old.dim == new.dim else None,
        residual=residual(source @ rotation, target),
        moved=[{"key": key, "drift": drift} for key, drift in zip(keys, drifts[most].tolist(), strict=True)],
    )


def _widened(vectors: Matrix, dim: int) -> Matrix:
    return vectors if vectors.shape[1] == dim else np.pad(vectors, ((0, 0), (0, dim - vectors.shape[1])))


def _drift(before: Matrix, after: Matrix) -> NDArray[np.float32]:
    return np.square(unit(before) - unit(after)).sum(axis=1) / 2


def _overlap(old: Matrix, new: Matrix, k: int) -> float | None:
    """For a sample of rows, how many new neighbours were at least as near as the k-th old one, so that ties agree."""
    if not (k := min(k, len(old) - 1)):
        return None
    asked: Positions = np.random.default_rng(0).choice(len(old), min(_SAMPLE, len(old)), replace=False)
    spaces = Space(old, "cosine"), Space(new, "cosine")
    before, after = (without(ExactIndex(space).search(space.vectors[asked], k + 1), asked) for space in spaces)
    as_they_were = spaces[0].best(old[asked], after.positions, k)
    return float((as_they_were.scores >= before.scores[:, -1:] - 1e-6).mean())
