"""Rows asked long after an event table ends are refused, and rows after an ordinary quiet spell are not."""

import numpy as np
import pandas as pd
import pytest

import embedbank as eb
from embedbank.joins.plan import Plan
from embedbank.models.staleness import StalenessCheck
from tests.models import worlds
from tests.models.worlds import QUICK, TIMED


def is_stale(store, times, asked, **options):
    events = pd.DataFrame({"user": 1, "time": times} | options.pop("columns", {}))
    store.add_events("e", events, ids="user", time="time", mode="replace", **options)
    check = StalenessCheck(store, Plan.resolve(store, [eb.Window("e", by="user")]))
    return [bool(check.stale_tables(np.array([pd.Timestamp(day).value]))) for day in asked]


def test_a_table_that_never_rests_may_have_a_long_weekend(store):
    hours = pd.date_range("2024-01-01", "2024-03-28 18:00", freq="h")
    assert is_stale(store, hours, ["2023-01-01", "2024-04-02 09:00", "2024-04-05"]) == [False, False, True]


def test_a_delay_adds_to_the_silence(store):
    hours = pd.date_range("2024-01-01", "2024-03-01", freq="h")
    assert is_stale(store, hours, ["2024-03-24", "2024-03-28"], delay="20d") == [False, True]


def test_monthly_loads_may_wait_a_month_but_not_two(store):
    days = pd.date_range("2024-01-01", "2024-05-31")
    loads = {"columns": {"loaded": days + pd.offsets.MonthBegin()}, "known_at": "loaded"}
    assert is_stale(store, days, ["2024-07-02", "2024-07-31"], **loads) == [False, True]


def test_stray_events_and_one_outage_do_not_hide_the_end(store):
    days = [pd.Timestamp("1970-01-01"), *pd.bdate_range("2024-01-01", "2024-03-01"), pd.Timestamp("2200-01-01")]
    assert is_stale(store, days, ["2024-03-12", "2024-04-01"]) == [False, True]


def test_last_years_summer_break_may_come_again(store):
    days = pd.date_range("2023-01-01", "2024-06-30")
    days = days[(days < "2023-07-01") | (days > "2023-08-20")]
    assert is_stale(store, days, ["2024-08-20", "2024-10-01"]) == [False, True]


def test_a_real_shop_is_quiet_at_christmas_and_easter_but_not_for_a_month(store, shared):
    times = pd.read_parquet(shared / "raw" / "online_retail.parquet")["InvoiceDate"].drop_duplicates()
    for closed, reopened in (("2010-12-24", "2011-01-04 12:00"), ("2011-04-22", "2011-04-26 12:00")):
        assert is_stale(store, times[times < closed], [reopened]) == [False]
    for month, following in (("2011-02-01", "2011-03-01"), ("2011-08-01", "2011-09-01")):
        assert is_stale(store, times[times < month], [following]) == [True]


def test_a_model_refuses_until_the_events_arrive(store):
    labels = worlds.tickets(store, rows=600)
    model = store.fit("m", labels, **TIMED, features=[eb.Window("tickets", by="user_id", over="7d")], **QUICK)
    last = pd.Timestamp(store.table("tickets").scan().times.max())
    for rows in ([{"user_id": 1, "time": "2024-05-10"}], [{"user_id": 1}]):
        for ask in (model.predict, model.predict_table, model.explain, model.predictions):
            with pytest.raises(eb.InputError, match=f"'tickets' has no event after {last:%Y-%m-%dT%H:%M:%S}"):
                ask(rows)
        assert [one.table for one in model.predictions(rows, allow_stale=True).stale] == ["tickets"]
    store.add_events("tickets", {"user_id": [2], "time": ["2024-05-09"], "cost": [1.0], "code": ["c1"]}, mode="append")
    assert model.predictions([{"user_id": 1, "time": "2024-05-10"}]).stale == []


def test_a_missing_month_is_stale_though_later_events_came(store):
    days = pd.date_range("2024-01-01", "2024-05-31")
    asked = ["2024-02-15", "2024-03-03", "2024-03-20", "2024-04-01", "2024-05-15"]
    assert is_stale(store, days[days.month != 3], asked) == [False, False, True, True, False]
    assert is_stale(store, days, asked) == [False] * 5
    assert is_stale(store, days[days.day == 1], asked) == [False] * 5
