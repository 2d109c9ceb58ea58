"""What a consumer was fitted on does not move under it, by any route. The vectors and labels are simulated."""

import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import embedbank as eb
from embedbank.cli import main
from embedbank.embeddings import publishing
from embedbank.embeddings.versions import NotPromotedWarning
from embedbank.models import saving

pytestmark = pytest.mark.filterwarnings("ignore:.*stored but not promoted")

RNG = np.random.default_rng(0)
USERS = np.arange(300)
VECTORS = RNG.normal(size=(300, 4))
SHUFFLED = RNG.permutation(VECTORS)
RETRAINED = VECTORS + 0.02 * RNG.normal(size=VECTORS.shape)
JAN, FEB, MAR, JUNE = (pd.Timestamp(f"2024-{month}-01") for month in ("01", "02", "03", "06"))
TOMORROW = pd.Timestamp.now() + pd.Timedelta("1D")
ASKED = RNG.choice(USERS, 1200)
LABELS = {
    "user": ASKED,
    "time": JAN + pd.to_timedelta(RNG.uniform(1, 100, len(ASKED)), "D"),
    "y": VECTORS[ASKED, 0] + 0.3 * RNG.normal(size=len(ASKED)) > 0,
}
FIT = {"target": "y", "time": "time", "horizon": "1d", "preset": "fast", "models": ["xgboost"]}


def fit(store, name="churn", features=("taste",), **options):
    return store.fit(name, LABELS, features=features, params={"rounds": 20}, **FIT, **options)


def auc(store, ref="churn", at=TOMORROW):
    return roc_auc_score(VECTORS[:, 0] > 0, store.model(ref).predict({"user": USERS, "time": [at] * len(USERS)}))


def served(store, name="taste"):
    return [version.number for version in store.versions(name) if version.promoted]


def turned(angle):
    rotation = np.eye(4)
    rotation[:2, :2] = [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
    return VECTORS @ rotation


@pytest.fixture
def store(tmp_path):
    store = eb.Store.create(tmp_path / "store")
    store.publish("taste", USERS, VECTORS, key="user", as_of=JAN)
    store.add_team("ads")
    return store


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    store = eb.Store.create(tmp_path_factory.mktemp("consumers") / "store")
    store.publish("taste", USERS, VECTORS, key="user", as_of=JAN)
    fit(store, follow=True)
    return store


@pytest.fixture
def followed(original, tmp_path):
    return eb.Store(shutil.copytree(original.root, tmp_path / "copy"))


def once_after(monkeypatch, holder, function, act):
    """Let another writer act just after the first call of a function."""
    real = getattr(holder, function)

    def call(*args, **options):
        monkeypatch.setattr(holder, function, real)
        result = real(*args, **options)
        act()
        return result

    monkeypatch.setattr(holder, function, call)


@pytest.mark.parametrize("as_of", [JAN - pd.Timedelta("9D"), JAN, FEB, None, TOMORROW + pd.Timedelta("9D")])
def test_a_version_is_judged_wherever_it_falls_among_the_others(followed, as_of):
    for later in (MAR, TOMORROW):
        assert followed.publish("taste", USERS, RETRAINED, space="same", as_of=later).promoted
    assert not followed.publish("taste", USERS, SHUFFLED, space="same", as_of=as_of).promoted
    assert served(followed) == [1, 2, 3]
    assert followed.publish("taste", USERS, RETRAINED, space="same", as_of=as_of).promoted


def test_small_steps_add_up_even_after_gc(followed):
    steps = []
    for step, angle in enumerate([0.01, 0.02, *np.arange(0.05, 0.7, 0.05)], 1):
        steps.append(followed.publish("taste", USERS, turned(angle), space="same", as_of=JAN).promoted)
        if step == 2:
            followed.gc(older_than=0, keep_releases=0)
    assert steps[:2] == [True, True] and not steps[-1]
    assert auc(followed) > 0.96
    np.testing.assert_array_equal(followed.embedding("taste@1").vectors, VECTORS.astype(np.float32))


def test_every_version_of_a_model_is_protected_until_it_is_deleted(followed):
    fit(followed)
    version = followed.publish("taste", USERS, SHUFFLED, space="same")
    assert "delete churn@1" in version.refusal
    followed.delete("model", "churn@1")
    assert followed.promote(version.ref).promoted


@pytest.mark.parametrize("as_of", [JAN, TOMORROW])
def test_even_equal_vectors_in_a_new_space_need_force(followed, as_of):
    version = followed.publish("taste", USERS, VECTORS, space="new", as_of=as_of)
    assert "another space" in version.refusal
    assert not followed.review(version.ref).passed
    with pytest.raises(eb.PromotionRefused):
        followed.promote(version.ref)
    assert served(followed) == [1]


@pytest.mark.parametrize(("space", "words"), [("same", "predictions"), ("new", "another space")])
def test_a_rollback_to_before_the_fit_is_judged(store, space, words):
    store.publish("taste", USERS, SHUFFLED, space="same", as_of=JAN)
    store.publish("taste", USERS, VECTORS, space=space, as_of=JAN)
    fit(store, follow=True)
    with pytest.raises(eb.PromotionRefused, match=words):
        store.rollback("taste")
    assert auc(store) > 0.96
    with pytest.raises(SystemExit, match="0"):
        main(["rollback", "taste", "--force", "--store", str(store.root)])
    assert auc(store) < 0.7


def test_a_rollback_may_not_leave_today_without_vectors(store):
    store.publish("later", USERS, VECTORS, key="user", as_of=TOMORROW)
    store.publish("later", USERS, VECTORS, space="same", as_of=JAN)
    fit(store, features=["later"], follow=True)
    with pytest.raises(eb.PromotionRefused, match="would get no vectors"):
        store.rollback("later")


def test_forced_promotions_can_be_undone_one_by_one(followed):
    followed.publish("taste", USERS, SHUFFLED, space="same", force=True)
    followed.publish("taste", USERS, SHUFFLED[::-1], space="new", force=True)
    followed.publish("taste", USERS, SHUFFLED[:, :2], space="new", force=True)
    assert [followed.rollback("taste").number for _ in range(3)] == [3, 2, 1]
    assert auc(followed) > 0.96


def test_a_rollback_does_not_bring_back_a_forced_version_that_was_mended(followed):
    followed.publish("taste", USERS, SHUFFLED, space="same", force=True)
    assert not followed.review("taste").passed
    assert followed.publish("taste", USERS, RETRAINED, space="same").promoted
    with pytest.raises(eb.PromotionRefused):
        followed.rollback("taste")
    assert auc(followed) > 0.96


def test_going_back_to_the_version_that_the_labels_saw_passes(store, monkeypatch):
    """Stores hold models that were saved with an unjudged later version."""
    monkeypatch.setattr(saving, "screen_later_versions", lambda model, recipe, last_label: (recipe, []))
    store.publish("taste", USERS, SHUFFLED, space="same", as_of=JUNE)
    fit(store, follow=True)
    assert store.rollback("taste").number == 1


def test_a_granted_name_keeps_its_space_unless_forced(store):
    store.grant("taste", "ads")
    assert store.publish("taste", USERS, RETRAINED, space="align", as_of=FEB).promoted
    with pytest.warns(NotPromotedWarning, match="taste@3 is stored but not promoted. Team 'ads'") as warned:
        version = store.publish("taste", USERS, SHUFFLED, space="new")
    assert warned[0].filename == __file__
    for attempt in (version.raise_if_refused, lambda: store.promote("taste@3")):
        with pytest.raises(eb.PromotionRefused, match="'ads'"):
            attempt()
    assert (store.review("taste@3").teams, served(store)) == (["ads"], [1, 2])

    store.promote("taste@3", force=True)
    store.grant("taste", "ads")
    store.add_team("late")
    store.grant("taste", "late")
    with pytest.raises(eb.PromotionRefused) as refusal:
        store.rollback("taste")
    assert refusal.value.report.teams == ["late"]
    store.revoke("taste", "late")
    assert store.rollback("taste").number == 2


def test_a_new_space_does_not_take_a_name_from_its_owner(store):
    store.set_owner("taste", "ads")
    with pytest.raises(eb.ConflictError, match="belongs to 'ads'"):
        store.publish("taste", USERS, SHUFFLED, space="new", owner="growth")
    assert len(store.versions("taste")) == 1


def test_commands_fail_when_the_gate_refuses(store, tmp_path, capsys):
    store.grant("taste", "ads")
    store.embedding("taste").export(file := tmp_path / "taste.parquet")
    for words in (["publish", "taste", str(file), "--space", "new"], ["promote", "taste@2", "--dry-run"]):
        with pytest.raises(SystemExit, match="1"):
            main([*words, "--store", str(store.root)])
        assert capsys.readouterr().err.count("Team 'ads'") == 1


def test_a_refit_keeps_its_own_vectors_and_leaves_the_granted_ones(store):
    first = fit(store, features=None, ids=["user"], dim=2)
    store.grant("churn_user", "ads")
    with pytest.warns(NotPromotedWarning, match="'ads'"):
        second = fit(store, features=None, ids=["user"], dim=3)
    assert store.embedding("churn_user").ref == first.embeddings[0]
    assert f"{second.embeddings[0]} is stored but not promoted" in " ".join(str(second.report).split())
    assert auc(store, second.ref) > 0.8

    store.set_owner("churn_user", "ads")
    store.delete("model", "churn")
    with pytest.raises(eb.ConflictError, match="a deleted model left to 'ads'"):
        fit(store, features=None, ids=["user"], dim=2, owner="growth")


@pytest.mark.parametrize("newcomer", ["team", "model"])
@pytest.mark.parametrize("verb", ["publish", "rollback"])
def test_a_consumer_that_arrives_while_the_gate_judges_is_counted(store, monkeypatch, newcomer, verb):
    store.publish("taste", USERS, VECTORS, space="new", as_of=JAN)
    arrive = {"team": lambda: store.grant("taste", "ads"), "model": lambda: fit(store, follow=True)}[newcomer]
    once_after(monkeypatch, store, "check_promotion", arrive)
    with pytest.raises(eb.PromotionRefused, match="another space"):
        if verb == "publish":
            store.publish("taste", USERS, SHUFFLED, space="new").raise_if_refused()
        else:
            store.rollback("taste")
    assert served(store) == [2]


def test_aligned_vectors_do_not_join_a_space_that_arrived_meanwhile(store, monkeypatch):
    once_after(monkeypatch, publishing, "align", lambda: store.publish("taste", USERS, SHUFFLED, space="new"))
    with pytest.raises(eb.ConflictError, match="moved to another space"):
        store.publish("taste", USERS, RETRAINED, space="align")
    assert len(store.versions("taste")) == 2


def profile(store, **changes):
    columns = {"user": USERS, "score": VECTORS[:, 0], "other": VECTORS[:, 1]} | changes
    rows = pd.DataFrame({name: values for name, values in columns.items() if values is not None})
    store.add_features("profile", rows, key="user", mode="replace")


def emptied(store):
    store.add_features("profile", store.table("profile").scan().rows.slice(0, 0), mode="replace")


def remade(store):
    store.delete("table", "profile")
    profile(store, score=SHUFFLED[:, 0])


WRITES = {
    "table 'profile', which it reads, was deleted.": lambda store: store.delete("table", "profile"),
    "table 'profile', which it reads, was deleted": remade,
    "drop column 'score'": lambda store: profile(store, score=None),
    "turn column 'score'": lambda store: profile(store, score=["high"] * len(USERS)),
    "remove all its rows": emptied,
    "embedding 'taste', which it reads, was deleted": lambda store: store.delete("embedding", "taste"),
    "another space": lambda store: store.publish("taste", USERS, VECTORS, space="new", as_of=JAN),
    "change its predictions": lambda store: store.publish("taste", USERS, SHUFFLED, space="same", as_of=TOMORROW),
}


def fit_during(store, monkeypatch, write):
    """The write lands at the last moment: after the replays, just before the saving transaction."""
    profile(store, score=VECTORS[:, 0] + RNG.normal(size=len(USERS)))
    once_after(monkeypatch, saving, "check_followed", lambda: write(store))
    return fit(store, features=["taste", "profile:score"], follow=True)


@pytest.mark.parametrize("words", WRITES)
def test_a_model_that_a_write_broke_during_its_fit_is_not_saved(store, monkeypatch, words):
    with pytest.raises(eb.ConflictError, match=words):
        fit_during(store, monkeypatch, WRITES[words])
    assert store.models() == []


def test_harmless_writes_during_a_fit_cost_nothing(store, monkeypatch):
    def write(store):
        profile(store, other=None)
        store.publish("taste", USERS, RETRAINED, space="same")

    fit_during(store, monkeypatch, write)
    assert auc(store) > 0.96


@pytest.mark.parametrize("as_of", [JUNE, TOMORROW])
def test_a_version_that_starts_after_the_last_label_does_not_reach_the_model_unjudged(store, as_of):
    store.publish("taste", USERS, SHUFFLED, space="same", as_of=as_of)
    with pytest.raises(eb.ConflictError, match="Under taste@2"):
        fit(store, follow=True)
    notes = fit(store).report.notes
    assert auc(store) > 0.96
    assert any("does not read taste@2" in note for note in notes) == (as_of == JUNE)


@pytest.mark.parametrize("follow", [False, True])
def test_a_harmless_version_after_the_last_label_serves_its_newcomers(store, follow):
    store.publish("taste", [*USERS, 300, 301], [*RETRAINED, [2, 0, 0, 0], [-2, 0, 0, 0]], space="same", as_of=JUNE)
    keen, cool = fit(store, follow=follow).predict({"user": [300, 301], "time": [TOMORROW] * 2})
    assert keen > 0.7 > 0.3 > cool


@pytest.mark.parametrize(("kind", "name"), [("table", "profile"), ("embedding", "taste")])
def test_a_training_set_is_not_saved_without_its_sources(store, monkeypatch, kind, name):
    profile(store)
    once_after(monkeypatch, store.files, "put", lambda: store.delete(kind, name))
    with pytest.raises(eb.ConflictError, match="was removed"):
        store.training_set(LABELS, time="time", features=["taste", "profile:score"], save="rows")
    assert store.saved_training_sets() == []


def test_vectors_made_in_another_way_do_not_take_over_a_granted_name(tmp_path):
    store = eb.Store.create(tmp_path / "store")
    random = np.random.default_rng(0)
    users = random.integers(200, size=3000)
    events = {"u": users, "t": np.datetime64("2024-01-01") + random.integers(90, size=3000)}
    events |= {name: random.integers(10, size=3000) * groups + users % groups for name, groups in (("a", 4), ("b", 5))}
    store.add_events("e", events, ids=["u", "a", "b"], time="t")
    store.train("v", events="e", key="u", context="a")
    store.add_team("ads")
    store.grant("v", "ads")
    assert store.train("v", events="e", key="u", context="a", min_count=2).promoted
    for changed in ({"context": "b"}, {"context": "a", "weighting": "count"}):
        with pytest.warns(match="'ads' holds a grant"):
            assert not store.train("v", events="e", key="u", **changed).promoted
    served = store.embedding("v")
    with pytest.warns(match="'ads' holds a grant"):
        assert not store.publish("v", served.keys, random.permutation(served.vectors), space="align").promoted
    assert store.publish("v", served.keys, -served.vectors, space="align").promoted
