"""Seasons and trends, in simulated labels where the right forecast is known."""

import numpy as np
import pandas as pd
import pytest

from tests.models.worlds import START, TIMED

TREES = {"preset": "fast", "models": "baseline"}


def test_a_holiday_is_learned_from_the_years_before(store):
    days = pd.date_range("2019-01-01", "2023-12-31").repeat(8)
    holiday = (days.month == 12) & (days.day == 25)
    rows = pd.DataFrame({"time": days, "y": 10 - 8 * holiday + np.random.default_rng(0).normal(0, 0.3, len(days))})
    model = store.fit("m", rows, **TIMED, **TREES)
    predicted = model.predict({"time": ["2024-12-20", "2024-12-25"]}, allow_stale=True)
    assert predicted == pytest.approx([10, 2], abs=1.5)


@pytest.mark.parametrize("growth", [1, 0])
def test_averages_are_followed_past_the_trained_range_only_where_they_foretell_the_target(store, growth):
    random = np.random.default_rng(0)
    shop, day = np.divmod(np.arange(20 * 200), 200)
    sales = 10 * shop + day / 2 + random.normal(size=len(day))
    rows = pd.DataFrame({"shop": shop, "time": START + pd.to_timedelta(day, "D"), "sales": sales})
    store.add_events("sold", rows, ids=["shop"], time="time")
    rows = rows.assign(y=growth * sales + random.normal(size=len(day))).drop(columns="sales")
    model = store.fit("m", rows[day < 140], **TIMED, **TREES, ids="shop", tables="sold", embedding_mode="off")
    largest = rows[(day > 190) & (shop == 19)]
    assert model.predict(largest, allow_stale=True).mean() == pytest.approx(largest["y"].mean(), abs=5)
    assert any("linear fit to the history's averages" in note for note in model.report.notes) == bool(growth)


def test_a_level_that_keeps_moving_is_taken_from_the_last_few_labels(store):
    random = np.random.default_rng(0)
    days = np.linspace(0, 100, 8000)
    rows = pd.DataFrame({"time": START + pd.to_timedelta(days, "D"), "noise": random.normal(size=8000)})
    model = store.fit("m", rows.assign(y=days + random.normal(size=8000)), **TIMED, **TREES)
    later = rows.assign(time=rows["time"] + pd.Timedelta("100D"))
    assert 93 < model.predict(later, allow_stale=True).mean() < 100
