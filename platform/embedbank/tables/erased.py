"""Finding erased keys among rows. Whatever takes rows into a store passes them through `erased_keys(store).without`.

A column holds a key if it has the name that the key was erased under. Keys compare as text, so 7, 7.0 and "7" are one.
"""

import hashlib
import re
import zlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from embedbank.aliases import Bools, Int64s, Keys
from embedbank.catalog import schema
from embedbank.storage.repository import Repository
from embedbank.tables.arrays import is_list, is_text
from embedbank.tables.buffers import flags, text_array, to_flags
from embedbank.tables.keys import TEXT, as_keys, contiguous

_BUCKETS = 1 << 20
"""With 10,000 erased keys, one other key in a hundred shares a bucket with one of them."""
_LEAST = -(2**63) + 1
"""Stand-ins for erased keys count up from here, far from any real ID."""
_WHOLE_NUMBER = r"^(-?[0-9]+)\.0+$"


def spelt(keys: pa.Array) -> pa.Array:
    """Keys as the text by which they are compared. pandas writes the ID 7 as "7.0" if its column has nulls."""
    return pc.replace_substring_regex(keys, _WHOLE_NUMBER, r"\1") if keys.type == TEXT else keys.cast(TEXT)


def is_key_hash(text: object) -> bool:
    return isinstance(text, str) and bool(re.fullmatch("[0-9a-f]{1,5}-[0-9a-f]{32}", text))


def key_hash(key: str) -> str:
    """What the catalog keeps in place of an erased key: a bucket, and a one-way hash. This is a stored format.

    The bucket takes a tenth of the time, and rules out nearly all other keys.

    >>> key_hash("17850")
    'fe001-3554505f98087759bff92a959129f7b0'
    """
    data = key.encode()
    digest = hashlib.blake2b(data, digest_size=16, person=b"embedbank erase").hexdigest()
    return f"{zlib.crc32(data) % _BUCKETS:x}-{digest}"


@dataclass
class KeySet:
    """Erased keys, known by their `hashes` alone or as text. `keys` gains each one that a hash turns out to match."""

    keys: set[str] = field(default_factory=set)
    hashes: Collection[str] = ()

    def __contains__(self, value: object) -> bool:
        """Whether one value of a JSON document is an erased key."""
        text = re.sub(_WHOLE_NUMBER, r"\1", str(value))
        if self.hashes and key_hash(text) in self.hashes:
            self.keys.add(text)
        return text in self.keys

    def masked(self, values: Sequence[Any]) -> list[Any]:
        """The values in their positions, with each erased key replaced by one of its type that no row has."""
        return [type(value)(_LEAST + place) if value in self else value for place, value in enumerate(values)]

    def marks(self, column: pa.Array | pa.ChunkedArray) -> Bools:
        """Mark the values that are erased keys."""
        values = _comparable(contiguous(column))
        if values is None:
            return np.zeros(len(column), bool)
        distinct = pc.unique(values).drop_null()
        texts = spelt(distinct)
        if self.hashes:
            checksums = np.fromiter(map(zlib.crc32, texts.cast(pa.large_binary()).to_pylist()), np.uint32, len(texts))
            possible = texts.filter(flags(self._used_buckets[checksums % _BUCKETS]))
            self.keys.update([text for text in possible.to_pylist() if key_hash(text) in self.hashes])
        erased = distinct.filter(pc.is_in(texts, text_array(list(self.keys))))
        return to_flags(pc.is_in(values, erased)) if len(erased) else np.zeros(len(column), bool)

    @cached_property
    def _used_buckets(self) -> Bools:
        used = np.zeros(_BUCKETS, bool)
        used[[int(one.partition("-")[0], 16) for one in self.hashes]] = True
        return used


def _comparable(values: pa.Array) -> pa.Array | None:
    """The values in a type whose text is that of a key, or None if they cannot be keys."""
    kind = values.type
    if pa.types.is_dictionary(kind):
        return _comparable(values.dictionary_decode())
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):  # pandas gives floats for IDs with some nulls.
        numbers = values.cast(pa.float64(), safe=False) if pa.types.is_floating(kind) else values
        return pc.if_else(pc.equal(numbers, pc.floor(numbers)), numbers, pa.NA).cast(pa.int64(), safe=False)
    if is_text(kind) or pa.types.is_date32(kind):
        return values.cast(TEXT)
    return values if pa.types.is_integer(kind) or pa.types.is_boolean(kind) else None


@dataclass(frozen=True)
class ErasedKeys:
    """The erased keys of each column name. It is false if there are none."""

    by_column: Mapping[str, KeySet]

    def __bool__(self) -> bool:
        return bool(self.by_column)

    def __getitem__(self, column: str) -> KeySet:
        return self.by_column.get(column) or KeySet()

    def also_named(self, pairs: Iterable[tuple[str, str]]) -> "ErasedKeys":
        """These keys under more names. Each pair is a column, and another name for it."""
        by_column = dict(self.by_column)
        for column, other in pairs:
            if column in by_column:
                by_column.setdefault(other, by_column[column])
        return ErasedKeys(by_column)

    def with_keys(self, keys: Mapping[str, Keys]) -> "ErasedKeys":
        """These keys and some more, which are given by column."""
        more = {
            name: KeySet({*self[name].keys, *spelt(as_keys(keys[name], name)).to_pylist()}, self[name].hashes)
            for name in keys
        }
        return ErasedKeys({**self.by_column, **more})

    def hashes(self) -> dict[str, list[str]]:
        """The sorted hashes of each column's keys, as the catalog keeps them."""
        return {name: sorted({*one.hashes, *map(key_hash, one.keys)}) for name, one in self.by_column.items()}

    def columns_in(self, columns: Iterable[pa.Field]) -> list[str]:
        """The names of those columns that can hold an erased key: under their own name, or in a field of a struct."""
        return [one.name for one in columns if one.name in self.by_column or self.columns_in(struct_fields(one.type))]

    def holding(self, rows: pa.Table) -> Bools:
        """Mark the rows that have an erased key anywhere, if only in a list."""
        marks = np.zeros(len(rows), bool)
        for name in self.columns_in(rows.schema):
            marks |= self._holding(name, contiguous(rows[name]))
        return marks

    def _holding(self, name: str, values: pa.Array) -> Bools:
        if pa.types.is_struct(values.type):
            return self.holding(_as_table(values))
        if not is_list(values.type):
            return self[name].marks(values)
        return np.isin(np.arange(len(values)), _owners(values)[self._holding(name, values.flatten())])

    def screen(self, rows: pa.Table) -> tuple[pa.Table, Bools]:
        """Return all the rows with the erased keys taken out of their lists, and a mask of the rows to drop.

        If no list changes, the table is `rows` itself.
        """
        dropped = np.zeros(len(rows), bool)
        for name in self.columns_in(rows.schema):
            values = contiguous(rows[name])
            screened, marks = self._screen(name, values)
            dropped |= marks
            if screened is not values:
                rows = rows.set_column(rows.column_names.index(name), rows.field(name), screened)
        return rows, dropped

    def without(self, rows: pa.Table) -> pa.Table:
        """The rows that have no erased key, with none in their lists either. It is `rows` itself if all are so."""
        rows, dropped = self.screen(rows)
        return rows.filter(flags(~dropped)) if dropped.any() else rows

    def _screen(self, name: str, values: pa.Array) -> tuple[pa.Array, Bools]:
        kind = values.type
        if pa.types.is_struct(kind):
            fields = _as_table(values)
            screened, marks = self.screen(fields)
            if screened is not fields:
                values = pc.if_else(values.is_valid(), contiguous(screened.to_struct_array()).cast(kind), values)
            return values, marks
        if not is_list(kind):
            return values, self[name].marks(values)
        items = values.flatten()
        screened, marks = self._screen(name, items)
        if screened is items and not marks.any():
            return values, np.zeros(len(values), bool)
        if pa.types.is_fixed_size_list(kind):  # Such a list cannot get shorter, so its row goes.
            return values, self._holding(name, values)
        offsets = pa.array(_owners(values)[~marks].searchsorted(np.arange(len(values) + 1)))
        lists = pa.LargeListArray.from_arrays(offsets, screened.filter(flags(~marks)), mask=values.is_null())
        return lists.cast(kind), np.zeros(len(values), bool)


def _as_table(structs: pa.StructArray) -> pa.Table:
    return pa.table(structs.flatten(), names=[field.name for field in structs.type])


def _owners(lists: pa.Array) -> Int64s:
    """The row of each item of `lists.flatten()`."""
    return np.arange(len(lists)).repeat(pc.list_value_length(lists).fill_null(0).to_numpy())


def struct_fields(kind: pa.DataType) -> list[pa.Field]:
    """The fields of a struct, or of the structs in a list."""
    if is_list(kind):
        return struct_fields(kind.value_type)
    return list(kind) if pa.types.is_struct(kind) else []


def from_hashes(erasures: Iterable[Mapping[str, list[str]]]) -> ErasedKeys:
    """The keys of several erasures, each given as `ErasedKeys.hashes` gives it."""
    hashes: dict[str, set[str]] = {}
    for erasure in erasures:
        for column, listed in erasure.items():
            hashes.setdefault(column, set()).update(listed)
    return ErasedKeys({column: KeySet(hashes=held) for column, held in hashes.items()})


def erased_keys(store: Repository) -> ErasedKeys:
    """Every key that was erased from the store. Inside `store.writing()`, no erasure can add to them."""

    def read() -> ErasedKeys:
        with store.catalog.read() as db:
            return from_hashes(db.scalars(sa.select(schema.erasures.c.hashes)))

    return store.memory_cache.get((ErasedKeys, store.erasure_count()), read)
