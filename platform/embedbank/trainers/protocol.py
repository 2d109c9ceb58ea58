"""What a trainer is: one method that turns the rows known before some time into vectors."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeVar, cast, runtime_checkable

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from embedbank.aliases import Int64s
from embedbank.embeddings.versions import STATIC, Version
from embedbank.errors import InputError
from embedbank.learning.labels import Labels

State = TypeVar("State")


class TooLittleData(InputError):
    """Nothing can be learned from these rows. A backfill passes over such a cut-off."""


@dataclass(frozen=True)
class TrainingData:
    """The rows that a version may learn from, in the order in which they became known.

    Attributes:
        rows: The rows, as an Arrow table.
        key: The ID column to learn vectors for.
        times: When each row happened, in int64 nanoseconds. None for static data.
        known: When each row became known, in int64 nanoseconds. None for static data.
        labels: The checked targets, if the rows are labels.
        ids: The ID columns, with the key first.
        features: The other input columns.
        seed: The seed given to `train`.
        as_of: The cut-off, in nanoseconds. Every row was known before it.
        seen: How many rows, from the first, the previous fit of this backfill was given. It is 0, and `memory` is
            empty, if a correction has replaced one of them since.
        final: Whether this is the last cut-off.
        memory: One dict for the whole backfill, in which a trainer may keep whatever makes the next fit cheaper.
        replaced: When a correction replaced each row, if one did. A trainer gets only rows in force, and None here.
    """

    rows: pa.Table
    key: str
    times: Int64s | None = None
    known: Int64s | None = None
    labels: Labels | None = None
    ids: tuple[str, ...] = ()
    features: tuple[str, ...] = ()
    seed: int = 0
    as_of: int = STATIC
    seen: int = 0
    final: bool = True
    memory: dict[str, Any] = field(default_factory=dict)
    replaced: Int64s | None = None

    def __len__(self) -> int:
        return int(self.rows.num_rows)

    def random(self) -> np.random.Generator:
        """Make a source of randomness for this fit.

        Returns:
            A generator that depends only on the seed and the number of rows.
        """
        return np.random.default_rng([self.seed, len(self)])

    def state(self, kind: type[State]) -> State:
        """Return this backfill's one instance of a class, which is kept in `memory`.

        Args:
            kind: A class, usually a mutable dataclass. The first call makes the instance, with no arguments.

        Returns:
            The same instance at every cut-off.
        """
        if kind.__qualname__ not in self.memory:
            self.memory[kind.__qualname__] = kind()
        return cast(State, self.memory[kind.__qualname__])

    def in_known_order(self) -> "TrainingData":
        """Sort the rows by when they became known.

        Returns:
            The sorted data. Rows known at the same time keep their order.
        """
        if self.known is None or np.all(self.known[1:] >= self.known[:-1]):
            return self
        return self.take(np.argsort(self.known, kind="stable"))

    def take(self, rows: Int64s | slice) -> "TrainingData":
        """Select some of the rows.

        Args:
            rows: Row numbers, or a slice.

        Returns:
            Those rows, with their times and labels.
        """
        if self.labels is not None:
            labels = self.labels.take(rows)
            return replace(self, rows=labels.rows, times=labels.times, known=labels.known, labels=labels)
        return replace(
            self,
            rows=self.rows[rows] if isinstance(rows, slice) else self.rows.take(rows),
            times=None if self.times is None else self.times[rows],
            known=None if self.known is None else self.known[rows],
            replaced=None if self.replaced is None else self.replaced[rows],
        )


@dataclass(frozen=True)
class Learned:
    """What a trainer's `fit` returns.

    Attributes:
        keys: The distinct keys, as a list or any array.
        vectors: A matrix with a row for each key.
        fallback: The vector for unknown keys. By default, the mean of the vectors.
        info: JSON to record with the version.
        attachments: Named bytes to store with the version, which `Version.attachment` reads back.
    """

    keys: pa.Array | Iterable[object]
    vectors: ArrayLike
    fallback: ArrayLike | None = None
    info: Mapping[str, object] = field(default_factory=dict)
    attachments: Mapping[str, bytes] = field(default_factory=dict)


@runtime_checkable
class Trainer(Protocol):
    """A way of learning vectors. Cut-offs, alignment, keeping old keys and publishing are done for it.

    Optional attributes: `reads`, the columns besides the key that it needs from a table; `dim`, the dimension that it
    will give; and `rotate = False` if its axes have a meaning that alignment would spoil.
    """

    def fit(self, data: TrainingData, start: Version | None) -> Learned:
        """Learn vectors for `data.key`.

        Args:
            data: The rows known before the cut-off.
            start: The version to go on from, if any. The vectors must have its dimension.

        Returns:
            The keys and their vectors.
        """
        ...
