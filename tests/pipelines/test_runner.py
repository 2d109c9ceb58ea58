import numpy as np
import pandas as pd
import pytest
import sqlalchemy as sa

import embedbank as eb

PIPELINE = """\
sources:
  raw: {file: orders.csv, null_values: "?", time_format: "%d/%m/%Y"}
tables:
  orders:
    query: SELECT * FROM raw WHERE cost IS NOT NULL
    ids: [user, item]
    time: day
  profile: {file: "profile*.csv", key: user}
labels:
  big:
    query: SELECT user, day, cost > 5 AS y FROM raw WHERE cost IS NOT NULL
    target: y
    time: day
    horizon: 0
embeddings:
  product: {method: svd, events: orders, key: item, context: user, dim: 2}
models:
  big:
    labels: big
    tables: [profile]
    ids: user
    models: baseline
    embedding_mode: off
    preset: fast
    params: {rounds: 5}
training_sets:
  big:
    labels: big
    features: [profile:age, {window: orders, by: user, name: earlier}]
    out: big.csv
"""


@pytest.fixture
def pipeline(tmp_path):
    rng = np.random.default_rng(0)
    days = (pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 90, 400), "D")).strftime("%d/%m/%Y")
    orders = {"user": rng.integers(0, 20, 400), "item": rng.integers(0, 9, 400), "day": days}
    pd.DataFrame(orders | {"cost": ["?", *rng.integers(0, 12, 399)]}).to_csv(tmp_path / "orders.csv", index=False)
    pd.DataFrame({"user": range(20), "age": range(20, 40)}).to_csv(tmp_path / "profile.csv", index=False)
    (tmp_path / "pipeline.yaml").write_text(PIPELINE)
    return tmp_path / "pipeline.yaml"


def made(run):
    return [step.ref for step in run.steps if not step.skipped]


def test_a_run_redoes_only_what_a_change_reaches(pipeline, store):
    first = eb.run(pipeline, store)
    assert made(first) == ["orders@1", "profile@1", "product@1", "big@1", "big@1"]
    assert (store.table("orders").rows, len(pd.read_csv(store.root / "big.csv"))) == (399, 399)
    assert first.models["big"].predict({"user": [1], "day": ["2024-05-01"]}).shape == (1,)

    (pipeline.parent / "orders.csv").touch()
    assert made(eb.run(pipeline, store)) == []

    pd.DataFrame({"user": range(20), "age": range(50, 70)}).to_csv(pipeline.parent / "profile.csv", index=False)
    assert made(eb.run(pipeline, store)) == ["profile@2", "big@2", "big@2"]
    assert store.table("profile").rows == 20
    assert pd.read_csv(store.root / "big.csv")["age"].min() == 50

    assert made(eb.run(pipeline, store, overrides={"embeddings.product.dim": 3})) == ["product@2"]
    assert store.embedding("product").dim == 3

    store.delete("training_set", "big")
    assert made(eb.run(pipeline, store, overrides={"embeddings.product.dim": 3})) == ["big@1"]


def test_a_database_is_read_again_when_its_rows_change(tmp_path, store):
    url = f"sqlite:///{tmp_path / 'shop.db'}"
    (tmp_path / "p.yaml").write_text(f"tables:\n  users: {{url: '{url}', query: SELECT * FROM users, key: id}}\n")
    engine = sa.create_engine(url, poolclass=sa.NullPool)
    for age, expected in ((30, ["users@1"]), (30, []), (31, ["users@2"])):
        pd.DataFrame({"id": [1], "age": [age]}).to_sql("users", engine, if_exists="replace", index=False)
        assert made(eb.run(tmp_path / "p.yaml", store)) == expected


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("    time: day\n  profile", "    tiem: day\n  profile", r"line 7, column 5 .*'tiem'\. Did you mean 'time'"),
        ("models:\n  big", "modles:\n  big", r"line 17, column 1 .*Did you mean 'models'"),
        ("    labels: big\n    tables", "    lables: big\n    tables", r"line 19, column 5 .*Did you mean 'labels'"),
        ("context: user", "contxt: user", r"line 16, column 53 .*Did you mean 'context'"),
        ("method: svd", "method: sdv", r"line 16, column 13 .*svd"),
        ("preset: fast", "preset: quick", r"line 24, column 5 .*'default' or 'fast'"),
        ("labels: big\n    features", "labels: bigg\n    features", r"line 28, .*Did you mean 'big'"),
        ("by: user, name", "by: user, nam", r"line 29, .*Did you mean 'name'"),
        ("dim: 2", "dim: 0", r"line 16, column 68 .*dim must be between"),
        ("dim: 2", "dim: 2, seed: true", r"line 16, column 76 .*seed must be"),
        ("dim: 2", "dim: 2, as_of: soon", r"line 16, column 76 .*soon"),
        ("events: orders, ", "", r"line 16, column 3 .*one of labels, events or table"),
        ("rounds: 5", "rounds: .nan", r"line 25, column 5 .*rounds must be"),
        ("preset: fast", "folds: 1", r"line 24, column 5 .*folds must be"),
        ("key: user}", "key: user, timezone: Mars}", r"line 8, column 46 .*Mars"),
        ("key: user}", "key: user, skip_rows: -1}", r"line 8, column 46 .*skip_rows"),
        ('file: "profile*.csv"', "first_of: []", r"line 8, column 13 "),
        ("out: big.csv", 'out: "a\\0b"', r"line 30, column 5 .*NUL"),
        ("horizon: 0", "horizon: 30", r"line 14, .*with a unit"),
        ("key: user}", "key: user, ids: [a]}", r"line 8, .*either key"),
        ("    time: day\n  profile", "    time: day\n    time: t\n  profile", r"line 8, column 5 .*given twice"),
        ("[user, item]", "[user, item", r"line 7, .*not valid YAML"),
        ("sources:", "a: &a [*a]\nsources:", "nests over"),
        ("file: orders.csv", "file: order.csv", r"line 2, .*Did you mean 'orders.csv'"),
        ("SELECT * FROM raw", "SELECT nothing_here FROM raw", r"(?s)line 4, .*nothing_here"),
    ],
)
def test_a_fault_is_reported_where_it_stands_and_nothing_is_written(pipeline, store, right, wrong, message):
    pipeline.write_text(PIPELINE.replace(right, wrong, 1))
    with pytest.raises(eb.EmbedbankError, match=message):
        eb.run(pipeline, store)
    assert store.tables() == []
