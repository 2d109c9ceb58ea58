"""Digests of the rows known before a cut-off, which tell whether a version's data has changed since it was trained.

They are stored with versions, so a change to the hashing makes every chain train again. The hashes of
`learning.leakage`, which are stored too, would miss changes: they round integers above 2**53 and ignore a list's order.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from embedbank.aliases import Float64s, Int64s, UInt64s
from embedbank.learning.columns import decoded
from embedbank.tables.arrays import is_list, is_text
from embedbank.trainers.protocol import TrainingData

_NULL = np.uint64(0xD1B54A32D192ED03)
_MULTIPLIERS = (np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB))  # SplitMix64's


class KnownRows:
    """Timed training data, sorted by when it became known, of which only `columns` count. None means all."""

    def __init__(self, data: TrainingData, columns: Sequence[str] | None) -> None:
        assert data.known is not None
        self.data = data
        self._known = data.known
        self._columns = [name for name in sorted(data.rows.column_names) if columns is None or name in columns]
        self._totals: dict[tuple[str, ...], UInt64s] = {}

    def count(self, cutoff: int) -> int:
        """The number of rows known before a cut-off, where each version of a corrected row counts."""
        return int(np.searchsorted(self._known, cutoff))

    def count_in_force(self, cutoff: int) -> int:
        """The number of rows that a trainer gets at a cut-off."""
        return self.count(cutoff) - len(self._replaced(cutoff))

    def digest(self, cutoff: int) -> str:
        """A digest of the rows in force just before a cut-off.

        It ignores their order, whether 1 is stored as 1.0, and the columns that have no value until later.
        """
        count = self.count(cutoff)
        return self._digest(cutoff, [name for name in self._columns if self.data.rows[name][:count].null_count < count])

    def has_digest(self, cutoff: int, digest: str) -> bool:
        """Whether a version's recorded digest is that of these rows. In older stores it covers empty columns too."""
        return digest == self.digest(cutoff) or digest == self._digest(cutoff, self._columns)

    def _replaced(self, cutoff: int) -> Int64s:
        """The rows that were both known and replaced before a cut-off."""
        if self.data.replaced is None:
            return np.zeros(0, np.int64)
        return np.flatnonzero(self.data.replaced[: self.count(cutoff)] < cutoff)

    def _digest(self, cutoff: int, columns: list[str]) -> str:
        totals = self._running_totals(tuple(columns))
        replaced = self._replaced(cutoff)
        total = int(totals[self.count(cutoff)]) - int((totals[replaced + 1] - totals[replaced]).sum())
        return f"{total % 2**64:016x}"

    def _running_totals(self, columns: tuple[str, ...]) -> UInt64s:
        """The sums of the first rows' hashes, from that of no rows to that of all."""
        if columns not in self._totals:
            totals = np.zeros(len(self.data) + 1, np.uint64)
            for clock in (self.data.times, self._known):
                _mix(totals[1:], np.asarray(clock).view(np.uint64))
            for name in columns:
                _mix(totals[1:], _hashes(decoded(self.data.rows[name])))
            self._totals[columns] = np.cumsum(totals, out=totals)
        return self._totals[columns]


def _mix(hashes: UInt64s, values: UInt64s) -> UInt64s:
    """Fold `values` into `hashes` in place."""
    hashes += values
    for multiplier in _MULTIPLIERS:
        hashes *= multiplier
        hashes ^= hashes >> np.uint64(32)
    return hashes


def _hashes(values: pa.Array) -> UInt64s:
    """64 bits for each value, which differ when the values do."""
    kind = values.type
    if pa.types.is_null(kind):
        return np.full(len(values), _NULL)
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        hashes = values.cast(pa.int64(), safe=False).fill_null(0).to_numpy().view(np.uint64)
    elif pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        hashes = _number_hashes(values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
    elif pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        hashes = _hashes(values.cast(pa.timestamp("us", getattr(kind, "tz", None)), safe=False).cast(pa.int64()))
    elif is_list(kind):
        hashes = _list_hashes(values)
    else:
        texts = values if is_text(kind) else pa.array(map(repr, values.to_pylist()), pa.large_string())
        coded = texts.fill_null("").dictionary_encode()
        distinct = [xxhash.xxh3_64_intdigest(text.encode()) for text in coded.dictionary.to_pylist()]
        hashes = np.array(distinct, np.uint64)[coded.indices.to_numpy()]
    if values.null_count:
        return np.where(values.is_null().to_numpy(zero_copy_only=False), _NULL, hashes)
    return np.asarray(hashes)


def _number_hashes(numbers: Float64s) -> UInt64s:
    with np.errstate(invalid="ignore"):
        integers = numbers.astype(np.int64)
    bits = np.where(integers == numbers, integers.view(np.uint64), numbers.view(np.uint64))
    return np.where(np.isnan(numbers), _NULL, bits)


def _list_hashes(lists: pa.Array) -> UInt64s:
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy().astype(np.int64)
    ends = np.cumsum(lengths)
    positions = np.arange(1, lengths.sum() + 1) - np.repeat(ends - lengths, lengths)
    members = _mix(positions.view(np.uint64) * _NULL, _hashes(decoded(lists.flatten())))
    totals = np.append(np.uint64(0), np.cumsum(members))
    return np.asarray(totals[ends] - totals[ends - lengths])
