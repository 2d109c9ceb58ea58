"""A name passes nothing on from one holder to the next."""

import time

import numpy as np
import pytest

import embedbank as eb
from embedbank.catalog import schema
from embedbank.catalog.identity import endings
from embedbank.catalog.records import log_event
from embedbank.lifecycle.access import teams_by_key_hash
from embedbank.lifecycle.usage import UsageLabels, metering, read_usage
from embedbank.serving import live
from tests.sharing.served import in_process

QUICK = {"target": "y", "models": "linear", "embedding_mode": "off", "preset": "fast"}
LABELS = {"u": np.arange(200), "x": np.arange(200) % 7, "y": np.arange(200) % 7 > 2}


def readable(store, team):
    [found] = [one for one in teams_by_key_hash(store).values() if one.name == team]
    return {name for _, name in found.readable}


def add(store, name, owner=None, keys=(1,), body="nice shoes", **options):
    return store.add_features(name, {"u": list(keys), "body": [body] * len(keys)}, key="u", owner=owner, **options)


def test_a_new_team_owns_only_what_names_it_after_the_removal(store):
    store.add_team("hr"), store.add_team("ads")
    add(store, "pay", "hr")
    store.publish("staff", [1], [[1.0]], key="u", owner="hr")
    for owner in ("ads", "hr", None):
        store.fit("leavers", LABELS, owner=owner, **QUICK)
    store.delete("model", "leavers@2")
    assert readable(store, "hr") == {"pay", "staff", "leavers"}

    store.remove_team("hr")
    add(store, "planned", "hr")
    store.add_team("hr")
    assert (readable(store, "hr"), readable(store, "ads")) == ({"planned"}, set())


def test_a_removal_by_an_earlier_release_is_finished_on_opening(store):
    store.add_team("hr")
    add(store, "pay", "hr"), add(store, "handed", "hr")
    store.publish("staff", [1], [[1.0]], key="u", owner="hr")
    with store.catalog.write() as db:  # all that it did
        db.execute(schema.teams.delete())
        log_event(db, "remove team", "hr")
    add(store, "planned", "hr")
    store.add_team("hr")
    store.set_owner("handed", "hr")
    assert readable(store, "hr") == {"planned", "handed"}

    store = eb.Store(store.root)
    assert store.lineage("staff")["owner"] is None
    add(store, "pay", "hr")
    assert readable(eb.Store(store.root), "hr") == {"planned", "handed", "pay"}


def test_usage_and_the_log_stay_with_the_former_holder(store):
    def look_up(meter):
        with store.catalog.read() as db:
            meter.count(UsageLabels("ads", "lookup", 200, "embedding", "user").identified(endings(db)), 5, 0.001)
        meter.save()

    def requests():
        return store.teams()[0]["requests"], store.lineage("user")["teams"][0]["requests"]

    store.publish("user", [1], [[1.0]], key="u"), store.add_team("ads"), store.grant("user", "ads")
    with metering(store) as meter:
        look_up(meter)
        store.remove_team("ads"), store.add_team("ads"), store.grant("user", "ads")
        assert requests() == (0, 0)
        look_up(meter)
        assert requests() == (1, 1)
    store.delete("embedding", "user")
    store.publish("user", [1], [[1.0]], key="u"), store.grant("user", "ads")
    assert requests() == (1, 0)
    assert sum(tally.requests for tally in read_usage(store).values()) == 2
    assert [event["action"] for event in store.lineage("user")["log"]] == ["publish", "grant"]


def test_a_server_counts_for_the_present_team(store):
    store.add_team("ads"), store.remove_team("ads")

    async def scenario(http):
        await http.get("/v1/tables")
        assert 'route="tables",status="200",team="ads"} 1.0' in (await http.get("/metrics")).text

    in_process(store, store.add_team("ads"), scenario)


def test_a_text_embedding_keeps_to_its_own_table(store):
    add(store, "notes", "ads")
    store.train("meaning", method="text", table="notes", text="body", model=False, owner="ads")
    add(store, "notes", keys=[2], mode="replace")
    with pytest.raises(eb.ConflictError, match="embedding 'meaning' would get the rows of 'hr'"):
        add(store, "notes", "hr", keys=[77], mode="replace")
    with pytest.raises(eb.ConflictError, match="meaning"):
        store.delete("table", "notes")
    assert store.embedding("meaning").keys.tolist() == [2]


def test_a_granted_text_embedding_keeps_its_space_unless_forced(store):
    def train(**options):
        return store.train("meaning", **{"table": "notes", "text": "body", "model": False, "dim": 2} | options)

    store.add_features("notes", {"u": [1, 2, 3, 4], "body": ["see", "sassy", "a long one", "eel"]}, key="u")
    before = train().lookup([1]).vectors.tolist()
    store.add_team("ads"), store.grant("meaning", "ads")
    assert train().promoted and store.embedding("meaning").lookup([1]).vectors.tolist() == before
    store.add_features("pay", {"u": range(4), "body": ["one", "two", "three", "four"]}, key="u")
    for change in ({"dim": 1}, {"table": "pay"}, {"space": "new"}):
        with pytest.warns(UserWarning, match="'ads'"):
            assert not train(**change).promoted
    assert train(dim=1, force=True).promoted


def test_a_replace_hands_a_granted_table_over_only_after_set_owner(store):
    store.add_team("hr"), store.add_team("sales")
    add(store, "notes", "ads"), store.grant("notes", "sales")
    with pytest.raises(eb.ConflictError, match="the team 'sales' would get the rows of 'hr'"):
        add(store, "notes", "hr", keys=[77], mode="replace")
    store.set_owner("notes", "hr")
    assert add(store, "notes", "hr", keys=[77], mode="replace").revision == 2


def test_a_grant_ends_with_its_feast_view(store):
    from tests.feast.clients import plugged
    from tests.feast.test_users_views import ROWS, USER, view

    ROWS.to_parquet(path := store.root / "scores.parquet")
    feast = plugged(store.root)
    feast.apply([USER, view(path)])
    store.add_team("ads"), store.grant("scores", "ads")
    feast.apply([USER, view(path, description="The same view, changed.")])
    assert readable(store, "ads") == {"scores"}

    feast.delete_feature_view("scores")
    feast.apply([USER, view(path)])
    assert (readable(store, "ads"), store.teams()[0]["grants"]) == (set(), [])
    store.grant("scores", "ads")
    assert readable(store, "ads") == {"scores"}

    feast.delete_feature_view("scores")
    add(store, "scores", "hr")
    assert readable(store, "ads") == set()
    store.grant("scores", "ads")
    assert readable(store, "ads") == {"scores"}


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/get-online-features", {"features": ["notes:body"], "entities": {"u": [1]}}),
        ("/v1/embeddings/user/neighbours", {"keys": [2], "show": ["notes:body"]}),
    ],
)
def test_a_server_that_is_behind_does_not_read_a_new_table_on_an_old_grant(store, monkeypatch, path, body):
    monkeypatch.setattr(live, "LOOK_AGAIN_SECONDS", time.monotonic())  # It looks once, and never by itself again.
    key = store.add_team("ads")
    add(store, "notes", "ads")
    store.publish("user", [1, 2], [[1.0], [2.0]], key="u", owner="ads")

    async def scenario(http):
        assert (await http.post("/v1/embeddings/user/lookup", json={"keys": [1]})).is_success
        store.delete("table", "notes")
        add(store, "notes", "hr", body="dismissed")
        reply = await http.post(path, json=body)
        assert reply.is_client_error and "dismissed" not in reply.text

    in_process(store, key, scenario)


def test_errors_of_a_model_do_not_name_what_it_reads(store):
    vectors = np.random.default_rng(0).normal(size=(200, 4))
    store.publish("secret", LABELS["u"], vectors, key="u", as_of="2024-01-01")
    labels = {"u": LABELS["u"], "t": np.datetime64("2024-02-01") + LABELS["u"], "y": vectors[:, 0] > 0}
    store.fit("churn", labels, time="t", horizon="1d", features=["secret"], follow=True, **QUICK)
    key = store.add_team("ads")
    store.grant("churn", "ads")
    store.publish("secret", LABELS["u"], vectors[:, :2], as_of="2024-01-01", space="new", force=True)

    async def scenario(http):
        broken = await http.post("/v1/models/churn/predict", json={"rows": [{"u": 1}]})
        mistaken = await http.post("/v1/models/churn/predict", json={"rows": [{"v": 1}]})
        about = await http.get("/v1/models/churn")
        assert broken.is_client_error and "'u'" in mistaken.json()["detail"]
        assert "secret" not in broken.text + mistaken.text + about.text

    in_process(store, key, scenario)
