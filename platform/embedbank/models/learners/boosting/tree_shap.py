"""Exact SHAP values of XGBoost's trees, for many rows at once.

This stands in for XGBoost's `pred_contribs`, and is tested against it. For 1,000 simulated rows and 100 trees of
depth 6 it takes 12 ms of CPU time, where XGBoost 3.2 takes 816 ms. With it, `explain` of 2,000 flights was
measured at 0.17 s, against 0.68 s for CatBoost.

Let a leaf's path test the features j, which the row passes (`met`, 1 or 0) and a `share` of the training weight passed.
The leaf then gives feature i its value, times (met_i - share_i), times the integral over t in [0, 1] of the product of
the other features' factors, share_j (1 - t) + met_j t. That is a polynomial, so a few Gauss points integrate it
exactly. One walk of a tree carries the products down and their sums up, in the same steps for every row.
"""

import numpy as np

from embedbank.aliases import Float32s, Float64s
from embedbank.kernels import fast_kernel, in_parallel, inline
from embedbank.models.features.matrix import row_blocks
from embedbank.models.learners.boosting.forest import Forest

BLOCK_ROWS = 256
"""How many rows walk a tree together. Their products must stay in the processor's nearest cache."""


def tree_shap(forest: Forest, values: Float32s) -> Float32s:
    """The (rows, outputs, columns + 1) contributions, of which the last is the mean margin."""
    points, weights = np.polynomial.legendre.leggauss(max(1, (min(forest.depths.max(), values.shape[1]) + 1) // 2))
    parts = np.empty((len(values), forest.outputs.max() + 1, values.shape[1] + 1), np.float32)

    def fill(rows: slice) -> None:
        columns = np.ascontiguousarray(values[rows].T, np.float32)
        block = np.zeros((*parts.shape[1:], columns.shape[1]), np.float32)
        _walk(forest, (points + 1) / 2, weights / 2, columns, block)
        parts[rows] = block.transpose(2, 0, 1)

    in_parallel(fill, row_blocks(len(values), BLOCK_ROWS))
    return parts


@inline
def _apply_split(forest: Forest, node: int, values: Float32s, right: Float32s) -> None:
    """Set `right` to 1 for the values that a split sends right, and to 0 for the others."""
    missing_goes_right = forest.missing_goes_right[node]
    if forest.category_set[node] < 0:
        threshold = forest.value[node]
        for row in range(len(values)):
            right[row] = (values[row] >= threshold) | (missing_goes_right & np.isnan(values[row]))
        return
    listed = forest.goes_right[forest.category_set[node]]
    for row, value in enumerate(values):
        right[row] = listed[int(value)] if 0 <= value < len(listed) else missing_goes_right and np.isnan(value)


@fast_kernel
def _walk(forest: Forest, points: Float64s, weights: Float64s, columns: Float32s, parts: Float32s) -> None:
    """Add each tree's contributions for the (columns, rows) values to the (outputs, columns + 1, rows) `parts`.

    The walk is depth first, and the arrays have an item for each level of the current path. A column that the path has
    tested before, at the level `earlier`, replaces that level's factor. Level 0 is no test, which all rows meet.
    """
    rows = columns.shape[1]
    levels = forest.depths.max() + 1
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
            if forest.children[node, 0] != node and side < 2:  # Go down to the next child.
                if side == 0:
                    _apply_split(forest, node, columns[forest.column[node]], right[level])
                before = level
                while before > 0 and forest.column[path[before - 1]] != forest.column[node]:
                    before -= 1
                visited[level] += 1
                level += 1
                child = forest.children[node, side]
                passed = np.float64(forest.weight[child]) / forest.weight[node]
                path[level] = child
                visited[level] = 0
                earlier[level] = before
                share[level] = share[before] * passed
                value = forest.value[child] if forest.children[child, 0] == child else np.float32(0)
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
            if forest.children[node, 0] == node:
                mean += forest.value[node] * (forest.weight[node] / forest.weight[root] if level else 1.0)
            if level:  # Go back up, and credit the parent's column.
                before = earlier[level]
                credit = parts[forest.outputs[tree], forest.column[path[level - 1]]]
                for point, t in enumerate(points):
                    # (met - share) / factor is -1 / (1 - t) if the test is not met, and higher by these if it is.
                    gain = np.float32(weights[point] / (1 - t) / (share[level] * (1 - t) + t))
                    lost = np.float32(weights[point] / (1 - t) / (share[before] * (1 - t) + t))
                    for row in range(rows):
                        credit[row] += sums[level, point, row] * (gain * met[level, row] - lost * met[before, row])
                        sums[level - 1, point, row] += sums[level, point, row]
            level -= 1
        parts[forest.outputs[tree], -1] += np.float32(mean)
