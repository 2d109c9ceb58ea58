"""`symmetric_trees`: boosted trees in which all the nodes of a level share one split, as in CatBoost.

They overfit less than XGBoost's, and a round takes about a third of the time. The first trees are shallow and take
small steps. Later ones, which validation reaches only where the signal is strong, are deeper and take larger steps.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from embedbank.aliases import Float32s
from embedbank.kernels import in_parallel, kernel
from embedbank.models.features.groups import LEARNED
from embedbank.models.features.matrix import DesignMatrix, row_blocks
from embedbank.models.learners.boosting.boosters import SavedTrees
from embedbank.models.learners.boosting.forest import BLOCK_ROWS, Forest
from embedbank.models.learners.boosting.symmetric_growth import TASKS, Bins, Examples, Growth, Stage, grow_stage
from embedbank.models.learners.protocol import Learner, Problem, Step, Tuning, add_parts
from embedbank.models.margins import Matrix
from embedbank.storage.packing import pack, unpack

ROUNDS = (20, 35, 55, 80, 120, 180, 260, 380, 550, 800, 1200)
"""The numbers of rounds that are validated. Each is about 1.5 times the one before."""
FAST_ROUNDS = 260
REG_LAMBDA = 1.0
ROW_SHARE = 0.8
COLUMN_SHARE = 0.5
"""Chosen on the wide suite, as are the rules in `_depth` and `_learning_rate`."""
FEWEST_COLUMNS = 8
"""A tree may choose among at least this many, since one that gets a single column can learn no interaction."""
SPLIT_ROWS = 30_000
"""A tree chooses its splits on at most this many rows. Its leaves' values come from all."""
DEEPEST = 7
"""Each level doubles the size of the model, and the time of an explanation."""
FEW_SPLITS = 100_000
"""Plain Python tests a row against this many splits in less time than Numba takes to load."""


@dataclass(frozen=True, eq=False)
class SymmetricTrees:
    """The trees of all `stages`, which read the columns in `names`."""

    names: list[str]
    stages: list[Stage]

    def margins(self, design: DesignMatrix) -> Matrix:
        values = design.matrix(self.names)
        margins = np.empty((len(design), self.stages[0].values.shape[1]))

        def fill(rows: slice) -> None:
            columns = np.ascontiguousarray(values[rows].T)
            block = np.zeros(margins[rows].shape[::-1], np.float32)
            for stage in self.stages:
                _add_leaves(stage, columns, block)
            margins[rows] = block.T

        in_parallel(fill, row_blocks(len(design), BLOCK_ROWS), rows=len(design))
        return margins

    def contributions(self, design: DesignMatrix) -> dict[str, Matrix]:
        total: dict[str, Matrix] = {}
        for forest in self._forests:
            add_parts(total, SavedTrees(self.names, forest).contributions(design))
        return total

    @cached_property
    def _forests(self) -> list[Forest]:
        return [_as_forest(stage) for stage in self.stages]

    def to_bytes(self) -> bytes:
        stages = {str(place): pack(None, stage._asdict()) for place, stage in enumerate(self.stages)}
        return pack(self.names, stages)

    @classmethod
    def from_bytes(cls, data: bytes) -> "SymmetricTrees":
        names, stages = unpack(data)
        return cls(names, [Stage(**unpack(stages[str(place)].tobytes())[1]) for place in range(len(stages))])


def _leaf_loop(stage: Stage, columns: Float32s, margins: Float32s) -> None:
    """Add the stage's leaves for the (columns, rows) values to the (outputs, rows) margins."""
    leaves = np.empty(columns.shape[1], np.uint32)
    for tree in range(len(stage.columns)):
        leaves[:] = 0
        for level in range(stage.columns.shape[1]):
            values = columns[stage.columns[tree, level]]
            threshold = stage.thresholds[tree, level]
            for row in range(len(leaves)):
                leaves[row] |= np.uint32(values[row] >= threshold) << np.uint32(level)
        for output in range(len(margins)):
            for row in range(len(leaves)):
                margins[output, row] += stage.values[tree, output, leaves[row]]


_add_leaves = kernel(_leaf_loop, lambda args: args[0].columns.size * args[2].size <= FEW_SPLITS)


def _as_forest(stage: Stage) -> Forest:
    """The stage as ordinary trees, one for each round and output, with their nodes in breadth-first order."""
    trees, outputs, leaves = stage.values.shape
    depth = stage.columns.shape[1]
    in_order = np.arange(leaves).reshape([2] * depth).T.ravel()  # The root's split is a leaf number's lowest bit.
    counts = stage.counts[:, in_order] + np.float32(1e-3)  # TreeSHAP divides by each node's weight.
    weight = np.hstack([counts.reshape(trees, 2**level, -1).sum(axis=2) for level in range(depth + 1)])
    levels = np.repeat(np.arange(depth), 2 ** np.arange(depth))
    column = np.pad(stage.columns[:, levels], [(0, 0), (0, leaves)])
    thresholds = np.repeat(stage.thresholds[:, None, levels], outputs, axis=1)
    value = np.concatenate([thresholds, stage.values[:, :, in_order]], axis=2).ravel()
    nodes = np.arange(2 * leaves - 1)[:, None]
    roots = np.arange(trees * outputs) * len(nodes)
    children = np.where(nodes < leaves - 1, 2 * nodes + [1, 2], nodes) + roots[:, None, None]
    return Forest(
        roots=roots,
        outputs=np.tile(np.arange(outputs), trees),
        depths=np.full(len(roots), depth),
        children=children.reshape(-1, 2).astype(np.uint32),
        column=np.repeat(column, outputs, axis=0).ravel().astype(np.uint32),
        value=value,
        weight=np.repeat(weight, outputs, axis=0).ravel(),
        missing_goes_right=np.zeros(len(value), np.bool_),
        category_set=np.full(len(value), -1, np.int32),
        goes_right=np.zeros((0, 1), np.bool_),
    )


def _depth(problem: Problem, rounds: int) -> int:
    """3 at first, and one more each time the rounds double, while a leaf has 32 rows for each output."""
    supported = np.clip(math.log2(len(problem) / problem.outputs / 32), 4, DEEPEST)
    return int(min(3 + max(0, math.log2(rounds / 35)), supported))


def _learning_rate(problem: Problem, tuning: Tuning, rounds: int) -> float:
    return (0.12 if tuning.fast or len(problem) > SPLIT_ROWS else 0.07) * math.sqrt(np.clip(rounds / 100, 1, 9))


def grow_symmetric_trees(problem: Problem, tuning: Tuning) -> Iterator[Step]:
    """Yield the trees after each number of `ROUNDS`, or only after the `rounds` in the tuning's parameters."""
    columns = float(np.clip(FEWEST_COLUMNS / len(problem.design.columns), COLUMN_SHARE, 1))
    params = {"reg_lambda": REG_LAMBDA, "subsample": ROW_SHARE, "colsample_bytree": columns} | tuning.params
    bins = Bins.of(problem.design.values)
    y = np.array(problem.y.T, np.float32, order="C")
    margins = np.array(problem.offsets.T, np.float32, order="C")
    examples = Examples(TASKS.index(problem.task), y, problem.weights.astype(np.float32), margins)
    last = int(params.get("rounds", FAST_ROUNDS if tuning.fast else ROUNDS[-1]))
    stages = []
    for before, rounds in pairwise([0, *(count for count in ROUNDS if count < last), last]):
        growth = Growth(
            learning_rate=float(params.get("learning_rate", _learning_rate(problem, tuning, rounds))),
            reg_lambda=max(float(params["reg_lambda"]), 1e-3),  # An empty leaf has no hessian to divide by.
            row_share=min(float(params["subsample"]), SPLIT_ROWS / len(problem)),
            columns=math.ceil(params["colsample_bytree"] * len(bins.codes)),
            seed=tuning.seed * last + before,
        )
        depth = min(_depth(problem, rounds), int(params.get("max_depth", DEEPEST)))
        stages.append(grow_stage(bins, examples, growth, rounds - before, depth))
        if "rounds" not in params:
            added = SymmetricTrees(problem.design.names, stages[-1:]) if before else None
            yield Step(rounds, SymmetricTrees(problem.design.names, stages.copy()), added)
    if "rounds" in params:
        yield Step(last, SymmetricTrees(problem.design.names, stages))


LEARNER = Learner(grow=grow_symmetric_trees, step_unit="rounds", excluded_groups=(LEARNED,), patience=2, cost=6)
