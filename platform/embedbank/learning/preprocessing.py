"""Columns as numbers that a model can take. Everything here is fitted on training rows and then only applied."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from embedbank.embeddings.versions import to_matrix
from embedbank.errors import InputError
from embedbank.tables import arrays
from embedbank.tables.arrays import is_text, plain
from embedbank.tables.definition import is_vector
from embedbank.tables.key_index import KeyIndex
from embedbank.tables.keys import INTEGER, TEXT, whole

Scaling = Literal["standard", "robust"]
Column: TypeAlias = pa.Array | pa.ChunkedArray

UNKNOWN = 0
"""The code of a null, and of any value that a vocabulary does not hold."""
LONG_TAIL_SKEW = 2.0
CLIP = 6.0
"""Scaled values stay within this many spreads of the centre, so that one wild value cannot swamp a row."""
BLOCK_VALUES = 2**16
FIT_ROWS = 50_000
"""Medians and spreads come from an even sample of about this many rows."""


def decoded(column: Column) -> pa.Array:
    """One plain array: not chunked, not dictionary-encoded."""
    return whole(plain(column))


def is_numeric(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def is_list(kind: pa.DataType) -> bool:
    """Whether each row holds a list of IDs."""
    return arrays.is_list(kind) and not is_vector(kind)


def is_quantity(kind: pa.DataType) -> bool:
    """Whether a model should take the column as numbers, not as categories."""
    return bool(is_numeric(kind) or is_vector(kind) or pa.types.is_boolean(kind) or pa.types.is_temporal(kind))


def numbers(column: Column, name: str) -> NDArray[np.float64]:
    """A column as float64, with NaN for nulls and blank text, and times and durations in seconds."""
    values = decoded(column)
    if pa.types.is_date(values.type):
        values = values.cast(pa.timestamp("s"))
    if pa.types.is_temporal(values.type):
        ticks = values.view(pa.int64() if values.type.bit_width == 64 else pa.int32())
        return numbers(ticks, name) / {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[values.type.unit]
    if is_text(values.type):
        trimmed = pc.utf8_trim_whitespace(values)
        values = pc.if_else(pc.equal(trimmed, ""), None, trimmed)
    try:
        return np.asarray(values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise InputError(f"Column {name!r} must hold numbers: {error}. Correct the value or make it null.") from error


def number_matrix(rows: pa.Table, names: list[str]) -> NDArray[np.float64]:
    """These columns side by side, with a vector column spread over its dimensions."""
    blocks = [np.empty((0, rows.num_rows))]
    for name in names:
        values = decoded(rows[name])
        blocks.append(to_matrix(values).T if is_vector(values.type) else numbers(values, name)[None])
    return np.concatenate(blocks).T


@dataclass(frozen=True)
class Scaler:
    """Fills gaps with the median, takes the log of long tails, scales, and flags the gaps. One entry per column.

    A column is logged as `sign(x) * log1p(|x| / unit)` where its `unit` is above 0. `flagged` lists the columns that
    had gaps in training, each of which gets a flag after the scaled values.
    """

    median: list[float]
    unit: list[float]
    centre: list[float]
    spread: list[float]
    flagged: list[int]

    @classmethod
    def fit(cls, matrix: NDArray[Any], scaling: Scaling = "standard") -> "Scaler":
        """Fit on an (n, columns) matrix in which NaN and infinities are gaps."""
        scaler = cls([], [], [], [], np.flatnonzero(~np.isfinite(matrix).all(axis=0)).tolist())
        for column in matrix.T:
            present = column[np.isfinite(column)]
            values = present[:: max(1, len(present) // FIT_ROWS)].astype(np.float64) if len(present) else np.zeros(1)
            scaler.median.append(float(np.median(values)))
            scaler.unit.append(_log_unit(values))
            values = _logged(values, scaler.unit[-1]) if scaler.unit[-1] else values
            centre, spread = _mean_and_spread(values)
            if scaling == "robust":
                low, centre, high = np.percentile(values, [25, 50, 75])
                spread = (high - low) or spread
            scaler.centre.append(float(centre))
            scaler.spread.append(float(spread) if spread > 1e-12 * abs(centre) else 1.0)
        return scaler

    @property
    def width(self) -> int:
        return len(self.median) + len(self.flagged)

    def transform(self, matrix: NDArray[Any]) -> NDArray[np.float32]:
        """An (n, width) matrix of finite values."""
        median, unit, centre, spread = self._arrays
        result, tails = np.empty((len(matrix), self.width), np.float32), np.flatnonzero(unit)
        step = max(1, BLOCK_VALUES // max(1, len(median)))
        for rows in (slice(first, first + step) for first in range(0, len(matrix), step)):
            present = np.isfinite(matrix[rows])
            values = np.where(present, matrix[rows], median)
            values[:, tails] = _logged(values[:, tails], unit[tails])
            result[rows, : len(median)] = ((values - centre) / spread).clip(-CLIP, CLIP)
            result[rows, len(median) :] = ~present[:, self.flagged]
        return result

    @cached_property
    def _arrays(self) -> NDArray[np.float64]:
        return np.array([self.median, self.unit, self.centre, self.spread], np.float64)

    def to_json(self) -> dict[str, Any]:
        """`Scaler(**document)` reads it back."""
        return asdict(self)


def _mean_and_spread(values: NDArray[np.float64]) -> tuple[float, float]:
    """Worked out in units of a power of two, so that squares of huge or tiny values neither overflow nor vanish."""
    exponent = np.frexp(np.abs(values).max())[1]
    near_one = np.ldexp(values, -exponent)
    return float(np.ldexp(near_one.mean(), exponent)), float(np.ldexp(near_one.std(), exponent))


def _log_unit(values: NDArray[np.float64]) -> float:
    """The typical size of a long-tailed column's values, or 0 for a column that needs no log."""
    mean, spread = _mean_and_spread(values)
    centred = values - mean
    if spread == 0 or abs(np.mean((centred / spread) ** 2 * (centred / spread))) < LONG_TAIL_SKEW:
        return 0.0
    return float(np.median(np.abs(values[values != 0])))


def _logged(values: NDArray[Any], unit: float | NDArray[np.float64]) -> NDArray[Any]:
    return np.copysign(np.log1p(np.abs(values) / unit), values)


def categories(column: Column) -> pa.Array:
    """A column as int64 or text, the two types that vocabularies hold. Whole floats are integers; NaN is null."""
    if column.type in (INTEGER, TEXT):
        return whole(column)
    values = decoded(column)
    if pa.types.is_floating(values.type):
        values = pc.if_else(pc.is_nan(values), None, values)
    if is_numeric(values.type) or pa.types.is_null(values.type):
        try:
            return values.cast(INTEGER)
        except pa.ArrowInvalid:
            pass
    return values.cast(TEXT)


def is_missing(column: Column) -> NDArray[np.bool_]:
    """Which rows are null or NaN."""
    return np.asarray(decoded(column).is_null(nan_is_null=True).to_numpy(zero_copy_only=False))


def partly_null(column: Column) -> bool:
    """Whether some rows have a value and others none. Having none can then have an effect that a new value lacks."""
    return bool(0 < column.null_count < len(column))


def unseen_ids(count: int, kind: pa.DataType) -> pa.Array:
    """Distinct IDs that no vocabulary holds, as integers or as text."""
    return pa.array(np.iinfo(np.int64).min + 1 + np.arange(count)).cast(kind)


@dataclass(frozen=True)
class Vocabulary:
    """The values that have a code of their own: `values[i]` has code `i + 1`, and all else is `UNKNOWN`."""

    values: pa.Array

    @classmethod
    def fit(cls, column: Column, *, min_count: int = 1, limit: int | None = None) -> "Vocabulary":
        """The values seen at least `min_count` times, most frequent first, and at most `limit` of them."""
        counted = pc.value_counts(categories(column).drop_null())
        return cls(counted.field("values").take(_by_frequency(counted.field("counts").to_numpy(), min_count)[:limit]))

    @classmethod
    def coding(cls, column: Column, *, min_count: int = 1) -> tuple["Vocabulary", NDArray[np.int32]]:
        """What `fit` gives, and the column's codes in it, for one pass of hashing."""
        coded = categories(column).dictionary_encode()
        places = (coded.indices.fill_null(len(coded.dictionary)) if coded.null_count else coded.indices).to_numpy()
        order = _by_frequency(np.bincount(places)[: len(coded.dictionary)], min_count)
        codes = np.full(len(coded.dictionary) + 1, UNKNOWN, np.int32)
        codes[order] = np.arange(1, len(order) + 1)
        return cls(coded.dictionary.take(order)), codes.take(places)

    def __len__(self) -> int:
        """The number of codes, the unknown one included."""
        return len(self.values) + 1

    def encode(self, column: Column) -> NDArray[np.int64]:
        asked, held = same_type(categories(column), self.values)
        if held is self.values:
            return np.add(self._index.find([asked]), 1, dtype=np.int64)
        return np.asarray(pc.index_in(asked, held).fill_null(-1).to_numpy(), dtype=np.int64) + 1

    def encode_with_null(self, column: Column) -> NDArray[np.int64]:
        """As `encode`, but a null has a code of its own, `len(self)`."""
        return np.where(is_missing(column), len(self), self.encode(column))

    @cached_property
    def _index(self) -> KeyIndex:
        return KeyIndex.build([self.values])

    def extended(self, values: pa.Array) -> "Vocabulary":
        """With those of these distinct values that are new. Existing codes stay as they are."""
        new = values.filter(self.encode(values) == UNKNOWN)
        return Vocabulary(pa.concat_arrays(same_type(self.values, new)))

    def to_json(self) -> list[Any]:
        return list(self.values.to_pylist())

    @classmethod
    def from_json(cls, values: list[Any]) -> "Vocabulary":
        return cls(categories(pa.array(values)))


def _by_frequency(counts: NDArray[np.int64], min_count: int) -> NDArray[np.intp]:
    return np.argsort(-counts, kind="stable")[: np.count_nonzero(counts >= min_count)]


def one_hot(codes: NDArray[Any], sizes: Sequence[int]) -> Any:
    """A sparse matrix with a 1 for each of the (n, columns) codes. A code of -1 takes the last column of its block."""
    from scipy.sparse import csr_matrix

    widths = np.array(sizes, np.int32)
    columns = (codes % widths + (np.cumsum(widths) - widths).astype(np.int32)).ravel()
    starts = np.arange(len(codes) + 1) * len(sizes)
    return csr_matrix((np.ones(len(columns), np.float32), columns, starts), (len(codes), int(widths.sum())))


def same_type(first: pa.Array, second: pa.Array) -> list[pa.Array]:
    """Both as text if one is text and the other is integers, so that 7 meets "7"."""
    if first.type == second.type:
        return [first, second]
    common = second.type if not len(first) else first.type if not len(second) else TEXT
    return [values if values.type == common else values.cast(common) for values in (first, second)]
