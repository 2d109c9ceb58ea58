"""With `join=`, rows take columns from other tables as of their own time, and are never known before those were."""

import json
import random

import pandas as pd
import pytest
from typer.testing import CliRunner

import embedbank as eb
from embedbank.cli import app

JOIN = ["orders:customer", "orders:placed", "products:category"]
LINES = {"order": [1, 1, 2], "product": ["a", "b", "a"], "amount": [1, 2, 4]}


def day(number):
    return pd.Timestamp("2024-01-01", tz="UTC") + pd.Timedelta(days=number - 1)


@pytest.fixture
def shop(store):
    orders = {"order": [1, 2, 3], "customer": [7, 8, 7], "placed": [day(2), day(6), day(8)]}
    store.add_events("orders", orders, ids=["customer", "order"], time="placed", delay="1d")
    products = {"product": ["a", "b", "a"], "since": [day(1), day(1), day(5)], "category": ["toys", "food", "games"]}
    store.add_features("products", products, key="product", time="since")
    return store


def add(store, rows=LINES, **options):
    return store.add_events("lines", rows, **{"ids": ["customer", "product"], "time": "placed", "join": JOIN} | options)


def test_lines_take_their_order_and_the_category_of_that_day(shop):
    add(shop)
    table = shop.add_events("lines", {"order": [3], "product": ["b"], "amount": [8]}, mode="append")
    assert table.to_pandas()[["customer", "placed", "category"]].to_dict("list") == {
        "customer": [7, 7, 8, 7],
        "placed": [day(2), day(2), day(6), day(8)],
        "category": ["toys", "food", "games", "food"],
    }
    labels = {"customer": [7, 7], "time": [day(2.5), day(3)]}
    counts = shop.training_set(labels, time="time", features=[eb.Window("lines", by="customer", name="n")])
    assert counts.features["n"].to_pylist() == [0, 2]


def test_a_retry_adds_nothing_after_the_other_table_changed_and_a_replace_takes_it_anew(shop):
    add(shop)
    assert add(shop, mode="replace").revision == 1
    shop.add_features("products", {"product": ["b"], "since": [day(1.5)], "category": ["drink"]}, mode="append")
    assert add(shop).revision == add(shop, mode="append").revision == 1
    assert add(shop, mode="replace").to_pandas()["category"].tolist() == ["toys", "drink", "games"]


def test_lines_with_ids_that_come_again_follow_their_corrected_order(shop):
    add(shop, unique=["order", "product"])
    moved = {"order": [2], "customer": [9], "placed": [day(6)]}
    shop.add_events("orders", moved, unique="order", mode="append")
    table = shop.add_events("lines", LINES, mode="append")
    assert (table.to_pandas()["customer"].tolist(), table.stored_rows) == ([7, 7, 9], 4)
    assert table.scan(known_before=day(30).value).rows["customer"].to_pylist() == [7, 7, 8]


def test_rows_that_match_nothing(shop):
    rows = {"order": [1, 99, 2], "product": ["a", "a", "new"]}
    with pytest.raises(eb.InputError, match=r"1 of the rows match nothing in 'orders', such as order 99.*no time"):
        add(shop, rows)
    assert len(shop.tables()) == 2
    orders = {"table": "orders", "columns": ["customer", "placed"], "drop_unmatched": True}
    with pytest.warns(eb.TableWarning, match="order 99. They were left out.*product 'new'. They have no category"):
        table = add(shop, rows, join=[orders, JOIN[-1]])
    assert table.scan(["order", "category"]).rows.to_pydict() == {"order": [1, 2], "category": ["toys", None]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"join": JOIN[::-1]}, "put that join first"),
        ({"join": ["orders"]}, "names each column"),
        ({"join": ["ordres:placed"]}, "Did you mean 'orders'"),
        ({"join": ["orders:customer", "orders:plcaed"]}, "Did you mean 'placed'"),
        ({"join": ["orders:placed"]}, "Say which to match on"),
        ({"join": [{"table": "orders", "colums": "placed"}]}, "Did you mean 'columns'"),
        ({"join": [{"table": "orders", "columns": "placed", "by": "order", "key": ["a", "b"]}]}, "as many of each"),
        ({"join": ["lines:amount"]}, "from itself"),
        ({"rows": LINES | {"category": ["x"] * 3}}, "have a column 'category' already"),
        ({"rows": {"product": ["a"]}}, "no column 'order'"),
    ],
)
def test_a_join_that_cannot_work_is_refused(shop, options, message):
    with pytest.raises(eb.EmbedbankError, match=message):
        add(shop, **options)


@pytest.mark.filterwarnings("ignore::embedbank.TableWarning")
@pytest.mark.parametrize("seed", range(4))
def test_against_a_naive_join(store, seed):
    rng = random.Random(seed)
    prices = [
        {"sku": rng.randrange(6), "since": day(at := rng.randrange(30)), "seen": day(at + rng.choice([0, 9])), "n": n}
        for n in range(20)
    ]
    for part in (prices[:10], prices[10:]):
        store.add_features("prices", part, key="sku", time="since", known_at="seen", mode="append")
    sales = [{"item": rng.randrange(7), "at": day(rng.randrange(30))} for _ in range(100)]
    join = {"table": "prices", "columns": "n", "key": "item", "prefix": "price_"}
    scan = store.add_events("sales", sales, ids="item", time="at", join=join).scan()

    for sale, taken, known in zip(sales, scan.rows["price_n"].to_pylist(), scan.known, strict=True):
        happened = [row for row in prices if row["sku"] == sale["item"] and row["since"] <= sale["at"]]
        candidates = [row for row in happened if row["seen"] <= sale["at"]] or happened
        newest = max(candidates, key=lambda row: (row["since"], row["seen"], row["n"]), default=None)
        assert taken == (newest and newest["n"])
        assert known == max(sale["at"], newest["seen"] if newest else sale["at"]).value


def test_on_the_command_line(shop, tmp_path):
    def run(text, *words):
        (tmp_path / "lines.csv").write_text(text)
        command = ["add-events", "lines", str(tmp_path / "lines.csv"), "--store", str(shop.root), "--json", *words]
        result = CliRunner().invoke(app, command, catch_exceptions=False)
        return json.loads(result.stdout), result.stderr

    joins = ["--join", "{table: orders, columns: [customer, placed]}", "--join", "products:category"]
    run("line,order,product\n1,1,a\n", "--id", "customer", "--time", "placed", "--unique", "line", *joins)
    summary, said = run("line,order,product,note\n1,2,a,moved\n", "--mode", "append")
    assert (summary["rows"], summary["replaced"]) == (1, 1)
    assert said == "Table lines@2: New, and empty in the earlier rows: 'note'.\n"
