"""A name's holders are told apart by the order of the log, whatever the clocks of the writers say."""

import time

from embedbank.catalog.identity import is_present
from embedbank.lifecycle.access import teams_by_key_hash

HOUR = 3600 * 10**9


def test_a_table_and_an_embedding_made_again_by_a_machine_whose_clock_is_behind(store, monkeypatch):
    def write():
        store.add_features("plans", {"user_id": [1], "plan": ["pro"]}, key="user_id")
        store.publish("user", [1], [[1.0]], key="user_id", as_of="2024-01-01")

    clock = time.time_ns
    store.add_team("ads")
    monkeypatch.setattr(time, "time_ns", lambda: clock() + HOUR)
    write()
    monkeypatch.setattr(time, "time_ns", clock)
    store.delete("table", "plans")
    store.delete("embedding", "user")
    monkeypatch.setattr(time, "time_ns", lambda: clock() - HOUR)
    write()
    store.grant("plans", "ads")

    with store.catalog.read() as db:
        assert [is_present(db, "table", "plans", number) for number in (1, 2, 3)] == [False, True, False]
        assert [is_present(db, "embedding", "user", number) for number in (1, 2)] == [False, True]
    assert [line["subject"] for line in store.lineage("user")["log"]] == ["user@2"]
    assert [team.names("table") for team in teams_by_key_hash(store).values()] == [["plans"]]
