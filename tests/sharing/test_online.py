"""/get-online-features beside a real `feast serve` on Feast's SQLite online store."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import embedbank as eb
from embedbank.feast_registry import wire_format
from tests.feast.clients import plugged
from tests.servers import running
from tests.sharing.served import Api, FeastServer, in_process, stock_with_sqlite

PATH = "/get-online-features"


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    from feast import FeatureService

    store, owned = eb.Store.create(tmp_path_factory.mktemp("online") / "store"), {"owner": "growth"}
    usage = {
        "user_id": [1, 1, 2],
        "day": ["2024-01-01", "2024-01-05T10:30:00.25", "2024-01-02"],
        "minutes": [1.0, 0.1, float("inf")],
        "share": pa.array([1, 0.1, None], pa.float32()),
        "calls": [1, 2**53 + 1, 3],
        "plan": ["free", "<pro>", None],
        "active": [False, True, False],
        "joined": pa.array([datetime(2023, 5, 1, 12, tzinfo=UTC)] * 3),
    }
    store.add_features("usage", usage, key="user_id", time="day", **owned)
    store.add_features(
        "seats", {"user_id": [1, 2], "team": ["a", "a"], "calls": [7, 8]}, key=["user_id", "team"], **owned
    )
    events = {"user_id": [1, 2], "code": ["x", "x"], "at": ["2024-01-01", "2024-01-02"], "cost": [5.0, 6.0]}
    store.add_events("tickets", events, ids=["user_id", "code"], time="at", **owned)
    store.publish("user", [1, 2], np.array([[3, 4], [5, 6]]), key="user_id", as_of="2024-01-01", **owned)
    store.publish("user", [1, 2], np.array([[0.1, 1e-8], [2, 2]]), as_of="2024-01-03", space="same")
    feast, keys = stock_with_sqlite(store), {team: store.add_team(team) for team in ("growth", "ads")}
    store.grant("user", "ads")
    buyer = feast.get_feature_view("user").with_name("buyer").with_join_key_map({"user_id": "buyer_id"})
    seller = feast.get_feature_view("usage")[["plan"]].with_join_key_map({"user_id": "seller_id"})
    feast.apply([FeatureService(name="sale", features=[buyer, seller])])
    feast.materialize(datetime(1969, 1, 1, tzinfo=UTC), datetime.now(UTC))
    with running(Api, store) as ours, running(FeastServer, store) as theirs:
        clients = {"feast": theirs.http()} | {team: ours.http(key) for team, key in keys.items()}
        yield clients
        for client in clients.values():
            client.close()


def by_name(reply):
    assert reply.status_code == 200, reply.text
    content = reply.json()
    return dict(zip(content.pop("metadata")["feature_names"], content.pop("results"), strict=True)), content


@pytest.mark.parametrize(
    "body",
    [
        {"features": ["user:user", "user__v1:user_v1"], "entities": {"user_id": [2, 9, 1, 2]}},
        {
            "features": [f"usage:{name}" for name in ("minutes", "share", "calls", "plan", "active", "joined")],
            "entities": {"user_id": [1, 2, 9]},
        },
        {
            "features": ["usage:calls", "seats:calls"],
            "entities": {"user_id": [1, 2], "team": ["a", "b"]},
            "full_feature_names": True,
        },
        {"features": ["tickets__by_code:cost"], "entities": {"code": ["x", "y"]}},
        {"feature_service": "sale", "entities": {"buyer_id": [2], "seller_id": [1]}, "full_feature_names": True},
    ],
)
def test_replies_equal_feasts(servers, body):
    assert by_name(servers["growth"].post(PATH, json=body)) == by_name(servers["feast"].post(PATH, json=body))


def test_values_of_every_type_are_written_as_feast_writes_them(store):
    from feast.feature_server_utils import convert_response_to_dict

    far = datetime(9999, 12, 31)
    columns = {
        "date": [far.date(), None],
        "time": pa.array([datetime(1, 1, 2), None], pa.timestamp("us")),
        "times": [[far, datetime(1969, 12, 31, 23, 59, 59, 500), None], []],
        "blob": [b"\xff", None],
        "blobs": [[b"\xffa", None], None],
        "price": [Decimal("19.99"), None],
        "record": [{"a": 1, "when": far}, None],
        "numbers": [[1.5, float("inf"), None], None],
        "counts": [[1, None], []],
        "flags": [[True, None], None],
        "words": [["a", None], None],
        "nested": [[[1], []], None],
        "vector": pa.array([[0.1, float("nan")], None], pa.list_(pa.float32(), 2)),
        "wait": [timedelta(seconds=90), None],
        "unsigned": pa.array([2**63 - 1, None], pa.uint64()),
    }
    store.add_features("odd", {"id": [1, 2]} | columns, key="id", owner="growth")
    entities = {"id": [1, 2, 3]}
    answer = plugged(store.root).get_online_features([f"odd:{name}" for name in columns], entities)
    wanted = convert_response_to_dict(answer.proto)

    async def scenario(http):
        reply = await http.post(
            PATH, json={"features": [f"odd@latest:{name}" for name in columns], "entities": entities}
        )
        assert by_name(reply)[0] == dict(zip(wanted["metadata"]["feature_names"], wanted["results"], strict=True))
        assert (await http.get("/health", headers={"Authorization": ""})).is_success

    in_process(store, store.add_team("growth"), scenario)


def test_an_integer_that_feast_cannot_hold_is_refused_and_never_wraps():
    for column in (pa.array([1, 2**63], pa.uint64()), pa.array([[2**63]], pa.list_(pa.uint64()))):
        with pytest.raises(eb.InputError, match=str(2**63)):
            wire_format.encode(column)


def test_a_service_needs_a_grant_of_each_view(servers):
    reply = servers["ads"].post(PATH, json={"feature_service": "sale", "entities": {"buyer_id": [2], "seller_id": [1]}})
    assert (reply.status_code, "usage" in reply.text) == (404, False)


@pytest.mark.parametrize(
    ("features", "entities", "words"),
    [
        (["usage:minuts"], {"user_id": [1]}, "Did you mean 'minutes'"),
        (["usage:calls"], {"id": [1]}, "no column 'user_id'"),
        (["seats:calls"], {"user_id": [1], "team": []}, "one length"),
        (["usage:calls", "seats:calls"], {"user_id": [1], "team": ["a"]}, "full_feature_names"),
    ],
)
def test_bad_requests_say_why(servers, features, entities, words):
    reply = servers["growth"].post(PATH, json={"features": features, "entities": entities})
    assert (reply.status_code, words in reply.text) == (422, True), reply.text
