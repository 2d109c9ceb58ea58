"""The ticket encoder: one vector for a row, from its text, categories, numbers and the embeddings of its IDs."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np
import pyarrow as pa
import xxhash

from embedbank.aliases import Bools, Float32s, Int64s
from embedbank.joins.encoders.columns import CategoryColumn, row_wise_product
from embedbank.joins.encoders.saving import from_bytes, to_bytes
from embedbank.joins.encoders.ticket_cache import Cached, TextVectors, cached, is_cached
from embedbank.joins.encoders.ticket_parts import Category, IdVectors, Meaning, Number, Part, Vector, Words
from embedbank.storage.mapped import Parts
from embedbank.storage.memory_cache import MemoryCache
from embedbank.tables.buffers import nullable, to_numbers
from embedbank.tables.erased import ErasedKeys
from embedbank.tables.matching import match
from embedbank.tables.revisions import Table
from embedbank.tables.segments import Segment
from embedbank.text.hashing import TermWeights
from embedbank.text.pretrained import unit_length

_BLOCK_ROWS = 4096


@dataclass(frozen=True, eq=False)
class Linear:
    """The map `(vectors - centre) @ weights`."""

    centre: Float32s
    weights: Float32s

    def apply(self, vectors: Float32s) -> Float32s:
        return row_wise_product(vectors - self.centre, self.weights)


@dataclass(frozen=True, eq=False)
class Forecast:
    """Appends a linear forecast of the row's label, which then makes up `share` of a similarity."""

    linear: Linear
    share: float

    def apply(self, vectors: Float32s) -> Float32s:
        forecasts = unit_length(self.linear.apply(vectors))
        return np.hstack([vectors * (1 - self.share) ** 0.5, forecasts * self.share**0.5])


@dataclass(frozen=True, eq=False)
class Damping:
    """Takes away the `shares` of a vector along `directions` (dimension, count), in which duplicates tend to differ."""

    directions: Float32s
    shares: Float32s

    def apply(self, vectors: Float32s) -> Float32s:
        along = row_wise_product(vectors, self.directions)
        return vectors - row_wise_product(along * self.shares, self.directions.T)


Step = Forecast | Damping | Linear


@dataclass(frozen=True, eq=False)
class TicketEncoder:
    """The fitted parameters.

    A row's vector starts as its `parts` side by side, each with its share of a similarity in `weights`. The words and
    the categories are random codes, so they lie on top of one another. Then come the `steps`, each of which leaves the
    vector with length 1. A row with no value in any part has no vector.
    """

    table: str
    key: str
    parts: list[Part]
    weights: list[float]
    steps: list[Step]
    dim: int

    @cached_property
    def reads(self) -> list[str]:
        return list(dict.fromkeys(column for part in self.parts for column in part.columns))

    def encode(
        self, tables: Mapping[str, Table], keys: pa.Array, times: Int64s, out: Float32s, cache: MemoryCache
    ) -> Bools:
        """Write the vector of each key's newest row at its time into `out`, and return whether there is one."""
        table = tables[self.table]
        segments, rows = locate(table, self.key, keys, times)
        found = np.zeros(len(keys), np.bool_)
        for number, segment in enumerate(table.segments):
            asked = np.flatnonzero(segments == number)
            wanted, places = np.unique(rows[asked], return_inverse=True)
            if not len(wanted):
                continue
            if 2 * len(wanted) > segment.rows or is_cached(segment, self.variant):
                vectors = self.of_segment(table, segment)["vectors"]
                places = rows[asked]
            else:
                vectors = self.vectors(table, segment.columns.select(self.reads).take(nullable(wanted)))
            for first in range(0, len(asked), _BLOCK_ROWS):
                block = slice(first, first + _BLOCK_ROWS)
                taken = vectors[places[block]]
                out[asked[block]] = taken
                found[asked[block]] = taken.any(axis=1)
        return found

    def of_segment(self, table: Table, segment: Segment) -> Cached:
        """Return the `vectors` of all a segment's rows, and whether each row has one (`found`). They are cached."""

        def compute() -> Parts:
            if self.meaning is not None:
                TextVectors(replace(table, segments=(segment,)), self.meaning).fill()
            vectors = self.vectors(table, segment.columns)
            return {"vectors": vectors, "found": vectors.any(axis=1)}

        return cached(segment, self.variant, compute)

    def vectors(self, table: Table, rows: pa.Table) -> Float32s:
        """Return the vector of each of `rows`, or zeros. They need not be stored: `table` only lends its caches."""
        out = np.empty((len(rows), self.dim), np.float32)
        for first in range(0, len(rows), _BLOCK_ROWS):
            vectors = self.combine([part_values(part, table, rows.slice(first, _BLOCK_ROWS)) for part in self.parts])
            has_value = vectors.any(axis=1, keepdims=True)
            for step in self.steps:
                vectors = unit_length(step.apply(vectors))
            out[first : first + _BLOCK_ROWS] = vectors * has_value
        return out

    def combine(self, values: list[Float32s]) -> Float32s:
        """Join the values of the parts into vectors of length 1, as they are before the `steps`."""
        weighted = [matrix * weight**0.5 for matrix, weight in zip(values, self.weights, strict=True)]
        coded = [matrix for part, matrix in zip(self.parts, weighted, strict=True) if _is_coded(part)]
        others = [matrix for part, matrix in zip(self.parts, weighted, strict=True) if not _is_coded(part)]
        return unit_length(np.hstack([*others, np.asarray(sum(coded))] if coded else others))

    @property
    def meaning(self) -> Meaning | None:
        return next((part for part in self.parts if isinstance(part, Meaning)), None)

    @property
    def text_columns(self) -> list[str]:
        return next((part.columns for part in self.parts if isinstance(part, Meaning | Words)), [])

    @cached_property
    def variant(self) -> str:
        """The name of the caches of these parameters' vectors."""
        return f"ticket vectors {xxhash.xxh3_128_hexdigest(self.to_bytes())}"

    def without(self, erased: ErasedKeys) -> "TicketEncoder":
        """Return the encoder without its copies of erased IDs' vectors, which is all that it keeps of any ID."""
        parts = [part.without(erased) if isinstance(part, IdVectors) else part for part in self.parts]
        return self if parts == self.parts else replace(self, parts=parts)

    def to_bytes(self) -> bytes:
        return to_bytes(self)

    @classmethod
    def from_bytes(cls, data: bytes) -> "TicketEncoder":
        parts = (Meaning, Words, TermWeights, Category, Number, Vector, IdVectors, CategoryColumn)
        return cast(TicketEncoder, from_bytes(data, (cls, *parts, Linear, Forecast, Damping)))


def part_values(part: Part, table: Table, rows: pa.Table) -> Float32s:
    return (TextVectors(table, part) if isinstance(part, Meaning) else part).values(rows)


def combined_width(parts: list[Part]) -> int:
    """The length of the vectors of `TicketEncoder.combine`."""
    coded = max((part.width for part in parts if _is_coded(part)), default=0)
    return coded + sum(part.width for part in parts if not _is_coded(part))


def locate(table: Table, key: str, keys: pa.Array, times: Int64s) -> tuple[Int64s, Int64s]:
    """Return the segment of each key's newest row at its time, or -1, and the row's number in that segment."""
    matched = match(table, (key,), [keys], times)
    if not matched.found.any():
        return np.full(len(keys), -1), np.zeros(len(keys), np.int64)
    parts = matched.picked.parts
    segments = np.repeat([table.segments.index(segment) for segment, _ in parts], [len(rows) for _, rows in parts])
    rows = np.concatenate([to_numbers(rows.cast(pa.int64()), np.int64) for _, rows in parts])
    order = slice(None) if matched.picked.order is None else to_numbers(matched.picked.order.cast(pa.int64()), np.int64)
    return np.where(matched.found, segments[order], -1), rows[order]


def _is_coded(part: Part) -> bool:
    return isinstance(part, Words | Category)
