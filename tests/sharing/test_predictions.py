"""What a team that is granted only a model can learn from it, over HTTP and through the client."""

import numpy as np
import pandas as pd
import pytest

import embedbank as eb
from embedbank.learning.predictions import UnknownCategoryWarning
from embedbank.models.model import keep_loaded
from tests.servers import running
from tests.sharing.served import QUICK_FIT, Api

PREDICT = "/v1/models/lapse/predict"
ROW = {"user": 1, "plan": "pro", "signup": "2023-06-01", "time": "2024-03-01T08:30"}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """`owner` may read the table, and `guest` only the model."""
    store, random = eb.Store.create(tmp_path_factory.mktemp("predictions") / "store"), np.random.default_rng(0)
    keys = {team: store.add_team(team) for team in ("owner", "guest")}
    time = pd.date_range("2024-01-01", periods=500, freq="3h")
    labels = pd.DataFrame({"user": random.integers(9, size=500), "plan": random.choice(["free", "pro"], 500)})
    labels = labels.assign(time=time, signup=time - pd.to_timedelta(random.integers(700, size=500), "D"))
    store.add_events("secret_visits", labels[["user", "time"]], ids="user", time="time", owner="owner")
    labels["secret_outcome"] = np.where((labels["signup"] < "2023-03-01") ^ (labels["plan"] == "pro"), "Yes", "No")
    features = [eb.Window("secret_visits", by="user", over="1d")]
    options = {"features": features, "owner": "owner", "timezone": "Asia/Tokyo", **QUICK_FIT}
    model = store.fit("lapse", labels, target="secret_outcome", **options)
    store.grant("lapse", "guest")
    with running(Api, store) as api, api.http(keys["guest"]) as guest:
        clients = {team: eb.Client(api.url, key, timeout=600).model("lapse") for team, key in keys.items()}
        yield model, guest, clients


def test_a_model_describes_its_inputs_and_nothing_behind_them(served):
    model, guest, clients = served
    reply = guest.get("/v1/models/lapse")
    assert "secret" not in reply.text
    assert reply.json()["positive_class"] == "Yes"
    assert {"name": "plan", "type": "category", "categories": ["free", "pro"], "dim": None} in reply.json()["columns"]
    assert clients["guest"].signature.columns == model.signature.columns


def test_dates_and_zones_mean_the_same_in_every_interface(served, tmp_path):
    model, guest, clients = served
    rows = pd.DataFrame([ROW, ROW | {"signup": "2022-06-01"}])
    rows.to_csv(tmp_path / "rows.csv", index=False)
    typed = rows.assign(signup=pd.to_datetime(rows["signup"]), time=pd.to_datetime(rows["time"]))
    expected = model.predict(typed).tolist()
    assert expected[0] > 0.5 > expected[1]
    assert guest.post(PREDICT, json={"rows": rows.to_dict("records")}).json()["predictions"] == expected
    for data in (rows, typed, typed.to_dict("records"), tmp_path / "rows.csv"):
        assert clients["guest"].predict(data).tolist() == expected
    assert clients["guest"].predict(rows.drop(columns="time"), at=ROW["time"]).tolist() == expected


def test_unknown_values_are_in_the_reply(served):
    _, guest, clients = served
    assert guest.post(PREDICT, json={"rows": [ROW, ROW | {"plan": "gold"}]}).json()["unknown"] == {"plan": ["gold"]}
    with pytest.warns(UnknownCategoryWarning, match="gold"):
        clients["guest"].predict([ROW | {"plan": "gold"}])


def test_a_stale_reply_is_marked_and_names_only_a_granted_table(served):
    _, guest, clients = served
    late = [ROW | {"time": "2024-04-10"}]
    fresh, stale = (guest.post(PREDICT, json={"rows": rows}) for rows in ([ROW], late))
    assert (fresh.json()["stale"], stale.json()["stale"], len(stale.json()["predictions"])) == (False, True, 1)
    assert "secret" not in stale.text
    with pytest.raises(eb.InputError, match="'secret_visits' has no event after 2024-03-03T09:00"):
        clients["owner"].predict(late)
    with pytest.raises(eb.InputError, match="An event table that the model reads was silent"):
        clients["guest"].predict(late)
    assert clients["guest"].predict(late, allow_stale=True).tolist() == stale.json()["predictions"]


@pytest.mark.parametrize("value", [[1], [[]], [{"a": 1}], {"a": 1}, {}])
def test_lists_and_objects_are_refused_by_their_column(served, value):
    for column in ROW:
        reply = served[1].post(PREDICT, json={"rows": [ROW, ROW | {column: value}]})
        assert reply.status_code == 422
        assert f"{column!r}, row 2" in reply.json()["detail"]


def test_an_empty_row_is_refused(served):
    assert "no column 'user'" in served[1].post(PREDICT, json={"rows": [{}]}).json()["detail"]


def test_a_served_model_counts_toward_the_memory_budget_by_its_size(served, monkeypatch):
    monkeypatch.setattr("embedbank.models.model.DEFAULT_BYTES", 0)
    model = served[0]
    store = eb.Store(model._store.root)
    stored = sum(len(model._part(part)) for part in ("ensemble", "statistics", "sample"))
    kept = keep_loaded(store.model("lapse"))
    assert stored < store.memory_cache.size < 4 * stored
    assert keep_loaded(store.model("lapse")) is kept
