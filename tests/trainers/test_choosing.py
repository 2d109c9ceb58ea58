"""`check` and `compare`, and the commands."""

import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from embedbank.cli.training import app
from tests.trainers.planted import day, planted


def test_check_advises_on_each_id_column(store):
    data = planted(1000).assign(row=range(1000), session=np.arange(1000) // 5, constant="x")
    found = {row["column"]: row for row in store.check(data, time="time")}
    advice = {column: row["advice"] for column, row in found.items()}
    expected = {"embed": ["user", "item"], "encode": ["kind", "y"], "drop": ["row", "session", "constant"]}
    assert advice == {column: word for word, columns in expected.items() for column in columns}
    assert "unique per row" in found["row"]["reason"]
    assert (found["session"]["recurring"], found["session"]["later_coverage"]) == (1, 0)
    assert found["user"]["later_coverage"] == pytest.approx(data.user[800:].isin(data.user[:800]).mean())
    assert found["user"]["recurring"] == pytest.approx(data.user.duplicated(keep=False).mean())
    assert found["user"]["rows_per_id"] == pytest.approx(1000 / data.user.nunique())
    store.add_events("events", data, ids=["user", "item"], time="time")
    assert store.check("events") == [found["user"], found["item"]]


def test_check_finds_ids_that_pandas_made_floats(store):
    data = planted(1000)[["user", "x"]]
    data.loc[::4, "user"] = np.nan
    [row] = store.check(data)
    assert (row["column"], row["advice"]) == ("user", "embed")
    assert "25% of the rows have none" in row["reason"]


@pytest.mark.parametrize(
    ("target", "metric", "options"),
    [
        ("y", "auc", {"time": "time", "horizon": "2d", "events": "events"}),
        ("kind", "logloss", {"head": "linear", "ids": ["item"]}),
        ("amount", "rmse", {"head": "linear"}),
    ],
)
def test_compare_scores_each_encoding_on_one_holdout(store, target, metric, options):
    data = planted(3000)
    store.add_events("events", data, ids=["user", "item"], time="time")
    rows = store.compare(data, column="user", target=target, features=["noise"], dim=4, **options)
    found = pd.DataFrame(rows).set_index("encoding")
    assert list(found.index) == ["none", "one-hot", "svd", "supervised"]
    assert found["columns"].tolist() == [0, 161, 4, 4]
    scores = found[metric] * (1 if metric == "auc" else -1)
    assert scores["supervised"] > scores["none"] + 0.1
    assert found.lift_high["none"] < 0 == found.lift["one-hot"]
    assert not store.embeddings()


def test_compare_finds_nothing_in_random_labels(store):
    data = planted(4000, users=1000).assign(y=np.random.default_rng(3).integers(2, size=4000))
    rows = store.compare(data.assign(leak=data.y), column="user", target="y", time="time", horizon=0, ignore="leak")
    assert all(abs(row["auc"] - 0.5) < 0.06 for row in rows)


def test_the_commands(store, tmp_path):
    def run(command):
        result = CliRunner().invoke(
            app, [*command.split(), "--store", str(store.root), "--json"], catch_exceptions=False
        )
        return json.loads(result.stdout)

    data = planted(1000)
    data.to_csv(path := tmp_path / "labels.csv", index=False)
    store.add_events("events", data, ids=["user", "item"], time="time")
    labels = "--target y --time time --horizon 0"
    trained = run(f"train user --labels {path} --key user {labels} --every 40d --dim 4 --set hidden=[8] -f x")
    assert (trained["ref"], trained["dim"], trained["promoted"]) == ("user@2", 4, True)
    assert store.versions("user")[-1].info["options"]["hidden"] == [8]
    run("train item --method skipgram --events events --key item --context user --as-of 2024-02-01 --set epochs=2")
    assert store.versions("item")[0].as_of == day(31)
    assert [row["advice"] for row in run(f"check {path} --id user --id kind --time time")] == ["embed", "encode"]
    assert len(run(f"compare {path} --column user {labels} --head linear")) == 4
