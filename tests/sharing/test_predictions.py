"""What a team that is granted only a model can learn from it, over HTTP and through the client."""

from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import embedbank as eb
from embedbank.client.connection import ARROW, Connection
from embedbank.learning.predictions import UnknownCategoryWarning
from embedbank.models.model import keep_loaded
from tests.servers import running
from tests.sharing.served import IN_ARROW, QUICK_FIT, Api, stream

PREDICT = "/v1/models/lapse/predict"
ROW = {"user": 1, "plan": "pro", "signup": "2023-06-01", "time": "2024-03-01T08:30"}
ODD_COLUMNS = {
    "wait": lambda n: pd.Timedelta(hours=n),
    "paid": bool,
    "price": lambda n: n + 0.5,
    "day": lambda n: date(2024, 1, 1 + n),
    "colour": ["red", "blue"].__getitem__,
}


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
    odd = pd.DataFrame({name: [make(n) for n in random.integers(2, size=300)] for name, make in ODD_COLUMNS.items()})
    odd["y"] = random.choice(["a", "b", "c"], 300, p=[0.5, 0.3, 0.2])
    odd.loc[odd["wait"] > pd.Timedelta(0), "y"] = "a"
    store.fit("odd", odd, target="y", owner="guest", models=["xgboost"], preset="fast", params={"rounds": 5})
    with running(Api, store, "--max-body", "2000000") as api, api.http(keys["guest"]) as guest:
        clients = {team: eb.Client(api.url, key, timeout=600).model("lapse") for team, key in keys.items()}
        clients["odd"] = eb.Client(api.url, keys["guest"], timeout=600).model("odd")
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


ROWS = pd.DataFrame([ROW, ROW | {"user": 2, "plan": "free"}])


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (ROWS[:0], {}),
        ([ROW, ROW | {"user": "2", "time": pd.Timestamp("2024-02-01T00:00Z"), "note": {"a": 1}}] * 60, {}),
        (ROWS.drop(columns="time").to_dict("records") * 60, {"allow_stale": True}),
        (ROWS.assign(plan=None, signup=None), {}),
        (ROWS.assign(plan=pd.Categorical(["pro", "gold"]), user=["1", "99"]), {}),
        (ROWS.assign(note=[{"a": 1}, {"a": 2}], photo=b"x").rename(columns=str.upper), {}),
        (ROWS.drop(columns="time").assign(note=[{"a": 1}, None], photo=b"x"), {"allow_stale": True}),
        (ROWS.rename(columns={"time": "asked"}), {"at": "2024-02-01"}),
        (ROWS.assign(time="01.02.2024", signup="?"), {"time_format": "%d.%m.%Y", "null_values": "?"}),
        (ROWS.assign(time="2024-04-10"), {"allow_stale": True}),
    ],
)
def test_a_table_is_read_as_in_python(served, rows, options):
    ours, theirs = (model.predictions(rows, **options) for model in (served[2]["owner"], served[0]))
    assert (ours.values.tolist(), ours.unknown, ours.stale) == (theirs.values.tolist(), theirs.unknown, theirs.stale)


def test_every_type_of_column_and_several_classes(served):
    rows = pd.DataFrame({name: [make(0), make(1), None] for name, make in ODD_COLUMNS.items()})
    rows["price"] = [Decimal("0.5"), Decimal("1.5"), None]
    expected = served[0]._store.model("odd").predict(rows)
    assert expected[1, 0] > expected[0, 0]
    np.testing.assert_array_equal(served[2]["odd"].predict(rows), expected)


@pytest.mark.parametrize(
    ("rows", "options", "words"),
    [
        (ROWS.rename(columns={"plan": "plann"}), {}, "no column 'plan'.*Did you mean 'plann'"),
        (ROWS.rename(columns={"time": "asked"}), {}, "'asked' looks like a time"),
        (ROWS.drop(columns="time").set_axis(pd.date_range("2024-02-01", periods=2)), {}, "'index' looks like a time"),
        ([ROW] * 120 + [ROW | {"plan": {"a": 1}}], {}, "'plan', row 121"),
        (ROWS.rename(columns={"time": "asked"}).to_dict("records") * 60, {}, "'asked' looks like a time"),
        (ROWS, {"at": "2024-02-01"}, "have their own time"),
        (ROWS.assign(time=[ROW["time"], None]), {}, "row 2"),
        (ROWS.assign(signup=["2023-06-01", "soon"]), {}, "'soon'"),
        (ROWS.assign(plan=[["pro"], ["free"]]), {}, "'plan', row 1"),
        (ROWS.assign(plan=[[], []]), {}, "'plan', row 1"),
    ],
)
def test_a_table_is_refused_as_in_python(served, rows, options, words):
    for model in (served[2]["guest"], served[0]):
        with pytest.raises(eb.InputError, match=words):
            model.predict(rows, **options)


def test_many_rows_go_in_pieces_and_only_their_inputs_are_sent(served, monkeypatch):
    model, _, clients = served
    random = np.random.default_rng(1)
    rows = ROWS.sample(50_000, replace=True, random_state=0).assign(secret="x", user=random.integers(9, size=50_000))
    rows["signup"] = pd.Timestamp("2024-01-01") - pd.to_timedelta(random.integers(700, size=len(rows)), "D")
    rows["plan"] = rows["plan"].where(np.arange(len(rows)) < 49_900, "gold" * 5000)  # The last piece is too large.
    bodies, send = [], Connection.send
    monkeypatch.setattr(Connection, "send", lambda *given: bodies.append(bytes(given[2])) or send(*given))
    found = clients["guest"].predictions(rows)
    np.testing.assert_array_equal(found.values, model.predictions(rows).values)
    assert list(found.unknown) == ["plan"]
    assert len(bodies) > 2
    assert not any(b"secret" in body for body in bodies)


TYPED = pa.table(ROWS)


@pytest.mark.parametrize(
    ("table", "fields", "headers", "words"),
    [
        (TYPED, {"rows": [ROW]}, IN_ARROW, "Leave rows out"),
        (TYPED.append_column("plan", TYPED["plan"]), {}, IN_ARROW, "two columns named 'plan'"),
        (TYPED.append_column("flags", [[[True], []]]), {}, IN_ARROW, "'flags' holds list"),
        (pa.table({"user": pa.nulls(100_001)}), {}, IN_ARROW, "may have 100,000 rows"),
        (pa.table({"user": pa.nulls(10_001)}), {}, {"Content-Type": ARROW}, "may have 10,000 rows"),
        (pa.table({str(name): pa.nulls(1) for name in range(10_001)}), {}, IN_ARROW, "may have 10,000 columns"),
    ],
)
def test_bad_arrow_bodies_say_why(served, table, fields, headers, words):
    reply = served[1].post(PREDICT, content=stream(table, at=None, **fields), headers=headers)
    assert (reply.status_code, words in reply.text) == (422, True), reply.text


def test_an_arrow_body_can_be_answered_in_json(served):
    reply = served[1].post(PREDICT, content=stream(TYPED, at=None), headers={"Content-Type": ARROW})
    assert reply.json() == served[1].post(PREDICT, json={"rows": TYPED.to_pylist()}).json()
    assert "Give rows" in served[1].post(PREDICT, json={}).json()["detail"]


def test_a_served_model_counts_toward_the_memory_budget_by_its_size(served, monkeypatch):
    monkeypatch.setattr("embedbank.models.model.DEFAULT_BYTES", 0)
    model = served[0]
    store = eb.Store(model._store.root)
    stored = sum(len(model._part(part)) for part in ("ensemble", "statistics", "sample"))
    kept = keep_loaded(store.model("lapse"))
    assert stored < store.memory_cache.size < 4 * stored
    assert keep_loaded(store.model("lapse")) is kept
