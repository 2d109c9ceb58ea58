"""Growing symmetric trees: those in which all the nodes of a level share one split.

A row's leaf is then the number whose bits are its answers to the splits. Arrays hold a column or an output to a row,
so that the loops over examples vectorise.
"""

from typing import NamedTuple

import numpy as np

from embedbank.aliases import Array, Float32s, Int64s
from embedbank.kernels import fast_kernel, inline, kernel
from embedbank.learning.splits import at_most

MOST_THRESHOLDS = 255
"""A column's bins are numbered in one byte."""
THRESHOLD_ROWS = 20_000
"""The thresholds are quantiles of this many rows, which leaves about 80 to a bin."""
TREE_BINS = 64
"""A tree merges a column's bins into this many, from a random start. With 8, the wide suite loses 0.9%."""
TASKS = ("regression", "binary", "multiclass")
REGRESSION = TASKS.index("regression")
BINARY = TASKS.index("binary")


class Bins(NamedTuple):
    """Binned columns. A value's bin is the number of its column's thresholds that it reaches, so NaN is in bin 0.

    Attributes:
        codes: The (columns, rows) bins.
        counts: How many bins each column has.
        thresholds: (columns, MOST_THRESHOLDS), padded with NaN.
    """

    codes: Array
    counts: Int64s
    thresholds: Float32s

    @classmethod
    def of(cls, values: Float32s) -> "Bins":
        thresholds = np.full((values.shape[1], MOST_THRESHOLDS), np.nan, np.float32)
        sample = np.sort(values[at_most(np.arange(len(values)), THRESHOLD_ROWS)].T)
        for padded, column in zip(thresholds, sample, strict=True):
            found = _thresholds(column)
            padded[: len(found)] = found
        codes = np.empty(values.shape[::-1], np.uint8)
        _bin(np.ascontiguousarray(values), thresholds, codes)
        return cls(codes, 1 + (~np.isnan(thresholds)).sum(axis=1), thresholds)


def _thresholds(ordered: Float32s) -> Float32s:
    """The points halfway between a sorted column's values or quantiles, after one that sets missing values apart."""
    finite = ordered[np.isfinite(ordered)]
    points = np.unique(finite)
    if len(points) > MOST_THRESHOLDS:
        points = np.unique(finite[np.linspace(0, len(finite) - 1, MOST_THRESHOLDS).astype(int)])
    halfway = np.maximum(points[:-1] / 2 + points[1:] / 2, np.nextafter(points[:-1], np.inf))
    return np.append(np.float32(-np.inf), halfway) if np.isnan(ordered[-1]) else halfway


@kernel
def _bin(values: Float32s, thresholds: Float32s, codes: Array) -> None:
    for row in range(len(values)):
        for column in range(len(codes)):
            code = 0
            for bit in range(7, -1, -1):  # A binary search without branches.
                code += (values[row, column] >= thresholds[column, code + (1 << bit) - 1]) << bit
            codes[column, row] = code


class Examples(NamedTuple):
    """What is boosted on. `y` and `margins` are (outputs, rows), and each new tree is added to `margins`."""

    task: int
    y: Float32s
    weights: Float32s
    margins: Float32s


class Growth(NamedTuple):
    """How trees are grown.

    Attributes:
        learning_rate, reg_lambda: As in XGBoost.
        row_share, columns: The share of the rows and the number of columns on which a tree chooses its splits.
        seed: Seeds the samples.
    """

    learning_rate: float
    reg_lambda: float
    row_share: float
    columns: int
    seed: int


class Stage(NamedTuple):
    """Symmetric trees of one depth.

    Attributes:
        columns, thresholds: (trees, depth). Bit `level` of a row's leaf is set if its value reaches the threshold.
        values: The (trees, outputs, leaves) margins.
        counts: The (trees, leaves) numbers of training rows.
    """

    columns: Int64s
    thresholds: Float32s
    values: Float32s
    counts: Float32s


def grow_stage(bins: Bins, examples: Examples, growth: Growth, trees: int, depth: int) -> Stage:
    """Boost for this many more trees."""
    stage = Stage(
        np.zeros((trees, depth), np.int64),
        np.zeros((trees, depth), np.float32),
        np.zeros((trees, len(examples.y), 2**depth), np.float32),
        np.zeros((trees, 2**depth), np.float32),
    )
    _boost(bins, examples, growth, stage, np.random.default_rng(growth.seed))
    return stage


@fast_kernel
def _boost(bins: Bins, examples: Examples, growth: Growth, stage: Stage, random: np.random.Generator) -> None:
    """Fill in the stage's trees.

    One tree serves all outputs. Its splits are chosen for the residuals in one random direction, as in SketchBoost
    (Iosipoi and Vakhrushev, 2022), and as if all rows had the mean hessian, which gained 0.5% of log loss on seven
    public tables. Its leaves then take a Newton step for each output on all rows.
    """
    outputs, rows = examples.y.shape
    residuals = np.empty((outputs, rows), np.float32)
    hessians = np.empty((outputs, rows), np.float32)
    sketch = np.empty((2, rows), np.float32)
    leaves = np.empty(rows, np.uint8)
    sums = np.empty((2, stage.counts.shape[1]), np.float32)
    total_weight = examples.weights.sum()
    order = np.arange(len(bins.codes))
    draws = random.random(2 * rows)  # Each tree reads its sample from another start, which is quicker than drawing.
    sample = np.empty(rows, np.uint32)
    for tree in range(len(stage.columns)):
        _differentiate(examples, residuals, hessians)
        sketch[0] = 0
        mean_hessian = hessians.sum() / (outputs * total_weight)
        for row in range(rows):
            sketch[1, row] = mean_hessian * examples.weights[row]
        for output in range(outputs):
            direction = np.float32(random.standard_normal() / np.sqrt(outputs) if outputs > 1 else 1)
            for row in range(rows):
                sketch[0, row] += direction * residuals[output, row]
        sampled = 0
        own_draws = draws[int(random.random() * rows) :]
        for row in range(rows):
            sample[sampled] = row
            sampled += own_draws[row] < growth.row_share
        for place in range(growth.columns):
            other = place + int(random.random() * (len(order) - place))
            order[place], order[other] = order[other], order[place]
        _choose_splits(bins, sketch, sample[:sampled], order[: growth.columns], growth, stage, tree, leaves, random)

        for row in range(rows):
            stage.counts[tree, leaves[row]] += 1
        for output in range(outputs):
            sums[:] = 0
            for row in range(rows):
                sums[0, leaves[row]] += residuals[output, row]
                sums[1, leaves[row]] += hessians[output, row]
            values = stage.values[tree, output]
            for leaf in range(len(values)):
                values[leaf] = growth.learning_rate * sums[0, leaf] / (sums[1, leaf] + growth.reg_lambda)
            for row in range(rows):
                examples.margins[output, row] += values[leaves[row]]


@inline
def _differentiate(examples: Examples, residuals: Float32s, hessians: Float32s) -> None:
    """Set each row's weighted residuals, and the second derivatives of its loss."""
    task, y, weights, margins = examples
    one = np.float32(1)
    totals = np.zeros(len(weights), np.float32)
    if task != REGRESSION:
        for output in range(len(y)):
            for row in range(len(weights)):
                residuals[output, row] = np.exp(min(max(margins[output, row], np.float32(-60)), np.float32(60)))
                totals[row] += residuals[output, row]
    for output in range(len(y)):
        for row in range(len(weights)):
            mean = margins[output, row]
            hessian = one
            if task != REGRESSION:
                mean = residuals[output, row] / (totals[row] + np.float32(task == BINARY))
                hessian = mean * (one - mean)
            residuals[output, row] = (y[output, row] - mean) * weights[row]
            hessians[output, row] = hessian * weights[row]


@inline
def _choose_splits(
    bins: Bins,
    sketch: Float32s,
    sample: Array,
    columns: Int64s,
    growth: Growth,
    stage: Stage,
    tree: int,
    leaves: Array,
    random: np.random.Generator,
) -> None:
    """Choose a tree's splits on the sampled rows and columns, and set every row's leaf.

    `below[column, bin]` has each leaf's summed residual and hessian up to that bin. After a split, only the rows on its
    smaller side are summed again, and the other side is what remains.
    """
    depth = stage.columns.shape[1]
    below = np.empty((len(columns), TREE_BINS + 1, 2, 1 << (depth - 1)), np.float32)
    histogram = np.empty((TREE_BINS + 1) << depth, np.float32)
    shifts = np.zeros(len(columns), np.uint32)
    starts = np.zeros(len(columns), np.uint32)
    for place, column in enumerate(columns):
        while (bins.counts[column] - 1) >> shifts[place] >= TREE_BINS:
            shifts[place] += 1
        starts[place] = int(random.random() * (1 << shifts[place]))
    summed = np.empty((len(sample), 2), np.float32)
    slots = np.empty(len(sample), np.uint32)
    side = sample.copy()
    count = len(sample)
    side_is_right = False
    leaves[:] = 0
    for level in range(depth):
        parents = max(1, (1 << level) // 2)
        for item in range(count):
            summed[item, 0] = sketch[0, side[item]]
            summed[item, 1] = sketch[1, side[item]]
            slots[item] = 2 * (leaves[side[item]] & (parents - 1))
        best_gain = np.float32(-np.inf)
        best_column = columns[0]
        best_bin = 1
        for place, column in enumerate(columns):
            codes = bins.codes[column]
            shift = shifts[place]
            start = starts[place]
            merged = ((bins.counts[column] - 1 + start) >> shift) + 1
            stride = np.uint32(2 * parents)
            histogram[: merged * stride] = 0
            for item in range(count):
                slot = np.uint32(np.uint32((codes[side[item]] + start) >> shift) * stride + slots[item])
                histogram[slot] += summed[item, 0]
                histogram[np.uint32(slot + 1)] += summed[item, 1]
            _accumulate(histogram, below[place, :merged], level, side_is_right)
            gain, last_left = _best_cut(below[place, :merged], 1 << level, np.float32(growth.reg_lambda))
            if gain > best_gain:
                best_gain = gain
                best_column = column
                best_bin = ((last_left + 1) << shift) - start
        stage.columns[tree, level] = best_column
        stage.thresholds[tree, level] = bins.thresholds[best_column, best_bin - 1]

        codes = bins.codes[best_column]
        cut = np.uint8(best_bin)
        on_right = 0
        for row in range(len(codes)):
            leaves[row] |= np.uint8(codes[row] >= cut) << level
            on_right += codes[row] >= cut
        side_is_right = 2 * on_right < len(codes)
        count = 0
        for row in sample[: len(sample) if level + 1 < depth else 0]:
            side[count] = row
            count += (codes[row] >= cut) == side_is_right


@inline
def _accumulate(histogram: Float32s, below: Float32s, level: int, side_is_right: bool) -> None:
    """Split each parent's sums in `below` between its children, given the (bins, parents, 2) histogram of one side."""
    parents = max(1, (1 << level) // 2)
    for slot in range(2 * parents, 2 * parents * len(below)):
        histogram[np.uint32(slot)] += histogram[np.uint32(slot - 2 * parents)]
    for code in range(len(below)):
        for part in range(2):
            for parent in range(parents):
                own = histogram[np.uint32(2 * (code * parents + parent) + part)]
                if level == 0:
                    below[code, part, 0] = own
                    continue
                rest = below[code, part, parent] - own
                below[code, part, parent] = rest if side_is_right else own
                below[code, part, np.uint32(parent + parents)] = own if side_is_right else rest


@inline
def _best_cut(below: Float32s, leaves: int, reg_lambda: np.float32) -> tuple[np.float32, int]:
    """The highest gain of a split on one column, and the last bin that it sends left."""
    best_gain = np.float32(-np.inf)
    best = 0
    last = len(below) - 1
    for code in range(last):
        gain = np.float32(0)
        for leaf in range(leaves):
            left = below[code, 0, leaf]
            left_hessian = below[code, 1, leaf]
            right = below[last, 0, leaf] - left
            right_hessian = below[last, 1, leaf] - left_hessian
            gain += left * left / (left_hessian + reg_lambda) + right * right / (right_hessian + reg_lambda)
        if gain > best_gain:
            best_gain = gain
            best = code
    return best_gain, best
