from dataclasses import replace
from itertools import combinations, islice, pairwise
from math import comb

import numpy as np
import pytest

from embedbank.kernels import one_off
from embedbank.models.learners.boosting.symmetric_growth import Bins
from embedbank.models.learners.protocol import BASE, Tuning
from embedbank.models.learners.symmetric_trees import SymmetricTrees, grow_symmetric_trees
from embedbank.models.margins import to_means
from tests.models.test_learners import problem_of


def grown(problem, **params):
    return next(grow_symmetric_trees(problem, Tuning(params=params))).predictor


def leaves_of(values, columns, thresholds):
    return (values[:, columns] >= thresholds) @ 2 ** np.arange(len(columns))


@pytest.mark.parametrize("kind", ["binary", "regression", "multiclass"])
def test_each_tree_is_the_one_that_a_search_of_every_split_finds(kind):
    problem = problem_of(kind, 400, 4, 0)
    values = problem.design.values
    [stage] = grown(problem, rounds=4, subsample=1, colsample_bytree=1, learning_rate=0.5, reg_lambda=2).stages
    margins = problem.offsets.copy()
    for columns, thresholds, found in zip(stage.columns, stage.thresholds, stage.values, strict=True):
        means = to_means(kind, margins)
        residuals = (problem.y - means) * problem.weights[:, None]
        hessians = (np.ones_like(means) if kind == "regression" else means * (1 - means)) * problem.weights[:, None]

        def gain(columns, thresholds, residuals=residuals, hessians=hessians):
            even = problem.weights * hessians.sum() / problem.weights.sum()
            leaves = leaves_of(values, columns, thresholds)
            return (np.bincount(leaves, residuals[:, 0]) ** 2 / (np.bincount(leaves, even) + 2)).sum()

        for level in range(3 if problem.outputs == 1 else 0):  # Several outputs share a split for a random mix of them.
            splits = [(column, value) for column in range(4) for value in np.unique(values[:, column])]
            best = max(gain([*columns[:level], column], [*thresholds[:level], value]) for column, value in splits)
            assert gain(columns[: level + 1], thresholds[: level + 1]) == pytest.approx(best, rel=1e-4)
        leaves = leaves_of(values, columns, thresholds)
        in_leaf = np.eye(8)[leaves]
        assert found == pytest.approx(0.5 * (residuals.T @ in_leaf) / (hessians.T @ in_leaf + 2), abs=1e-5)
        margins += found.T[leaves]


def test_bins_follow_the_thresholds_whatever_the_values():
    random = np.random.default_rng(0)
    odd = random.choice([np.nan, np.inf, -np.inf, 3e38, -3e38, 0, 1, 1 + 2**-23], 2000)
    values = np.column_stack([odd, random.normal(size=2000), np.full(2000, np.nan), np.ones(2000)]).astype(np.float32)
    bins = Bins.of(values)
    assert np.array_equal(bins.codes.T, (values[:, :, None] >= bins.thresholds).sum(axis=2))
    assert bins.counts.tolist() == [6, 255, 2, 1]
    assert len(np.unique(bins.codes[0])) == 6


def test_saved_trees_give_the_sum_of_their_leaves_and_each_step_adds_to_the_last():
    problem = problem_of("multiclass", 1500, 5, 0)
    design = problem.design
    steps = list(islice(grow_symmetric_trees(problem, Tuning()), 4))
    for before, step in pairwise(steps):
        summed = before.predictor.margins(design) + step.added.margins(design)
        assert summed == pytest.approx(step.predictor.margins(design), abs=1e-5)
    saved = SymmetricTrees.from_bytes(steps[-1].predictor.to_bytes())
    trees = [tree for stage in saved.stages for tree in zip(*stage[:3], strict=True)]
    expected = sum(values.T[leaves_of(design.values, columns, thresholds)] for columns, thresholds, values in trees)
    assert (len(trees), {len(columns) for columns, *_ in trees}) == (80, {3, 4})
    assert np.array_equal(saved.margins(design), expected)
    with one_off():
        assert np.array_equal(saved.margins(design.take(np.arange(3))), expected[:3])


def test_contributions_are_the_shapley_values_of_their_definition():
    problem = problem_of("multiclass", 300, 3, 0)
    trees = grown(problem, rounds=5, colsample_bytree=1)
    [stage] = trees.stages
    row = problem.design.values[0]

    def expected(tree, known, level=0, leaves=np.arange(8)):  # noqa: B008
        """Follow the row at a split on a known column, and the training rows at any other."""
        if level == 3:
            return stage.values[tree][:, leaves[0]]
        sides = [leaves[(leaves >> level & 1) == side] for side in (0, 1)]
        column = stage.columns[tree, level]
        if column in known:
            return expected(tree, known, level + 1, sides[int(row[column] >= stage.thresholds[tree, level])])
        counts = [(stage.counts[tree, side] + 1e-3).sum() for side in sides]
        return np.average([expected(tree, known, level + 1, side) for side in sides], axis=0, weights=counts)

    def value(*known):
        return sum(expected(tree, known) for tree in range(5))

    found = trees.contributions(problem.design.take(np.array([0])))
    assert found[BASE][0] == pytest.approx(value(), abs=1e-5)
    for column in range(3):
        subsets = [others for size in range(3) for others in combinations({0, 1, 2} - {column}, size)]
        shapley = sum((value(column, *others) - value(*others)) / (3 * comb(2, len(others))) for others in subsets)
        assert found[f"c{column}"][0] == pytest.approx(shapley, abs=1e-5)


def test_constant_columns_give_no_split():
    problem = problem_of("regression", 50, 2, 0)
    constant = replace(problem.design, values=np.ones((50, 2), np.float32))
    trees = grown(replace(problem, design=constant), rounds=100, reg_lambda=0)
    mean = np.average(problem.y[:, 0], weights=problem.weights)
    assert trees.margins(problem.design) == pytest.approx(np.full((50, 1), mean), abs=1e-2)
