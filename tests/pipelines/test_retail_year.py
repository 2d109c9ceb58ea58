"""The guide's pipeline file, run on the real retail year as its files arrive."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

import embedbank as eb
from embedbank.cli import app

GUIDE = (Path(__file__).parents[2] / "docs" / "monthly.md").read_text()
LATE = "2011-07"
ERASED = 17850
QUICK = {"models.lapse.preset": "fast", "models.lapse.models": "xgboost", "scores.lapse.allow_stale": True}


def monthly_exports(shared):
    """A third of the customers. Each month's lines are exported at its end, but the late month's a month later."""
    raw = pd.read_parquet(shared / "raw" / "online_retail.parquet").query("CustomerID % 3 == 0")
    lines = {"line_id": raw.index, "customer_id": raw.CustomerID.astype(int), "product": raw.StockCode}
    lines = pd.DataFrame(lines | {"time": raw.InvoiceDate, "amount": (raw.Quantity * raw.UnitPrice).round(2)})
    exports = {}
    for month, rows in lines.groupby(lines.time.dt.to_period("M")):
        exports[str(month)] = rows.assign(exported=(month + (2 if str(month) == LATE else 1)).start_time)
    corrected = exports["2011-05"].head(50).assign(amount=999.0, exported=pd.Timestamp("2011-10-01"))
    exports["2011-09"] = pd.concat([exports["2011-09"], corrected])
    exports["2011-10"] = exports["2011-10"].assign(channel="web")
    del exports["2011-12"]
    return exports


def vectors(store, day, keys):
    return store.training_set({"customer_id": keys}, at=day, features=["customer"]).to_numpy()


@pytest.mark.filterwarnings("ignore::embedbank.TableWarning")
def test_a_year_of_files(shared, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("churn.yaml").write_text(re.search(r"(?s)```yaml\n(.*?)```", GUIDE)[1])
    Path("exports").mkdir()
    store = eb.Store.create("shop")
    exports = monthly_exports(shared)
    keys = np.setdiff1d(exports["2011-01"].customer_id, [ERASED])
    past = {}
    open_alerts = {}
    for day in pd.date_range("2011-07-01", "2011-12-01", freq="MS").strftime("%Y-%m-%d"):
        for month, rows in exports.items():
            if rows.exported.max() <= pd.Timestamp(day) and not Path(f"exports/{month}.csv").exists():
                rows.to_csv(f"exports/{month}.csv", index=False)
        if day == "2011-10-01":
            Path("exports/2011-08 (1).csv").write_bytes(Path("exports/2011-08.csv").read_bytes())
        if day == "2011-11-01":
            assert len(store.sql(f"FROM purchases WHERE customer_id = {ERASED}"))
            store.erase("customer_id", [ERASED])
        run = eb.run("churn.yaml", store, overrides=QUICK | {"at": day})
        past[day] = vectors(store, day, keys)
        open_alerts[day] = {alert.period for alert in run.monitors["lapse"].alerts if alert.open}

    assert run.models["lapse"].ref == "lapse@1"
    for day, then in past.items():
        np.testing.assert_array_equal(vectors(store, day, keys), then, err_msg=day)

    expected = pd.concat(exports.values()).drop_duplicates("line_id", keep="last").query("customer_id != @ERASED")
    expected = expected.sort_values("line_id")
    fresh = eb.Store.create("fresh")
    fresh.add_events(
        "purchases", "exports/*.csv", ids=["customer_id", "product"], time="time", known_at="exported", unique="line_id"
    )
    query = f"FROM purchases WHERE customer_id != {ERASED} ORDER BY line_id"
    held = store.sql("FROM purchases ORDER BY line_id")
    pd.testing.assert_frame_equal(held, fresh.sql(query))
    assert (held.line_id.tolist(), held.amount.tolist()) == (expected.line_id.tolist(), expected.amount.tolist())
    assert held.channel.notna().sum() == expected.channel.notna().sum() > 0

    monitoring = run.monitors["lapse"]
    assert {alert.period for alert in monitoring.alerts} == {LATE}
    assert {day: months for day, months in open_alerts.items() if months} == {"2011-08-01": {LATE}}

    scored = store.sql("SELECT customer_id, time, prediction FROM lapse_predictions WHERE time = '2011-09-01'")
    bought = expected.query("'2011-09-01' <= time < '2011-10-31'").customer_id
    realised = next(period for period in monitoring.periods if period["period"] == "2011-09")
    assert realised["auc"] == pytest.approx(roc_auc_score(~scored.customer_id.isin(bought), scored.prediction))
    assert ERASED not in store.sql("FROM lapse_predictions").customer_id.tolist()

    for line in re.findall(r"(?m)^embedbank (.*)", GUIDE):
        words = shlex.split(line)
        if words[0] == "run":
            words += [word for name, value in QUICK.items() for word in ("--set", f"{name}={value}")]
        if words[0] in ("run", "monitor"):
            words += ["--set", "at=2011-12-01"] if words[0] == "run" else ["--at", "2011-12-01"]
        assert CliRunner().invoke(app, words, catch_exceptions=False).exit_code == 0, line
    assert store.model("lapse").ref == "lapse@2"
    assert len(pd.read_csv("shop/scores/lapse.csv")) > 500
