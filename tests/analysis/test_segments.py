import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import embedbank as eb
from embedbank.analysis.describing.segments import find_segments
from embedbank.analysis.features import EntityFeatures
from embedbank.cli import app

CROWD = np.repeat([0, 1, 2], [300, 200, 100])


@pytest.fixture
def users(store):
    """Three simulated crowds: the first has a plan, the second spends much, and the third buys tea."""
    random = np.random.default_rng(0)
    keys = np.arange(600)
    store.publish("user", keys, np.eye(8)[CROWD] + 0.05 * random.normal(size=(600, 8)), key="id", as_of="2024-01-01")
    plans = {"id": keys, "plan": np.where(CROWD == 0, "<pro>", random.choice(list("abcdef"), 600))}
    store.add_features("people", plans | {"noise": random.normal(size=600)}, key="id")
    buyers = keys.repeat(5)
    orders = pd.DataFrame({"id": buyers, "item": random.integers(1000, 1300, 3000).astype(str)})
    orders["price"] = random.random(3000) + 10 * (CROWD[buyers] == 1)
    orders["time"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 9, 3000), "D")
    tea = pd.DataFrame({"id": keys[CROWD == 2], "item": "tea", "price": 0.5, "time": pd.Timestamp("2024-01-05")})
    orders = pd.concat([orders.assign(known=orders["time"]), tea.assign(known=pd.Timestamp("2024-03-01"))])
    store.add_events("orders", orders, ids=["id", "item"], time="time", known_at="known")
    return store.embedding("user")


def test_segments_are_the_planted_crowds_and_are_named_by_what_was_planted(users):
    found = users.segments(3)
    assert found.to_pandas().sort_values("id")["segment"].tolist() == CROWD.tolist()
    assert "people:plan = <pro>" in found.segments[0].name
    assert found.segments[1].name.startswith("high orders:mean price")
    assert "orders:item = tea" in found.segments[2].name
    summary = found.summary()
    assert not summary["feature"].isin(["people:noise", "orders:days since the last"]).any()
    assert summary.query("value == 'tea'")[["segment", "inside", "outside"]].to_numpy().tolist() == [[2, 1, 0]]
    assert "&lt;pro&gt;" in found._repr_html_()


def test_medians_agree_with_pandas(store, users):
    means = store.table("orders").to_pandas().groupby("id")["price"].mean()
    row = users.segments(3).summary().query("segment == 1 and feature == 'orders:mean price'").iloc[0]
    assert (row.inside, row.outside) == pytest.approx((means[CROWD == 1].median(), means[CROWD != 1].median()))


def test_rows_that_were_not_yet_known_describe_nothing(store, users):
    earlier = store.embedding("user", at="2024-02-01")
    assert "tea" not in repr(earlier.segments(3))
    assert "tea" not in earlier.why(500, 501)["in_common"].tolist()


def test_a_table_that_may_not_be_seen_describes_nothing(store, users):
    users.segments(3)
    found = find_segments(users.require_version(), EntityFeatures(store, "id", None, "people".__eq__), 3)
    assert "orders" not in repr(found)
    assert "people:plan" in repr(found)


def test_saved_segments_are_not_seen_by_earlier_rows(store, users):
    store.embedding("user", at="2024-02-01").segments(3).save("crowds")
    rows = {"id": [599, 599], "time": ["2024-01-31", "2024-02-02"]}
    joined = store.training_set(rows, time="time", features=["crowds:segment"]).to_arrow()
    assert joined["segment"].to_pylist() == [None, 2]
    assert users.segments(2).save("crowds").ref == "crowds@2"
    with pytest.raises(eb.ConflictError, match="something other than segments"):
        users.segments(2).save("people")


def test_too_many_segments(store):
    store.publish("few", [1, 2, 3], [[1, 0], [1, 0], [0, 1]], key="id")
    with pytest.raises(eb.InputError, match="3 entities, which is too few for 4"):
        store.embedding("few").segments(4)
    assert [segment.size for segment in store.embedding("few").segments(3).segments] == [2, 1]


def test_why_lists_what_both_have_with_its_share(store, users):
    found = users.why(500, 501)
    assert found["share"].is_monotonic_increasing
    assert found.query("in_common == 'tea'")["share"].tolist() == [pytest.approx(100 / 600)]
    items = store.table("orders").to_pandas().groupby("id")["item"].agg(set)
    assert set(found.query("feature == 'orders:item'")["in_common"]) == items[500] & items[501]
    assert "people:plan" not in users.why(0, 599)["feature"].tolist()
    with pytest.raises(eb.NotFoundError, match="777"):
        users.why(1, 777)
    with pytest.raises(eb.InputError, match="two different"):
        users.why(1, 1)


def test_the_commands_agree_with_python(store, users, tmp_path):
    def run(*words):
        result = CliRunner().invoke(app, [*words, "--store", str(store.root), "--json"], catch_exceptions=False)
        return json.loads(result.stdout)

    (tmp_path / "seeds.csv").write_text("id\n" + "\n".join(map(str, range(20))))
    found = run("lookalikes", "user", "--seeds", str(tmp_path / "seeds.csv"), "-k", "7")
    assert [row["key"] for row in found] == users.lookalikes(range(20), 7)["key"].tolist()
    assert run("why", "user", "500", "501") == users.why(500, 501).to_dict("records")
    assert run("segments", "user", "3", "--save", "crowds")["table"] == "crowds@1"
    counts = run("sql", "SELECT segment, count(*) AS n FROM crowds GROUP BY 1 ORDER BY 1")
    assert [row["n"] for row in counts] == [300, 200, 100]


def test_free_text_is_compared_by_its_words_and_equal_dates_are_not_rare(store):
    keys = np.arange(200)
    texts = [f"Why is my {'card' if key < 120 else 'transfer'} number {key} not here yet?" for key in keys]
    store.add_events("tickets", {"id": keys, "body": texts, "time": ["2024-01-01"] * 200}, ids="id", time="time")
    store.publish("meaning", keys, np.eye(2)[(keys >= 120).astype(int)], key="id")
    meaning = store.embedding("meaning")
    assert [one.name for one in meaning.segments(2).segments] == [
        "tickets:body has 'card'",
        "tickets:body has 'transfer'",
    ]
    assert meaning.why(150, 151).to_numpy().tolist() == [["tickets:body", "transfer", 0.4]]
