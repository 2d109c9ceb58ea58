"""The supervised network."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from sklearn.metrics import log_loss, roc_auc_score

from embedbank.errors import InputError, NotFoundError
from embedbank.learning.labels import read_labels
from embedbank.trainers.supervised import steps
from embedbank.trainers.supervised.examples import Examples
from embedbank.trainers.supervised.inputs import Dataset, Inputs
from embedbank.trainers.supervised.network import Network
from embedbank.trainers.supervised.settings import Settings
from embedbank.trainers.supervised.steps import Stepper
from embedbank.trainers.supervised.trainer import supervised_chain
from tests.trainers.networks import fit_network, predict
from tests.trainers.planted import day, planted, purity

TIMED = {"time": "time", "horizon": 0}


def rows_of(frame):
    return pa.Table.from_pandas(frame, preserve_index=False)


def fitted(data, target="y", ids=("user",), features=(), **settings):
    labels = read_labels(data, target=target, ids=ids)
    return fit_network(labels, ids=ids, features=features, settings=Settings(**settings))


def chain_of(labels, cutoffs, numbers=None, offsets=None, **settings):
    numbers = np.empty((len(labels), 0)) if numbers is None else numbers
    inputs = Inputs({name: labels.rows[name] for name in labels.ids}, numbers, offsets)
    return supervised_chain(labels, inputs, [day(n).value for n in cutoffs], Settings(**settings), seed=0)


def examples_of(labels, network, settings):
    dataset = Dataset.from_labels(labels, labels.ids, network.encoder.numeric, settings)
    return Examples.from_dataset(dataset, network, settings)


def with_baskets(data):
    random = np.random.default_rng(0)
    sizes = random.integers(0, 5, len(data))
    baskets = [list(random.integers(20, size=size) * 4 + user % 4) for size, user in zip(sizes, data.user, strict=True)]
    return data.assign(basket=[None, *baskets[1:]])


def test_each_kind_of_target_is_predicted_from_the_id_alone():
    data, later = planted(), planted(seed=1)
    assert roc_auc_score(later.y, predict(fitted(data), rows_of(later))) > 0.77  # the best possible is 0.8
    assert np.std(predict(fitted(data, "amount"), rows_of(later)) - later.amount) < 1.3  # 1
    chances = predict(fitted(data, "kind"), rows_of(later))
    assert np.allclose(chances.sum(axis=1), 1)
    assert (np.array(list("abcd"))[chances.argmax(axis=1)] == later.kind).mean() > 0.83  # 0.85


def test_several_targets_separate_what_neither_does_alone(store):
    labels = {"labels": planted(), "key": "user", **TIMED}
    assert purity(store.train("both", target=["y", "amount"], **labels)) > 0.95
    assert purity(store.train("one", target="y", **labels)) < 0.7


@pytest.mark.parametrize("cutoffs", [[80], range(10, 90, 10)])
def test_signal_that_lies_only_in_pairs_of_ids_is_found(cutoffs):
    random = np.random.default_rng(1)
    data = planted(15_000).assign(item=random.integers(80, size=15_000))
    data["y"] = (data.user + data.item + (random.random(15_000) < 0.1)) % 2
    labels = read_labels(data[:12_000], target="y", ids=["user", "item"], **TIMED)
    chain = chain_of(labels, cutoffs)
    assert roc_auc_score(data.y[12_000:], predict(chain.networks[-1], rows_of(data[12_000:]))) > 0.85
    assert purity(chain.versions["item"][-1], groups=2) > 0.95


def test_a_chain_never_shows_a_row_its_own_label(store):
    data = planted(6000, users=1500).assign(y=np.random.default_rng(5).integers(2, size=6000))
    store.train("id", labels=data, target="y", key="user", every="10d", dim=4, **TIMED)
    joined = store.training_set(data, time="time", features=["id"]).to_pandas().dropna()
    assert all(abs(roc_auc_score(joined.y, joined[f"id_{axis}"]) - 0.5) < 0.03 for axis in range(4))
    seen = store.embedding("id").lookup(data.user).vectors
    assert max(abs(roc_auc_score(data.y, axis) - 0.5) for axis in seen.T) > 0.06  # the check above can fail


def test_lists_of_ids_are_pooled(store):
    version = store.train("item", labels=with_baskets(planted()), target="kind", key="basket")
    assert version.rows == 80
    assert purity(version) > 0.9


def test_numpy_and_torch_agree_and_the_network_survives_saving(tmp_path):
    data = with_baskets(planted(1000)).assign(weight=1.0, start=0.5, flag=True)
    data.loc[::7, "x"] = np.nan
    labels = read_labels(data, target=["y", "kind", "amount"], ids=["user", "basket"])
    settings = Settings(dim=6, epochs=3, noise=0.1, scaling="robust", weight="weight", offset="start")
    network = fit_network(labels, ids=labels.ids, features=["x", "flag", "time"], settings=settings)
    loaded = Network.from_bytes(network.to_bytes())
    losses = [
        log_loss(data.y, predict(loaded, labels.rows)),
        log_loss(data.kind, predict(loaded, labels.rows, 1)),
        np.mean((predict(loaded, labels.rows, 2) - data.amount) ** 2) / data.amount.var(ddof=0),
    ]
    stepper = Stepper(network, settings, 200, np.random.default_rng(0))
    assert stepper.evaluate(examples_of(labels, network, settings)) == pytest.approx(np.mean(losses), rel=1e-4)
    assert predict(loaded, labels.rows[:0]).shape == (0,)
    code = "import sys, embedbank.trainers.supervised.network; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_step_writes_only_the_rows_of_its_batch():
    labels = read_labels(planted(1000), target="y", ids=["user"])
    network = fit_network(labels, ids=["user"], settings=Settings(epochs=1))
    stepper = Stepper(network, Settings(id_dropout=0), 10, np.random.default_rng(0))
    table = stepper.model.embeddings.vectors
    before, examples = table.clone(), examples_of(labels, network, Settings()).take(np.arange(10))
    stepper.train(examples)
    assert torch.nonzero((table != before).any(dim=1)).ravel().tolist() == sorted(set(examples.encoded.codes))


def test_the_layers_follow_pytorchs_adamw():
    labels = read_labels(planted(200), target="y", ids=["user"])
    settings = Settings(epochs=1, weight_decay=0.1)
    network = fit_network(labels, ids=["user"], settings=settings)
    stepper = Stepper(network, settings, 200, np.random.default_rng(0))
    weights = list(stepper.model.parameters())
    twins = [weight.detach().clone().requires_grad_() for weight in weights]
    reference = torch.optim.AdamW(twins, lr=settings.learning_rate, betas=(0.9, 0.99), weight_decay=0.1)
    for weight, twin in zip(weights, twins, strict=True):
        weight.register_hook(lambda gradient, twin=twin: setattr(twin, "grad", gradient.clone()))
    for _ in range(5):
        stepper.train(examples_of(labels, network, settings))
        reference.step()
    torch.testing.assert_close(weights, twins, atol=1e-6, rtol=1e-5)


def test_a_batch_is_grouped_by_code_as_numpy_groups_it():
    stepper = Stepper(fitted(planted(200), epochs=1), Settings(), 10, np.random.default_rng(0))
    codes = np.random.default_rng(0).integers(50, size=300) * 1_000_003
    distinct, places, counts = np.unique(codes, return_inverse=True, return_counts=True)
    expected = [distinct, places, np.argsort(codes, kind="stable"), counts.cumsum() - counts]
    assert [part.tolist() for part in stepper._uses(codes)] == [part.tolist() for part in expected]


def test_mixed_precision_learns_what_float32_does(monkeypatch):
    data = with_baskets(planted(2000))
    options = {"target": ["y", "kind", "amount"], "ids": ["user", "basket"], "features": ["x"], "epochs": 3}
    monkeypatch.setattr(steps, "MIXED_PRECISION_PRODUCTS", 0)
    losses = []
    for is_fast in (False, True):
        monkeypatch.setattr(steps, "has_fast_bfloat16", lambda device, is_fast=is_fast: is_fast)
        losses.append(fitted(data, **options, noise=0.1, device="cpu").curves["validation"])
    assert losses[1] != losses[0]
    assert losses[1] == pytest.approx(losses[0], rel=0.01)


def test_training_leaves_pytorchs_settings_and_random_state_alone():
    before = torch.__config__.parallel_info(), torch.get_rng_state().tolist()
    fitted(planted(200), epochs=1, noise=0.1, features=["x"])
    assert (torch.__config__.parallel_info(), torch.get_rng_state().tolist()) == before


def test_a_chain_keeps_arrays_with_their_labels_whatever_their_order():
    data = planted(2000).drop_duplicates("time").sort_values("time")
    found = []
    for rows in (data, data.sample(frac=1, random_state=0)):
        labels = read_labels(rows, target="amount", ids=["user"], **TIMED)
        arrays = {name: rows[[column]].to_numpy() for name, column in {"numbers": "x", "offsets": "noise"}.items()}
        chain = chain_of(labels, [40, 80], **arrays, epochs=2)
        found.append(chain.versions["user"][-1].vectors)
    assert np.array_equal(*found)


def test_rare_ids_merge_into_an_unknown_row_that_is_trained():
    data = planted()
    rare = planted(1000, seed=2).assign(user=np.arange(1000, 2000), y=(np.arange(1000) % 20 > 0).astype(int))
    network = fitted(pd.concat([data, rare]))
    assert len(network.encoder.vocabularies["user"].values) == 160
    unseen = predict(network, pa.table({"user": [123_456, None, 1500]}))
    assert np.allclose(unseen, unseen[0])
    assert unseen[0] > 0.75  # as the rare users do, where all users average 0.56


def test_early_stopping_restores_the_best_weights_after_decaying_the_rate():
    data = planted(3000, users=600).assign(y=np.random.default_rng(1).integers(2, size=3000))
    network = fitted(data, features=["x", "noise"], epochs=100)
    curves = network.curves
    assert len(curves["epoch"]) < 100
    assert curves["validation"][-1] > min(curves["validation"])
    stopped = fitted(data, features=["x", "noise"], epochs=int(np.argmin(curves["validation"])) + 1)
    assert np.array_equal(stopped.weights["linear0"], network.weights["linear0"])
    rates = fitted(planted(), batch_size=32).curves["learning_rate"]
    assert rates[-1] < rates[0]


@pytest.mark.parametrize("weights", ["balanced", {"Yes": 9}])
def test_class_weights_move_the_predictions(weights):
    data = planted(3000).assign(y=np.where(np.random.default_rng(1).random(3000) < 0.1, "Yes", "No"))
    assert predict(fitted(data), rows_of(data)).mean() < 0.15
    assert predict(fitted(data, class_weight=weights), rows_of(data)).mean() > 0.35


def test_the_dimension_follows_the_cardinality_or_a_search(store):
    assert store.train("few", labels=planted(500), target="y", key="user").dim == 8
    assert store.train("many", labels=planted(9000, users=3000), target="y", key="user", epochs=1).dim == 16
    searched = store.train("searched", labels=planted(2000), target="y", key="user", dim="search")
    tried, losses = (searched.info["curves"][f"searched_{name}"] for name in ("dim", "validation"))
    assert tried == [8, 16, 32, 64][: len(tried)]
    assert searched.dim == tried[-2]
    assert losses[-1] > 0.998 * losses[-2]


def test_a_class_that_appears_late_joins_the_chain(store):
    data = planted(4000)
    data = data[(data.time > day(30)) | data.kind.isin(["a", "b"])]
    version = store.train("user", labels=data, target="kind", key="user", every="20d", **TIMED)
    assert Network.from_bytes(version.attachment("network")).heads[0].classes == list("abcd")
    assert purity(version) > 0.9


def test_a_retrain_goes_on_as_a_backfill_would(store):
    labels = {"labels": planted(), "target": "kind", "key": "user", "features": ["noise"], **TIMED}
    together = store.train("together", as_of=[day(40), day(80)], **labels)
    store.train("apart", as_of=day(40), **labels)
    assert np.array_equal(store.train("apart", as_of=day(80), **labels).vectors, together.vectors)
    assert store.train("apart", seed=9, **labels).info["residual"] < 0.25


def test_daily_links_end_as_good_as_one_fit():
    data, later = planted(), planted(seed=1)
    labels = read_labels(data, target="kind", ids=["user"], **TIMED)
    chain = chain_of(labels, range(1, 81))
    single = fit_network(labels, ids=["user"])
    assert len(chain.versions["user"]) == 80
    assert log_loss(later.kind, predict(chain.networks[-1], rows_of(later))) < 1.05 * log_loss(
        later.kind, predict(single, rows_of(later))
    )


def test_a_misspelt_feature_is_matched_against_the_labels_too(store):
    with pytest.raises(NotFoundError, match="Did you mean 'noise'"):
        store.train("user", labels=planted(100), target="y", key="user", features=["noyse"])


def test_store_features_are_joined_at_each_labels_time(store):
    data = planted(3000).drop_duplicates("time")
    store.add_features("hints", data[["user", "time", "x"]].rename(columns={"x": "hint"}), key="user", time="time")
    version = store.train("user", labels=data, target="x", key="user", features=["hints:hint"], **TIMED)
    assert version.info["sources"] == ["hints@1"]
    assert min(version.info["curves"]["validation"]) < 0.05  # the group alone leaves 0.17


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"labels": planted(200).assign(user=range(200))}, "'user' is unique per row"),
        ({"labels": planted(200).assign(user=range(200)), "method": "leaves"}, "'user' is unique per row"),
        ({"labels": planted(10)}, "at least 20"),
        ({"features": ["y"]}, "gives the outcome away"),
        ({"device": "tpu"}, "device must be"),
        ({"class_weight": {"yes": 2}}, "names no class"),
        ({"weight": "noise"}, "negative or null"),
        ({"dropout": 1.5}, "dropout must be between"),
    ],
)
def test_what_cannot_be_learned_is_refused(store, change, message):
    with pytest.raises(InputError, match=message):
        store.train("user", **{"labels": planted(300), "target": "y", "key": "user"} | change)


def test_a_key_whose_labels_all_weigh_nothing_is_a_fallback(store):
    data = planted(1000).assign(weight=lambda rows: (rows.user != 7) * 1.0)
    version = store.train("user", labels=data, target="y", key="user", weight="weight", epochs=2)
    assert list(version.lookup([7, 8]).status) == ["fallback", "found"]
