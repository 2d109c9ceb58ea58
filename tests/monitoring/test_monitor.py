"""`monitor` on a simulated shop, in which each fault is planted in a known month."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ks_2samp
from sklearn.metrics import log_loss, roc_auc_score

import embedbank as eb
from embedbank.cli import main
from embedbank.lifecycle.monitoring.drift import distances
from embedbank.tables.freshness import find_holes
from embedbank.tables.time_units import DAY
from tests.models import worlds
from tests.operations.stored_format import ARCHIVES, ASKED

QUICK = {"models": "xgboost", "embedding_mode": "off", **worlds.QUICK}
ROLES = {"target": "lapsed", "time": "time", "known_at": "known_at", "ids": "user"}
FEATURES = [
    eb.Window("orders", by="user", over="60d"),
    eb.Window("orders", by="user", agg="mean", column="amount", over="20d"),
]
MONTHS = pd.date_range("2024-06-01", "2024-10-01", freq="MS")


def simulated_orders():
    random = np.random.default_rng(0)
    rates = random.gamma(1, size=500)
    times = worlds.moments(random, 12_000, days=274)
    users = random.choice(500, len(times), p=rates / rates.sum())
    orders = pd.DataFrame({"user": users, "time": times, "amount": random.lognormal(3, 0.5, len(times))})
    return orders[orders.time.dt.weekday != 5].assign(known=lambda rows: rows.time)


ORDERS = simulated_orders()
JULY = ORDERS.time.dt.month == 7


def labels_of(store):
    lapsed = eb.Window("orders", by="user", over="14d", name="lapsed")
    return store.make_labels(lapsed, every="month", active="60d", positive="== 0").to_pandas()


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    store = eb.Store.create(tmp_path_factory.mktemp("monitor") / "store")
    store.add_events("orders", ORDERS[ORDERS.time < "2024-06-01"], ids="user", time="time", known_at="known")
    store.fit("lapse", labels_of(store), **ROLES, features=FEATURES, **QUICK)
    return store


@pytest.fixture
def store(original, tmp_path):
    return eb.Store(shutil.copytree(original.root, tmp_path / "copy"))


def add(store, orders):
    store.add_events("orders", orders[orders.time >= "2024-06-01"], mode="append")


def named(found):
    return {(alert.period, alert.kind, alert.open) for alert in found.alerts}


def test_healthy_months_and_their_realised_metrics(store):
    add(store, ORDERS)
    labels = labels_of(store)
    replayed = store.monitor("lapse", labels)
    for month in MONTHS:
        store.model("lapse").predict_all(at=month, active="60d", record=True)
    found = store.monitor("lapse", labels.sample(frac=1, random_state=0))
    assert found.ok and not found.alerts and not replayed.alerts
    periods = found.to_pandas()
    assert periods.index.tolist() == ["2024-05", "2024-06", "2024-07", "2024-08", "2024-09", "2024-10"]
    assert periods["source"].tolist()[1:] == ["recorded"] * 5
    for month, rows in labels[labels.time >= "2024-06-01"].groupby(labels.time.dt.strftime("%Y-%m")):
        predictions = store.model("lapse").predict(rows)
        assert periods.loc[month, "auc"] == pytest.approx(roc_auc_score(rows.lapsed, predictions), abs=1e-12)
        assert periods.loc[month, "logloss"] == pytest.approx(log_loss(rows.lapsed, predictions))
        assert periods.loc[month, "observed"] == rows.lapsed.mean()
        assert periods.loc[month, "auc"] == replayed.to_pandas().loc[month, "auc"]
    assert periods.loc["2024-07", "tables.orders.rows"] == JULY.sum()
    assert store.monitor("lapse", labels, at="2024-08-10").to_pandas()["labelled"].tolist()[-2:] == [
        periods["rows"]["2024-07"],
        0,
    ]


def test_a_missing_file_is_an_open_alert_until_it_comes(store):
    add(store, ORDERS[~JULY])
    assert {alert for alert in named(store.monitor("lapse")) if alert[2]} == {("2024-07", "hole", True)}
    add(store, ORDERS[JULY])
    found = store.monitor("lapse")
    assert found.ok and named(found) == {("2024-07", "late", False)}


def test_a_file_that_came_with_the_next_is_known_from_the_predictions(store):
    add(store, ORDERS[ORDERS.time < "2024-07-01"])
    store.model("lapse").predict_all(at="2024-08-01", active="60d", record=True, allow_stale=True)
    assert ("2024-07", "stale", True) in named(store.monitor("lapse"))
    add(store, ORDERS[ORDERS.time >= "2024-07-01"])
    found = store.monitor("lapse")
    assert {alert.period for alert in found.alerts if alert.subject == "orders"} == {"2024-07"}
    assert found.to_pandas().loc["2024-08", "tables.orders.age_days"] > 31


def test_known_at_shows_a_late_file_among_monthly_ones(store):
    known = ORDERS.time.dt.normalize() + pd.offsets.MonthBegin() + pd.to_timedelta(np.where(JULY, 12, 0), "D")
    store.add_events("orders", ORDERS.assign(known=known), mode="replace")
    assert {alert.period for alert in store.monitor("lapse").alerts if alert.subject == "orders"} == {"2024-07"}


def test_a_table_that_stopped_is_stale_now(store):
    assert store.monitor("lapse").ok
    assert not store.monitor("lapse", at="now", every="year").ok


@pytest.mark.parametrize(
    ("amounts", "words"),
    [
        (lambda old: old * 100, "usually about"),
        (lambda old: np.nan, "is missing"),
        (lambda old: 0.0, "is 0 in every row"),
    ],
)
def test_a_broken_column_is_named_in_the_month_that_reads_it(store, amounts, words):
    add(store, ORDERS.assign(amount=ORDERS.amount.where(~JULY, amounts(ORDERS.amount))))
    (alert,) = [alert for alert in store.monitor("lapse").alerts if alert.kind == "feature"]
    assert (alert.period, alert.open) == ("2024-08", False)
    assert words in alert.message and "amount" in alert.subject


def test_a_model_that_stopped_working_sets_the_exit_status(store, tmp_path, capsys):
    add(store, ORDERS)
    labels = labels_of(store)
    labels.to_csv(tmp_path / "good.csv", index=False)
    last = labels.time == labels.time.max()
    labels.loc[last, "lapsed"] = np.random.default_rng(0).permutation(labels.lapsed[last])
    labels.to_csv(tmp_path / "bad.csv", index=False)
    with pytest.raises(SystemExit, match="0"):
        main(["monitor", "lapse", f"{tmp_path}/good.csv", f"--store={store.root}", f"--html={tmp_path}/page.html"])
    assert "No open alert" in capsys.readouterr().out
    assert (tmp_path / "page.html").read_text().count("<svg") >= 6
    with pytest.raises(SystemExit, match="3"):
        main(["monitor", "lapse", f"{tmp_path}/bad.csv", f"--store={store.root}", "--json"])
    alerts = json.loads(capsys.readouterr().out)["alerts"]
    assert [(alert["period"], alert["kind"]) for alert in alerts] == [("2024-09", "metric")]
    with pytest.raises(eb.InputError, match="classes of lapse@1"):
        store.monitor("lapse", labels.assign(lapsed=labels.user))
    with pytest.raises(eb.InputError, match="no column 'lapsed'"):
        store.monitor("lapse", labels.drop(columns="lapsed"))


def test_each_version_answers_for_its_own_predictions(store):
    add(store, ORDERS)
    labels = labels_of(store)
    first = store.model("lapse").predict_all(at="2024-06-01", active="60d", record=True)
    second = store.fit("lapse", labels[labels.time < "2024-08-01"], **ROLES, features=FEATURES[:1], **QUICK)
    for month in ("2024-06-01", "2024-08-01"):
        second.predict_all(at=month, active="60d", record=True)
    periods = store.monitor("lapse", labels).to_pandas()
    assert periods["model"][["2024-06", "2024-08"]].tolist() == ["lapse@1", "lapse@2"]
    assert periods["mean_prediction"]["2024-06"] == first["prediction"].to_numpy().mean()
    assert store.monitor("lapse@2", labels).to_pandas()["in_sample"]["2024-06"]


def test_fallbacks_and_vector_drift(store):
    add(store, ORDERS)
    vectors = np.random.default_rng(0).normal(size=(500, 2))
    store.publish("taste", range(500), vectors, key="user", as_of="2024-01-01")
    labels = labels_of(store)
    model = store.fit("tasty", labels[labels.time < "2024-06-01"], **ROLES, features=["taste"], follow=True, **QUICK)
    store.publish("taste", range(100), vectors[:100] + 5, as_of="2024-08-01", space="same", force=True)
    periods = store.monitor(model, labels).to_pandas()
    august = labels[labels.time == "2024-08-01"]
    assert periods["fallback"]["2024-07"] == 0
    assert periods["fallback"]["2024-08"] == pytest.approx((august.user >= 100).mean())
    assert periods["vector_drift"]["2024-07"] < 0.1 < 0.9 < periods["vector_drift"]["2024-08"]
    assert {("2024-08", "fallback", False), ("2024-09", "fallback", True)} <= named(store.monitor(model, labels))
    assert ("2024-08", "predictions", True) in named(store.monitor(model))


@pytest.mark.parametrize("task", ["multiclass", "regression"])
def test_static_labels_without_an_id(store, task):
    labels = worlds.plain(900).assign(y=lambda rows: np.digitize(rows["size"] + rows["y"], [0, 1]))
    model = store.fit("plain", labels[:600], target="y", task=task, **QUICK)
    later = labels[600:]
    values = model.predict(later)
    expected = log_loss(later.y, values) if task == "multiclass" else np.sqrt(np.mean((later.y - values) ** 2))
    for source in ("labels", "recorded"):
        found = store.monitor("plain", later)
        assert [(one["source"], one[found.metric]) for one in found.periods] == [(source, pytest.approx(expected))]
        assert "<table>" in found.to_html()
        model.predict(later, record=True)


@pytest.mark.parametrize("number", [1, 2])
def test_models_of_earlier_formats(tmp_path, number):
    shutil.unpack_archive(ARCHIVES / f"format-{number}.zip", tmp_path)
    store = eb.Store(tmp_path / "store")
    model = store.model("churn")
    values = model.predict(ASKED, record=True)
    recorded = [period for period in store.monitor("churn").periods if period.get("source") == "recorded"]
    assert sum(period["rows"] for period in recorded) == len(values)
    assert all(0 <= period["feature_drift"] <= 1 for period in recorded)


def test_drift_is_scipys_distance():
    before, after = np.random.default_rng(0).poisson([[3], [4]], (2, 300))
    assert distances(before, after) == [pytest.approx(ks_2samp(before, after).statistic)]


def test_which_silences_are_holes():
    def holes(days, rows=50):
        days = pd.DatetimeIndex(days).asi8
        return list(map(str, find_holes(days, np.full(len(days), rows))))

    weekdays = pd.bdate_range("2023-01-02", "2024-12-31")
    closed = (weekdays.month == 8) | ((weekdays >= "2023-12-22") & (weekdays <= "2024-01-02"))
    assert holes(weekdays[~closed]) == []
    assert holes(weekdays[weekdays.strftime("%G-%V") != "2024-10"]) == ["2024-03-02 to 2024-03-10"]
    monthly = pd.date_range("2023-01-01", "2023-12-01", freq="MS")
    assert holes(monthly) == []
    assert holes(monthly.delete(5)) == ["2023-05-02 to 2023-06-30"]
    for seed in range(50):
        assert holes(np.unique(np.random.default_rng(seed).integers(700, size=80)) * DAY) == []


def test_the_real_retail_year_has_one_late_month(tmp_path, shared):
    sales = pd.read_parquet(shared / "raw" / "online_retail.parquet").dropna(subset="CustomerID")
    orders = pd.DataFrame(
        {"user": sales.CustomerID, "time": sales.InvoiceDate, "amount": sales.Quantity * sales.UnitPrice}
    )
    store = eb.Store.create(tmp_path / "store")
    late = orders.time.dt.month == 5  # It follows a closed Friday and Saturday.
    store.add_events("orders", orders[~late], ids="user", time="time")
    store.add_events("orders", orders[late], mode="append")
    labels = labels_of(store)
    store.fit("lapse", labels[labels.time < "2011-04-01"], **ROLES, features=FEATURES, **QUICK)
    assert named(store.monitor("lapse", labels, start="2010-12-01")) == {("2011-05", "late", False)}


def test_a_corrected_month_is_neither_late_nor_fresh(store):
    lines = ORDERS.reset_index(names="line").assign(known=lambda rows: rows.time.dt.tz_localize("UTC"))
    store.add_events("orders", lines, known_at=None, unique="line", mode="replace")
    store.add_events("orders", lines[JULY.to_numpy()].assign(amount=lambda rows: rows.amount + 1), mode="append")
    found = store.monitor("lapse")
    assert not found.alerts
    assert found.to_pandas().loc["2024-07", "tables.orders.rows"] == JULY.sum()
    with pytest.raises(eb.InputError, match="has no event after"):
        store.model("lapse").predict_all()


def test_labels_are_scored_though_a_scheduler_recorded_at_other_times(store):
    add(store, ORDERS)
    labels = labels_of(store)
    first = store.model("lapse")
    first.predict_all(at="2024-07-02T03:00", active="60d", record=True)
    store.fit("lapse", labels, **ROLES, features=FEATURES[:1], **QUICK)
    july = store.monitor("lapse", labels).to_pandas().loc["2024-07"]
    rows = labels[labels.time == "2024-07-01"]
    assert (july["source"], july["metric_source"], july["model"]) == ("recorded", "labels", "lapse@1")
    assert july["auc"] == pytest.approx(roc_auc_score(rows.lapsed, first.predict(rows)))
