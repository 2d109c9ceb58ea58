"""Finding erased keys among rows. Whatever takes rows into a store passes them through `erased_keys(store).without`.

A column holds a key if it has the name that the key was erased under. Keys compare as text, so 7, 7.0 and "7" are one.
"""

import hashlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from embedbank.aliases import Bools
from embedbank.catalog import schema
from embedbank.storage.repository import Repository
from embedbank.tables.arrays import is_list, is_text
from embedbank.tables.buffers import flags, text_array, to_flags
from embedbank.tables.keys import TEXT, contiguous

Column = pa.Array | pa.ChunkedArray


def key_hash(key: str) -> str:
    """The one-way hash that the catalog keeps in place of an erased key. This is a stored format."""
    return hashlib.blake2b(key.encode(), digest_size=16, person=b"embedbank erase").hexdigest()


@dataclass
class KeySet:
    """Erased keys, known by their `hashes` alone or as text. `keys` gains each one that a hash turns out to match."""

    keys: set[str] = field(default_factory=set)
    hashes: Collection[str] = ()

    def __contains__(self, value: object) -> bool:
        """Whether one value of a JSON document is an erased key."""
        text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
        if self.hashes and key_hash(text) in self.hashes:
            self.keys.add(text)
        return text in self.keys

    def marks(self, column: Column) -> Bools:
        """Mark the values that are erased keys."""
        values = _comparable(contiguous(column))
        if values is None:
            return np.zeros(len(column), bool)
        distinct = pc.unique(values).drop_null()
        texts = distinct.cast(TEXT)
        if self.hashes:
            self.keys.update(text for text in texts.to_pylist() if key_hash(text) in self.hashes)
        erased = distinct.filter(pc.is_in(texts, text_array(list(self.keys))))
        return to_flags(pc.is_in(values, erased)) if len(erased) else np.zeros(len(column), bool)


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

    def columns_in(self, columns: Iterable[pa.Field]) -> list[str]:
        """The names of those columns that can hold an erased key: under their own name, or in a field of a struct."""
        return [one.name for one in columns if one.name in self.by_column or self.columns_in(_fields(one.type))]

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
            fields = pa.table(values.flatten(), schema=pa.schema(list(kind)))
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
        owners = np.arange(len(values)).repeat(pc.list_value_length(values).fill_null(0).to_numpy())
        if pa.types.is_fixed_size_list(kind):  # Such a list cannot get shorter, so its row goes.
            return values, np.isin(np.arange(len(values)), owners[marks])
        offsets = pa.array(owners[~marks].searchsorted(np.arange(len(values) + 1)))
        lists = pa.LargeListArray.from_arrays(offsets, screened.filter(flags(~marks)), mask=values.is_null())
        return lists.cast(kind), np.zeros(len(values), bool)


def _fields(kind: pa.DataType) -> list[pa.Field]:
    """The fields of a struct, or of the structs in a list."""
    if is_list(kind):
        return _fields(kind.value_type)
    return list(kind) if pa.types.is_struct(kind) else []


def from_erasures(erasures: Iterable[schema.Row]) -> ErasedKeys:
    """The keys of these rows of the catalog's `erasures`."""
    hashes: dict[str, set[str]] = {}
    for erasure in erasures:
        for column in erasure.columns:
            hashes.setdefault(column, set()).update(erasure.hashes)
    return ErasedKeys({column: KeySet(hashes=held) for column, held in hashes.items()})


def erased_keys(store: Repository) -> ErasedKeys:
    """Every key that was erased from the store. Inside `store.writing()`, no erasure can add to them."""

    def read() -> ErasedKeys:
        with store.catalog.read() as db:
            return from_erasures(db.execute(sa.select(*schema.erasures.c["columns", "hashes"])))

    return store.memory_cache.get((ErasedKeys, store.erasure_count()), read)
