"""The as-of join, as a step of a plan. `tables/matching.py` does the search."""

from collections.abc import Sequence

import numpy as np

from embedbank.joins.request import Output, Request
from embedbank.joins.resolved import ColumnsJoin
from embedbank.tables.matching import match


def join_columns(joins: Sequence[ColumnsJoin], request: Request, output: Output) -> None:
    """Run joins that share one table and key."""
    matched = match(joins[0].table, joins[0].by, request.keys(joins[0].key), request.times)
    sources = {join.prefix + column: column for join in joins for column in join.columns}
    found = int(np.count_nonzero(matched.found))
    for name, values in zip(sources, matched.picked.columns(list(sources.values())), strict=True):
        output.add(name, values, found=found, expired=matched.expired)
