"""Releases that are pinned for a team, and who reads what."""

import pytest

import embedbank as eb
from embedbank.serving import live
from tests.sharing.served import in_process

PAST = {"keys": [1], "at": "2024-01-15"}


@pytest.fixture
def keys(store):
    """`user` has a release of two versions, and `ads` is granted it."""
    keys = {team: store.add_team(team) for team in ("growth", "ads")}
    store.publish("user", [1], [[1.0]], key="user_id", as_of="2024-01-01", owner="growth")
    store.publish("user", [1], [[2.0]], as_of="2024-02-01", space="same")
    store.grant("user", "ads")
    return keys


def new_space(store, **options):
    return store.publish("user", [1], [[7.0, 7.0]], as_of="2024-01-01", space="new", **options)


def collect(store, older_than=0):
    return store.gc(older_than=older_than, keep_releases=0).versions


def test_a_pinned_team_keeps_its_whole_chain_on_every_route(store, keys, monkeypatch):
    monkeypatch.setattr(live, "STALE_SECONDS", 0)
    monkeypatch.setattr(live, "LOOK_AGAIN_SECONDS", 0)
    assert store.pin("user", "ads").versions == (1, 2)
    assert new_space(store).promoted  # The gate lets it pass, since it does not reach the team.
    assert collect(store) == []

    async def scenario(http):
        async def post(path, body):
            return (await http.post(path, json=body)).raise_for_status()

        def lookup(ref, body):
            return post(f"/v1/embeddings/{ref}/lookup", body)

        pinned = {"name": "user", "space": 1, "release": 2, "status": ["found"]}
        assert (await lookup("user", {"keys": [1]})).json() == pinned | {"version": 2, "vectors": [[2]]}
        assert (await lookup("user", PAST)).json() == pinned | {"version": 1, "vectors": [[1]]}
        assert (await lookup("user@r3", PAST)).json()["vectors"] == [[7, 7]]
        labels = {"user_id": [1, 1], "time": ["2024-01-15", "2024-02-15"]}
        joined = await post("/v1/training-set", {"features": ["user"], "labels": labels, "time": "time"})
        assert joined.json()["features"]["user"] == [[1], [2]]
        online = await post("/get-online-features", {"features": ["user:user"], "entities": {"user_id": [1]}})
        assert (online.json()["results"][1]["values"], online.headers["Embedbank-Spaces"]) == ([[2]], "user=1")
        assert (await post("/v1/embeddings/user/export", {})).json()["vectors"] == [[2]]
        assert [(one["dim"], one["release"]) for one in (await http.get("/v1/embeddings")).json()["embeddings"]] == [
            (1, 2)
        ]

        store.unpin("user", "ads", force=True)
        assert (await lookup("user", PAST)).json()["space"] == 3
        assert collect(store) == ["user@1", "user@2"]
        gone = await http.post("/v1/embeddings/user@r2/lookup", json=PAST)
        assert (gone.status_code, "removed by gc" in gone.text) == (404, True)

    in_process(store, keys["ads"], scenario)


def test_a_pin_does_not_move_to_another_space_unless_forced(store, keys):
    store.pin("user", "ads")
    store.publish("user", [1], [[3.0]], as_of="2024-03-01", space="same")
    assert store.pin("user", "ads").release == 3
    new_space(store)
    for move in (store.pin, store.unpin):
        with pytest.raises(eb.ConflictError, match="another space"):
            move("user", "ads")
    assert store.pin("user@r1", "ads").versions == (1,)
    assert store.pin("user", "ads", force=True).space == 4


def test_pins_hold_back_delete_and_end_with_the_grant_or_the_team(store, keys):
    store.pin("user", "ads")
    store.pin("user", "growth")
    assert [team["pins"] for team in store.teams()] == [["user@r2"]] * 2
    with pytest.raises(eb.ConflictError, match="embedbank unpin user"):
        store.delete("embedding", "user")
    store.revoke("user", "ads")
    store.remove_team("growth")
    store.add_team("growth")
    assert [team["pins"] for team in store.teams()] == [[], []]
    store.delete("embedding", "user")


def test_gc_waits_for_the_reads_of_a_team_that_was_just_unpinned(store, keys):
    store.pin("user", "ads")
    new_space(store)
    with store.catalog.write() as db:  # Everything so far happened long ago.
        for table in ("versions", "releases"):
            db.exec_driver_sql(f"UPDATE {table} SET created_at = 0")
    store.unpin("user", "ads", force=True)
    assert collect(store, "1h") == []
    assert collect(store) == ["user@1", "user@2"]


def test_mistakes_in_pinning(store, keys):
    store.add_team("other")
    store.publish("item", [1], [[1.0]], key="item")
    for call, error, words in (
        (lambda: store.pin("user@2", "ads"), eb.InputError, "one version"),
        (lambda: store.pin("user@r3", "ads"), eb.NotFoundError, "no release 3"),
        (lambda: store.pin("user", "other"), eb.ConflictError, "embedbank grant user other"),
        (lambda: store.pin("usr", "ads"), eb.NotFoundError, "Did you mean 'user'"),
        (lambda: store.unpin("user", "ads"), eb.NotFoundError, "no pin"),
    ):
        with pytest.raises(error, match=words):
            call()


def test_an_owner_sees_who_reads_what(store, keys):
    store.pin("user", "ads")
    store.training_set({"user_id": [1]}, features=["user"], at="now", save="march")
    assert [(one["kind"], one["name"], one["reads"]) for one in store.readers("user")] == [
        ("team", "ads", "release 2"),
        ("team", "growth", "current"),
        ("training_set", "march@1", "user@1, user@2"),
    ]
    assert [team["owns"] for team in store.teams()] == [[], ["embedding user"]]

    async def scenario(http):
        assert (await http.get("/v1/readers")).json() == {"owned": []}
        await http.post("/v1/embeddings/user/lookup", json={"keys": [1, 2, 3]})
        await http.get("/metrics")  # Saves the counts.
        reply = await http.get("/v1/readers", headers={"Authorization": f"Bearer {keys['growth']}"})
        (user,) = reply.json()["owned"]
        ads, growth = user["teams"]
        assert (user["training_sets"], user["models"], "march" in reply.text) == (1, 0, False)
        assert (ads["pinned"], ads["requests"], ads["keys_read"], growth["last_read"]) == (2, 1, 3, None)
        assert ads["last_read"] > "2025"

    in_process(store, keys["ads"], scenario)
