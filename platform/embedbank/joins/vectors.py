"""Joining an embedding: each row's vector from the version that its time may see."""

import numpy as np

from embedbank.embeddings.lookup import MISSING, Matrix
from embedbank.embeddings.versions import status_codes
from embedbank.joins.features import Vectors
from embedbank.joins.request import Answer, Request, by_version
from embedbank.kernels import in_parallel, slices
from embedbank.tables.buffers import nullable
from embedbank.tables.key_index import Positions
from embedbank.tables.sorting import Indices

_BLOCK_BYTES = 1 << 21


def _copy_rows(source: Matrix, positions: Positions, rows: Indices, out: Matrix) -> None:
    """`out[rows] = source[positions]` for rising rows, in blocks that stay in the cache, each vector as one item."""
    if len(rows) == len(out):
        source.take(positions, axis=0, out=out, mode="wrap")
        return
    size = source.shape[1] * source.itemsize
    target, step = out.view(f"V{size}")[:, 0], max(1, _BLOCK_BYTES // size)
    for start in range(0, len(rows), step):
        block = slice(start, start + step)
        target[rows[block]] = source.take(positions[block], axis=0).view(target.dtype)[:, 0]


def join_vectors(feature: Vectors, request: Request, answer: Answer) -> None:
    assert feature.key and feature.name
    release, (keys,) = feature.embedding, request.keys([feature.key])
    vectors, codes = np.empty((len(request), release.dim), np.float32), np.empty(len(request), np.uint8)

    def fill(piece: slice) -> None:
        own_keys, own_vectors, own_codes = keys[piece], vectors[piece], codes[piece]
        for version, rows in by_version(release, request.times[piece]):
            if version is None:
                own_vectors[rows], own_codes[rows] = np.nan, MISSING
                continue
            positions = version.matrix_rows(own_keys if len(rows) == len(own_keys) else own_keys.take(nullable(rows)))
            _copy_rows(version.contents.matrix, positions, rows, own_vectors)
            own_codes[rows] = status_codes(positions)

    in_parallel(fill, slices(len(request)))
    answer.add_vectors(feature.name, vectors, codes)
