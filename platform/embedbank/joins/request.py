"""The rows that a join is asked about, and what it answers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from embedbank.embeddings.lookup import MISSING, STATUSES, Matrix
from embedbank.embeddings.releases import Release
from embedbank.embeddings.versions import Version, to_vector_column
from embedbank.errors import LeakageError
from embedbank.tables.buffers import frozen, nullable, text_array
from embedbank.tables.keys import as_keys
from embedbank.tables.sorting import Indices, group
from embedbank.tables.times import format_instant

_STATUS_NAMES = text_array(STATUSES).cast(pa.string())


class Request:
    """Label columns and a time for each row. A column is turned into keys once, however many features use it."""

    def __init__(self, rows: pa.Table, times: NDArray[np.int64]) -> None:
        self.rows, self.times = rows, frozen(times)
        self._keys: dict[str, pa.Array] = {}

    def __len__(self) -> int:
        return len(self.times)

    def keys(self, columns: Sequence[str]) -> list[pa.Array]:
        for column in columns:
            if column not in self._keys:
                self._keys[column] = as_keys(self.rows[column], column)
        return [self._keys[column] for column in columns]


@dataclass
class Answer:
    """Feature columns, and for each feature how many rows got what."""

    columns: dict[str, pa.Array] = field(default_factory=dict)
    coverage: dict[str, dict[str, int]] = field(default_factory=dict)

    def add(self, name: str, values: pa.Array, *, found: int, expired: int = 0, fallback: int = 0) -> None:
        missing = len(values) - found - expired - fallback
        self.columns[name] = values
        self.coverage[name] = {"found": found, "fallback": fallback, "expired": expired, "missing": missing}

    def add_vectors(self, name: str, vectors: Matrix, codes: NDArray[np.uint8]) -> None:
        absent = int(np.count_nonzero(codes))
        missing = codes == MISSING if absent else None
        fallback = 0 if missing is None else absent - int(np.count_nonzero(missing))
        self.add(name, to_vector_column(vectors, missing), found=len(codes) - absent, fallback=fallback)
        self.columns[f"{name}_status"] = status_column(codes)


def status_column(codes: NDArray[np.uint8]) -> pa.Array:
    return pa.DictionaryArray.from_arrays(nullable(codes.view(np.int8)), _STATUS_NAMES, safe=False)


def check_leakage(release: Release, times: NDArray[np.int64]) -> None:
    """Refuse to join a pinned version to rows from before its `as_of`."""
    version = release.newest
    if release.pinned and (early := np.count_nonzero(times < version.as_of_ns)):
        raise LeakageError(
            f"{version.ref} learned from data up to {format_instant(version.as_of_ns)}, and {early:,} of the rows are "
            f"earlier, from {format_instant(times.min())}. Ask for {release.name!r} to give each row the version of "
            "its time, or pass allow_leakage=True."
        )


def by_version(release: Release, times: NDArray[np.int64]) -> Iterator[tuple[Version | None, Indices]]:
    """The rows that see each version, and with None those before the first. All rows see a pinned one."""
    if release.pinned:
        yield release.newest, np.arange(len(times))
        return
    if len(times) and (only := release.at(times[times.argmin()])) is release.at(times[times.argmax()]):
        yield only, np.arange(len(times))
        return
    order, starts = group(release.visible(times), len(release.versions))
    for version, rows in zip([*release.versions, None], np.split(order, starts[1:]), strict=True):
        if len(rows):
            yield version, rows
