"""Who may read what, route by route."""

import re

import pyarrow as pa
import pytest

import embedbank as eb
from tests.servers import wait_until
from tests.sharing.served import IN_ARROW, stream

ROUTES = {
    ("GET", "/v1/embeddings"): None,
    ("GET", "/v1/tables"): None,
    ("GET", "/v1/models"): None,
    ("GET", "/metrics"): None,
    ("GET", "/v1/embeddings/{ref}"): None,
    ("GET", "/v1/embeddings/{ref}/diff"): None,
    ("POST", "/v1/embeddings/{ref}/lookup"): {"keys": [1]},
    ("POST", "/v1/embeddings/{ref}/neighbours"): {"keys": [1]},
    ("POST", "/v1/embeddings/{ref}/map"): {},
    ("POST", "/v1/embeddings/{ref}/search"): {"texts": ["a red apple"]},
    ("POST", "/v1/embeddings/{ref}/keys"): {},
    ("POST", "/v1/embeddings/{ref}/export"): {},
    ("POST", "/v1/embeddings/{ref}/find"): {"text": "1"},
    ("POST", "/v1/embeddings/{ref}/features"): {"keys": [1]},
    ("POST", "/v1/embeddings/{ref}/lookalikes"): {"seeds": [1, 2]},
    ("POST", "/v1/embeddings/{ref}/segments"): {"count": 2},
    ("POST", "/v1/embeddings/{ref}/why"): {"first": 1, "second": 2},
    ("POST", "/v1/training-set"): {"features": ["user"], "labels": {"user_id": [1]}},
    ("POST", "/v1/training-set/plan"): {"features": ["user"]},
    ("GET", "/v1/readers"): None,
    ("GET", "/v1/models/{name}"): None,
    ("POST", "/v1/models/{name}/predict"): {"rows": [{"user_id": 1}]},
    ("POST", "/get-online-features"): {"features": ["user:user"], "entities": {"user_id": [1]}},
}
LISTINGS = ["/v1/embeddings", "/v1/tables", "/v1/models", "/v1/readers", "/metrics"]
NAMES = re.compile(r"\b(user|tiny|tag|profile|notes|churn|wording|remarks|growth|ads)\b")


def ask(client, route, ref=None, name="churn"):
    method, path = route
    ref = ref or ("wording" if path.endswith("/search") else "user")
    return client.request(method, path.format(ref=ref, name=name), json=ROUTES[route], params={"against": 1})


def test_the_table_here_has_every_route(teams):
    paths = teams[None].get("/openapi.json").json()["paths"]
    assert {(method.upper(), path) for path in paths for method in paths[path]} == {*ROUTES, ("GET", "/healthz")}


@pytest.mark.parametrize("route", ROUTES, ids=" ".join)
def test_no_key_a_revoked_key_the_wrong_team_and_the_right_one(teams, churn, route):
    assert ask(teams["growth"], route).status_code == 200
    assert ask(teams["former"], route).status_code == 401
    nobody, wrong = ask(teams[None], route), ask(teams["outsider"], route)
    assert nobody.status_code == (200 if route[1] == "/metrics" else 401)
    assert not NAMES.search(nobody.text)
    if route[1] in LISTINGS:
        assert wrong.status_code == 200
        assert not NAMES.search(wrong.text)
    else:
        assert wrong.status_code == 404


@pytest.mark.parametrize(
    ("path", "fields"), [("/v1/models/churn/predict", {}), ("/v1/training-set", {"features": ["user"]})]
)
def test_an_arrow_body_needs_the_same_key_and_grant(teams, churn, path, fields):
    body = stream(pa.table({"user_id": [1]}), at="now", **fields)
    asking = ["growth", "former", None, "outsider"]
    replies = [teams[team].post(path, content=body, headers=IN_ARROW) for team in asking]
    assert [reply.status_code for reply in replies] == [200, 401, 401, 404]


@pytest.mark.parametrize("route", [route for route in ROUTES if "{" in route[1]], ids=" ".join)
def test_a_refusal_does_not_say_whether_the_name_exists(teams, churn, route):
    for real, other in (("tiny", "tinx"), ("tiny@9", "tinx@9"), ("tiny@r3", "tinx@r3"), ("notes:text", "notez:text")):
        replies = ask(teams["ads"], route, real, "churn"), ask(teams["ads"], route, other, "churm")
        assert [reply.status_code for reply in replies] == [404, 404]
        assert len({re.sub("'.*?'", "", reply.text) for reply in replies}) == 1


@pytest.mark.parametrize("name", ["plan", "plann", "profile:plan", "profile:*", "profile@1:plan", "profil:plan"])
def test_features_of_a_table_that_was_not_granted_do_not_exist(teams, name):
    for verb, body in (
        ("neighbours", {"where": {name: "pro"}}),
        ("neighbours", {"show": [name]}),
        ("map", {"colour": name}),
        ("features", {"show": [name]}),
        ("find", {"show": [name]}),
        ("lookalikes", {"where": {name: "pro"}}),
        ("lookalikes", {"show": [name]}),
    ):
        path = f"/v1/embeddings/{{ref}}/{verb}"
        reply = teams["ads"].post(path.format(ref="user"), json=ROUTES["POST", path] | body)
        assert reply.json()["detail"] == f"There is no feature {name!r} in a table keyed by 'user_id'."
    body = {"features": ["user:user", "profile:plan"], "entities": {"user_id": [1]}}
    assert teams["ads"].post("/get-online-features", json=body).status_code == 404


@pytest.mark.parametrize("route", [route for route in ROUTES if re.search("{ref}(?!/search)", route[1])], ids=" ".join)
def test_a_reply_names_its_space_and_no_table_that_was_not_granted(teams, route):
    reply = ask(teams["ads"], route)
    assert [reply.json()[field] for field in ("name", "version", "space", "release")] == ["user", 2, 1, 2]
    assert not re.search("profile|plan|minutes", reply.text)


def test_a_description_names_only_what_the_team_may_read(teams, churn):
    owner, granted = (teams[team].get("/v1/embeddings/user").json() for team in ("growth", "ads"))
    assert owner["features"] == ["profile:plan", "profile:minutes"]
    assert [one["model"] for one in owner["models"]] == ["churn@1"]
    assert {one["team"] for one in owner["teams"]} == {"growth", "ads", "former"}
    assert (granted["features"], granted["models"], [one["team"] for one in granted["teams"]]) == ([], [], ["ads"])


def test_metrics_show_a_team_its_own_usage_and_a_monitor_all(teams):
    from prometheus_client.parser import text_string_to_metric_families

    def keys_read(team):
        families = {one.name: one for one in text_string_to_metric_families(teams[team].get("/metrics").text)}
        lookups = [one for one in families["embedbank_team_keys"].samples if one.labels["route"] == "lookup"]
        return {(one.labels["team"], one.labels["name"]): one.value for one in lookups if one.labels["status"] == "200"}

    before = keys_read("ads").get(("ads", "user"), 0)
    teams["ads"].post("/v1/embeddings/user/lookup", json={"keys": [1, 2, 3]})
    teams["growth"].post("/v1/embeddings/tiny/lookup", json={"keys": [1]})
    assert keys_read("ads") == {("ads", "user"): before + 3}
    assert {("ads", "user"), ("growth", "tiny")} <= keys_read("ops").keys()
    assert keys_read(None) == {}
    assert teams["ops"].get("/v1/embeddings").json()["embeddings"] == []


def test_grants_and_keys_reach_a_running_server(world, api):
    store, key = world.store, world.store.add_team("visitors")

    def becomes(status, key):
        with api.http(key) as http:
            wait_until(lambda: ask(http, ("GET", "/v1/embeddings/{ref}"), "tiny").status_code == status, status, 2)

    becomes(404, key)
    store.grant("tiny", "visitors")
    becomes(200, key)
    old, key = key, store.rotate_key("visitors")
    becomes(401, old)
    becomes(200, key)
    store.revoke("tiny", "visitors")
    becomes(404, key)
    store.remove_team("visitors")
    becomes(401, key)


def test_keys_are_not_stored(world):
    files = [path.read_bytes() for path in world.store.root.rglob("*") if path.is_file()]
    assert not any(key.encode() in content for key in world.keys.values() for content in files)


def test_managing_teams_and_owners(store):
    store.add_team("growth"), store.add_team("ads")
    store.publish("user", [1], [[1.0]], key="user_id", owner="growth")
    with pytest.raises(eb.ConflictError, match="rotate"):
        store.add_team("Ads")
    with pytest.raises(eb.NotFoundError, match="Did you mean 'ads'"):
        store.grant("user", "adz")
    with pytest.raises(eb.NotFoundError, match="Did you mean 'user'"):
        store.grant("usr", "ads")
    with pytest.raises(eb.InputError, match="all versions"):
        store.grant("user@1", "ads")
    with pytest.raises(eb.ConflictError, match="owns"):
        store.revoke("user", "growth")
    with pytest.raises(eb.NotFoundError, match="no grant"):
        store.revoke("user", "ads")
    store.set_owner("user", "ads")
    store.grant("user", "growth"), store.grant("user", "growth")
    assert {one["team"]: one["access"] for one in store.lineage("user")["teams"]} == {
        "ads": "owner",
        "growth": "granted",
    }
    assert [one["grants"] for one in store.teams()] == [[], ["embedding user"]]
