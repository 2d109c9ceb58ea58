"""Fits on free text. The texts are simulated: filler words, and a few that carry the signal."""

import json
import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

import embedbank as eb
from embedbank.cli import app
from embedbank.models.text import corpus, scores
from embedbank.models.text.documents import Documents
from embedbank.text import pretrained
from embedbank.text.model_files import find_folder
from tests.models import worlds
from tests.servers import running
from tests.sharing.served import Api

FILLER = ["the", "my", "order", "account", "please", "today", "again", "with", "about", "this", "issue"]
HAN = list("的我订单账户请今天又和关于这问题队周号")
QUICK = {"folds": 2, **worlds.QUICK}


def sentences(random, cues, filler=FILLER, between=" "):
    return [between.join(random.permutation([cue, *random.choice(filler, 6)])) for cue in cues]


def complaints(rows=900, seed=0):
    """The outcome follows a word and a number. A tenth of the texts are missing."""
    random = np.random.default_rng(seed)
    angry = random.random(rows) < 0.5
    size = random.normal(size=rows)
    body = np.array(sentences(random, np.where(angry, "furious", "delighted")), object)
    body[::20] = None
    body[10::20] = " "
    return pd.DataFrame({"body": body, "size": size, "y": worlds.coin(random, 4 * angry - 2 + 1.5 * size)})


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    store = eb.Store.create(tmp_path_factory.mktemp("text") / "store")
    return store, store.fit("m", complaints(), target="y", **QUICK)


def test_text_and_a_number_are_both_learned_and_the_text_is_one_feature(fitted):
    _, model = fitted
    fresh = complaints(seed=1)
    auc = roc_auc_score(fresh["y"], model.predict(fresh))
    assert auc > 0.87
    assert model.report.score == pytest.approx(auc, abs=0.04)
    assert max(model.report[alone]["auc"] for alone in ("baseline", "text")) < model.report.score - 0.04
    assert (sorted(model.features), model.signature["body"].type) == (["body", "size"], "text")
    rows = pd.DataFrame({"body": ["my order furious", "my order delighted", None, "", "日本"], "size": 0.0})
    explained = model.explain(rows)
    assert sorted(explained) == ["base", "body", "margin", "size"]
    assert explained["body"][0] > 1 > -1 > explained["body"][1]
    assert explained["body"][2] == explained["body"][3] == explained["body"][4]
    assert explained[["base", "body", "size"]].sum(axis=1).to_numpy() == pytest.approx(explained["margin"], abs=1e-4)
    assert 1 / (1 + np.exp(-explained["margin"].to_numpy())) == pytest.approx(model.predict(rows))
    assert "body" in model.report.to_html()


def test_every_interface_predicts_the_same(fitted, tmp_path):
    store, model = fitted
    rows = [{"body": body, "size": 0.5} for body in ('"furious",\nagain', None, "404")]
    expected = model.predict(rows)
    assert [model.predict([row])[0] for row in rows] == pytest.approx(expected)
    assert model.predict([{"body": 404, "size": 0.5}]) == pytest.approx(expected[2])
    pd.DataFrame(rows).to_csv(tmp_path / "rows.csv", index=False)
    printed = CliRunner().invoke(
        app, ["predict", "m", str(tmp_path / "rows.csv"), "--json", "--store", str(store.root)]
    )
    assert [row["prediction"] for row in json.loads(printed.stdout)] == pytest.approx(expected)
    key = store.add_team("guest")
    store.grant("m", "guest")
    with running(Api, store) as api:
        remote = eb.Client(api.url, key, timeout=600).model("m")
        assert remote.predict(rows) == pytest.approx(expected)
        assert remote.predict(tmp_path / "rows.csv") == pytest.approx(expected)


@pytest.mark.parametrize("learner", ["xgboost", "linear"])
def test_a_listed_model_learns_from_the_text_too(store, learner):
    model = store.fit("m", complaints(), target="y", models=learner, **QUICK)
    fresh = complaints(seed=1)
    assert roc_auc_score(fresh["y"], model.predict(fresh)) > 0.87


def test_a_hundred_classes_in_chinese(store):
    random = np.random.default_rng(0)
    topics = ["".join(map(chr, random.integers(0x5000, 0x5040, 3))) for _ in range(100)]
    y = random.choice(topics, 2300)
    labels = pd.DataFrame({"问题": sentences(random, y, HAN, ""), "y": y})
    model = store.fit("m", labels[:2000], target="y", **QUICK)
    assert (model.predict_table(labels[2000:])["prediction"].to_numpy() == y[2000:]).mean() > 0.95
    assert list(model.explain(labels[:2])) == ["问题", "base", "margin", "class"]


def test_a_regression_on_more_text_than_is_trained_on_at_once(store, monkeypatch):
    monkeypatch.setattr(scores, "MOST_BYTES", 15_000)
    random = np.random.default_rng(0)
    prices = pd.Series({"gold": 9000.0, "silver": 5000.0, "paper": 1000.0}).sample(1500, replace=True, random_state=0)
    labels = pd.DataFrame({"title": sentences(random, prices.index), "y": prices + random.normal(0, 300, 1500)})
    model = store.fit("m", labels[:1000], target="y", **QUICK)
    assert np.sqrt(np.mean((model.predict(labels[1000:]) - prices[1000:]) ** 2)) < 400


@pytest.mark.parametrize("copies", [1, 3])
def test_random_labels_score_at_chance(store, copies):
    random = np.random.default_rng(0)
    cues = ["".join(random.choice(list("abcdefgh"), 8)) for _ in range(1000)]
    labels = pd.DataFrame({"body": sentences(random, cues), "y": random.integers(2, size=1000)})
    model = store.fit("m", pd.concat([labels] * copies), target="y", **QUICK)
    assert model.report.score == pytest.approx(0.5, abs=0.06)
    assert model.report["text"]["logloss"] < np.log(2) + 0.03


@pytest.mark.parametrize(("known", "learned"), [("-1h", True), ("1h", False)])
def test_an_entitys_earlier_texts_are_pooled_once_they_are_known(store, known, learned):
    random = np.random.default_rng(0)
    labels = pd.DataFrame(
        {"user": np.arange(900), "time": worlds.moments(random, 900), "y": random.integers(2, size=900)}
    )
    telling = labels.assign(body=sentences(random, np.where(labels["y"], "cancel", "upgrade")))
    telling = telling.assign(time=labels["time"] - pd.Timedelta("2D"), known=labels["time"] + pd.Timedelta(known))
    newer = labels.assign(body=sentences(random, ["hello"] * 900), time=labels["time"] - pd.Timedelta("1D"))
    events = pd.concat([telling, newer.assign(known=newer["time"])]).drop(columns="y")
    store.add_events("tickets", events, ids="user", time="time", known_at="known")
    model = store.fit("m", labels, ids="user", tables="tickets", **worlds.TIMED, **worlds.QUICK)
    assert model.report.score == (pytest.approx(1, abs=0.02) if learned else pytest.approx(0.5, abs=0.13))
    if learned:
        assert model.explanation().features[0] == "Recent body in tickets of this user"
        day = labels["time"].max()
        store.add_events("tickets", [{"user": -1, "time": day, "known": day, "body": "cancel it"}], mode="append")
        before, after = model.predict([{"user": -1, "time": day + pd.Timedelta(wait)} for wait in ("0s", "1s")])
        assert after > 0.9 > before


def test_newer_texts_count_for_more_in_a_pool():
    documents = Documents.of(pa.array([["new", "old"], None, [" ", "old"], []]))
    assert documents.texts.to_pylist() == ["new", "old"]
    assert documents.shares.toarray() == pytest.approx(np.array([[5 / 9, 4 / 9], [0, 0], [0, 1], [0, 0]]))


def test_text_in_a_feature_table_is_learned_from(store):
    labels = complaints().assign(ticket=np.arange(900))
    store.add_features("tickets", labels[["ticket", "body"]], key="ticket")
    model = store.fit("m", labels[["ticket", "y"]], target="y", tables="tickets", **QUICK)
    assert (model.features, model.inputs) == (["body"], ["ticket"])
    assert model.report.score > 0.75


def test_a_column_that_is_not_prose_is_read_as_text_only_when_listed(store):
    labels = complaints().dropna()
    labels = labels.assign(
        body=[f"https://example.com/{n}/" + text.replace(" ", "/") for n, text in labels["body"].items()]
    )
    assert store.fit("m", labels, target="y", **QUICK).features == ["size"]
    assert "body" in store.fit("m", labels, target="y", text="body", **QUICK).features
    for options, message in [
        ({"text": "bdy"}, "'body'"),
        ({"text": "size"}, "'size' is listed in text, but it holds double"),
        ({"models": "text"}, "needs a column of free text"),
    ]:
        with pytest.raises(eb.InputError, match=message):
            store.fit("m", labels, target="y", **options, **QUICK)


def test_without_the_extra_or_with_too_much_text_a_default_fit_opens_no_encoder(store, monkeypatch):
    monkeypatch.delattr(corpus, "open_model")
    monkeypatch.setattr(corpus, "MOST_ENCODED_BYTES", 100)
    for installed in (False, True):
        monkeypatch.setattr(corpus, "is_installed", lambda installed=installed: installed)
        model = store.fit("m", complaints(300).drop(columns="size"), target="y", folds=2)
        assert any("got no pretrained encoder" in note for note in model.report.notes) == installed


def test_the_encoder_knows_words_that_the_labels_lack_and_is_pinned_by_its_content(store, tmp_path):
    pytest.importorskip("onnxruntime")
    folder = shutil.copytree(find_folder(pretrained.DEFAULT_MODEL), tmp_path / "encoder")
    random = np.random.default_rng(0)
    nouns = [
        "dog",
        "cat",
        "horse",
        "sheep",
        "rabbit",
        "wolf",
        "goat",
        "car",
        "truck",
        "bus",
        "van",
        "train",
        "taxi",
        "jeep",
    ]
    picked = random.integers(len(nouns), size=150)
    labels = {"body": sentences(random, np.array(nouns)[picked]), "y": picked < 7}
    with pytest.raises(eb.InputError, match=r"(?s)cannot be loaded.*text_model='off'"):
        store.fit("m", labels, target="y", text_model=str(tmp_path), folds=2)
    model = store.fit("m", labels, target="y", text_model=str(folder), folds=2)
    rows = {"body": [f"about my {noun} today" for noun in ("puppy", "kitten", "pig", "sedan", "minibus", "tram")]}
    predicted = model.predict(rows)
    assert predicted[:3].min() > predicted[3:].max() + 0.2
    assert np.isfinite(model.predict({"body": [None, ""]})).all()

    with (folder / "model.safetensors").open("r+b") as weights:
        weights.seek(-4, 2)
        weights.write(b"\0\0\0\0")
    pretrained._open_pinned.cache_clear()  # As in a new process.
    with pytest.raises(eb.ConflictError, match="has changed"):
        store.model("m").predict(rows)
