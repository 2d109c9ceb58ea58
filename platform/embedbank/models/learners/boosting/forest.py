"""XGBoost's trees as plain arrays, from which a saved model predicts.

Importing XGBoost also imports scikit-learn and pandas, which takes longer than all the rest of a short command.
The margins are tested to be exactly XGBoost's own. For 100,000 simulated rows and 100 trees of depth 6 they take 94 ms
of CPU time. XGBoost 3.2 takes 97 ms, or about twice as long if a tenth of the values are missing.
"""

from typing import NamedTuple

import numpy as np
import orjson

from embedbank.aliases import Array, Bools, Float32s, Int32s, Int64s
from embedbank.kernels import in_parallel, is_one_off, kernel
from embedbank.models.features.matrix import row_blocks

BLOCK_ROWS = 1024
"""How many rows walk a tree together: enough to repay a thread's call, while their values stay in the cache."""
FEW_WALKS = 2_000_000
"""NumPy walks this many pairs of a row and a tree in about the time that Numba takes to load."""


class Forest(NamedTuple):
    """Boosted trees. The first three arrays have an item for each tree, and the next six for each node of all trees.

    Saved models hold the arrays under these names.

    Attributes:
        roots: The tree's first node.
        outputs: The margin that the tree adds to.
        depths: The number of splits on the tree's longest path.
        children: The (nodes, 2) left and right children. A leaf is both of its own children.
        column: The column that a split tests.
        value: A split's threshold, or a leaf's value.
        weight: The training weight that reached the node.
        missing_goes_right: Where a split sends NaN.
        category_set: For a split on categories, its row in `goes_right`. Otherwise -1.
        goes_right: For each such split, which categories it sends right.
    """

    roots: Int64s
    outputs: Int64s
    depths: Int64s
    children: Array
    column: Array
    value: Float32s
    weight: Float32s
    missing_goes_right: Bools
    category_set: Int32s
    goes_right: Bools

    @classmethod
    def from_json(cls, text: bytearray) -> "Forest":
        """Read a booster in XGBoost's JSON format."""
        model = orjson.loads(text)["learner"]["gradient_booster"]["model"]
        trees = model["trees"]
        sizes = [len(tree["left_children"]) for tree in trees]
        roots = np.cumsum([0, *sizes[:-1]])
        tree_of = np.repeat(np.arange(len(trees)), sizes)

        def joined(field: str, dtype: type = np.int64) -> Array:
            return np.concatenate([np.array(tree[field], dtype) for tree in trees])

        children = np.column_stack([joined("left_children"), joined("right_children")])
        is_leaf = children[:, 0] < 0
        children += roots[tree_of, None]
        children[is_leaf] = np.flatnonzero(is_leaf)[:, None]
        depths = np.zeros_like(roots)
        level = roots
        while len(level):
            level = children[level[~is_leaf[level]]].ravel()
            depths[np.unique(tree_of[level])] += 1

        splits = [root + node for root, tree in zip(roots, trees, strict=True) for node in tree["categories_nodes"]]
        category_set = np.full(len(children), -1, np.int32)
        category_set[splits] = np.arange(len(splits))
        categories = joined("categories")
        goes_right = np.zeros((len(splits), categories.max(initial=0) + 1), np.bool_)
        goes_right[np.repeat(np.arange(len(splits)), joined("categories_sizes")), categories] = True

        children = children.astype(np.uint32)  # Unsigned, which spares the kernel a test for negative indexes.
        column = np.where(is_leaf, 0, joined("split_indices")).astype(np.uint32)
        value = joined("split_conditions", np.float32)
        weight = joined("sum_hessian", np.float32)
        missing_goes_right = ~joined("default_left", np.bool_)
        outputs = np.array(model["tree_info"])
        return cls(
            roots, outputs, depths, children, column, value, weight, missing_goes_right, category_set, goes_right
        )

    def margins(self, values: Float32s) -> Float32s:
        """The (rows, outputs) sums of the leaves that the (rows, columns) values fall in."""
        margins = np.zeros((len(values), self.outputs.max() + 1), np.float32)
        values = np.ascontiguousarray(values)
        add = _add_leaves_in_numpy if is_one_off() and len(values) * len(self.roots) <= FEW_WALKS else _add_leaves
        in_parallel(lambda rows: add(self, values[rows], margins[rows]), row_blocks(len(values), BLOCK_ROWS))
        return margins


def _add_leaves_in_numpy(forest: Forest, values: Float32s, margins: Float32s) -> None:
    """`_add_leaves` for a short command, which should not wait for Numba."""
    nodes = np.tile(forest.roots, (len(values), 1))
    for _ in range(forest.depths.max()):
        value = np.take_along_axis(values, forest.column[nodes], axis=1)
        sets = forest.category_set[nodes]
        right = np.where(np.isnan(value), forest.missing_goes_right[nodes], (value >= forest.value[nodes]) & (sets < 0))
        known = (sets >= 0) & (value >= 0) & (value < forest.goes_right.shape[1])
        right[known] = forest.goes_right[sets[known], value[known].astype(int)]
        nodes = forest.children[nodes, right.astype(int)]
    np.add.at(margins.T, forest.outputs, forest.value[nodes].T)


@kernel
def _add_leaves(forest: Forest, values: Float32s, margins: Float32s) -> None:
    """All rows go down a tree one level at a time, so that the processor can overlap their steps."""
    nodes = np.empty(len(values), np.uint32)
    children = forest.children.ravel()
    for tree, root in enumerate(forest.roots):
        nodes[:] = root
        for _ in range(forest.depths[tree]):
            if not len(forest.goes_right):  # Without the test for categories, the loop takes a fifth less time.
                for row in range(len(values)):
                    node = nodes[row]
                    value = values[row, forest.column[node]]
                    right = (value >= forest.value[node]) | (np.isnan(value) & forest.missing_goes_right[node])
                    nodes[row] = children[node + node + np.uint64(right)]
                continue
            for row in range(len(values)):
                node = nodes[row]
                value = values[row, forest.column[node]]
                right = value >= forest.value[node]
                if forest.category_set[node] >= 0:
                    known = 0 <= value < forest.goes_right.shape[1]
                    right = known and forest.goes_right[forest.category_set[node], int(value)]
                nodes[row] = forest.children[node, int(right | (np.isnan(value) & forest.missing_goes_right[node]))]
        output = margins[:, forest.outputs[tree]]
        for row in range(len(values)):
            output[row] += forest.value[nodes[row]]
