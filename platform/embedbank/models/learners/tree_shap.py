"""Exact SHAP values of XGBoost's trees, for many rows at once.

This stands in for XGBoost's `pred_contribs`, and is tested against it. For 1,000 simulated rows and 100 trees of
depth 6 it takes 12 ms of CPU time, where XGBoost 3.2 takes 816 ms. With it, `explain` of 2,000 flights was
measured at 0.17 s, against 0.68 s for CatBoost.

Let a leaf's path test the features j, which the row passes (`met`, 1 or 0) and a `share` of the training weight passed.
The leaf then gives feature i its value, times (met_i - share_i), times the integral over t in [0, 1] of the product of
the other features' factors, share_j (1 - t) + met_j t. That is a polynomial, so a few Gauss points integrate it
exactly. One walk of a tree carries the products down and their sums up, in the same steps for every row.
"""

from typing import NamedTuple

import numpy as np

from embedbank.aliases import Array, Bools, Float32s, Float64s, Int64s, Json
from embedbank.kernels import fast_kernel, in_parallel, inline

BLOCK_ROWS = 256
"""How many rows walk a tree together. Their products must stay in the processor's nearest cache."""


class Nodes(NamedTuple):
    """The nodes of all trees.

    Attributes:
        children: The (nodes, 2) left and right children, or -1 for a leaf.
        column: The column that a split tests.
        value: A split's threshold, or a leaf's value.
        weight: The training weight that reached the node.
        missing_goes_right: Where a split sends NaN.
        category_set: For a split on categories, its row in `goes_right`. Otherwise -1.
        goes_right: For each such split, which categories it sends right.
    """

    children: Int64s
    column: Int64s
    value: Float32s
    weight: Float64s
    missing_goes_right: Bools
    category_set: Int64s
    goes_right: Bools


class Forest(NamedTuple):
    """Tree `i` starts at node `roots[i]` and adds to output `outputs[i]`. No path has more than `depth` splits."""

    nodes: Nodes
    roots: Int64s
    outputs: Int64s
    depth: int

    @classmethod
    def from_json(cls, model: Json) -> "Forest":
        """Read the `model` object of XGBoost's JSON format."""
        trees = model["trees"]
        sizes = [len(tree["left_children"]) for tree in trees]
        roots = np.cumsum([0, *sizes[:-1]])

        def joined(field: str, dtype: type = np.int64) -> Array:
            return np.concatenate([np.array(tree[field], dtype) for tree in trees])

        children = np.column_stack([joined("left_children"), joined("right_children")])
        children = np.where(children < 0, -1, children + np.repeat(roots, sizes)[:, None])
        depth = -1
        level = roots
        while len(level):
            level = children[level][children[level] >= 0]
            depth += 1

        splits = [root + node for root, tree in zip(roots, trees, strict=True) for node in tree["categories_nodes"]]
        category_set = np.full(len(children), -1)
        category_set[splits] = np.arange(len(splits))
        categories = joined("categories")
        goes_right = np.zeros((len(splits), categories.max(initial=0) + 1), np.bool_)
        goes_right[np.repeat(np.arange(len(splits)), joined("categories_sizes")), categories] = True

        values = joined("split_conditions", np.float32)
        weights = joined("sum_hessian", np.float64)
        missing_goes_right = ~joined("default_left", np.bool_)
        nodes = Nodes(children, joined("split_indices"), values, weights, missing_goes_right, category_set, goes_right)
        return cls(nodes, roots, np.array(model["tree_info"]), depth)

    def shap(self, values: Array) -> Float32s:
        """The (rows, outputs, columns + 1) contributions, of which the last is the mean margin."""
        points, weights = np.polynomial.legendre.leggauss(max(1, (min(self.depth, values.shape[1]) + 1) // 2))
        parts = np.empty((len(values), self.outputs.max() + 1, values.shape[1] + 1), np.float32)

        def fill(rows: slice) -> None:
            columns = np.ascontiguousarray(values[rows].T, np.float32)
            block = np.zeros((*parts.shape[1:], columns.shape[1]), np.float32)
            _walk(self, (points + 1) / 2, weights / 2, columns, block)
            parts[rows] = block.transpose(2, 0, 1)

        in_parallel(fill, [slice(start, start + BLOCK_ROWS) for start in range(0, len(values), BLOCK_ROWS)])
        return parts


@inline
def _apply_split(nodes: Nodes, node: int, values: Float32s, right: Float32s) -> None:
    """Set `right` to 1 for the values that a split sends right, and to 0 for the others."""
    missing_goes_right = nodes.missing_goes_right[node]
    if nodes.category_set[node] < 0:
        threshold = nodes.value[node]
        for row in range(len(values)):
            right[row] = (values[row] >= threshold) | (missing_goes_right & np.isnan(values[row]))
        return
    listed = nodes.goes_right[nodes.category_set[node]]
    for row, value in enumerate(values):
        right[row] = listed[int(value)] if 0 <= value < len(listed) else missing_goes_right and np.isnan(value)


@fast_kernel
def _walk(forest: Forest, points: Float64s, weights: Float64s, columns: Float32s, parts: Float32s) -> None:
    """Add each tree's contributions for the (columns, rows) values to the (outputs, columns + 1, rows) `parts`.

    The walk is depth first, and the arrays have an item for each level of the current path. A column that the path has
    tested before, at the level `earlier`, replaces that level's factor. Level 0 is no test, which all rows meet.
    """
    nodes = forest.nodes
    rows = columns.shape[1]
    levels = forest.depth + 1
    path = np.zeros(levels, np.int64)
    visited = np.zeros(levels, np.int64)  # How many of the node's two children.
    earlier = np.zeros(levels, np.int64)
    share = np.ones(levels)
    met = np.ones((levels, rows), np.float32)
    right = np.zeros((levels, rows), np.float32)
    products = np.ones((levels, len(points), rows), np.float32)
    sums = np.zeros((levels, len(points), rows), np.float32)
    for tree, root in enumerate(forest.roots):
        level = 0
        path[0] = root
        visited[0] = 0
        mean = 0.0
        while level >= 0:
            node = path[level]
            side = visited[level]
            if nodes.children[node, 0] >= 0 and side < 2:  # Go down to the next child.
                if side == 0:
                    _apply_split(nodes, node, columns[nodes.column[node]], right[level])
                before = level
                while before > 0 and nodes.column[path[before - 1]] != nodes.column[node]:
                    before -= 1
                visited[level] += 1
                level += 1
                child = nodes.children[node, side]
                passed = nodes.weight[child] / nodes.weight[node]
                path[level] = child
                visited[level] = 0
                earlier[level] = before
                share[level] = share[before] * passed
                value = nodes.value[child] if nodes.children[child, 0] < 0 else np.float32(0)
                for row in range(rows):
                    met[level, row] = met[before, row] * np.float32(right[level - 1, row] == np.float32(side))
                for point, t in enumerate(points):
                    # The new factor divided by the one it replaces, as a linear function of the two tests.
                    replaced = share[before] * (1 - t) + t
                    if_before = np.float32(share[level] * (1 - t) / replaced - passed)
                    if_both = np.float32(t / replaced)
                    for row in range(rows):
                        factor = np.float32(passed) + if_before * met[before, row] + if_both * met[level, row]
                        product = products[level - 1, point, row] * factor
                        products[level, point, row] = product
                        sums[level, point, row] = value * product
                continue
            if nodes.children[node, 0] < 0:
                mean += nodes.value[node] * (nodes.weight[node] / nodes.weight[root] if level else 1.0)
            if level:  # Go back up, and credit the parent's column.
                before = earlier[level]
                credit = parts[forest.outputs[tree], nodes.column[path[level - 1]]]
                for point, t in enumerate(points):
                    # (met - share) / factor is -1 / (1 - t) if the test is not met, and higher by these if it is.
                    gain = np.float32(weights[point] / (1 - t) / (share[level] * (1 - t) + t))
                    lost = np.float32(weights[point] / (1 - t) / (share[before] * (1 - t) + t))
                    for row in range(rows):
                        credit[row] += sums[level, point, row] * (gain * met[level, row] - lost * met[before, row])
                        sums[level - 1, point, row] += sums[level, point, row]
            level -= 1
        parts[forest.outputs[tree], -1] += np.float32(mean)
