"""Logistic and linear regression with a ridge penalty, by SciPy's L-BFGS.

scikit-learn's solvers take neither offsets nor a different penalty for each block of columns.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from embedbank.models.learners.protocol import Problem
from embedbank.models.margins import Matrix, losses, to_means

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

ID_PENALTY = 5.0
"""The penalty on each ID's effect, a rule of thumb. Validation chooses only that of the dense columns."""
LEAF_PENALTY = 0.25
"""The penalty on each leaf's value, as a share of that of the dense columns. A rule of thumb."""
SOLVER_OPTIONS = {"maxiter": 40, "ftol": 1e-5, "maxcor": 6}
"""Looser than SciPy's defaults, since each solution starts from the last and the variables are preconditioned."""


class Ridge:
    """Fits `margins = offsets + dense @ coefficients + ids @ effects + leaves @ values`.

    `dense` is (n, columns) and `ids` is one-hot. `leaves` has a one-hot matrix for each output, maybe without columns.
    """

    def __init__(self, problem: Problem, dense: Matrix, ids: "csr_matrix", leaves: Sequence["csr_matrix"]) -> None:
        self.problem = problem
        self.dense = dense
        self.ids = ids
        self.leaves = leaves
        squares = [np.repeat(np.einsum("nc,nc->c", dense, dense), problem.outputs)]
        squares += [np.repeat(ids.sum(axis=0).A1, problem.outputs), *(block.sum(axis=0).A1 for block in leaves)]
        self.sizes = [len(block) for block in squares]
        self.hessian = np.concatenate(squares) * max(float(problem.y.var(axis=0).mean()), 1e-3)  # Its rough diagonal.
        self.solution = np.zeros(sum(self.sizes))

    def solve(self, penalty: float) -> list[Matrix]:
        """Return the (columns, outputs) coefficients, the (IDs, outputs) effects, and each output's leaf values."""
        from scipy.optimize import minimize

        problem = self.problem
        penalties = np.repeat([penalty, ID_PENALTY, *[LEAF_PENALTY * penalty] * problem.outputs], self.sizes)
        penalties *= 4 if problem.task == "regression" else 1  # Squared error has four times log loss's curvature.
        scale = 1 / np.sqrt(penalties + self.hessian)

        def objective(scaled: Matrix) -> tuple[float, Matrix]:
            flat = scaled * scale
            loss, gradient = self._loss(flat)
            return loss + (penalties * flat**2).sum() / 2, (gradient + penalties * flat) * scale

        start = self.solution / scale
        self.solution = minimize(objective, start, jac=True, method="L-BFGS-B", options=SOLVER_OPTIONS).x * scale
        return self._blocks(self.solution)

    def _loss(self, flat: Matrix) -> tuple[float, Matrix]:
        """The summed loss without the penalty, and its gradient."""
        problem = self.problem
        coefficients, effects, *values = self._blocks(flat.astype(np.float32))
        margins = problem.offsets + self.dense @ coefficients + self.ids @ effects
        margins += np.column_stack([block @ value for block, value in zip(self.leaves, values, strict=True)])
        means = to_means(problem.task, margins)
        errors = ((means - problem.y) * problem.weights[:, None]).astype(np.float32)
        gradients = [(self.dense.T @ errors).ravel(), (self.ids.T @ errors).ravel()]
        gradients += [block.T @ error for block, error in zip(self.leaves, errors.T, strict=True)]
        return (losses(problem.task, problem.y, means) * problem.weights).sum(), np.concatenate(gradients)

    def _blocks(self, flat: Matrix) -> list[Matrix]:
        coefficients, effects, *values = np.split(flat, np.cumsum(self.sizes)[:-1])
        return [coefficients.reshape(-1, self.problem.outputs), effects.reshape(-1, self.problem.outputs), *values]
