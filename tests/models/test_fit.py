import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer
from sklearn.metrics import roc_auc_score

import embedbank as eb
from tests.models import worlds
from tests.models.worlds import QUICK, TIMED


@pytest.mark.parametrize("mode", ["chain", "frozen"])
def test_embeddings_recover_a_signal_that_only_the_ids_carry_and_another_model_reuses_them(store, mode):
    labels = worlds.only_ids()
    model = store.fit("first", labels, **TIMED, **QUICK, ids=["user_id"], embedding_mode=mode)
    [embedding] = model.report.embeddings
    assert model.report.scored_on == "hold-out"
    assert model.report["baseline"]["auc"] < 0.75
    assert model.report["xgboost"]["auc"] > 0.88
    assert (embedding["embedding"], embedding["lift_low"] > 0.1) == ("first_user_id", True)
    assert embedding["verdict"] != "worth it"  # target encoding has the same signal
    if mode == "chain":
        versions = [version.ref for version in store.versions("first_user_id")]
        second = store.fit("second", labels, **TIMED, **QUICK, features=["first_user_id"])
        assert second.report["xgboost"]["auc"] > 0.88 > 0.6 > second.report["baseline"]["auc"]
        assert second.embeddings == []
        assert [version.ref for version in store.versions("first_user_id")] == versions


def test_history_and_snapshots_are_planned_from_table_names(store):
    labels = worlds.tickets(store)
    model = store.fit("m", labels, **TIMED, ids=["user_id"], tables=["tickets", "plans"], preset="fast")
    assert model.report.score > 0.85
    strongest = model.explanation().features[:4]
    assert "price" in strongest
    assert any("tickets of this user_id" in name and name.endswith("(7 days)") for name in strongest)
    assert [ref.split("@")[0] for ref in model.embeddings] == ["m_user_id", "m_tickets_code"]


def test_explicit_features_replace_the_plan(store):
    window = eb.Window("tickets", by="user_id", over="7d", name="recent")
    model = store.fit("m", worlds.tickets(store), **TIMED, **QUICK, ids=["user_id"], features=[window, "plans:price"])
    assert model.features == ["recent", "price"]
    assert model.embeddings == []
    assert model.report.score > 0.85


def test_censored_labels_do_not_drag_down_new_predictions(store):
    """Long jobs are missing from the last weeks, and a counter tells the time. Nothing has really changed."""
    random = np.random.default_rng(0)
    jobs = pd.DataFrame({"time": worlds.moments(random, 4000), "size": random.normal(size=4000)})
    jobs = jobs.assign(number=np.arange(4000), y=np.exp(2 + 0.3 * jobs["size"] + 0.7 * random.normal(size=4000)))
    jobs["known"] = jobs["time"] + pd.to_timedelta(jobs["y"], "D")
    known = jobs[jobs["known"] < jobs["time"].max()]
    assert known["y"].tail(200).mean() < 0.6 * jobs["y"].mean()
    model = store.fit("m", known, target="y", time="time", known_at="known", preset="fast")
    later = jobs.assign(number=jobs["number"] + 4000, time=jobs["time"] + pd.Timedelta("100D"))
    assert model.predict(later).mean() == pytest.approx(jobs["y"].mean(), rel=0.08)
    assert any("tell the time: number" in note for note in model.report.notes)


def test_a_slow_cause_is_kept_when_validation_shows_that_it_carries_over(store):
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"time": worlds.moments(random, 2500, 400)})
    rows["warmth"] = np.sin(np.linspace(0, 4 * np.pi, 2500)) + 0.1 * random.normal(size=2500)
    rows["y"] = 10 * rows["warmth"] + random.normal(size=2500)
    assert store.fit("m", rows, **TIMED, preset="fast").report.score < 1.3


@pytest.mark.parametrize("mean_wait", [0.1, 15])
def test_the_level_follows_a_seasonal_column_when_the_season_turns(store, mean_wait):
    """The labels end in winter, and the rows to score are of summer. With long waits the labels are censored too."""
    random = np.random.default_rng(0)
    days = np.sort(random.uniform(0, 400, 4000))
    rows = pd.DataFrame({"time": pd.Timestamp("2024-06-01") + pd.to_timedelta(days, "D")})
    rows["shop"] = random.choice(["large", "small"], 4000, p=[0.9, 0.1])
    rows["warmth"] = np.cos(days / 365 * 2 * np.pi) + 0.5 * random.normal(size=4000)
    rows["y"] = 10 * rows["warmth"] + random.normal(size=4000)
    rows["known"] = rows["time"] + pd.to_timedelta(random.exponential(mean_wait, 4000), "D")
    past, summer = rows[rows["known"] < "2025-03-01"], rows[days > 330]
    model = store.fit("m", past, target="y", time="time", known_at="known", ids="shop", preset="fast")
    assert np.sqrt(np.mean((model.predict(summer) - summer["y"]) ** 2)) < 1.3
    explained = model.explain(summer)
    assert explained.columns[0] == "warmth"
    assert explained.drop(columns="margin").sum(axis=1).to_numpy() == pytest.approx(model.predict(summer), abs=1e-3)


def test_a_long_horizon_falls_back_to_grouped_validation_and_says_so(store):
    model = store.fit(
        "m", worlds.tickets(store), target="y", time="time", horizon="60d", ids="user_id", tables="plans", **QUICK
    )
    assert any("group folds" in note for note in model.report.notes)
    assert "price" in model.features


@pytest.mark.parametrize("booster", ["xgboost", "lightgbm"])
@pytest.mark.parametrize("kind", ["binary", "multiclass", "regression"])
def test_every_model_learns_every_kind_and_its_explanation_adds_up(store, kind, booster):
    labels = worlds.only_ids(900, 32).assign(user_id=lambda rows: rows["user_id"] % (8 + 24 * (rows.index % 4 == 0)))
    labels = labels.drop(columns="time")
    signal = labels["noise"] + (labels["user_id"] % 2)
    kinds = {"binary": signal > 0.5, "multiclass": pd.qcut(signal, 3, ["a", "b", "c"]).astype(str)}
    labels["y"] = kinds.get(kind, 1e-6 * signal + 3e-5)
    ceiling = {"multiclass": 0.85, "regression": 0.7e-6}.get(kind)
    alone = [
        "id_trees",
        "gbdt_lr",
        *["xgboost", "symmetric_trees", "network", "mlp", "linear"] * (booster == "xgboost"),
    ]
    for name in alone:
        options = {"models": [name], "booster": booster, "folds": 2, **QUICK}
        model = store.fit("m", labels, target="y", ids=["user_id"], **options)
        assert (model.kind, model.report.chosen) == (kind, name)
        assert model.report.score > 0.9 if kind == "binary" else model.report.score < ceiling
        explained, predicted = model.explain(labels[:20]), model.predict(labels[:20])
        total = explained.drop(columns=["margin", "class"], errors="ignore").sum(axis=1)
        assert total.to_numpy() == pytest.approx(explained["margin"], abs=1e-10 if kind == "regression" else 1e-4)
        if kind == "multiclass":
            assert explained["class"].tolist() == [model.classes[place] for place in predicted.argmax(axis=1)]
        else:
            margins = explained["margin"].to_numpy()
            assert predicted == pytest.approx(1 / (1 + np.exp(-margins)) if kind == "binary" else margins)


def test_static_data_reports_seen_and_unseen_entities_apart(store):
    labels = pd.concat([worlds.only_ids(900, 40), worlds.only_ids(500, 10**6)]).drop(columns="time")
    report = store.fit("m", labels, target="y", ids=["user_id"], folds=3, **QUICK).report
    scores = {row["entities"]: row["auc"] for row in report.entities if row["model"] == "stack"}
    assert scores["seen"] > 0.85 > 0.62 > scores["unseen"]
    grouped = store.fit("m", labels, target="y", ids=["user_id"], folds=3, split="group", holdout=0.3, **QUICK).report
    assert (grouped.entities, grouped.scored_on) == ([], "hold-out")
    assert grouped.score < 0.65


@pytest.mark.parametrize(("search", "trials"), [({"max_depth": [1, 4], "subsample": [1.0]}, 2), (3, 3), ("1ms", 1)])
def test_search_finds_the_depth_that_an_interaction_needs(store, search, trials):
    labels = pd.DataFrame(np.random.default_rng(0).normal(size=(500, 2)), columns=["a", "b"])
    labels["y"] = labels["a"] * labels["b"] > 0
    report = store.fit("m", labels, target="y", models="xgboost", search=search, folds=2, **QUICK).report
    assert len(report.trials) == trials
    assert report.params.get("max_depth") != 1
    assert report.score > 0.9


def test_breast_cancer_with_ten_shallow_trees(store):
    labels, names = load_breast_cancer(as_frame=True).frame, ["xgboost", "linear", "gbdt_lr"]
    report = store.fit("m", labels, target="target", models=names, params={"rounds": 10, "max_depth": 3}).report
    means = pd.DataFrame(report.folds).groupby("model")["accuracy"].mean()
    assert means[names].min() >= 0.94
    assert "best-fold accuracy" in str(report)


@pytest.mark.parametrize("words", [("No", "Yes"), ("no", "YES"), (False, True)])
def test_the_affirmative_class_is_the_positive_one(store, words):
    labels = worlds.plain()
    model = store.fit("m", labels.assign(y=[words[y] for y in labels["y"]]), target="y", folds=2, **QUICK)
    assert model.classes == list(words)
    assert roc_auc_score(labels["y"], model.predict(labels)) > 0.8


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda rows: rows.assign(y=1), {}, "only one class"),
        (lambda rows: rows.assign(y=rows["y"].mask(rows.index < 3)), {}, "null in 3 of 600"),
        (lambda rows: rows[:12], {}, "too few"),
        (lambda rows: rows[["y"]], {}, "nothing to learn from"),
        (None, {"models": ["xgbost"]}, "Did you mean 'xgboost'"),
        (None, {"models": ["network"]}, "needs an ID column"),
        (None, {"params": {"depth": 3}}, "tree option must be one of"),
        (None, {"params": {"rounds": 2.5}}, "whole number"),
        (None, {"search": {"max_depth": []}}, "list of values"),
        (None, {"split": "time"}, "needs time"),
        (None, {"holdout": "2024-01-01"}, "must be a share"),
        (None, {"holdout": 1.5}, "between 0 and 1"),
        (None, {"ignore": ["sise"]}, "Did you mean 'size'"),
        (None, {"tables": ["absent"]}, "no table 'absent'"),
    ],
)
def test_bad_input_is_named_and_nothing_is_saved(store, change, options, message):
    with pytest.raises(eb.EmbedbankError, match=message):
        store.fit("m", (change or pd.DataFrame)(worlds.plain()), target="y", **options)
    assert store.models() == []


def test_a_table_that_goes_on_recording_outcomes_sets_the_level(store):
    """Jobs get slower after the labels end, which only the table of finished jobs shows."""
    random = np.random.default_rng(0)
    jobs = pd.DataFrame({"time": worlds.moments(random, 6000, 150), "team": random.integers(5, size=6000)})
    day = (jobs["time"] - worlds.START).dt.days
    jobs["y"] = np.where(day < 100, 2 + day / 50, 9) + jobs["team"] + random.normal(size=6000)
    jobs["known"] = jobs["time"] + pd.to_timedelta(random.exponential(4, 6000), "D")
    store.add_events("finished", jobs[["team", "known"]].assign(hours=jobs["y"]), ids=["team"], time="known")
    labels = jobs[jobs["known"] < worlds.START + pd.Timedelta("100D")]
    model = store.fit("m", labels, target="y", time="time", known_at="known", ids="team", tables="finished", **QUICK)
    assert model.predict(jobs[day > 140]).mean() == pytest.approx(11, abs=1.5)
    assert "Recent level of hours in finished" in model.explain(jobs.tail(1))
