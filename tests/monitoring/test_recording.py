import numpy as np
import pandas as pd
import pytest

import embedbank as eb
from tests.models import worlds

QUICK = {"models": "xgboost", "embedding_mode": "off", **worlds.QUICK}


@pytest.fixture
def model(store):
    labels = worlds.tickets(store, rows=800)
    early = labels[labels.time < "2024-03-01"]
    features = [eb.Window("tickets", by="user_id", over="7d"), "plans:price"]
    return store.fit("churn", early, **worlds.TIMED, ids="user_id", features=features, owner="care", **QUICK)


def test_recorded_predictions_are_a_table_and_go_in_once(store, model):
    rows = pd.DataFrame({"user_id": range(10), "time": pd.Timestamp("2024-03-20"), "note": "private"})
    values = model.predict(rows, record=True)
    model.predict(rows, record=True)
    model.predict_table(rows[::-1][:4], record=True)
    table = store.table("churn_predictions")
    assert (table.revision, table.rows) == (1, 10)
    assert "note" not in table.schema.names
    model.predict([{"user_id": "9", "time": "2024-03-20"}, {"user_id": "10", "time": "2024-03-20"}], record=True)
    assert store.table("churn_predictions").rows == 11
    online = store.online({"user_id": range(10)}, ["churn_predictions:*"]).to_pandas()
    assert online["prediction"].tolist() == values.tolist()
    assert set(online["predicted_by"]) == {"churn@1"}
    tickets = store.table("tickets").scan().rows.to_pandas()
    assert set(online["newest_in_tickets"]) == {tickets.time[tickets.time <= "2024-03-20"].max()}


def test_a_prediction_is_not_joined_before_the_models_labels_were_known(store, model):
    model.predict({"user_id": [1], "time": ["2024-02-01"]}, record=True)
    asked = {"user_id": [1, 1], "time": ["2024-02-02", "2024-03-05"]}
    joined = store.training_set(asked, time="time", features=["churn_predictions:prediction"]).to_pandas()
    assert joined["prediction"].isna().tolist() == [True, False]


def test_predict_all_scores_the_current_entities(store, model):
    tickets = store.table("tickets").scan().rows.to_pandas()
    recent = tickets[(tickets.time >= "2024-03-15") & (tickets.time < "2024-03-20")]
    scored = model.predict_all(at="2024-03-20", active="5d", record=True).to_pandas()
    assert scored["user_id"].tolist() == sorted(set(recent["user_id"]))
    assert scored["prediction"].tolist() == model.predict(scored[["user_id", "time"]]).tolist()
    assert store.table("churn_predictions").rows == len(scored)
    assert len(model.predict_all(at="2024-03-20")) == 150
    assert len(model.predict_all(at="2023-01-01", active="5d", record=True)) == 0
    with pytest.raises(eb.InputError, match="has no event after"):
        model.predict_all(active="5d")


def test_static_multiclass_labels_with_an_id_that_the_model_does_not_read(store):
    labels = worlds.plain().assign(y=lambda frame: np.digitize(frame["size"], [-0.5, 0.5]), number=range(600))
    model = store.fit("sizes", labels, target="y", ids="number", **QUICK)
    chances = model.predict(labels[:5], record=True)
    recorded = store.table("sizes_predictions").scan().rows.to_pandas()
    assert recorded["number"].tolist() == [0, 1, 2, 3, 4]
    assert recorded[["p_0", "p_1", "p_2"]].to_numpy().tolist() == chances.tolist()
    assert "y" not in recorded
    with pytest.raises(eb.InputError, match="'number'"):
        model.predict(labels.drop(columns="number"), record=True)
    with pytest.raises(eb.InputError, match="Give the rows to predict"):
        model.predict_all()


def test_feast_and_erasure_cover_recorded_predictions(store, model):
    import feast

    scored = model.predict_all(at="2024-03-20", record=True).to_pandas().set_index("user_id")
    served = feast.FeatureStore(str(store.root)).get_online_features(["churn_predictions:prediction"], [{"user_id": 7}])
    assert served.to_dict()["prediction"] == [scored["prediction"][7]]
    store.erase("user_id", [7])
    model.predict({"user_id": [7, 8], "time": ["2024-03-21"] * 2}, record=True)
    assert 7 not in store.table("churn_predictions").scan().rows["user_id"].to_pylist()
    assert store.monitor("churn").periods[-2]["rows"] == len(scored)
