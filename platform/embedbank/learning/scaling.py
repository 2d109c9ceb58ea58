"""Scaling numeric columns for linear models and networks."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Scaling = Literal["standard", "robust"]

LONG_TAIL_SKEW = 2.0
"""A column that is more skewed than this is logged. It is the skew of an exponential distribution."""
CLIP = 6.0
"""Scaled values stay within this many spreads of the centre, so that one wild value cannot swamp a row."""
BLOCK_VALUES = 2**16
"""Rows are scaled in blocks of this many values, to keep the float64 copies small."""
FIT_ROWS = 50_000
"""Medians and spreads come from an even sample of about this many rows."""


@dataclass(frozen=True)
class Scaler:
    """Fills missing values with the median, logs long tails, scales, and adds flags for missing values.

    The first four lists have an entry for each column. A column whose `unit` is above 0 is logged, as
    `sign(x) * log1p(|x| / unit)`. `flagged` lists the columns that had missing values in training.
    """

    median: list[float]
    unit: list[float]
    centre: list[float]
    spread: list[float]
    flagged: list[int]

    @classmethod
    def fit(cls, matrix: NDArray[np.floating], scaling: Scaling = "standard") -> "Scaler":
        """Fit on an (n, columns) matrix in which NaN and infinities count as missing."""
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

    def transform(self, matrix: NDArray[np.floating]) -> NDArray[np.float32]:
        """An (n, width) matrix of finite values: the scaled columns, then the flags."""
        median, unit, centre, spread = self._arrays
        result = np.empty((len(matrix), self.width), np.float32)
        logged = np.flatnonzero(unit)
        step = max(1, BLOCK_VALUES // max(1, len(median)))
        for start in range(0, len(matrix), step):
            rows = slice(start, start + step)
            present = np.isfinite(matrix[rows])
            values = np.where(present, matrix[rows], median)
            values[:, logged] = _logged(values[:, logged], unit[logged])
            result[rows, : len(median)] = ((values - centre) / spread).clip(-CLIP, CLIP)
            result[rows, len(median) :] = ~present[:, self.flagged]
        return result

    @cached_property
    def _arrays(self) -> NDArray[np.float64]:
        return np.array([self.median, self.unit, self.centre, self.spread], np.float64)

    def to_json(self) -> dict[str, list[float]]:
        """`Scaler(**document)` reads the document back."""
        return asdict(self)


def _mean_and_spread(values: NDArray[np.float64]) -> tuple[float, float]:
    """Computed in units of a power of two, so that squares of huge or tiny values neither overflow nor vanish."""
    exponent = np.frexp(np.abs(values).max())[1]
    near_one = np.ldexp(values, -exponent)
    return float(np.ldexp(near_one.mean(), exponent)), float(np.ldexp(near_one.std(), exponent))


def _log_unit(values: NDArray[np.float64]) -> float:
    """The typical size of a long-tailed column's values, or 0 for a column that needs no log."""
    mean, spread = _mean_and_spread(values)
    if spread == 0:
        return 0.0
    standard = (values - mean) / spread
    skew = np.mean(standard**2 * standard)
    return 0.0 if abs(skew) < LONG_TAIL_SKEW else float(np.median(np.abs(values[values != 0])))


def _logged(values: NDArray[np.float64], unit: float | NDArray[np.float64]) -> NDArray[np.float64]:
    return np.copysign(np.log1p(np.abs(values) / unit), values)
