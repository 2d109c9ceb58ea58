import pandas as pd
import pyarrow as pa
import pytest

import embedbank as eb


@pytest.fixture
def shop(store):
    options = {"ids": "id", "time": "time", "known_at": "known"}
    days = ["2024-01-01", "2024-01-02"]
    store.add_events("orders", {"id": [1, 2], "price": [1.0, 2.0], "time": days, "known": days}, **options)
    late = {"id": [1], "price": [4.0], "time": ["2024-01-01"], "known": ["2024-02-01"]}
    store.add_events("orders", late, mode="append", **options)
    store.publish("user", [1, 2], [[1, 0], [0, 1]], key="id", as_of="2024-01-01")
    store.publish("user", [1, 2], [[1, 0], [1, 1]], as_of="2024-03-01", space="same", force=True)
    return store


def test_tables_join_embeddings(shop):
    query = "SELECT id, sum(price) AS spent, any_value(vector[1]) AS x FROM Orders JOIN user USING (id) GROUP BY id"
    assert shop.sql(f"{query} ORDER BY id").to_numpy().tolist() == [[1, 5, 1], [2, 2, 1]]
    assert shop.sql(f"{query} ORDER BY id", at="2024-01-15").to_numpy().tolist() == [[1, 1, 1], [2, 2, 0]]
    assert list(shop.sql("FROM orders").columns) == ["id", "price", "time", "known"]


def test_revisions_versions_and_names_of_the_query_s_own(shop):
    assert len(shop.sql('FROM "orders@1"')) == 2
    cosine = 'SELECT array_cosine_similarity(a.vector, b.vector) FROM "user@1" a JOIN "user@2" b USING (id) ORDER BY id'
    assert shop.sql(cosine).iloc[:, 0].tolist() == pytest.approx([1, 0.5**0.5])
    assert len(shop.sql("WITH big AS (FROM orders WHERE price > 1) FROM big")) == 2
    assert shop.sql("SHOW TABLES")["name"].tolist() == ["orders", "user"]
    assert shop.sql("DESCRIBE user")["column_name"].tolist() == ["id", "vector"]
    assert shop.sql("SELECT a.id, b.id FROM user a, user b").shape == (4, 2)
    with pytest.raises(eb.NotFoundError, match="Did you mean 'orders'"):
        shop.sql("FROM ordres")


@pytest.mark.parametrize(
    "query",
    [
        "FROM '{file}'",
        "FROM read_csv('{file}')",
        "FROM read_text('{file}')",
        "FROM glob('{folder}/*')",
        "FROM query('FROM read_csv(''{file}'')')",
        "COPY orders TO '{folder}/out.csv'",
        "ATTACH '{folder}/out.db'",
        "SET enable_external_access = true",
        "SELECT 1; SELECT 2",
        "DELETE FROM orders",
        "FROM python_variable",
        "SELEC 1",
        "",
        "SELECT " + "abs(" * 5000 + "1" + ")" * 5000,
        "SELECT " + "abs(" * 900 + "x" + ")" * 900,
    ],
    ids=lambda query: query[:20],
)
def test_nothing_else_can_be_reached(shop, tmp_path, query):
    python_variable = pd.DataFrame({"secret": [1]})
    python_variable.to_csv(tmp_path / "secret.csv")
    with pytest.raises(eb.EmbedbankError):
        shop.sql(query.format(file=tmp_path / "secret.csv", folder=tmp_path))
    assert not list(tmp_path.glob("out.*"))


def test_tables_are_not_copied(store, monkeypatch):
    from embedbank.analysis import sql

    days = pd.date_range("2024-01-01", periods=100_000, freq="s")
    store.add_events("big", {"id": range(100_000), "time": days}, ids="id", time="time")
    store.sql("SELECT count(*) FROM big")
    before = pa.total_allocated_bytes()
    monkeypatch.setattr(sql, "select", lambda query, tables: pa.table({"n": [pa.total_allocated_bytes()]}))
    assert store.sql("FROM big")["n"][0] - before < 10_000


def test_a_notebook_shows_heads_and_tables(shop):
    assert shop.table("orders").head(1)["price"].tolist() == [1.0]
    assert shop.embedding("user").head(1).to_dict("records") == [{"id": 1, "user_0": 1, "user_1": 0}]
    assert shop.embedding("user").to_pandas().shape == (2, 3)
    shop.add_team("growth")
    shop.training_set({"id": [1]}, at="now", features=["user"], save="set")
    listings = {"orders": shop.tables(), "user": shop.embeddings(), "user@2": shop.versions("user")}
    listings |= {"growth": shop.teams(), "set@1": shop.saved_training_sets(), "current": shop.lineage("user")}
    for text, listing in listings.items():
        assert f">{text}</td>" in listing._repr_html_() or f">{text}@2</td>" in listing._repr_html_()
    assert shop.models()._repr_html_() == "<p>None.</p>"
