"""A repeated train adds only what is new, and a past date keeps its version unless its data changed."""

import warnings
import zipfile
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import embedbank as eb
from embedbank.trainers.backfill import job
from embedbank.trainers.backfill.digests import KnownRows
from tests.operations.stored_format import ARCHIVES
from tests.trainers.planted import day, planted, train

QUICK = {"supervised": {"epochs": 2}, "svd": {}, "skipgram": {"epochs": 2}, "leaves": {"trees": 3}}
SVD = {"events": "events", "key": "item", "context": "user", "dim": 4}
DATA = planted(2000)


def served(store, name="v"):
    """The current release, as each version's number by the day of its cut-off."""
    [release] = [one for one in store.embeddings() if one.name == name]
    return {(version.as_of - day(0)).days: version.number for version in release.versions}


def load(store, rows):
    store.add_events("events", rows, ids=["user", "item"], time="time", mode="replace")


@pytest.mark.parametrize("method", QUICK)
def test_only_new_or_changed_cutoffs_are_trained(store, method):
    def again(rows):
        return train(store, "v", method, rows.sample(frac=1, random_state=len(rows)), every="20d", **QUICK[method])

    again(DATA[DATA.time < day(40)])
    assert served(store) == {21: 1, 41: 2}
    assert again(DATA).ref == "v@4"
    assert served(store) == {21: 1, 41: 2, 61: 3, 81: 4}
    assert train(store, "v", method, DATA.assign(unread=1), every="20d", description="d", **QUICK[method]).ref == "v@4"

    corrected = DATA.copy()
    corrected.loc[corrected.time.searchsorted(day(50)), "user"] = 999
    again(corrected)
    assert served(store) == {21: 1, 41: 2, 61: 5, 81: 6}

    again(DATA[(DATA.user != 7) & (DATA.item != 7)])
    assert served(store) == {21: 7, 41: 8, 61: 9, 81: 10}
    assert {version.lookup([7]).status[0] for version in store.versions("v")[6:]} == {"fallback"}
    assert {version.space for version in store.versions("v")} == {1}


@pytest.mark.parametrize("give_as_of", [False, True])
def test_a_year_of_monthly_runs_leaves_twelve_versions(store, give_as_of):
    data = planted(3000, days=366)
    ends = pd.date_range("2024-02-01", periods=12, freq="MS", tz="UTC")
    for end in ends:
        load(store, data[data.time < end])
        store.train("v", **SVD, every="30d", start="2024-02-01", as_of=end if give_as_of else None)
    versions = store.versions("v")
    assert [(version.as_of, version.promoted) for version in versions] == [(end, True) for end in ends]
    assert [version.info["rows"] for version in versions] == [(data.time < end).sum() for end in ends]


def test_the_dates_stay_when_the_first_or_last_rows_go(store):
    load(store, DATA)
    store.train("v", **SVD, every="20d")
    for rows in (DATA[DATA.time >= day(3)], DATA[DATA.time < day(55)], DATA[DATA.time >= day(25)]):
        load(store, rows)
        newest = store.train("v", **SVD, every="20d")
        assert (list(served(store)), newest.info["rows"], newest.space) == ([20, 40, 60, 80], len(rows), 1)
        assert store.train("v", **SVD, every="20d").ref == newest.ref


def test_a_first_cutoff_with_too_little_data_does_not_restart_the_space(store):
    data = pd.concat([DATA[:1], DATA[DATA.time >= day(20)]])
    load(store, data[data.time < day(60)])
    store.train("v", **SVD, every="20d", start=day(20))
    load(store, data)
    store.train("v", **SVD, every="20d", start=day(20))
    assert served(store) == {40: 1, 60: 2, 80: 3}
    assert store.train("v", **SVD, every="20d", start=day(20), seed=1).space == 1


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"weighting": "count"}, {40: 3, 80: 4}),
        ({"seed": 1}, {40: 3, 80: 4}),
        ({"space": "new"}, {40: 3, 80: 4}),
        ({"every": "20d"}, {20: 3, 40: 4, 60: 5, 80: 6}),
        ({"start": day(45)}, {40: 1, 80: 2}),
        ({"as_of": day(40)}, {40: 1, 80: 2}),
    ],
)
def test_another_recipe_trains_the_chain_again(store, change, expected):
    load(store, DATA)
    store.train("v", **SVD, every="40d")
    store.train("v", **SVD | {"every": "40d"} | change)
    assert served(store) == expected


def test_listed_cutoffs_are_not_published_twice(store):
    load(store, DATA)
    for days in ([20, 40], [20, 40], [40], [20, 40, 60]):
        assert store.train("v", **SVD, as_of=list(map(day, days))).as_of == day(days[-1])
    assert served(store) == {20: 1, 40: 2, 60: 3}


@pytest.mark.parametrize("freeze", [False, True])
def test_a_chain_from_init_goes_on(store, freeze):
    store.publish("given", range(40), np.random.default_rng(0).normal(size=(40, 4)), key="item", as_of=day(0))
    for end in (40, 80, 80):
        load(store, DATA[DATA.time < day(end)])
        store.train("v", method="skipgram", **SVD, epochs=1, init="given", freeze=freeze, every="20d")
    assert served(store) == {20: 1, 40: 2, 60: 3, 80: 4}


def test_a_trainer_of_ones_own_is_run_again_when_its_arguments_or_code_change(store):
    class Constant:
        def __init__(self, value):
            self.value = value

        def fit(self, data, start):
            return eb.Learned([1, 2], [[self.value], [1.0]])

    @dataclass
    class Edited(Constant):
        value: float

    Edited.__name__ = "Constant"
    load(store, DATA)
    trainers = (Constant(2), Constant(2), Constant(3), Edited(3))
    assert [store.train("v", method=one, events="events", key="item", every="80d").number for one in trainers] == [
        1,
        1,
        2,
        3,
    ]


def test_a_refused_chain_is_stored_once(store):
    load(store, DATA)
    store.train("v", **SVD, every="40d")
    store.add_team("crm")
    store.grant("v", "crm")
    wider = SVD | {"dim": 5, "every": "40d"}
    with warnings.catch_warnings(action="ignore"):
        assert [bool(store.train("v", **wider).refusal) for _ in range(2)] == [True, True]
    assert store.train("v", **wider, force=True).promoted
    assert served(store) == {40: 3, 80: 4}


@pytest.mark.parametrize("corrected", [False, True])
def test_a_chain_of_format_1_goes_on(tmp_path, corrected):
    zipfile.ZipFile(ARCHIVES / "format-1.zip").extractall(tmp_path)
    store = eb.Store(tmp_path / "store")
    options = {"method": "svd", "events": "clicks", "key": "item", "context": "user", "dim": 2, "every": "30d"}
    assert store.train("items", **options).ref == "items@3"
    rows = store.table("clicks").scan().rows.to_pandas().sort_values("at", ignore_index=True)
    rows.loc[rows["at"].searchsorted(day(45)), "user"] += 100 * corrected
    later = rows[-20:].assign(at=day(115))
    store.add_events("clicks", pd.concat([later, rows]), mode="replace")
    store.train("items", **options)
    assert list(served(store, "items").values()) == ([1, 4, 5, 6] if corrected else [1, 2, 3, 4])


@pytest.mark.parametrize("old", [True, False])
def test_a_changed_default_does_not_train_past_dates_again(store, monkeypatch, old):
    options = {"every": "20d", "epochs": 2}
    with monkeypatch.context() as patch:
        if old:  # When these were the defaults, a version recorded neither its data's digest nor its schedule.
            patch.setattr(job, "with_resume_info", lambda drafts, *_: drafts)
        train(store, "v", "skipgram", DATA[DATA.time < day(40)], min_count=2, learning_rate=0.025, **options)
    latest = train(store, "v", "skipgram", DATA, **options)
    assert list(served(store).values()) == ([1, 2, 3, 4] if old else [3, 4, 5, 6])
    assert latest.space == 1


@pytest.mark.parametrize(
    ("one", "same", "other"),
    [
        ([1, 2**53 + 1], [1, 2**53 + 1], [1, 2**53]),
        ([1, None], [1.0, float("nan")], [1, 0]),
        (["a", None], pa.array(["a", None]).dictionary_encode(), ["a", ""]),
        ([[1, 2], []], [[1.0, 2.0], []], [[2, 1], []]),
        ([{"a": 1}, {"a": 2}], [{"a": 1}, {"a": 2}], [{"a": 2}, {"a": 1}]),
    ],
)
def test_a_digest_changes_with_the_values_and_not_with_their_type(one, same, other):
    times = np.array([1, 2])
    found = [KnownRows(eb.TrainingData(pa.table({"x": x}), "x", times, times), None) for x in (one, same, other)]
    assert found[0].digest(3) == found[1].digest(3) != found[2].digest(3)


def test_a_chain_on_labels_that_recorded_no_digests_goes_on(store, monkeypatch):
    def again(rows, **options):
        train(store, "v", "leaves", rows, every="20d", trees=2, **options)
        return list(served(store).values())

    with monkeypatch.context() as patched:
        patched.setattr(job, "with_resume_info", lambda drafts, *_: drafts)
        assert again(DATA[DATA.time < day(50)], as_of=day(61)) == [1, 2, 3]
    assert again(DATA) == again(DATA) == [1, 2, 4, 5]
    assert again(DATA.assign(kind=DATA.kind.where(DATA.user != 3, "a"))) == [6, 7, 8, 9]


def test_a_version_is_rotated_onto_the_replacement_of_a_stale_version(store):
    class FromFirstValue:
        """The first row decides the vectors, and the number of rows only turns them."""

        def fit(self, data, start):
            vectors = np.random.default_rng(data.rows["value"][0].as_py()).normal(size=(50, 4))
            return eb.Learned(range(50), np.roll(vectors, len(data), axis=1))

    rows = {"user": [1, 2], "time": ["2024-01-01", "2024-02-01"]}
    for value, cutoffs in ((1, ["2024-01-15"]), (2, ["2024-01-15", "2024-02-15"])):
        store.add_events("visits", rows | {"value": [value] * 2}, ids="user", time="time", mode="replace")
        version = store.train("taste", method=FromFirstValue(), events="visits", key="user", as_of=cutoffs)
    assert version.info["residual"] < 1e-3
