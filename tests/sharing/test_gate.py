"""Models that keep or follow an embedding, and what may be promoted under them."""

import asyncio
import shutil

import numpy as np
import pytest
from scipy.special import softmax

import embedbank as eb
from embedbank.cli import main
from embedbank.learning.metrics import gain, headline
from embedbank.models import following
from embedbank.serving import live
from tests.sharing.retrains import CASES, outcomes
from tests.sharing.served import QUICK_FIT, USERS, build_world, churn_labels, in_process

pytestmark = pytest.mark.filterwarnings("ignore:.*stored but not promoted")

ROWS = [{"user_id": user} for user in range(1, 50)]
RNG = np.random.default_rng(2)
KEYS, ROTATION, NOISE = np.arange(USERS), np.linalg.qr(RNG.normal(size=(8, 8)))[0], RNG.normal(size=(USERS, 8))


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    world = build_world(tmp_path_factory.mktemp("gate") / "store")
    for name, follow in (("keeper", False), ("follower", True)):
        options = {"target": "churned", "features": ["user", "profile:minutes"], "follow": follow}
        world.store.fit(name, churn_labels(world), **options, **QUICK_FIT)
    return world


@pytest.fixture
def store(original, tmp_path):
    return eb.Store(shutil.copytree(original.store.root, tmp_path / "copy"))


@pytest.fixture
def vectors(original):
    return original.second


def test_an_aligned_retrain_passes_and_reaches_only_the_follower(store, vectors):
    models = [store.model("keeper"), store.model("follower")]
    before = [model.predict(ROWS) for model in models]
    assert store.publish("user", KEYS, (vectors + 0.03 * NOISE) @ ROTATION, space="align").promoted
    kept, followed = (model.predict(ROWS) for model in models)
    assert (kept == before[0]).all()
    assert 0 < np.abs(followed - before[1]).mean() < 0.05


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda vectors: (KEYS, vectors[::-1] @ ROTATION), "change its predictions"),
        (lambda vectors: (KEYS, vectors * 0), "change its predictions"),
        (lambda vectors: (KEYS[:350], vectors[:350]), "find vectors for 8"),
        (lambda vectors: (KEYS, vectors[:, :4]), "reads 8 dimensions"),
    ],
)
def test_a_harmful_version_is_kept_but_not_promoted(store, vectors, change, words):
    version = store.publish("user", *change(vectors), space="new")
    assert (version.promoted, store.embedding("user").version, store.embedding("user@3").version) == (False, 2, 3)
    assert words in version.refusal
    with pytest.raises(eb.PromotionRefused, match="follower@1") as refusal:
        store.promote("user@3")
    assert [verdict.model for verdict in refusal.value.report.verdicts] == ["follower@1"]


def test_the_metric_uses_only_labels_that_the_candidate_has_not_seen(store, original, vectors):
    labels, shuffled = churn_labels(original), np.random.default_rng(0).permutation(vectors)
    (partly,) = store.review(store.publish("user", KEYS, shuffled, as_of="2024-02-15", space="same").ref).verdicts
    assert partly.unseen_labels == (labels.time >= "2024-02-14").sum()
    assert partly.metric_after < 0.6 < partly.metric_before
    assert "unseen labels" in partly.problem
    (wholly,) = store.review(store.publish("user", KEYS, shuffled, space="same").ref).verdicts
    assert (wholly.unseen_labels, wholly.metric_after) == (0, None)


def test_forcing_rolling_back_and_the_lineage(store, vectors, capsys):
    follower = store.model("follower")
    before = follower.predict(ROWS)
    store.publish("user", KEYS, -vectors, space="same")
    with pytest.raises(SystemExit, match="1"):
        main(["promote", "user@3", "--store", str(store.root)])
    assert "agreement" in capsys.readouterr().out
    store.promote("user@3", force=True)
    assert (follower.predict(ROWS) != before).any()
    models = store.lineage("user")["models"]
    assert [(one["model"], list(one["versions"])) for one in models] == [
        ("keeper@1", [1, 2]),
        ("follower@1", [1, 2, 3]),
    ]
    store.rollback("user")
    assert (follower.predict(ROWS) == before).all()
    lineage = store.lineage("user")
    assert [one["state"] for one in lineage["versions"]] == ["released", "current", "unpromoted"]
    assert [event["action"] for event in lineage["log"]][-3:] == ["publish", "promote", "rollback"]


@pytest.mark.parametrize("kind", ["binary", "multiclass", "regression"])
def test_the_risk_is_the_loss_that_noise_causes_on_drawn_labels(kind):
    rng = np.random.default_rng(0)
    margins = rng.normal(size=(50_000, 3))
    right, noisy = margins, margins + 0.7 * rng.normal(size=margins.shape)
    if kind == "regression":
        right, noisy, y = right[:, 0], noisy[:, 0], right[:, 0] + rng.normal(size=len(right))
    else:
        y = np.argmax(margins + rng.gumbel(size=margins.shape), axis=1)
        right, noisy = softmax(right, axis=1), softmax(noisy, axis=1)
    if kind == "binary":
        right, noisy, y = right[:, 0], noisy[:, 0], (y == 0).astype(int)
    lost = -gain(kind, headline(kind, y, noisy), headline(kind, y, right))
    assert following._risk(following.Replay(kind, right, y, None, 1.0), noisy) == pytest.approx(lost, rel=0.1)


def test_a_server_notices_a_model_that_was_deleted_and_fitted_again(store, original):
    async def scenario(http):
        store.set_owner("keeper", "growth")
        for flipped in (False, True):
            if flipped:
                labels = churn_labels(original, 300).eval("churned = ~churned")
                store.delete("model", "keeper")
                store.fit("keeper", labels, target="churned", features=["user"], owner="growth", **QUICK_FIT)
                await asyncio.sleep(live.STALE_SECONDS)
            reply = await http.post("/v1/models/keeper/predict", json={"rows": ROWS})
            assert reply.json()["predictions"] == store.model("keeper").predict(ROWS).tolist()

    in_process(store, original.keys["growth"], scenario)


def test_on_real_flights_a_retrain_is_safe_and_a_shuffle_is_refused(tmp_path, shared):
    found = outcomes(eb.Store.create(tmp_path / "store"), CASES[0], shared)
    assert found["shuffled"].loss >= 0.02
    assert not found["shuffled"].promoted and not found["new seed, not aligned"].promoted
    assert max(found["warm retrain"].loss, found["new seed, aligned"].loss) < 0.005
