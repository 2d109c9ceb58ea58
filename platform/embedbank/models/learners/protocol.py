"""What a learner is given (`Problem`, `Tuning`), what it yields (`Step`, `Predictor`), and how it is declared."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Protocol

import numpy as np
import pyarrow as pa

from embedbank.aliases import Int64s, Json
from embedbank.models.features.matrix import DesignMatrix
from embedbank.models.margins import Matrix

MANY_ROWS = 50_000
"""Above this many training rows, XGBoost grows deeper trees. A rule of thumb."""
MANY_CLASSES = 10
"""Above this many classes, a fit with text leaves most of the work to the text's own model."""
BASE = ""
"""The key, among contributions, of the part that is the same for all rows."""

Threads = Callable[[], int]


@dataclass(frozen=True, eq=False)
class Problem:
    """Training rows. A learner fits margins that, added to `offsets`, predict `y`.

    Attributes:
        task: "binary", "multiclass" or "regression".
        design: The features.
        y: The (n, outputs) target, one-hot for a multiclass task.
        offsets: The (n, outputs) margins that are already accounted for.
        weights: The (n,) sample weights.
        overlapping_id: An ID column whose labels overlap in time, so that the rows of one ID partly repeat one outcome.
    """

    task: str
    design: DesignMatrix
    y: Matrix
    offsets: Matrix
    weights: Matrix
    overlapping_id: str | None = None

    def __len__(self) -> int:
        return len(self.y)

    @property
    def outputs(self) -> int:
        return int(self.y.shape[1])

    @property
    def costly(self) -> bool:
        """Whether boosting takes long enough to be worth a higher learning rate and earlier stopping."""
        return len(self) > MANY_ROWS or self.outputs > 3

    @property
    def many_classes(self) -> bool:
        return self.outputs > MANY_CLASSES

    @property
    def labels(self) -> Matrix:
        """The target as one number a row: the class or the value."""
        return self.y.argmax(axis=1) if self.task == "multiclass" else self.y[:, 0]

    def take(self, rows: Int64s) -> "Problem":
        design = self.design.take(rows)
        return replace(self, design=design, y=self.y[rows], offsets=self.offsets[rows], weights=self.weights[rows])

    def select(self, names: Sequence[str]) -> "Problem":
        return replace(self, design=self.design.select(names))

    def without_overlapping_id(self) -> "Problem":
        """Blank out `overlapping_id`, for a learner that would count each repeat of an outcome as new evidence."""
        if self.overlapping_id not in self.design.ids:
            return self
        blank = {self.overlapping_id: pa.nulls(len(self), self.design.ids[self.overlapping_id].type)}
        return replace(self, design=replace(self.design, ids=self.design.ids | blank))


@dataclass(frozen=True)
class Tuning:
    """How a learner is to be fitted.

    `params` are the tree options that the user or a search has fixed. `threads` says how many cores are the fit's to
    use at the moment, and without it trees use all. `mlp` is validated as one network, and averages several only in
    the `final` fit: a mean is no worse, but is slower.
    """

    booster: str = "xgboost"
    params: Json = field(default_factory=dict)
    fast: bool = False
    dim: int | Literal["search"] | None = None
    seed: int = 0
    threads: Threads | None = None
    final: bool = False


class Predictor(Protocol):
    """A fitted model. Its margins leave out the problem's offsets."""

    @property
    def names(self) -> list[str]:
        """The design's columns that the model reads."""

    def margins(self, design: DesignMatrix) -> Matrix:
        """The (n, outputs) margins."""

    def contributions(self, design: DesignMatrix) -> dict[str, Matrix]:
        """An (n, outputs) part for each column label and for `BASE`. The parts add up to the margins."""

    def to_bytes(self) -> bytes: ...

    @classmethod
    def from_bytes(cls, data: bytes) -> "Predictor": ...


@dataclass(frozen=True)
class Step:
    """A model at one `setting` of its complexity, such as a number of rounds.

    If the model only extends that of the step before, `added` is the extension, which is less work to predict with.
    """

    setting: float
    predictor: Predictor
    added: Predictor | None = None


@dataclass(frozen=True, kw_only=True)
class Learner:
    """One model of the report: how to fit it, and how model selection treats it.

    Attributes:
        grow: Yields models of growing complexity. Validation chooses among them, and stops asking when they get worse.
        step_unit: What `Step.setting` counts.
        excluded_groups: The feature groups that the learner does not get.
        starts_from_text: Whether the learner fits only what the texts' margins leave, which are then added to its own.
        patience: How many steps without a gain end the search.
        cost: Its rough fitting time, against 1 for `linear`. The slowest is started first, and gets most of a limit.
        fast: Whether `preset="fast"` includes it.
        applies: Whether to fit it unasked, given the design and the names of the usable ID columns.
        shap: How its contributions are computed, in the words of the report.
    """

    grow: Callable[[Problem, Tuning], Iterator[Step]]
    step_unit: str
    excluded_groups: tuple[str, ...] = ()
    starts_from_text: bool = True
    patience: int = 1
    cost: int
    fast: bool = True
    applies: Callable[[DesignMatrix, set[str]], bool] = lambda design, ids: True
    shap: str = "exact, by TreeSHAP"


def scalar_ids(design: DesignMatrix) -> dict[str, pa.Array]:
    """The ID columns that hold one ID a row, not a list."""
    return {name: keys for name, keys in design.ids.items() if not keys.type.num_fields}


def add_parts(total: dict[str, Matrix], parts: dict[str, Matrix], weight: float = 1.0) -> dict[str, Matrix]:
    """Add weighted contributions to `total` in place, and return it."""
    for label, part in parts.items():
        total[label] = total.get(label, 0.0) + weight * np.asarray(part, np.float64)
    return total


def by_label(design: DesignMatrix, names: Sequence[str], parts: Matrix) -> dict[str, Matrix]:
    """Sum (n, outputs, columns) contributions over the columns that share a label."""
    total: dict[str, Matrix] = {}
    for place, name in enumerate(names):
        add_parts(total, {design.columns[design.places[name]].label: parts[:, :, place]})
    return total
