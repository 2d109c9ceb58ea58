from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

from embedbank.models.learners import mlp
from embedbank.models.learners.protocol import Tuning
from embedbank.models.margins import losses, to_means
from tests.models.test_learners import problem_of


@pytest.mark.parametrize("kind", ["binary", "multiclass", "regression"])
def test_the_written_out_gradient_is_the_slope_of_the_loss(kind, monkeypatch):
    problem = problem_of(kind, 60, 3, 0)
    pieces = mlp.Pieces.fit(problem.design.values)
    batch = next(mlp._batches(problem, pieces, np.random.default_rng(0)))
    inputs, y, _, shares = batch
    widths = [inputs.shape[1], *mlp.HIDDEN, problem.outputs]
    random = np.random.default_rng(1)
    seen = []

    def step(state, number):
        seen.append(state[:2].astype(np.float64))
        state[0] = random.normal(size=state.shape[1]) / 8

    def loss(flat):
        members = mlp._activations(mlp._as_layers(flat, mlp.MEMBERS, widths), inputs)[-1]
        return sum(losses(kind, y, to_means(kind, margins)) @ shares[:, 0] for margins in members)

    monkeypatch.setattr(mlp, "_batches", lambda *_: [batch] * 2)
    monkeypatch.setattr(mlp, "_adamw_step", step)
    list(mlp.grow_mlp(problem, Tuning(final=True)))
    weights, gradient = seen[1]
    for direction in random.normal(size=(3, len(weights))):
        slope = (loss(weights + 1e-7 * direction) - loss(weights - 1e-7 * direction)) / 2e-7
        assert gradient @ direction == pytest.approx(slope, rel=1e-3)


def test_a_saved_network_learns_a_product_and_credits_only_the_columns_in_it():
    problem = problem_of("regression", 2000, 4, 0)
    values = np.random.default_rng(0).uniform(-1, 1, (2000, 4)).astype(np.float32)
    values[::7, 2] = np.nan
    values[:, 3] = 5
    problem = replace(problem, design=replace(problem.design, values=values), y=3 * values[:, :1] * values[:, 1:2])
    *_, step = islice(mlp.grow_mlp(problem, Tuning(final=True)), 4)
    saved = mlp.Mlp.from_bytes(step.predictor.to_bytes())
    assert (saved.margins(problem.design) - problem.y).std() < 0.15 * problem.y.std()

    values[:2, 2] = [np.inf, -3e38]
    parts = saved.contributions(problem.design)
    assert sum(parts.values()) == pytest.approx(saved.margins(problem.design), abs=1e-4)
    assert min(parts["c0"].std(), parts["c1"].std()) > 10 * parts["c2"].std()
    assert not parts["c3"].any()
