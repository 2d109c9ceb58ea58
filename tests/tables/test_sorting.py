import numpy as np
import pytest

from embedbank.tables.sorting import counting_sort


@pytest.mark.parametrize("groups", [0, 1, 254, 255, 256, 1000])
def test_rows_are_grouped_stably_with_those_of_no_group_last(groups):
    codes = np.random.default_rng(groups).integers(-1, groups, 5000).astype(np.int32)
    order, starts = counting_sort(codes, groups)
    expected = [np.flatnonzero(codes == code).tolist() for code in [*range(groups), -1]]
    assert [rows.tolist() for rows in np.split(order, starts[1:])] == expected
