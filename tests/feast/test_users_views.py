"""Views that users declare to Feast themselves, in their own repository or beside the store's."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from feast import Entity, FeatureView, Field, FileSource, PushSource, ValueType
from feast.data_source import PushMode
from feast.types import Float32, Json, Map

import embedbank as eb
from tests.feast.clients import asked, contents, day, feast, fill, history, plugged, stock

USER = Entity(name="customer", join_keys=["user_id"], value_type=ValueType.INT64)
ROWS = pd.DataFrame(
    {
        "uid": [1, 1, 1, 2],
        "at": [day(1), day(1), day(4), day(1)],
        "created": [day(3), day(1), day(8), day(1)],
        "points": [2.0, 1.0, 4.0, 9.0],
    }
)


def view(path, name="scores", **options):
    times = {"timestamp_field": "at", "created_timestamp_column": "created"}
    source = FileSource(name=name, path=str(path), field_mapping={"uid": "user_id", "points": "score"}, **times)
    return FeatureView(name=name, source=source, **({"entities": [USER], "ttl": timedelta(days=6)} | options))


def scores(store, users=(1, 1, 1, 1, 2), days=(2, 3, 5, 8, 8)):
    found = store.training_set(asked(users, days), time="event_timestamp", features=["scores:score"])
    return found.to_arrow()["score"].to_pylist()


@pytest.fixture(params=["file", "sql"])
def repo(tmp_path, request):
    root = tmp_path / "repo"
    (root / "data").mkdir(parents=True)
    registry = (
        "data/registry.db" if request.param == "file" else f"{{registry_type: sql, path: 'sqlite:///{root}/r.db'}}"
    )
    settings = f"project: shop\nprovider: local\nregistry: {registry}\noffline_store: duckdb\nonline_store: null\n"
    (root / "feature_store.yaml").write_text(settings)
    ROWS.to_parquet(root / "data" / "scores.parquet")
    plugged(root).apply([USER, view("data/scores.parquet")])
    return root


def test_an_own_repository_is_read_and_left_untouched(repo):
    before = contents(repo)
    for store in (eb.Store(repo), eb.Store.create(repo, exist_ok=True)):
        assert scores(store) == [1, 2, 2, 4, None]
    fill(store)
    assert {path: data for path, data in contents(repo).items() if ".embedbank" not in path.parts} == before
    with pytest.raises(eb.EmbedbankError, match="scores"):
        store.add_features("Scores", {"user_id": [1], "n": [1]}, key="user_id")


def test_a_changed_source_is_noticed_and_an_unchanged_one_is_not_read(repo, monkeypatch):
    store = eb.Store(repo)
    assert scores(store, [1], [2]) == [1]
    ROWS.assign(points=7.0).to_parquet(repo / "data" / "scores.parquet")
    assert scores(store, [1], [2]) == [7]
    with monkeypatch.context() as patch:
        patch.setattr("embedbank.feast_registry.foreign._batches", None)
        assert scores(eb.Store(repo), [1], [2]) == [7]
    (repo / "data" / "scores.parquet").write_text("not Parquet")
    with pytest.raises(eb.EmbedbankError, match="scores.parquet.*cannot be read"):
        scores(store)
    (repo / "data" / "scores.parquet").unlink()
    with pytest.raises(eb.EmbedbankError, match="'scores' has no source"):
        scores(store)


def test_a_model_fits_on_a_users_view(store, tmp_path):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"uid": range(400), "at": day(1), "created": day(1), "points": rng.normal(size=400)})
    rows.to_parquet(tmp_path / "scores.parquet")
    plugged(store.root).apply([USER, view(tmp_path / "scores.parquet", ttl=None)])
    labels = asked(range(400), rng.integers(2, 60, 400)).assign(good=rows["points"] > 0)
    model = store.fit("good", labels, target="good", time="event_timestamp", horizon="1h", tables=["scores"])
    assert ((model.predict(labels.drop(columns="good")) > 0.5) == labels["good"]).mean() > 0.9


@pytest.mark.parametrize("known_when_created", [False, True])
def test_the_plugin_gives_what_the_duckdb_store_gives(store, tmp_path, known_when_created):
    ROWS.to_parquet(tmp_path / "scores.parquet")
    ROWS[3:].drop(columns="uid").to_parquet(tmp_path / "world.parquet")
    ROWS.assign(uid=[b"a", b"a", b"a", b"b"]).to_parquet(tmp_path / "bytes.parquet")
    digest = Entity(name="digest", join_keys=["user_id"], value_type=ValueType.BYTES)
    views = [view(tmp_path / "scores.parquet"), view(tmp_path / "world.parquet", "world", entities=[], ttl=None)]
    plugged(store.root).apply([USER, digest, *views, view(tmp_path / "bytes.parquet", "bytes", entities=[digest])])
    days = [2, 3, 5, 8, 8, 1]
    for name, users in (("scores", [1, 1, 1, 1, 2, 2]), ("bytes", [b"a"] * 4 + [b"b"] * 2)):
        ours, theirs = (
            history(
                client(store.root),
                asked(users, days),
                [f"{name}:score"],
                filter_by_created_timestamp=known_when_created,
            )
            for client in (plugged, stock)
        )
        assert ours == theirs == {"score": [1, 2, 2, 4, None, 9] if known_when_created else [2, 2, 4, 4, None, 9]}
    assert history(plugged(store.root), asked([1, 1], [0, 2]), ["world:score"]) == {"score": [None, 9]}
    assert plugged(store.root).get_online_features(["world:score"], [{"user_id": 1}]).to_dict()["score"] == [9]
    with pytest.raises(eb.EmbedbankError, match="neither integers nor text"):
        store.table("bytes")


def test_a_tag_says_that_created_is_only_a_load_time(store, tmp_path):
    ROWS.to_parquet(tmp_path / "scores.parquet")
    plugged(store.root).apply([USER, view(tmp_path / "scores.parquet", tags={"created_is_known_at": "false"})])
    assert scores(store) == [2, 2, 4, 4, None]


def test_a_partitioned_folder_with_gaps(store, tmp_path):
    rows = ROWS.assign(created=[day(3), None, day(8), day(1)], at=[day(1), day(1), day(4), None])
    rows.to_parquet(tmp_path / "scores", partition_cols=["uid"])
    ROWS.to_parquet(tmp_path / "whole.parquet")
    client = plugged(store.root)
    client.apply([USER, declared := view(tmp_path / "whole.parquet")])
    declared.batch_source.file_options.uri = str(tmp_path / "scores")
    client.apply([declared])
    assert scores(store, [1, 1, 2], [2, 3, 2]) == [1, 2, None]


@pytest.mark.parametrize("place", ["scores.parquet", "scores/first.parquet"])
def test_a_push_to_a_users_view_appends_to_its_source_once(store, tmp_path, place):
    (tmp_path / "scores").mkdir()
    rows = ROWS.rename(columns={"uid": "user_id", "points": "score"})
    rows.to_parquet(tmp_path / place)
    client, source = plugged(store.root), tmp_path / place.partition("/")[0]
    push = PushSource(name="scores_push", batch_source=FileSource(path=str(source), timestamp_field="at"))
    client.apply([USER, FeatureView(name="scores", entities=[USER], source=push)])
    client.push("scores_push", rows[:1].assign(at=day(9), score=90.0), to=PushMode.ONLINE_AND_OFFLINE)
    assert client.get_online_features(["scores:score"], [{"user_id": 1}]).to_dict()["score"] == [90]
    assert len(pd.read_parquet(source)) == len(ROWS) + 1
    for score in (91.0, 90.0, 91.0):
        client.push("scores_push", rows[:1].assign(at=day(9), score=score))
        assert client.get_online_features(["scores:score"], [{"user_id": 1}]).to_dict()["score"] == [score]


def test_views_declared_beside_the_stores_survive_its_writes(store):
    ROWS.to_parquet(fill(store).root / "scores.parquet")
    (store.root / "mine.py").write_text(
        "from embedbank_views import usage\n"
        "from tests.feast.test_users_views import USER, view\n"
        "scores = view('scores.parquet', tags=usage.tags)\n"
    )
    feast(store.root, "apply")
    store.publish("user", [1], [[7, 7]], as_of=day(7), space="same")
    assert scores(store) == [1, 2, 2, 4, None]


def test_a_bulk_load_is_pointed_out_once(store, tmp_path, caplog):
    ROWS.assign(created=day(20)).to_parquet(tmp_path / "scores.parquet")
    plugged(store.root).apply([USER, view(tmp_path / "scores.parquet")])
    assert scores(store) == scores(store) == [None] * 5
    assert caplog.text.count("created_is_known_at") == 1


def test_online_values_have_the_types_that_a_view_declares(store, tmp_path):
    rows = {"user_id": [1], "at": [day(1)], "rate": [0.1], "car": [{"kind": "van"}], "options": ['{"zones": [1]}']}
    pd.DataFrame(rows).to_parquet(tmp_path / "drivers.parquet")
    schema = [Field(name="rate", dtype=Float32), Field(name="car", dtype=Map), Field(name="options", dtype=Json)]
    source = FileSource(path=str(tmp_path / "drivers.parquet"), timestamp_field="at")
    client = plugged(store.root)
    client.apply([USER, FeatureView(name="drivers", entities=[USER], schema=schema, source=source)])
    found = client.get_online_features([f"drivers:{field.name}" for field in schema], {"user_id": [1, 2]}).to_dict()
    expected = {"rate": float(np.float32(0.1)), "car": {"kind": "van"}, "options": {"zones": [1]}}
    assert found == {"user_id": [1, 2]} | {name: [value, None] for name, value in expected.items()}
