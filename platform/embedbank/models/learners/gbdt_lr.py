"""`gbdt_lr`: shallow boosted trees, then the `linear` model over their one-hot leaves and the original columns."""

from collections.abc import Iterator
from dataclasses import dataclass

from embedbank.models.features.groups import LEARNED
from embedbank.models.features.matrix import DesignMatrix
from embedbank.models.learners.boosting.boosters import Trees
from embedbank.models.learners.linear import FAST_PENALTIES, PENALTIES, Linear, ridge_path
from embedbank.models.learners.protocol import MANY_ROWS, Learner, Predictor, Problem, Step, Tuning, add_parts
from embedbank.models.learners.trees import fixed_trees
from embedbank.models.margins import Matrix
from embedbank.storage.packing import pack, unpack

TREE_COUNT = 100
"""Over all outputs. Each tree adds a block of one-hot columns, so this bounds the cost of the regression."""


@dataclass(frozen=True, eq=False)
class GbdtLr:
    """Each leaf's coefficient is written back into its tree, so the trees predict and explain their own part."""

    trees: Predictor
    linear: Linear

    @property
    def names(self) -> list[str]:
        return self.linear.names

    def margins(self, design: DesignMatrix) -> Matrix:
        return self.trees.margins(design) + self.linear.margins(design)

    def contributions(self, design: DesignMatrix) -> dict[str, Matrix]:
        return add_parts(self.trees.contributions(design), self.linear.contributions(design))

    def to_bytes(self) -> bytes:
        return pack(None, {"trees": self.trees.to_bytes(), "linear": self.linear.to_bytes()})

    @classmethod
    def from_bytes(cls, data: bytes) -> "GbdtLr":
        arrays = unpack(data)[1]
        return cls(Trees.from_bytes(arrays["trees"].tobytes()), Linear.from_bytes(arrays["linear"].tobytes()))


def grow_gbdt_lr(problem: Problem, tuning: Tuning) -> Iterator[Step]:
    """Fit the trees once, and yield the model under ever weaker penalties."""
    shallow = {"rounds": max(20, TREE_COUNT // problem.outputs), "max_depth": 3 if len(problem) < MANY_ROWS else 4}
    trees = fixed_trees(problem, tuning, shallow | tuning.params)
    penalties = FAST_PENALTIES if tuning.fast else PENALTIES
    for penalty, linear, leaf_values in ridge_path(problem, penalties, trees.leaves(problem.design)):
        yield Step(penalty, GbdtLr(trees.with_leaf_values(leaf_values), linear))


LEARNER = Learner(
    grow=grow_gbdt_lr,
    step_unit="ridge penalty",
    excluded_groups=(LEARNED,),
    cost=5,
    applies=lambda design, ids: False,  # Beside the others, it gained the wide suite's stacks only 0.02%.
    shap="exact, by TreeSHAP on its leaf coefficients plus its linear terms",
)
