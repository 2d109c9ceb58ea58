"""Exact SHAP values of XGBoost's trees, for many rows at once.

Let a leaf's path test the features j, which the row passes (`met`, 1 or 0) and a `share` of the training weight passed.
The leaf then gives feature i its value, times (met_i - share_i), times the integral over t in [0, 1] of the product of
the other features' factors, share_j (1 - t) + met_j t. That is a polynomial, so a few Gauss points integrate it
exactly. One walk of a tree carries the products down and their sums up, in the same steps for every row.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from embedbank.kernels import CORES, fast_kernel, in_parallel, inline
from embedbank.models.margins import Matrix

BLOCK_ROWS = 256
"""How many rows walk a tree together. Their products must stay in the processor's nearest cache."""


class Nodes(NamedTuple):
    """The nodes of all trees. `number` is a split's threshold or a leaf's value; a leaf has no `children` (-1).

    A split on categories has a row in `rightwards`, whose number is in `category_set`; other nodes have -1 there.
    """

    children: Matrix
    column: Matrix
    number: Matrix
    weight: Matrix
    gap_goes_right: Matrix
    category_set: Matrix
    rightwards: Matrix


@dataclass(frozen=True, eq=False)
class Forest:
    """Tree `i` starts at `roots[i]` and adds to `outputs[i]`. No path has more than `depth` splits."""

    nodes: Nodes
    roots: Matrix
    outputs: Matrix
    depth: int

    @classmethod
    def of(cls, model: dict[str, Any]) -> "Forest":
        """From the `model` object of XGBoost's JSON format."""
        trees = model["trees"]
        sizes = [len(tree["left_children"]) for tree in trees]
        roots = np.cumsum([0, *sizes[:-1]])

        def joined(field: str, dtype: type) -> Matrix:
            return np.concatenate([np.array(tree[field], dtype) for tree in trees])

        children = np.column_stack([joined("left_children", np.int64), joined("right_children", np.int64)])
        children = np.where(children < 0, -1, children + np.repeat(roots, sizes)[:, None])
        depth, level = 0, roots
        while len(level := (below := children[level])[below >= 0]):
            depth += 1

        splits = [root + node for root, tree in zip(roots, trees, strict=True) for node in tree["categories_nodes"]]
        category_set, categories = np.full(len(children), -1), joined("categories", np.int64)
        category_set[splits] = np.arange(len(splits))
        rightwards = np.zeros((len(splits), categories.max(initial=0) + 1), np.bool_)
        rightwards[np.repeat(np.arange(len(splits)), joined("categories_sizes", np.int64)), categories] = True

        numbers = joined("split_conditions", np.float32), joined("sum_hessian", np.float64)
        gaps = ~joined("default_left", np.bool_)
        nodes = Nodes(children, joined("split_indices", np.int64), *numbers, gaps, category_set, rightwards)
        return cls(nodes, roots, np.array(model["tree_info"]), depth)

    def shap(self, values: Matrix) -> Matrix:
        """(rows, outputs, columns + 1) contributions, of which the last is the mean margin."""
        points, weights = np.polynomial.legendre.leggauss(max(1, (min(self.depth, values.shape[1]) + 1) // 2))
        parts = np.empty((len(values), self.outputs.max() + 1, values.shape[1] + 1), np.float32)

        def fill(rows: slice) -> None:
            columns = np.ascontiguousarray(values[rows].T, np.float32)
            found = np.zeros((*parts.shape[1:], columns.shape[1]), np.float32)
            _walk(self.nodes, self.roots, self.outputs, self.depth, (points + 1) / 2, weights / 2, columns, found)
            parts[rows] = found.transpose(2, 0, 1)

        step = min(BLOCK_ROWS, 32 * -(-len(values) // (32 * CORES)))
        in_parallel(fill, [slice(start, start + step) for start in range(0, len(values), step)])
        return parts


@inline
def _turn(nodes: Nodes, node: int, values: Matrix, right: Matrix) -> None:
    """Set `right` to 1 for the values that a split sends right, and to 0 for the others."""
    gap, threshold, category_set = nodes.gap_goes_right[node], nodes.number[node], nodes.category_set[node]
    if category_set < 0:
        for row in range(len(values)):
            right[row] = (values[row] >= threshold) | (gap & np.isnan(values[row]))
        return
    listed = nodes.rightwards[category_set]
    for row, value in enumerate(values):
        right[row] = listed[int(value)] if 0 <= value < len(listed) else gap and np.isnan(value)


@fast_kernel
def _walk(
    nodes: Nodes,
    roots: Matrix,
    outputs: Matrix,
    depth: int,
    points: Matrix,
    weights: Matrix,
    columns: Matrix,
    parts: Matrix,
) -> None:
    """Add each tree's contributions for the (columns, rows) values to the (outputs, columns + 1, rows) `parts`.

    The arrays have an item for each level of the current path. A column that the path has tested before, at the level
    `earlier`, replaces that level's factor. Level 0 stands for no test, which all rows meet.
    """
    rows, levels, single = columns.shape[1], depth + 1, np.float32
    path, side, earlier = np.zeros(levels, np.int64), np.zeros(levels, np.int64), np.zeros(levels, np.int64)
    share, met, right = np.ones(levels), np.ones((levels, rows), single), np.zeros((levels, rows), single)
    products, sums = np.ones((levels, len(points), rows), single), np.zeros((levels, len(points), rows), single)
    for tree, root in enumerate(roots):
        level, path[0], side[0], mean = 0, root, 0, 0.0
        while level >= 0:
            node = path[level]
            if nodes.children[node, 0] >= 0 and side[level] < 2:
                column, child, up = nodes.column[node], nodes.children[node, side[level]], level
                if side[up] == 0:
                    _turn(nodes, node, columns[column], right[up])
                before, wanted = up, single(side[up])
                while before > 0 and nodes.column[path[before - 1]] != column:
                    before -= 1
                side[up] += 1
                level += 1
                passed = nodes.weight[child] / nodes.weight[node]
                path[level], side[level], earlier[level], share[level] = child, 0, before, share[before] * passed
                value = nodes.number[child] if nodes.children[child, 0] < 0 else single(0)
                for row in range(rows):
                    met[level, row] = met[before, row] * single(right[up, row] == wanted)
                for point, t in enumerate(points):
                    old, unmet = share[before] * (1 - t) + t, share[level] * (1 - t)
                    neither, first, both = single(passed), single(unmet / old - passed), single(t / old)
                    for row in range(rows):
                        factor = neither + first * met[before, row] + both * met[level, row]
                        products[level, point, row] = product = products[up, point, row] * factor
                        sums[level, point, row] = value * product
                continue
            if nodes.children[node, 0] < 0:
                mean += nodes.number[node] * (nodes.weight[node] / nodes.weight[root] if level else 1.0)
            if level:
                up, before = level - 1, earlier[level]
                credit = parts[outputs[tree], nodes.column[path[up]]]
                for point, t in enumerate(points):
                    # (met - share) / factor is -1 / (1 - t) if the test is not met, and higher by these if it is.
                    gain = single(weights[point] / (1 - t) / (share[level] * (1 - t) + t))
                    lost = single(weights[point] / (1 - t) / (share[before] * (1 - t) + t))
                    for row in range(rows):
                        credit[row] += sums[level, point, row] * (gain * met[level, row] - lost * met[before, row])
                        sums[up, point, row] += sums[level, point, row]
            level -= 1
        parts[outputs[tree], -1] += single(mean)
