"""Rotating one version's vectors into another's space."""

import math

import numpy as np

from embedbank.embeddings.lookup import Matrix
from embedbank.embeddings.versions import Version, draft
from embedbank.errors import InputError, LeakageError

MAX_ANCHORS = 200_000
"""A rotation is fitted on at most this many shared keys, evenly spread, which bounds its time and memory."""


def procrustes(source: Matrix, target: Matrix) -> Matrix:
    """Return the orthogonal matrix R for which `source @ R` lies nearest to `target`."""
    left, _, right = np.linalg.svd(source.T.astype(np.float64) @ target.astype(np.float64))
    return (left @ right).astype(np.float32)


def shared_vectors(version: Version, other: Version) -> tuple[Matrix, Matrix]:
    """Return both versions' vectors for the keys that they share."""
    positions = other.positions(version.keys)
    shared = np.flatnonzero(positions >= 0)
    shared = shared[:: max(1, math.ceil(len(shared) / MAX_ANCHORS))]
    return version.vectors[shared], other.vectors[positions[shared]]


def residual(source: Matrix, target: Matrix) -> float:
    """Return the distance between two sets of vectors, relative to the size of the target: 0 is a perfect match."""
    return float(np.linalg.norm(source - target) / max(float(np.linalg.norm(target)), 1e-30))


def align(version: Version, onto: Version) -> Version:
    """Return a draft of `version` rotated onto `onto`. Its own distances and neighbours do not change."""
    if onto.as_of_ns > version.as_of_ns:
        raise LeakageError(
            f"{onto.ref} is as of {onto.as_of}, so aligning a version as of {version.as_of} onto it would carry the "
            "future back. Give a later as_of, or space='new'."
        )
    if version.dim != onto.dim:
        raise InputError(f"Vectors of dimension {version.dim} cannot be aligned onto {onto.ref}, which has {onto.dim}.")
    source, target = shared_vectors(version, onto)
    if len(source) < min(version.dim, version.rows, onto.rows) or not len(source):
        raise InputError(
            f"Only {len(source)} keys are also in {onto.ref}, too few to align {version.dim} dimensions. "
            "Give space='new'."
        )
    rotation = procrustes(source, target)
    measured = {"shared_keys": len(source), "residual": residual(source @ rotation, target)}
    return draft(
        version.keys,
        version.vectors @ rotation,
        as_of=version.as_of_ns,
        fallback=version.fallback @ rotation,
        info=version.info | ({"aligned_onto": onto.ref} if onto.number else {}) | measured,
        attachments={name: version.attachment(name) for name in version.attachments},
        copy=False,
    )
