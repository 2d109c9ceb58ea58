"""Keeping different numbers different when they become float32, which has 7 digits and ends near 3e38."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

LARGEST = 1e37
"""Larger values are clipped to this. XGBoost doubles a column's maximum for its last bin, which must stay finite."""
SMALLEST = 1e-30
"""LightGBM takes values near the bottom of float32's range for zero."""
KEPT_SHARE = 0.98
"""The share of values that must stay apart. Rounding merges a few neighbours in any continuous column."""
FIT_ROWS = 20_000
"""A rescaling is fitted on an even sample of about this many rows."""


@dataclass(frozen=True)
class Rescaling:
    """The increasing map `(x - origin) / unit`, followed by `arcsinh` if `compressed`.

    >>> days = np.array([20240111.0, 20240112.0, 20240113.0])
    >>> Rescaling.fit(days).apply(days).tolist()
    [-1.0, 0.0, 1.0]
    """

    origin: float = 0.0
    unit: float = 1.0
    compressed: bool = False

    @classmethod
    def fit(cls, column: NDArray[np.float64]) -> "Rescaling":
        """The simplest map under which float32 tells the column's values apart. For most columns it changes nothing."""
        sample = column[:: max(1, len(column) // FIT_ROWS)]
        distinct = np.unique(sample[np.isfinite(sample)])
        enough = KEPT_SHARE * len(distinct)
        if len(distinct) < 2 or cls()._kept(distinct) >= enough:
            return cls()
        middle = float(distinct[len(distinct) // 2])
        distances = np.sort(np.abs(distinct[distinct != middle] - middle))
        usual = float(distances[len(distances) // 2])
        candidates = [cls(middle), cls(middle, usual), cls(0.0, float(distances[0]), compressed=True)]
        return max(candidates, key=lambda candidate: min(candidate._kept(distinct), enough))

    def _kept(self, distinct: NDArray[np.float64]) -> int:
        """How many of these distinct values stay distinct in float32."""
        narrow = to_float32(self.apply(distinct))
        return len(np.unique(np.where(np.abs(narrow) < SMALLEST, 0, narrow)))

    def apply(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        with np.errstate(over="ignore"):
            scaled = (values - self.origin) / self.unit
        return np.arcsinh(scaled) if self.compressed else scaled

    def invert(self, values: NDArray[np.floating]) -> NDArray[np.float64]:
        wide = values.astype(np.float64)
        return (np.sinh(wide) if self.compressed else wide) * self.unit + self.origin


def to_float32(values: NDArray[np.float64]) -> NDArray[np.float32]:
    """Values past float32's range stay the largest or the smallest. Infinities become NaN, which means missing."""
    return np.where(np.isinf(values), np.nan, np.clip(values, -LARGEST, LARGEST)).astype(np.float32)
