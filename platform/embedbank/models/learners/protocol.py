"""What every learner is given, and what it gives back."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from embedbank.learning.splits import Rows
from embedbank.models.features.matrix import Design
from embedbank.models.margins import Matrix

MANY_ROWS = 50_000
BASE = ""
"""Among contributions, the label of the part that is the same for all rows."""


@dataclass(frozen=True, eq=False)
class Problem:
    """Training rows. A learner predicts what remains of `truth` after the margins in `offsets`.

    `echoing` is an ID column whose labels overlap in time, so that its rows partly repeat one outcome.
    """

    kind: str
    design: Design
    truth: Matrix
    offsets: Matrix
    weights: Matrix
    echoing: str | None = None

    def __len__(self) -> int:
        return len(self.truth)

    @property
    def outputs(self) -> int:
        return int(self.truth.shape[1])

    @property
    def costly(self) -> bool:
        """Whether boosting takes long enough to be worth a few short cuts."""
        return len(self) > MANY_ROWS or self.outputs > 3

    @property
    def y(self) -> Matrix:
        return self.truth.argmax(axis=1) if self.kind == "multiclass" else self.truth[:, 0]

    def take(self, rows: Rows) -> "Problem":
        parts = (self.design.take(rows), self.truth[rows], self.offsets[rows], self.weights[rows])
        return Problem(self.kind, *parts, self.echoing)

    def without_echo(self) -> "Problem":
        """For a learner that would take the repeats for evidence, and trust what it knows of an entity too much."""
        if self.echoing not in self.design.ids:
            return self
        blank = {self.echoing: pa.nulls(len(self), self.design.ids[self.echoing].type)}
        return replace(self, design=replace(self.design, ids=self.design.ids | blank))

    def using(self, names: Sequence[str]) -> "Problem":
        return replace(self, design=self.design.select(names))


@dataclass(frozen=True)
class Tuning:
    """`params` are the tree options that the user or a search has fixed. Without `threads`, trees use all cores."""

    booster: str = "xgboost"
    params: dict[str, Any] = field(default_factory=dict)
    fast: bool = False
    dim: Any = None
    seed: int = 0
    threads: int | None = None


class Predictor(Protocol):
    """A fitted model, without the overall level."""

    @property
    def names(self) -> list[str]:
        """The design's columns that it reads."""

    def margins(self, design: Design) -> Matrix: ...

    def contributions(self, design: Design) -> dict[str, Matrix]:
        """Parts of the margins by label, and `BASE`, that add up to them."""

    def to_bytes(self) -> bytes: ...


@dataclass(frozen=True)
class Step:
    """A model at one `setting` of its complexity, such as a number of rounds.

    If it only extends the step before, `added` gives the margins to add to that one's, which is less work.
    """

    setting: float
    predictor: Predictor
    added: Predictor | None = None


def plain_ids(design: Design) -> dict[str, pa.Array]:
    """The ID columns that hold one ID a row, not a list."""
    return {name: keys for name, keys in design.ids.items() if not keys.type.num_fields}


def add_parts(total: dict[str, Matrix], parts: dict[str, Matrix], weight: Any = 1.0) -> dict[str, Matrix]:
    for label, part in parts.items():
        total[label] = total.get(label, 0.0) + weight * np.asarray(part, np.float64)
    return total


def by_label(design: Design, names: Sequence[str], parts: Matrix) -> dict[str, Matrix]:
    """Sum (n, outputs, columns) contributions over the columns that share a label."""
    total: dict[str, Matrix] = {}
    for place, name in enumerate(names):
        add_parts(total, {design.columns[design.places[name]].label: parts[:, :, place]})
    return total
