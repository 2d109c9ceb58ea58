"""The pipelines that come with the project, with quicker models where the full ones take long."""

import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from feast import FeatureStore

import embedbank as eb
from embedbank.pipeline import telecom
from embedbank.pipeline.loading import Document
from tests.servers import wait_until
from tests.sharing.served import Api

PIPELINES = Path(__file__).parents[2] / "pipelines"


def quick(*models):
    settings = {"preset": "fast", "models": ["xgboost"], "report": None}
    return {f"models.{model}.{name}": value for model in models for name, value in settings.items()}


@pytest.mark.parametrize("path", sorted(PIPELINES.glob("*.yaml")), ids=lambda path: path.stem)
def test_it_is_valid(path):
    assert Document(path, {}).pipeline.models


def test_the_simulation_is_seeded_and_nobody_acts_after_leaving(tmp_path):
    for name in ("a", "b"):
        (tmp_path / name).mkdir()
        telecom.write(tmp_path / name, size="small", seed=3)
    assert all(path.read_bytes() == (tmp_path / "b" / path.name).read_bytes() for path in (tmp_path / "a").iterdir())
    labels, tickets = (pq.read_table(tmp_path / "a" / f"{name}.parquet").to_pandas() for name in ("labels", "tickets"))
    assert (len(labels), labels.user_id.nunique(), labels.time.dt.month.nunique()) == (15_000, 12_500, 6)
    left = labels[labels.churned].set_index("user_id").time + pd.Timedelta("30D")
    assert not (tickets.opened >= tickets.user_id.map(left)).any()
    surveys, offers = (pd.read_parquet(tmp_path / "a" / f"{name}.parquet") for name in ("surveys", "offers"))
    assert (len(surveys), len(offers)) == (2_000, 200)
    assert not any((asked.time >= asked.user_id.map(left)).any() for asked in (surveys, offers))


def test_embeddings_recover_what_only_the_simulated_codes_carry(store):
    overrides = quick("churn", "survey", "upgrade") | {"models.churn.dim": None, "models.churn.search": None}
    models = eb.run(PIPELINES / "telco_churn.yaml", store, overrides=overrides).models
    assert store.embedding("user").is_encoder
    assert all("user" in [row["embedding"] for row in model.report.embeddings] for model in models.values())
    assert models["upgrade"].report.score > 0.7
    report = models["churn"].report
    assert report["xgboost"]["auc"] > report["baseline"]["auc"] + 0.05
    near = store.embedding("ticket").neighbours(["billing-0000"], k=10)
    assert near["key"].str.startswith("billing").all()


def test_trees_leaves_and_a_linear_model_all_diagnose_well(store):
    folds = pd.DataFrame(eb.run(PIPELINES / "gbdt_lr.yaml", store).models["diagnosis"].report.folds)
    assert (folds.groupby("model").accuracy.mean()[["xgboost", "linear", "gbdt_lr"]] >= 0.94).all()
    assert (store.root / "reports" / "diagnosis.html").exists()


def test_retail_customers_lapse_predictably(store, shared):
    run = eb.run(PIPELINES / "retail_churn.yaml", store, data=shared / "raw", overrides=quick("lapse"))
    assert run.models["lapse"].report.score > 0.7
    assert (store.saved_training_set("tastes").to_pandas().recent_products_status == "found").mean() > 0.9


def test_real_tickets_go_from_the_csv_to_a_second_model_a_second_team_and_stock_feast(store, shared, tmp_path, request):
    zipfile.ZipFile(shared / "raw" / "incident_event_log.zip").extractall(tmp_path)
    overrides = quick("sla", "reassigned") | {"models.sla.embedding_mode": "off", "embeddings.caller.every": "30d"}
    run = eb.run(PIPELINES / "incidents.yaml", store, data=tmp_path, overrides=overrides)

    report = run.models["sla"].report
    assert (report.holdout_start, report.score >= 0.78) == ("2016-05-01T00:00:00Z", True)
    assert [release.name for release in store.embeddings()] == ["caller", "symptom"]
    assert [row["embedding"] for row in run.models["reassigned"].report.embeddings] == ["caller"]
    assert store.versions("caller")[-1].ref == next(step.ref for step in run.steps if step.kind == "embedding")

    callers = store.embedding("caller").keys[:50].tolist()
    vectors, key = store.embedding("caller").lookup(callers).vectors, store.add_team("quality")
    (tmp_path / "api").mkdir()
    api = Api(tmp_path / "api", store)
    request.addfinalizer(api.stop)
    api.start()
    with api.http(key) as http:
        lookup = partial(http.post, "/v1/embeddings/caller/lookup", json={"keys": callers})
        assert lookup().status_code in (403, 404)
        store.grant("caller", "quality")
        wait_until(lambda: lookup().status_code == 200, "the grant")
        np.testing.assert_array_equal(np.float32(lookup().json()["vectors"]), vectors)

    asked = pd.DataFrame({"caller_id": callers, "event_timestamp": pd.Timestamp("2016-05-20", tz="UTC")})
    ours = store.training_set(asked, time="event_timestamp", features=["caller"]).to_arrow().to_pylist()
    found = {row["caller_id"]: row["caller"] for row in ours if row["caller_status"] == "found"}
    stock = FeatureStore(str(store.root), fs_yaml_file=store.root / "feature_store.stock.yaml")
    theirs = stock.get_historical_features(asked, ["caller:caller"]).to_arrow().to_pylist()
    assert len(found) > 30
    assert {row["caller_id"]: row["caller"] for row in theirs if row["caller_id"] in found} == found

    last = eb.Columns("closed_incidents", ["closed", "log_hours"], by="caller_id")
    ours = store.training_set(asked, time="event_timestamp", features=[last]).to_pandas()
    events = store.table("closed_incidents").scan(["caller_id", "closed"]).rows.to_pandas()
    untied = ours.merge(events.drop_duplicates(keep=False)).set_index("caller_id")  # Feast breaks ties its own way.
    theirs = stock.get_historical_features(asked, ["closed_incidents:log_hours"]).to_df().set_index("caller_id")
    assert len(untied) > 10
    pd.testing.assert_series_equal(theirs.log_hours[untied.index], untied.log_hours)
