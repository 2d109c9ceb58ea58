"""The lists that a new window aggregate must join."""

from typing import get_args

from embedbank.joins.features import AggregateName
from embedbank.joins.windows.aggregates import AGGREGATES
from tests.joins.test_against_reference import WINDOWS


def test_every_aggregate_is_named_computed_and_compared_with_the_reference():
    assert set(get_args(AggregateName)) == set(AGGREGATES) == {agg for agg, _ in WINDOWS}
