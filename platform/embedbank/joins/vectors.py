"""Joining an embedding: each row's vector from the version that its time may see."""

from typing import Any

import numpy as np

from embedbank.embeddings.lookup import MISSING
from embedbank.embeddings.versions import status_codes
from embedbank.joins.features import Vectors
from embedbank.joins.request import Answer, Request, by_version
from embedbank.kernels import in_parallel, kernel_sized_by, slices
from embedbank.tables.buffers import nullable


@kernel_sized_by("out", few=1_000_000)
def _copy_rows(source: Any, positions: Any, rows: Any, out: Any) -> None:
    for at in range(len(rows)):
        vector, target = source[positions[at]], out[rows[at]]
        for dimension in range(len(vector)):
            target[dimension] = vector[dimension]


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
