import numpy as np
import pandas as pd
import pytest

import embedbank as eb
from embedbank.tables.periods import cutoffs_between, parse_every


@pytest.mark.parametrize("zone", [None, "Europe/Paris", "America/New_York", "Asia/Kolkata"])
@pytest.mark.parametrize(
    ("every", "frequency"),
    [("day", "D"), ("Weekly", "W-MON"), ("month", "MS"), ("1 month", "MS"), ("quarter", "QS"), ("yearly", "YS")],
)
def test_calendar_periods_are_those_of_pandas(every, frequency, zone):
    step = parse_every(every, zone)
    first = pd.Timestamp("2023-02-15 13:00", tz=zone).value
    found = cutoffs_between(
        step, step.after(step.floor(first)), pd.Timestamp("2025-01-10", tz=zone).value, most=999, making=""
    )
    assert found == pd.date_range("2023-02-16", "2025-01-10", freq=frequency, tz=zone).asi8.tolist()


def test_months_from_a_late_day_come_back_to_it():
    step = parse_every("month")
    days = [pd.Timestamp(step.after(pd.Timestamp("2024-01-31").value, steps)).day for steps in range(4)]
    assert days == [31, 29, 31, 30]


@pytest.mark.parametrize("every", ["fortnite", "0 months", "1.5 months", "1M", 3, "0d", ""])
def test_other_spellings_are_refused(every):
    with pytest.raises(eb.InputError, match="every must be"):
        parse_every(every)


def test_train_by_month_adds_each_month_once(store):
    random = np.random.default_rng(0)
    times = pd.Timestamp("2024-01-10") + pd.to_timedelta(np.sort(random.uniform(0, 122, 3000)), "D")
    events = pd.DataFrame(
        {"user": random.integers(40, size=3000), "item": random.integers(30, size=3000), "time": times}
    )

    def train():
        store.train("item", events="orders", key="item", context="user", dim=4, every="month")
        return {version.number: f"{version.as_of:%m-%d}" for version in store.versions("item")}

    store.add_events("orders", events[events.time < "2024-04-01"], ids=["user", "item"], time="time")
    assert train() == train() == {1: "02-01", 2: "03-01", 3: "04-01"}
    store.add_events("orders", events[events.time >= "2024-04-01"], mode="append")
    assert train() == {1: "02-01", 2: "03-01", 3: "04-01", 4: "05-01", 5: "05-11"}
