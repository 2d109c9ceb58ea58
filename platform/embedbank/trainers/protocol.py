"""What a trainer is: one method that turns the rows known before some time into vectors."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from embedbank.embeddings.versions import STATIC, Version
from embedbank.errors import InputError
from embedbank.learning.labels import Labels


class TooLittleData(InputError):
    """Nothing can be learned from these rows. A backfill passes over such a cut-off."""


@dataclass(frozen=True)
class TrainingData:
    """The rows that a version may learn from, in the order in which they became known.

    `times` and `known` are int64 nanoseconds, or None for static data. `labels` is set when the rows are labels, and
    `ids` (the key first) and `features` then name their input columns. The first `seen` rows were given to the
    previous fit of this backfill, and `memory` is one dict for the whole backfill, in which a trainer may keep whatever
    makes the next fit cheaper. `final` is true at the last cut-off.
    """

    rows: pa.Table
    key: str
    times: NDArray[np.int64] | None = None
    known: NDArray[np.int64] | None = None
    labels: Labels | None = None
    ids: tuple[str, ...] = ()
    features: tuple[str, ...] = ()
    seed: int = 0
    as_of: int = STATIC
    seen: int = 0
    final: bool = True
    memory: dict[str, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return int(self.rows.num_rows)

    def random(self) -> np.random.Generator:
        """A generator that depends only on the seed and the number of rows."""
        return np.random.default_rng([self.seed, len(self)])

    def in_known_order(self) -> "TrainingData":
        if self.known is None or np.all(self.known[1:] >= self.known[:-1]):
            return self
        return self.take(np.argsort(self.known, kind="stable"))

    def take(self, rows: NDArray[np.int64] | slice) -> "TrainingData":
        if self.labels is not None:
            labels = self.labels.take(rows)
            return replace(self, rows=labels.rows, times=labels.times, known=labels.known, labels=labels)
        times, known = (None if values is None else values[rows] for values in (self.times, self.known))
        taken = self.rows[rows] if isinstance(rows, slice) else self.rows.take(rows)
        return replace(self, rows=taken, times=times, known=known)


@dataclass(frozen=True)
class Learned:
    """One vector per key. `fallback` serves unknown keys, and is the mean if left out. `info` must be JSON."""

    keys: Any
    vectors: ArrayLike
    fallback: ArrayLike | None = None
    info: Mapping[str, Any] = field(default_factory=dict)
    attachments: Mapping[str, bytes] = field(default_factory=dict)


@runtime_checkable
class Trainer(Protocol):
    """A way of learning vectors. Cut-offs, alignment, keeping old keys and publishing are done for it.

    Optional attributes: `reads`, the columns besides the key that it needs from a table; `dim`, the dimension that it
    will give; and `rotate = False` if its axes have a meaning that alignment would spoil.
    """

    def fit(self, data: TrainingData, start: Version | None) -> Learned:
        """Learn vectors for `data.key`. `start` is the version to go on from, if any, and sets the dimension."""
        ...
