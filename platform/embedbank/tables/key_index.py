"""Finding keys: a hash table made of plain arrays, so that it is built once and memory-mapped by every process.

Arrow's `index_in` builds its table again in each call. In CPU time, among a million text keys it needs 100 ms to find
one key, and 227 ms to find a million, for which this index needs 86 ms. For a million consecutive integers the times
are 151 ms and 2.5 ms.
"""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from embedbank.aliases import Array, Bytes, Int32s, Int64s
from embedbank.kernels import kernel_sized_by
from embedbank.tables.buffers import frozen, nullable, text_buffers, to_flags, to_numbers
from embedbank.tables.keys import INTEGER, TEXT, cast_keys

Positions = Int32s
_DENSE, _HASHED_INTEGERS, _HASHED_TEXT = range(3)
_BLOCK = 128  # keys whose slots are read ahead together


def _bytes(keys: pa.Array) -> tuple[Int64s, Bytes]:
    """Where each key's bytes start, and all the bytes."""
    if keys.type == INTEGER or not len(keys):
        return frozen(np.arange(0, 8 * len(keys) + 1, 8)), frozen(to_numbers(keys, np.int64).view(np.uint8))
    starts, data = text_buffers(keys)
    return frozen(starts), frozen(data)


@kernel_sized_by("asked", few=40_000)
def _probe(
    slots: Int32s, starts: Int64s, data: Bytes, asked_starts: Int64s, asked: Bytes, found: Int32s, fill: Int32s
) -> int:
    """Find each asked key by linear probing. While the table is built, `fill` is `slots`, and takes the new keys.

    The hash is 64-bit FNV-1a with a final multiplication, and is part of the cache layout.
    The first guesses of a block of keys are read ahead, so that their cache misses overlap. What that read is returned
    only to keep the compiler from dropping it.
    """
    mask = len(slots) - 1
    read_ahead = 0
    for block in range(0, len(found), _BLOCK):
        end = min(block + _BLOCK, len(found))
        for row in range(block, end):
            state = np.uint64(0xCBF29CE484222325)
            for at in range(np.uint64(asked_starts[row]), np.uint64(asked_starts[row + 1])):
                state = (state ^ np.uint64(asked[at])) * np.uint64(0x100000001B3)
            state = (state ^ (state >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
            found[row] = np.int64(state >> np.uint64(33)) & mask
        for row in range(block, end if len(data) else block):
            guess = max(slots[found[row]], 0)
            read_ahead |= data[min(starts[guess], len(data) - 1)] | data[starts[guess + 1] - 1]
        for row in range(block, end):
            first = np.uint64(asked_starts[row])
            slot = np.int64(found[row])
            size = asked_starts[row + 1] - asked_starts[row]
            while slots[slot] >= 0:
                start = starts[slots[slot]]
                if starts[slots[slot] + 1] - start == size:
                    differs = False
                    for at in range(np.uint64(size)):
                        differs |= data[np.uint64(start) + np.uint64(at)] != asked[first + np.uint64(at)]
                    if not differs:
                        break
                slot = (slot + 1) & mask
            found[row] = slots[slot]
            if len(fill) and found[row] < 0:
                fill[slot] = row
    return read_ahead


_NO_FILL = np.empty(0, np.int32)


def _close_range(keys: pa.Array) -> range | None:
    """The range of integer keys, if they lie close enough together to index an array."""
    values = to_numbers(keys, np.int64)
    low, high = (int(values.min()), int(values.max())) if len(values) else (0, 0)
    return range(low, high + 1) if high - low < 8 * len(values) + 100_000 else None


def _sorted_distinct(keys: pa.Array) -> pa.Array:
    keys = keys.drop_null() if keys.null_count else keys
    close = _close_range(keys) if keys.type == INTEGER else None
    if not close:
        return pc.unique(keys).sort()
    values = to_numbers(keys, np.int64)
    seen = np.zeros(len(close), np.bool_)
    seen[values - close.start if close.start else values] = True
    return nullable(seen.nonzero()[0] + close.start)


class _ColumnIndex:
    """The positions of one column's distinct keys. Integers that lie close together need no hashing."""

    def __init__(self, header: Array, slots: Array, starts: Array, data: Array) -> None:
        self.arrays = {"header": header, "slots": frozen(slots), "starts": frozen(starts), "data": frozen(data)}
        self.layout, self.size, self.low = header.tolist()
        self.type = TEXT if self.layout == _HASHED_TEXT else INTEGER

    @classmethod
    def build(cls, keys: pa.Array) -> Self:
        size = len(keys)
        if keys.type == INTEGER and (close := _close_range(keys)):
            slots = np.full(len(close) + 1, -1, np.int32)
            slots[to_numbers(keys, np.int64) - close.start] = np.arange(size, dtype=np.int32)
            return cls(np.array([_DENSE, size, close.start]), slots, np.empty(0, np.int64), np.empty(0, np.uint8))
        starts, data = _bytes(keys)
        slots = np.full(2 << size.bit_length(), -1, np.int32)
        _probe(frozen(slots), starts, data, starts, data, np.empty(size, np.int32), slots)
        return cls(np.array([_HASHED_TEXT if keys.type == TEXT else _HASHED_INTEGERS, size, 0]), slots, starts, data)

    def keys(self) -> pa.Array:
        """The keys that `build` was given."""
        slots = self.arrays["slots"]
        if self.layout == _DENSE:
            taken = np.flatnonzero(slots >= 0)
            return nullable(taken[slots[taken].argsort()] + self.low)
        parts = ["starts", "data"] if self.type == TEXT else ["data"]
        return pa.Array.from_buffers(self.type, self.size, [None, *(pa.py_buffer(self.arrays[part]) for part in parts)])

    def find(self, keys: pa.Array) -> Positions:
        """The position of each key, or -1."""
        keys = cast_keys(keys, self.type)
        slots = self.arrays["slots"]
        if self.layout == _DENSE:
            # As unsigned numbers, keys below the range are above it too. The last slot is empty.
            distance = (to_numbers(keys, np.int64) - self.low).view(np.uint64)
            found = slots.take(np.minimum(distance, len(slots) - 1, out=distance).view(np.int64))
        else:
            found = np.empty(len(keys), np.int32)
            _probe(slots, self.arrays["starts"], self.arrays["data"], *_bytes(keys), found, _NO_FILL)
        if keys.null_count:
            found[to_flags(keys.is_null())] = -1
        return found


def _pair(left: Positions, right: Positions, right_size: int) -> pa.Array:
    """Two columns' positions as one integer key."""
    return nullable(left.astype(np.int64) * right_size + right, (left | right) >= 0)


class KeyIndex:
    """The position of each key, of one column or several. Columns come from `as_keys`; a null matches nothing."""

    def __init__(self, levels: Sequence[_ColumnIndex]) -> None:
        self._levels = levels  # The first column; then each later column, and its pairs with all before it.

    def __len__(self) -> int:
        return self._levels[-1].size

    @classmethod
    def build(cls, columns: Sequence[pa.Array]) -> Self:
        """Index keys that are distinct and not null: each one's position is its row."""
        return cls([_ColumnIndex.build(columns[0])]) if len(columns) == 1 else cls.encode(columns)[0]

    @classmethod
    def encode(cls, columns: Sequence[pa.Array], *, sort: bool = False) -> tuple[Self, Positions]:
        """Index the distinct keys, sorted or in order of appearance, and give each row's position."""
        levels: list[_ColumnIndex] = []

        def add(keys: pa.Array) -> Positions:
            levels.append(_ColumnIndex.build(_sorted_distinct(keys) if sort else pc.unique(keys).drop_null()))
            return levels[-1].find(keys)

        positions = add(columns[0])
        for column in columns[1:]:
            right = add(column)
            positions = add(_pair(positions, right, levels[-1].size))
        return cls(levels), positions

    def find(self, columns: Sequence[pa.Array]) -> Positions:
        """The position of each row's key, or -1."""
        positions = self._levels[0].find(columns[0])
        for at in range(1, len(columns)):
            level, pairs = self._levels[2 * at - 1 : 2 * at + 1]
            positions = pairs.find(_pair(positions, level.find(columns[at]), level.size))
        return positions

    def keys(self) -> pa.Array:
        """The keys of an index of one column, by position."""
        [level] = self._levels
        return level.keys()

    def to_arrays(self) -> dict[str, Array]:
        """The arrays to cache, from which `from_arrays` makes the index again."""
        return {f"{part}{at}": array for at, level in enumerate(self._levels) for part, array in level.arrays.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        count = sum(name.startswith("header") for name in arrays)
        parts = ("header", "slots", "starts", "data")
        return cls([_ColumnIndex(*(arrays[f"{part}{at}"] for part in parts)) for at in range(count)])
