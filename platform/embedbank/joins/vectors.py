"""Reading vectors: the version that each time may see, and the vectors of keys in that version.

Every reader of vectors in `joins` calls `find_vectors`, and lists an embedding's keys with `visible_keys`.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from embedbank.aliases import Bytes, Int32s, Int64s
from embedbank.embeddings.lookup import MISSING, Matrix
from embedbank.embeddings.releases import Release
from embedbank.embeddings.versions import NO_VECTOR, Version, status_codes, to_matrix
from embedbank.errors import LeakageError
from embedbank.joins.encoders.reading import encode, snapshot
from embedbank.joins.request import Output, Request
from embedbank.joins.resolved import ColumnsJoin, VectorsJoin
from embedbank.kernels import in_parallel, slices
from embedbank.tables.matching import match, take_keys
from embedbank.tables.sorting import counting_sort
from embedbank.tables.times import format_instant

_BLOCK_BYTES = 1 << 21
"""Vectors are copied this many bytes at a time, about the size of a core's cache."""


def find_vectors(source: Version | ColumnsJoin, keys: pa.Array, times: Int64s) -> tuple[Matrix, Int32s]:
    """Return a matrix, and the row of that matrix for each key at its time.

    A negative row means that the key has no vector of its own, and `status_codes` says why. For a version, those rows
    count from the matrix's end, which holds the fallback vector and NaN. A stored version's matrix is not copied.
    """
    if isinstance(source, Version) and source.is_encoder:
        return encode(source, keys, times)
    if isinstance(source, Version):
        return source.contents.matrix, source.matrix_rows(keys)
    return column_vectors(match(source.table, source.by, [keys], times).picked.column(source.columns[0]))


def column_vectors(column: pa.Array) -> tuple[Matrix, Int32s]:
    """Return a vector column in the form of `find_vectors`. A vector that is null or not finite is missing."""
    matrix = to_matrix(column).astype(np.float32, copy=False)
    return matrix, np.where(np.isfinite(matrix).all(axis=1), np.arange(len(matrix)), NO_VECTOR).astype(np.int32)


def visible_keys(release: Release, time: int) -> pa.Array:
    """Return the keys that have a vector of their own at `time`."""
    version = release.newest if release.pinned else release.at(time)
    if version is None:
        return release.newest.keys[:0]
    return snapshot(version, release.key, time).keys if version.is_encoder else version.keys


def by_version(release: Release, times: Int64s) -> Iterator[tuple[Version | None, Int64s]]:
    """Yield each version with the rows that see it, and None with the rows before the first version."""
    if release.pinned:
        yield release.newest, np.arange(len(times))
    elif len(times) and release.at(times[times.argmin()]) is release.at(times[times.argmax()]):
        yield release.at(times[0]), np.arange(len(times))
    else:
        order, starts = counting_sort(release.visible(times), len(release.versions))
        for version, rows in zip([*release.versions, None], np.split(order, starts[1:]), strict=True):
            if len(rows):
                yield version, rows


def check_leakage(release: Release, times: Int64s) -> None:
    """Refuse to join a pinned version to rows from before its `as_of`."""
    version = release.newest
    early = np.count_nonzero(times < version.as_of_ns) if release.pinned else 0
    if early:
        raise LeakageError(
            f"{version.ref} learned from data up to {format_instant(version.as_of_ns)}, and {early:,} of the rows are "
            f"earlier, from {format_instant(times.min())}. Ask for {release.name!r} to give each row the version of "
            "its time, or pass allow_leakage=True."
        )


def release_vectors(release: Release, keys: pa.Array, times: Int64s) -> tuple[Matrix, Bytes]:
    """Return the vector and status code of each key, from the version that its time may see."""
    vectors = np.empty((len(times), release.dim), np.float32)
    codes = np.empty(len(times), np.uint8)

    def fill(piece: slice) -> None:
        groups = list(by_version(release, times[piece]))
        # Each core starts at another version, so that they do not all wait for the same one to be read.
        first = len(groups) * (piece.start or 0) // max(1, len(times))
        for version, rows in groups[first:] + groups[:first]:
            if version is None:
                vectors[piece][rows] = np.nan
                codes[piece][rows] = MISSING
            else:
                matrix, positions = find_vectors(version, take_keys(keys[piece], rows), times[piece].take(rows))
                _copy_rows(matrix, positions, vectors[piece], rows)
                codes[piece][rows] = status_codes(positions)

    # An encoder shares the entities among the cores itself. Cutting the rows would read each history twice.
    in_parallel(fill, [slice(None)] if release.newest.is_encoder else slices(len(times)))
    return vectors, codes


def join_vectors(join: VectorsJoin, request: Request, output: Output) -> None:
    (keys,) = request.keys(join.keys)
    output.add_vectors(join.name, *release_vectors(join.embedding, keys, request.times))


def _copy_rows(source: Matrix, positions: Int32s, out: Matrix, rows: Int64s) -> None:
    """Do `out[rows] = source[positions]` for ascending rows. NumPy is quicker when each vector is one opaque item."""
    if len(rows) == len(out):
        source.take(positions, axis=0, out=out, mode="wrap")
        return
    vector_bytes = source.shape[1] * source.itemsize
    target = out.view(f"V{vector_bytes}")[:, 0]
    step = max(1, _BLOCK_BYTES // vector_bytes)
    for start in range(0, len(rows), step):
        block = slice(start, start + step)
        target[rows[block]] = source.take(positions[block], axis=0).view(target.dtype)[:, 0]
