"""Training sets and the transformer, for a team that has only an address and a key."""

import json
import pickle
import re
from datetime import timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

import embedbank as eb
from embedbank.client.training_sets import RemotePlan
from embedbank.joins.training_sets import building
from embedbank.sklearn import EmbeddingTransformer
from tests.profile import shop
from tests.profile.shop import day
from tests.servers import running, wait_until
from tests.sharing.served import IN_ARROW, Api, stream

PATH = "/v1/training-set"
USERS = 50
rng = np.random.default_rng(0)
FIRST, SECOND = rng.normal(size=(2, USERS, 4)).astype(np.float32)
LABELS = pd.DataFrame(
    {
        "user_id": pd.array([*rng.integers(0, USERS + 5, 2999), None], "Int64"),
        "time": day(0) + pd.to_timedelta(rng.integers(-10, 100, 3000), "D"),
        "basket": [list(rng.integers(0, 12, size)) for size in rng.integers(0, 4, 3000)],
        "note": pd.Categorical(rng.choice(["a", "b"], 3000)),
    }
)
OUTCOMES = pd.DataFrame({"user_id": rng.integers(0, USERS, 600), "y": rng.integers(0, 2, 600)})
FEATURES = [
    "user",
    "plans:*",
    eb.Window("orders", by="user_id", over=timedelta(days=30)),
    eb.Window("orders", by="user_id", agg="sum", column="cost", where={"cost": {">": np.float32(1), "!=": np.inf}}),
    eb.Window("orders", by=(), over="7d", where={"at": {">": np.datetime64("2024-01-20")}}),
    eb.History("orders", by="user_id", embedding="item", half_life="7d"),
    eb.History("orders", by="user_id", embedding=eb.Columns("colours", "rgb"), name="colour"),
    eb.Pool("basket", embedding="item"),
    eb.Calendar(timezone="Europe/Paris"),
    "{window: orders, by: user_id, agg: since_last}",
]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    store = eb.Store.create(tmp_path_factory.mktemp("training") / "store")
    key = store.add_team("ads")
    store.publish("user", range(USERS), FIRST, key="user_id", as_of=day(0))
    store.publish("user", range(USERS), SECOND, as_of=day(50), space="same")
    store.publish("item", range(10), rng.normal(size=(10, 3)), key="item", as_of=day(0))
    store.train("memory", labels=OUTCOMES, target="y", key="user_id", epochs=1, dim=2)
    when = day(0) + pd.to_timedelta(rng.integers(0, 100 * 24, 900), "h")
    orders = {"user_id": rng.integers(0, USERS, 900), "item": rng.integers(0, 12, 900), "cost": rng.gamma(2, 1, 900)}
    store.add_events("orders", orders | {"at": when}, ids=["user_id", "item"], time="at")
    plans = {"user_id": rng.integers(0, USERS, 900), "plan": rng.choice(["free", "pro"], 900), "seats": range(900)}
    store.add_features("plans", plans | {"since": when}, key="user_id", time="since", ttl="5d")
    store.add_features("colours", {"item": range(10), "rgb": rng.random((10, 3), np.float32)}, key="item")
    store.add_features("salaries", {"user_id": [1], "salary": [1.0]}, key="user_id")
    shop.train(shop.add_purchases(store))
    for name in ("user", "item", "memory", "orders", "plans", "colours", "profile"):
        store.grant(name, "ads")
    with (
        running(Api, store, "--max-body", "30000") as api,
        api.http(key) as http,
        eb.Client(api.url, key, timeout=600) as client,
    ):
        yield store, client, http


def assert_equal(ours, theirs):
    pd.testing.assert_frame_equal(ours.to_pandas(), theirs.to_pandas(), check_exact=True)
    assert (ours.to_arrow().schema, ours.coverage) == (theirs.to_arrow().schema, theirs.coverage)


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        (LABELS, {"features": FEATURES, "time": "time"}),
        (LABELS, {"features": FEATURES, "at": "2024-03-01T01:00", "timezone": "Asia/Tokyo", "full_names": True}),
        (LABELS[:0], {"features": ["user", "plans:plan"], "time": "time"}),
        (LABELS[:2].assign(basket=[None, []]), {"features": eb.Pool("basket", embedding="item"), "time": "time"}),
        (LABELS[:2].assign(basket=None), {"features": eb.Pool("basket", embedding="item"), "time": "time"}),
        (LABELS[["note"]], {"features": [eb.Calendar()], "at": "2024-03-01"}),
        (LABELS, {"features": ["user@2"], "time": "time", "allow_leakage": True}),
        ({"buyer": ["7", "007", None]}, {"features": ["user"], "keys": {"user_id": "buyer"}}),
        (shop.rows(), {"features": ["profile"], "time": "time"}),
    ],
)
def test_a_training_set_equals_the_stores_own(served, labels, options):
    store, client, _ = served
    assert_equal(client.training_set(labels, **options), store.training_set(labels, **options))


def test_each_row_gets_the_version_of_its_time(served):
    labels = {"user_id": [3, 3, 3], "time": [day(-1), day(49), day(50)]}
    joined = served[1].training_set(labels, time="time", features=["user"])
    np.testing.assert_array_equal(joined.to_numpy(), [[np.nan] * 4, FIRST[3], SECOND[3]])
    assert joined.features["user_status"].to_pylist() == ["missing", "found", "found"]
    assert joined.manifest["plan"]["embeddings"] == [{"name": "user", "space": 1, "release": 2, "versions": [1, 2]}]


def test_many_labels_stream_from_a_file_to_a_file(served, tmp_path, monkeypatch):
    store, client, _ = served
    monkeypatch.setattr(building, "EAGER_ROWS", 100)
    monkeypatch.setattr(building, "PIECE_BYTES", 30_000)
    LABELS.drop(columns="basket").to_csv(tmp_path / "labels.csv", index=False)
    for name, source in (("ours", client), ("theirs", store)):
        joined = source.training_set(tmp_path / "labels.csv", time="time", features=["user", "plans:plan"])
        assert len(joined.head(3)) == 3
        joined.to_parquet(tmp_path / f"{name}.parquet")
        assert "_whole" not in vars(joined)
    assert pq.read_table(tmp_path / "ours.parquet").equals(pq.read_table(tmp_path / "theirs.parquet"))


def test_pieces_see_no_later_write_and_a_transformer_no_later_release(served):
    store, client, _ = served
    store.publish("moving", [1], [[1.0]], key="user_id", as_of=day(0), owner="ads")
    store.add_features(
        "prices", {"user_id": [1], "day": [day(0)], "price": [1.0]}, key="user_id", time="day", owner="ads"
    )
    wait_until(lambda: "prices" in [table["name"] for table in client.tables()], "the table")
    rows = pd.DataFrame({"user_id": [1]})
    plan = RemotePlan(client.connection, ["moving", "prices:price"])
    transformer = EmbeddingTransformer(client, ["moving", "prices:price"], at="now").fit(rows)
    store.publish("moving", [1], [[2.0]], as_of=day(1), space="same")
    store.add_features("prices", {"user_id": [1], "day": [day(1)], "price": [2.0]}, mode="append")

    assert plan.run_at(pa.table(rows), at=day(9).value).to_numpy().tolist() == [[1, 1]]
    assert pickle.loads(pickle.dumps(transformer)).transform(rows).to_numpy().tolist() == [[1, 2]]
    earlier = [f"moving@r{plan.releases['moving']}", "prices@1:price"]
    assert client.training_set(rows, at="now", features=earlier).to_numpy().tolist() == [[1, 1]]
    assert client.training_set(rows, at="now", features=["moving", "prices:price"]).to_numpy().tolist() == [[2, 2]]

    store.add_features("prices", {"user_id": [1], "day": [day(1)], "price": [3.0]}, mode="replace")
    with pytest.raises(eb.ConflictError, match="replaced"):
        plan.run_at(pa.table(rows), at=day(9).value)
    with pytest.raises(eb.NotFoundError, match="replaced"):
        client.training_set(rows, at="now", features=earlier)


@pytest.mark.parametrize(
    ("labels", "options", "error", "words"),
    [
        (LABELS, {"features": ["user@2"], "time": "time"}, eb.LeakageError, "user@2 learned from data up to"),
        (LABELS, {"features": ["plans:plan"]}, eb.LeakageError, "Give time='time' if"),
        (LABELS, {"features": ["user"]}, eb.LeakageError, "is as of 2024-02-20"),
        (LABELS, {"features": ["user"], "time": "time", "at": "now"}, eb.InputError, "not both"),
        (LABELS, {"features": ["plans:plann"], "time": "time"}, eb.InputError, "Did you mean 'plan'"),
        (LABELS, {"features": ["usr"], "time": "time"}, eb.NotFoundError, "Did you mean 'user'"),
        (LABELS, {"features": ["item"], "time": "time"}, eb.InputError, "no column 'item'"),
        (LABELS, {"features": [eb.Window("orders", by="user_id", over="1 moon")]}, eb.InputError, "1 moon"),
        (LABELS.assign(plan=1), {"features": ["plans:plan"], "time": "time"}, eb.InputError, "column 'plan', and so"),
        (LABELS.assign(user_id=0.5), {"features": ["user"], "time": "time"}, eb.InputError, "0.5"),
        (LABELS.assign(time=LABELS.time[:2900]), {"features": ["user"], "time": "time"}, eb.InputError, "row 2901"),
    ],
)
def test_the_client_refuses_what_the_store_refuses(served, labels, options, error, words):
    for source in served[:2]:
        with pytest.raises(error, match=words):
            source.training_set(labels, **options)


@pytest.mark.parametrize(
    "feature",
    [
        "NAME:salary",
        "NAME@1:*",
        "NAME@r1",
        "{window: NAME, by: user_id}",
        {"table": "NAME"},
        {"vectors": "NAME"},
        {"pool": "basket", "embedding": "NAME"},
        {"history": "NAME", "by": "user_id", "embedding": "item"},
        {"history": "orders", "by": "user_id", "embedding": "NAME:salary"},
        {"history": "orders", "by": "user_id", "embedding": {"table": "NAME"}},
    ],
)
def test_what_was_not_granted_does_not_exist(served, feature):
    for name in ("salaries", "salariez"):
        body = json.dumps({"features": [feature]}).replace("NAME", name)
        for path in (PATH, f"{PATH}/plan"):
            reply = served[2].post(path, content=body)
            assert (reply.status_code, reply.json()["detail"]) == (
                404,
                f"There is no table or embedding '{name}' that the team 'ads' may read. Ask its owner for a grant.",
            )


def test_no_reply_names_the_tables_behind_an_encoder(served):
    labels = {"customer": [5]}
    replies = [
        served[2].post(f"{PATH}/plan", json={"features": ["profile"]}),
        served[2].post(PATH, json={"features": ["profile"], "labels": labels, "at": "now"}),
        served[2].post(PATH, json={"features": ["profile"], "labels": labels}),
        served[2].post(PATH, json={"features": ["profile"], "labels": labels, "at": "now", "revisions": [99]}),
        served[2].post(PATH, json={"features": ["profile"], "labels": {"customer": ["5.5"]}, "at": "now"}),
    ]
    assert [reply.status_code for reply in replies] == [200, 200, 422, 422, 422]
    assert not re.search("purchases|product|amount", " ".join(reply.text for reply in replies))


def test_json_gives_the_same_values(served):
    labels = {"user_id": [3, 3], "time": ["2023-01-01", "2024-03-01"]}
    window = {"window": "orders", "by": "user_id", "name": "orders"}
    reply = served[2].post(PATH, json={"features": ["user", window], "labels": labels, "time": "time"}).json()
    local = served[0].training_set(labels, features=["user", window], time="time")
    assert reply["features"]["user"][0] is None
    assert (np.float32(reply["features"]["user"][1]) == SECOND[3]).all()
    assert (reply["features"]["orders"], reply["coverage"]) == (local.features["orders"].to_pylist(), local.coverage)


KEYS = pa.table({"user_id": [1, 2]})
ASKED = {"features": ["user"], "at": "now"}
WIDE = [{"vectors": "user", "name": f"v{number}"} for number in range(100)]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (stream(KEYS), "metadata"),
        (stream(KEYS, "zstd", **ASKED), "compressed"),
        (stream(KEYS, **ASKED)[:-20], "not a whole Arrow stream"),
        (b"{}", "not a whole Arrow stream"),
        (stream(pa.table({"user_id": pa.array(["1"]).dictionary_encode()}), **ASKED), "dictionary"),
        (stream(pa.table({"user_id": [True] * 64_001}), features=WIDE, at="now"), "may have 64,000 rows"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_arrow_bodies_say_why(served, body, words):
    reply = served[2].post(PATH, content=body, headers=IN_ARROW)
    assert (reply.status_code, words in reply.text) == (422, True), reply.text


def test_wide_features_take_fewer_rows(served):
    assert served[2].post(f"{PATH}/plan", json={"features": WIDE}).json()["max_rows"] == 64_000
    body = {"features": WIDE, "at": "now", "labels": {"user_id": [1] * 8001}}
    assert "may have 8,000 rows" in served[2].post(PATH, json=body).text


def test_a_team_trains_a_scikit_learn_model(served):
    store, client, _ = served
    rows = LABELS[(LABELS.user_id < USERS).fillna(False) & (LABELS.time >= day(0))][["user_id", "time"]][:400]
    users = rows.user_id.to_numpy(int)
    y = np.where(rows.time < day(50), FIRST[users, 0], SECOND[users, 0]) > 0
    transformer = EmbeddingTransformer(client, "user", time="time")
    assert cross_val_score(make_pipeline(transformer, LogisticRegression(C=100)), rows, y, cv=2).min() > 0.95
    local = EmbeddingTransformer(store, "user", time="time")
    pd.testing.assert_frame_equal(transformer.fit_transform(rows), local.fit_transform(rows), check_exact=True)


def test_the_transformer_keeps_its_guards_over_http(served):
    client = served[1]
    with pytest.raises(eb.LeakageError, match="Give time='time' if"):
        EmbeddingTransformer(client, "user").fit(LABELS)
    for y in (OUTCOMES.y, np.where(OUTCOMES.y, "left", "stayed")):
        with pytest.raises(eb.LeakageError, match="learned from these labels"):
            EmbeddingTransformer(client, "memory").fit(OUTCOMES[["user_id"]], y)
    EmbeddingTransformer(client, "memory").fit(OUTCOMES[["user_id"]], rng.integers(0, 2, 600))


def test_a_target_is_a_column_of_its_own(served):
    for target in ("user_id", "lists"):
        body = {"features": ["memory"], "labels": {"user_id": [1, 2], "lists": [[1], [2]]}, "targets": [target]}
        assert "cannot be a target" in served[2].post(PATH, json=body).json()["detail"]


def test_usage_counts_all_that_a_training_set_reads(served):
    store, client, _ = served

    def keys_read():
        return [store.readers(name)[0]["keys_read"] for name in ("item", "colours")]

    served[2].get("/metrics")  # Saves the counts.
    before = keys_read()
    client.training_set({"item": [1, 2, 3]}, features=[eb.Vectors("item", name="v"), "colours:rgb"])
    wait_until(lambda: keys_read() == [count + 3 for count in before], "the counts")
