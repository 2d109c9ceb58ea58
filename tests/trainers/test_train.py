"""`train` itself: cut-offs, parents, options and trainers of one's own."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

import embedbank as eb
from embedbank.errors import InputError, LeakageError
from embedbank.trainers.train import option_names
from tests.trainers.planted import day, planted, purity, train


@dataclass
class Counts:
    """A vector of each key's number of rows, and a constant."""

    constant: float = 1.0

    def fit(self, data, start):
        keys, counts = np.unique(data.rows[data.key], return_counts=True)
        newest = None if data.known is None else int(data.known.max())
        return eb.Learned(keys, np.column_stack([counts, np.full(len(keys), self.constant)]), info={"newest": newest})


@pytest.fixture
def events(store):
    store.add_events("events", planted(2000), ids=["user", "item"], time="time")
    return {"events": "events", "key": "item", "context": "user", "method": "svd"}


def test_a_backfill_of_eight_rolls_back_in_one_step(store, events):
    before = store.train("item", **events, as_of=day(5))
    store.train("item", **events, every="10d")
    assert len(store.versions("item")) == 9
    assert store.rollback("item").ref == before.ref
    assert [version.promoted for version in store.versions("item")] == [True] + [False] * 8


@pytest.mark.parametrize("init", ["late", "late@1"])
@pytest.mark.parametrize("schedule", [{"as_of": day(3)}, {"every": "5d"}])
def test_init_from_the_future_is_a_leak(store, events, init, schedule):
    store.train("late", **events, as_of=day(9))
    with pytest.raises(LeakageError, match="late"):
        store.train("early", **events, init=init, **schedule)
    assert [release.name for release in store.embeddings()] == ["late"]


def test_an_earlier_retrain_takes_nothing_from_a_later_version(store, events):
    store.train("item", **events, as_of=day(60))
    earlier, alone = (store.train(name, **events, as_of=day(30)) for name in ("item", "alone"))
    assert np.array_equal(earlier.vectors, alone.vectors)
    assert "residual" not in earlier.info


def test_init_takes_the_version_of_a_chain_that_the_cutoff_may_see(store, events):
    store.train("chain", **events, every="10d")
    assert store.train("child", **events, init="chain", as_of=day(35)).info["init"] == "chain@3"


@pytest.mark.parametrize("method", ["supervised", "skipgram"])
def test_frozen_vectors_keep_their_bits_and_new_ids_are_learned(store, method):
    key = "user" if method == "supervised" else "item"
    vectors = np.random.default_rng(0).normal(size=(41, 6)).astype(np.float32) * 0.3
    keys = [*range(40), 9999]
    store.publish("given", keys, vectors, key=key, as_of=day(0))
    frozen = train(store, "frozen", method, planted(2000), init="given", freeze=True, every="30d")
    assert frozen.lookup(keys).vectors.tobytes() == vectors.tobytes()
    assert frozen.lookup([50]).status == ["found"]
    tuned = train(store, "tuned", method, planted(), init="given")
    assert tuned.dim == 6
    assert purity(tuned) > 0.8
    assert tuned.lookup([9999]).status == ["found"]


def test_static_data_gives_a_static_version_unless_a_parent_has_a_time(store):
    labels = {"labels": planted(500).drop(columns="time"), "target": "y", "key": "user"}
    assert store.train("static", **labels).as_of is None
    store.publish("timed", [1, 2], np.eye(2), key="user", as_of=day(3))
    assert store.train("child", **labels, init="timed").as_of > day(3)
    with pytest.raises(InputError, match="needs data with a time"):
        store.train("chain", **labels, every="1d")


def test_cutoffs_as_a_list_or_from_a_start_pass_over_those_with_nothing_new(store, events):
    store.train("listed", **events, as_of=[day(40), day(-5), day(20), day(100), day(200)])
    assert [version.as_of for version in store.versions("listed")] == [day(20), day(40), day(100)]
    store.train("started", **events, every="30d", start=day(7), as_of=day(50))
    assert [version.as_of for version in store.versions("started")] == [day(7), day(37), day(50)]


def test_rows_dated_in_the_future_are_not_known_now(store):
    times = pd.to_datetime(["2024-01-01", "2024-01-02", "2200-01-01"])
    store.add_events("events", pd.DataFrame({"user": [1, 2, 3], "time": times}), ids=["user"], time="time")
    assert store.train("counts", method=Counts(), events="events", key="user").keys.to_pylist() == [1, 2]


def test_a_trainer_of_ones_own_gets_only_the_past(store, events):
    store.train("counts", method=Counts(2.0), events="events", key="user", every="20d")
    versions = store.versions("counts")
    assert len(versions) == 4
    assert all(version.info["newest"] < version.as_of_ns for version in versions)
    assert (versions[0].info["method"], versions[0].info["options"]) == ("Counts", {"constant": 2.0})
    named = store.train("named", method="tests.trainers.test_train:Counts", events="events", key="user", constant=3)
    assert set(named.vectors[:, 1]) == {3}


def test_a_trainer_can_keep_its_axes(store, events):
    trainer = Counts()
    trainer.rotate = False
    version = store.train("counts", method=trainer, events="events", key="user", every="20d")
    assert version.lookup([5]).vectors.tolist() == [[(planted(2000).user == 5).sum(), 1]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"method": "sdv"}, "Did you mean 'svd'"),
        ({"contex": "user"}, "Did you mean 'context'"),
        ({"evry": "1d"}, "Did you mean 'every'"),
        ({"dim": "big"}, "Option dim .* integer.*'big'"),
        ({"dim": 0}, "dim must be between 1 and"),
        ({"weighting": "idf"}, "'tfidf' or 'count'"),
        ({"key": "items"}, "Did you mean 'item'"),
        ({"context": "usr"}, "Did you mean 'user'"),
        ({"context": "item"}, "another column"),
        ({"every": "1s"}, "the most is 1,000"),
        ({"as_of": day(-1)}, "No row was known before"),
        ({"target": "y"}, "target does not apply"),
        ({"events": None}, "one source"),
        ({"space": "same"}, "needs a current version"),
        ({"method": "supervised", "context": None}, "learns from labels"),
        ({"method": "skipgram", "freeze": True}, "needs init"),
        ({"method": "nowhere.at_all:Trainer"}, "cannot be loaded"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(store, events, change, message):
    with pytest.raises(InputError, match=message):
        store.train("item", **events | change)
    assert not store.embeddings()


def test_option_names_cover_train_the_method_and_reading():
    assert {"every", "hidden", "time_format"} <= set(option_names("supervised"))
    assert "hidden" not in option_names("svd")
