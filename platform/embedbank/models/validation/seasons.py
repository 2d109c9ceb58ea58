"""Fitting the part of the target that the user's own slow columns explain, such as a temperature or last year's price.

Period offsets would take that part for drift, and trees would credit it to whichever column tells the time best.
Either way it would be lost when the season turns. So a linear model is fitted first, and the learners get the residual.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pyarrow as pa

from embedbank.learning.splits import at_most
from embedbank.models.learners.linear import Linear, fit_linear
from embedbank.models.learners.protocol import Problem
from embedbank.models.validation.drift import periods
from embedbank.types import Int64s

FITTED_ROWS = 20_000
RIDGE_PENALTY = 25.0


def fit_seasons(problem: Problem, seasonal: Collection[str], times: Int64s | None) -> tuple[Linear | None, Problem]:
    """Return the linear model of the `seasonal` columns, if there are any, and the problem with its margins as offsets.

    With `times`, each period gets an effect of its own in that fit, so that only changes within a period are evidence.
    """
    names = [name for name in problem.design.names if name in seasonal]
    if not names:
        return None, problem
    design = replace(problem.design.select(names), ids={} if times is None else {"period": pa.array(periods(times))})
    rows = at_most(np.arange(len(problem)), FITTED_ROWS)
    offsets = np.broadcast_to(problem.offsets.mean(axis=0), problem.offsets.shape)
    linear = fit_linear(replace(problem, design=design, offsets=offsets).take(rows), RIDGE_PENALTY)
    return replace(linear, indexes={}, effects={}), replace(problem, offsets=offsets + linear.margins(design))
