"""The result of a lookup, local or over HTTP."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float32]

FOUND, FALLBACK, MISSING = range(3)
STATUSES = np.array(["found", "fallback", "missing"], dtype=object)


@dataclass(frozen=True, eq=False, repr=False)
class Lookup:
    """The vectors of some keys, in the order asked.

    Attributes:
        vectors: A float32 matrix with a row for each key. An unknown key gets the fallback vector. A null key, or any
            key at a time before the first version, is missing and gets NaN.
        codes: `status` as the numbers 0, 1 and 2.
        version: The number of the version that was read, or None if there was no numbered version.
    """

    vectors: Matrix
    codes: NDArray[np.uint8]
    version: int | None

    def __repr__(self) -> str:
        return f"Lookup(vectors={self.vectors!r}, status={self.status!r}, version={self.version})"

    @property
    def status(self) -> NDArray[np.object_]:
        """For each key, "found", "fallback" or "missing"."""
        return STATUSES.take(self.codes)
