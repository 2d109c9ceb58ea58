"""Searching by text and by row, and what `where`, `show` and `at` reach."""

import json

import numpy as np
import pandas as pd
import pytest

import embedbank as eb
from embedbank.analysis.features import EntityFeatures
from embedbank.cli import main
from embedbank.errors import InputError
from tests.tickets.desk import add, day, tickets, train

ROWS = tickets()
EDITS = tickets(30, seed=1).assign(opened=day(160))
ALL = pd.concat([ROWS, EDITS], ignore_index=True)


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """Several segments, the last of which has later rows for earlier tickets."""
    store = eb.Store.create(tmp_path_factory.mktemp("desk"))
    add(store, ROWS[:140])
    train(store, as_of=day(100))
    add(store, ROWS[140:], "append"), add(store, EDITS, "append")
    assert len(store.table("tickets").segments) > 1
    store.add_events(
        "closed", {"ticket": [1, 2], "at": [day(5), day(170)], "code": ["a", "b"]}, ids="ticket", time="at"
    )
    return store


@pytest.mark.parametrize("metric", ["cosine", "l2"])
@pytest.mark.parametrize("at", [120, 160, 500])
def test_a_search_agrees_with_comparing_every_known_row(desk, at, metric):
    embedding = desk.embedding("ticket", at=day(at))
    known = ALL[ALL.opened <= day(at)].sort_values("opened").drop_duplicates("ticket", keep="last")
    vectors = embedding.encode(rows=known)
    query = embedding.encode("the router is offline")[0]
    scores = pd.Series(vectors @ query, known.ticket).sort_values(ascending=False)
    assert (
        embedding.search("the router is offline", k=999, metric=metric).key[:20].tolist() == scores.index[:20].tolist()
    )
    assert len(embedding.search(query, k=999)) == len(embedding) == len(known)

    phoned = scores[scores.index.isin(known.ticket[known.channel == "phone"])]
    found = embedding.search(query, k=5, where={"channel": "phone"}, show=["tickets:channel"])
    assert found.key.tolist() == phoned.index[:5].tolist()
    assert np.allclose(found.score, phoned[:5], atol=1e-5)
    assert set(found["tickets:channel"]) == {"phone"}
    assert set(embedding.neighbours(7, k=999).key) == set(known.ticket) - {7}


def test_queries_come_in_every_form(desk):
    search = desk.embedding("ticket").search
    row = {"subject": "no internet", "channel": "chat", "minutes": 5, "user": 3}
    expected = search(row, where={})
    for form in ([row], pd.DataFrame([row]), {name: [value] for name, value in row.items()}, row | {"minutes": "5"}):
        pd.testing.assert_frame_equal(search(form), expected)
    texts = ["no internet", "我的卡"]
    for form in (np.array(texts), pd.Series(texts, [5, 6]), [{"subject": text} for text in texts]):
        pd.testing.assert_frame_equal(search(form), search(text=texts))


@pytest.mark.parametrize(
    ("query", "message"),
    [
        (" ", "nothing to search by"),
        (["a", None], "must be text"),
        ({"subjet": "a"}, "Did you mean 'subject'"),
        ({"minutes": "many"}, "'minutes'"),
        (None, "Give either"),
    ],
)
def test_a_bad_query_is_refused(desk, query, message):
    with pytest.raises(InputError, match=message):
        desk.embedding("ticket").search(query)


def test_stored_vectors_cannot_be_searched_with_text(store):
    store.publish("user", [1], [[1.0]], key="user")
    with pytest.raises(InputError, match="only the methods 'ticket' and 'text'"):
        store.embedding("user").search("hello")


def test_where_and_show_see_other_event_tables_as_they_were(desk):
    for at, codes in ((150, ["a"]), (170, ["a", "b"])):
        found = desk.embedding("ticket", at=day(at)).search("bill", where={"code": {"!=": None}}, show=["code"])
        assert sorted(found.code) == codes


def test_a_window_may_be_by_another_id_of_the_ticket(desk):
    window = eb.Window("tickets", by="user", agg="count", over="60d", name="recent")
    found = desk.embedding("ticket", at=day(150)).search("bill", k=999, where={window: {">": 3}}, show=["user", window])
    counts = ROWS[90:150].user.value_counts()
    assert found.recent.tolist() == counts[found.user].tolist()
    assert set(found.key) == set(ROWS[:151].query("user in @counts[@counts > 3].index").ticket)


def test_a_hidden_table_stays_hidden_from_windows(desk):
    features = EntityFeatures(desk, "ticket", None, visible=lambda table: table == "closed")
    nearest = desk.embedding("ticket").nearest
    assert nearest(text="bill", show=["{window: closed, by: ticket}"], features=features).rows.num_columns == 5
    for name in ("{window: tickets, by: ticket}", "{window: tickets@1, by: user}", "tickets:queue", "queue"):
        with pytest.raises(InputError, match="There is no"):
            nearest(text="bill", show=[name], features=features)


def test_the_command_line_searches_by_text_and_by_row(desk, capsys):
    def keys(*words):
        with pytest.raises(SystemExit, match="0"):
            main(["search", "ticket", *words, "--where", "channel=chat", "--store", str(desk.root), "--json"])
        return [row["key"] for row in json.loads(capsys.readouterr().out)]

    search = desk.embedding("ticket").search
    assert keys("late parcel") == search("late parcel", where={"channel": "chat"}).key.tolist()
    by_row = search({"user": 3, "minutes": 9}, where={"channel": "chat"})
    assert keys("--row", "user=3", "--row", "minutes=9") == by_row.key.tolist()
