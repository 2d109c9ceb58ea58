"""The answer to a lookup, local or over HTTP."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float32]

FOUND, FALLBACK, MISSING = range(3)
STATUSES = np.array(["found", "fallback", "missing"], dtype=object)


@dataclass(frozen=True, eq=False, repr=False)
class Lookup:
    """Vectors in the order asked. An unknown key gets the fallback vector, and a missing one NaN."""

    vectors: Matrix
    codes: NDArray[np.uint8]
    version: int | None

    def __repr__(self) -> str:
        return f"Lookup(vectors={self.vectors!r}, status={self.status!r}, version={self.version})"

    @property
    def status(self) -> NDArray[np.object_]:
        """For each key, "found", "fallback" or "missing"."""
        return STATUSES.take(self.codes)
