"""A profile, from a pipeline and from the command line."""

import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import embedbank as eb
from embedbank.cli import app

PIPELINE = """\
tables:
  orders: {file: "orders*.csv", ids: [user, item], time: day}
  calls: {file: calls.csv, ids: user, time: day}
  people: {file: people.csv, key: user}
labels:
  asked: {file: asked.csv, time: day}
embeddings:
  customer:
    method: profile
    key: user
    events: [orders, calls]
    table: people
    ignore: [orders:till]
    dim: 24
    as_of: 2024-03-01
training_sets:
  vectors: {labels: asked, features: [customer]}
"""
MONTHLY = {
    "embeddings.customer.as_of": None,
    "embeddings.customer.start": "2024-03-01",
    "embeddings.customer.every": "30d",
}


def write_orders(path, start, days):
    rng = np.random.default_rng(days)
    count = 20 * days
    users = (200 * rng.random(count) ** 2).astype(int)
    orders = {"user": users, "item": users % 3 * 4 + rng.integers(0, 4, count), "cost": rng.gamma(2, 5, count)}
    orders["till"] = rng.integers(0, 5, count)
    orders["day"] = pd.Timestamp(start) + pd.to_timedelta(rng.integers(0, days, count), "D")
    pd.DataFrame(orders).to_csv(path, index=False)


@pytest.fixture
def pipeline(tmp_path):
    write_orders(tmp_path / "orders.csv", "2024-01-01", 90)
    pd.read_csv(tmp_path / "orders.csv")[["user", "day"]][::5].to_csv(tmp_path / "calls.csv", index=False)
    pd.DataFrame({"user": range(200), "age": range(200)}).to_csv(tmp_path / "people.csv", index=False)
    pd.DataFrame({"user": [0, 0], "day": ["2024-03-10", "2024-04-20"]}).to_csv(tmp_path / "asked.csv", index=False)
    (tmp_path / "pipeline.yaml").write_text(PIPELINE)
    return tmp_path / "pipeline.yaml"


def made(run):
    return [step.ref for step in run.steps if not step.skipped]


def saved_vectors(store):
    return np.stack(store.saved_training_set("vectors").to_arrow()["customer"].to_pylist())


def test_a_step_makes_what_python_would_and_is_then_skipped(pipeline, store):
    eb.run(pipeline, store)
    options = {"events": ["orders", "calls"], "table": "people", "ignore": "orders:till", "dim": 24}
    expected = store.train("twin", method="profile", key="user", as_of="2024-03-01", **options)
    [version] = store.versions("customer")
    np.testing.assert_array_equal(version.vectors, expected.vectors)
    assert version.info["left_out"] == ["orders:till"]
    assert made(eb.run(pipeline, store)) == []


def test_new_events_remake_what_reads_the_profile_but_not_the_profile(pipeline, store):
    eb.run(pipeline, store)
    before = saved_vectors(store)
    write_orders(pipeline.parent / "orders-april.csv", "2024-03-31", 30)
    assert made(eb.run(pipeline, store)) == ["orders@2", "vectors@2"]
    assert (saved_vectors(store) == before).all(axis=1).tolist() == [True, False]
    assert made(eb.run(pipeline, store)) == []


def test_a_monthly_run_adds_one_version_under_a_grant(pipeline, store):
    eb.run(pipeline, store, overrides=MONTHLY)
    store.add_team("ads")
    store.grant("customer", "ads")
    write_orders(pipeline.parent / "orders-april.csv", "2024-03-31", 30)
    assert made(eb.run(pipeline, store, overrides=MONTHLY)) == ["orders@2", "customer@3", "vectors@2"]
    assert len({json.dumps(version.info["axes"]) for version in store.versions("customer")}) == 1
    with pytest.raises(eb.PromotionRefused, match="edited options start a new space"):
        eb.run(pipeline, store, overrides=MONTHLY | {"embeddings.customer.events": "orders"})


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("    method: profile\n", "", r"line 8, .*only `method: profile` reads several"),
        ("    events: [orders, calls]\n", "", r"line 8, .*a profile learns from events"),
        ("dim: 24", "dim: 2", r"line 14, .*dim must be between 8"),
        ("ignore:", "ignor:", r"line 13, .*Did you mean 'ignore'"),
    ],
)
def test_a_fault_is_found_before_anything_is_written(pipeline, store, right, wrong, message):
    pipeline.write_text(PIPELINE.replace(right, wrong))
    with pytest.raises(eb.InputError, match=message):
        eb.run(pipeline, store)
    assert store.tables() == []


def test_the_command_takes_several_tables_and_prints_the_baseline(pipeline, store):
    eb.run(pipeline, store)
    [expected] = store.versions("customer")
    words = "train twin --method profile --key user --events orders --events calls --table people"
    words = [*f"{words} --ignore orders:till --dim 24 --as-of 2024-03-01 --store".split(), str(store.root)]
    printed = CliRunner().invoke(app, words, catch_exceptions=False).stdout
    np.testing.assert_array_equal(store.versions("twin")[0].vectors, expected.vectors)
    validation = expected.info["validation"]
    assert "recency and frequency" in printed
    assert validation["scores"][0]["outcome"] in printed
    assert json.loads(CliRunner().invoke(app, [*words, "--json"]).stdout)["validation"] == validation
