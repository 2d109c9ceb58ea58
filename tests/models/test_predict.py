import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_info

import embedbank as eb
from embedbank.sklearn import EmbeddingTransformer
from tests.models import worlds
from tests.models.worlds import QUICK, TIMED

LEANINGS = np.column_stack([(-1.0) ** np.arange(80), np.ones(80)])


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    store = eb.Store.create(tmp_path_factory.mktemp("models") / "store")
    labels = worlds.tickets(store).assign(**{"a <b>": "x", "margin": np.arange(2000) % 7})
    options = {"ids": ["user_id"], "tables": ["tickets", "plans"], "params": {"rounds": 40}}
    return store, store.fit("churn", labels, **TIMED, **options), labels.drop(columns="y").tail(200)


def test_order_of_rows_and_columns_does_not_matter(fitted):
    _, model, rows = fitted
    expected, shuffled = pd.Series(model.predict(rows), rows.index), rows.sample(frac=1, random_state=0)
    assert model.predict(shuffled.iloc[:, ::-1]) == pytest.approx(expected[shuffled.index], abs=1e-6)
    assert model.predict(rows.head(1).to_dict("records")) == pytest.approx(expected[:1], abs=1e-6)
    assert model.predict(rows[:0]).shape == (0,)


def test_a_reopened_model_predicts_the_same_from_a_file(fitted, tmp_path):
    store, model, rows = fitted
    rows.to_csv(tmp_path / "rows.csv", index=False)
    assert np.array_equal(eb.Store(store.root).model("churn").predict(tmp_path / "rows.csv"), model.predict(rows))
    with pytest.raises(eb.InputError, match="no column 'user_id'"):
        model.predict(rows.drop(columns="user_id"))


def test_later_events_change_nothing_and_earlier_ones_are_read(fitted):
    store, model, rows = fitted
    before = model.predict(rows)
    events = rows[["user_id"]].assign(time=pd.Timestamp("2024-06-01"), cost=1.0, code="c1")
    store.add_events("tickets", events, mode="append")
    assert np.array_equal(model.predict(rows), before)
    untimed = rows.drop(columns="time")
    quiet = model.predict(untimed, at="2024-05-31", allow_stale=True).mean()
    busy = model.predict(untimed, at="2024-06-02").mean()
    assert busy > quiet + 0.2
    assert np.isfinite(model.predict(rows.drop(columns="time"), allow_stale=True)).all()


def test_a_stack_explains_one_row_with_each_embedding_as_one_column(fitted):
    _, model, rows = fitted
    [row] = model.explain(rows[:1]).to_dict("records")
    margin = row.pop("margin")
    assert sum(row.values()) == pytest.approx(margin, abs=1e-4)
    assert 1 / (1 + np.exp(-margin)) == pytest.approx(model.predict(rows[:1])[0])
    assert {"churn_tickets_code", "margin (feature)", "base"} <= row.keys()
    assert not any("[" in name for name in row)


def test_the_page_stands_alone_and_escapes_names(fitted, tmp_path):
    html = fitted[1].report.save(tmp_path / "report.html").read_text()
    assert all(part in html for part in ("ROC", "Precision and recall", "Calibration", "ridge penalty", "TreeSHAP"))
    assert not any(part in html for part in ("<script", "http", "src=", "<b>"))
    assert "<table>" in fitted[1].report._repr_html_()


def test_values_that_first_appear_at_prediction_time_get_the_unknown_slot(store):
    labels = worlds.plain().assign(user_id=np.arange(600) % 50)
    model = store.fit("m", labels, target="y", ids=["user_id"], folds=2, params={"rounds": 20})
    rows = [{"size": 0.5, "plan": plan, "paid": False, "user_id": 999} for plan in ("new", "newer", None)]
    with pytest.warns(UserWarning, match=r"\['new', 'newer'\] in 'plan'"):
        found = model.predict([*rows, dict.fromkeys(rows[0])])
    assert np.isfinite(found).all()
    assert found[0] == pytest.approx(found[1]) == pytest.approx(found[2])
    assert np.isfinite(model.predict([dict.fromkeys(rows[0])])).all()


def test_models_on_one_id_column_leave_each_other_alone(store):
    labels, options = worlds.only_ids(800, 40), {**TIMED, **QUICK, "ids": ["user_id"], "models": ["xgboost"]}
    first = store.fit("a", labels, **options)
    vectors, predicted = store.versions("a_user_id")[-1].vectors.copy(), first.predict(labels)
    store.fit("b", labels.assign(y=1 - labels["y"]), **options)
    assert np.array_equal(store.versions("a_user_id")[-1].vectors, vectors)
    assert store.fit("a", labels.assign(y=1 - labels["y"]), **options).ref == "a@2"
    assert np.array_equal(store.model("a@1").predict(labels), predicted)
    store.publish("c_user_id", [1], [[1.0]], key="user_id")
    with pytest.raises(eb.ConflictError, match="did not come from the model 'c'"):
        store.fit("c", labels, **options)
    assert [row["model"] for row in store.models()] == ["a", "a", "b"]


def test_a_model_keeps_its_versions_unless_it_follows(store):
    labels = worlds.only_ids(800)
    store.publish("user", np.arange(80), LEANINGS, key="user_id", as_of="2023-01-01")
    options = {**TIMED, **QUICK, "features": ["user"]}
    kept, following = store.fit("kept", labels, **options), store.fit("following", labels, follow=True, **options)
    rows = labels.assign(time=pd.Timestamp("2024-07-01"))
    before = kept.predict(rows)
    store.publish("user", np.arange(80), LEANINGS[::-1], as_of="2024-06-01", space="same", force=True)
    assert np.array_equal(store.model("kept").predict(rows), before)
    assert np.corrcoef(following.predict(rows), before)[0, 1] < -0.9


def test_the_transformer_adds_pinned_embeddings_to_a_pipeline(store):
    labels = worlds.only_ids(400)
    rows, y = labels.drop(columns="y"), labels["y"]
    store.publish("user", np.arange(80), LEANINGS, key="user_id", as_of="2023-01-01")
    transformer = EmbeddingTransformer(store, ["user"], time="time")
    assert cross_val_score(make_pipeline(transformer, LogisticRegression()), rows, y, cv=2).mean() > 0.85
    before = transformer.fit_transform(rows)
    assert list(before) == list(transformer.get_feature_names_out()) == ["noise", "user_0", "user_1"]
    assert np.array_equal(before[["user_0", "user_1"]], LEANINGS[rows["user_id"]])
    store.publish("user", np.arange(80), -LEANINGS, as_of="2023-06-01", space="same")
    pd.testing.assert_frame_equal(transformer.transform(rows), before)
    with pytest.raises(eb.InputError, match="time='time'"):
        EmbeddingTransformer(store.root, "user").fit(rows)


def test_a_transformer_on_a_path_sees_new_rows_and_survives_pickling(store):
    store.add_features("plans", {"user_id": [1], "day": ["2024-01-01"], "price": [5.0]}, key="user_id", time="day")
    rows = pd.DataFrame({"user_id": [1]})
    transformer = EmbeddingTransformer(store.root, "plans:price", at="now").fit(rows)
    assert transformer.transform(rows)["price"].tolist() == [5.0]
    store.add_features("plans", {"user_id": [1], "day": ["2024-02-01"], "price": [7.0]}, mode="append")
    assert transformer.transform(rows)["price"].tolist() == [7.0]
    assert pickle.loads(pickle.dumps(transformer)).transform(rows)["price"].tolist() == [7.0]
    assert store.training_set(rows, at="now", features=["plans:price"]).to_numpy().tolist() == [[7.0]]


def test_rows_that_threads_share_out_get_the_predictions_of_one_block(store, monkeypatch):
    labels = worlds.tickets(store, rows=500)
    model = store.fit("m", labels, ids=["user_id"], tables=["plans"], embedding_mode="off", **TIMED, **QUICK)
    expected = model.predict(labels)
    monkeypatch.setattr("embedbank.models.stored.ROWS_AT_ONCE", 210)
    monkeypatch.setattr("embedbank.models.ensemble.stacking.LARGEST_BLOCK", 32)
    threads = threadpool_info()
    assert model.predict(labels) == pytest.approx(expected, abs=1e-6)
    assert threadpool_info() == threads
