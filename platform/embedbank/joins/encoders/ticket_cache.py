"""A pretrained model's vectors for the texts of a table, cached on disk beside each segment.

A vector is found by a hash of its text. So a new segment, even one that merges or replaces others, encodes only the
texts that no earlier segment had.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import xxhash

from embedbank.aliases import Array, Float32s, Int64s, UInt64s
from embedbank.joins.encoders.ticket_parts import Meaning, joined_text
from embedbank.storage.mapped import Parts, load_parts, mapped
from embedbank.tables.buffers import nullable
from embedbank.tables.revisions import Table
from embedbank.tables.segments import Segment
from embedbank.text.pretrained import TextModel, open_model

_FEW_TEXTS = 256
"""A read that lacks up to this many vectors, half a second's work, does not wait for a large segment to be encoded."""
_EARLIER_OF_A_SIZE = 16

Cached = Mapping[str, Array]
"""The sorted `hashes` of some texts, and their `vectors`."""


@dataclass(frozen=True)
class TextVectors:
    """The vectors of `meaning` for one table. `model` is given only to run it on another device than the CPU."""

    table: Table
    meaning: Meaning
    model: TextModel | None = None

    def values(self, rows: pa.Table) -> Float32s:
        """Return the vector of each row, whether or not the table holds it."""
        texts = joined_text(rows, self.meaning.columns)
        hashes = _hashes(texts)
        vectors = np.zeros((len(texts), self.meaning.width), np.float32)
        uncached = [segment for segment in self.table.segments if not is_cached(segment, self._variant)]
        lacking = _copy_known(hashes, vectors, (self._of(one) for one in self.table.segments if one not in uncached))
        if len(lacking) > _FEW_TEXTS or sum(segment.rows for segment in uncached) <= _FEW_TEXTS:
            lacking = _copy_known(hashes, vectors, map(self._of, uncached), lacking)
        self._encode(texts, vectors, lacking)
        return vectors

    def fill(self) -> None:
        """Encode whatever the caches of the table's segments lack."""
        for segment in self.table.segments:
            self._of(segment)

    @property
    def _variant(self) -> str:
        return repr(["text vectors", self.table.name, self.meaning.columns, self.meaning.digest])

    def _of(self, segment: Segment) -> Cached:
        def compute() -> Parts:
            texts = joined_text(segment.columns, self.meaning.columns)
            hashes, firsts = np.unique(_hashes(texts), return_index=True)
            vectors = np.zeros((len(hashes), self.meaning.width), np.float32)
            lacking = _copy_known(hashes, vectors, self._earlier(segment))
            self._encode(texts.take(nullable(firsts)), vectors, lacking)
            return {"hashes": hashes, "vectors": vectors}

        return cached(segment, self._variant, compute, is_costly=True)

    def _encode(self, texts: pa.Array, vectors: Float32s, rows: Int64s) -> None:
        if len(rows):
            model = self.model or open_model(self.meaning.model, self.meaning.digest)
            vectors[rows] = np.nan_to_num(model.encode(texts.take(nullable(rows))))

    def _earlier(self, segment: Segment) -> Iterator[Cached]:
        """Yield the caches of other segments, present or past, that are likely to hold this one's texts.

        There may be thousands until `gc` runs. A table has only a few segments of each size, so the newest caches of
        each size are enough.
        """
        files = segment.files
        name = files.cache_folder(segment.file, self._variant).name
        found: list[tuple[int, int, Path]] = []
        for path in files.cache.glob(f"*/{name}/vectors.npy"):
            with suppress(OSError):
                status = path.stat()
                found.append((status.st_mtime_ns, status.st_size.bit_length(), path.parent))
        taken = Counter[int]()
        for _, size, folder in sorted(found, reverse=True):
            taken[size] += 1
            if taken[size] <= _EARLIER_OF_A_SIZE and files.cache_is_whole(folder):
                with suppress(OSError):
                    yield load_parts(folder)


def cached(segment: Segment, variant: str, compute: Callable[[], Parts], *, is_costly: bool = False) -> Cached:
    """Return arrays that derive from a segment: from memory, or else from disk, or else from `compute`."""
    files = segment.files
    key = (cached, segment.file, variant)
    return files.memory_cache.get(key, lambda: mapped(files, segment.file, variant, compute, is_costly=is_costly))


def is_cached(segment: Segment, variant: str) -> bool:
    files = segment.files
    in_memory = files.memory_cache.find((cached, segment.file, variant)) is not None
    return in_memory or files.cache_is_whole(files.cache_folder(segment.file, variant))


def _hashes(texts: pa.Array) -> UInt64s:
    return np.fromiter((xxhash.xxh3_64_intdigest(text.encode()) for text in texts.to_pylist()), np.uint64, len(texts))


def _copy_known(hashes: UInt64s, vectors: Float32s, caches: Iterable[Cached], rows: Int64s | None = None) -> Int64s:
    """Fill those of the `rows` (by default all) whose texts the caches hold, and return the others."""
    lacking = np.arange(len(hashes)) if rows is None else rows
    for cache in caches if len(lacking) else ():
        if len(cache["hashes"]):
            places = cache["hashes"].searchsorted(hashes[lacking]).clip(max=len(cache["hashes"]) - 1)
            held = cache["hashes"][places] == hashes[lacking]
            vectors[lacking[held]] = cache["vectors"][places[held]]
            lacking = lacking[~held]
        if not len(lacking):
            break
    return lacking
