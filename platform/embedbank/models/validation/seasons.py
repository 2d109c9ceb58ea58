"""The part of an outcome's level that the user's own slow columns explain, such as a temperature or last year's price.

Period offsets would take it for drift, and trees would credit it to whatever tells the time best. Either way it would
be lost when the season turns. So a linear model takes it first, and the others learn what that leaves.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from embedbank.learning.splits import Rows, at_most
from embedbank.models.learners.linear import Linear, fit_linear
from embedbank.models.learners.protocol import Problem

FITTED_ROWS = 20_000
PENALTY = 25.0


def take_out_seasons(problem: Problem, names: Sequence[str], periods: Rows | None) -> tuple[Linear, Problem]:
    """The model of these columns, and the problem with its margins among the offsets.

    With `periods`, each period's level is fitted again beside it, so that only changes within a period are evidence.
    """
    design = replace(problem.design.select(names), ids={} if periods is None else {"period": pa.array(periods)})
    rows = at_most(np.arange(len(problem)), FITTED_ROWS)
    offsets = np.broadcast_to(problem.offsets.mean(axis=0), problem.offsets.shape)
    linear = fit_linear(replace(problem, design=design, offsets=offsets).take(rows), PENALTY)
    return replace(linear, indexes={}, effects={}), replace(problem, offsets=offsets + linear.margins(design))
