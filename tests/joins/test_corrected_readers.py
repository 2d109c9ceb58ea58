"""Profiles and trainers read a corrected table as they would a plain one that held its rows of that time."""

import numpy as np
import pandas as pd
import pytest

import embedbank as eb

START = pd.Timestamp("2024-01-01", tz="UTC")
ROLES = {"ids": ["user", "item"], "time": "at", "known_at": "known"}


def day(number):
    return START + pd.to_timedelta(number, "D")


def events(seed, count):
    """User 0 has so many events that a profile keeps checkpoints of them."""
    rng = np.random.default_rng(seed)
    rows = {"user": rng.integers(0, 60, count) * (rng.random(count) < 0.6), "item": rng.integers(0, 15, count)}
    return pd.DataFrame(rows | {"at": day(rng.random(count) * 100), "amount": rng.gamma(2, 5, count)})


FIRST = events(0, 3000).assign(line=range(3000), known=lambda rows: rows["at"])
FIXES = events(1, 400).assign(line=np.arange(400) * 7 % 1000, known=day(np.linspace(60, 140, 400)))
FIXES = FIXES[FIXES["known"] > FIRST["at"][FIXES["line"]].to_numpy()]


def stood(time):
    rows = pd.concat([FIRST, FIXES])
    rows = rows[rows["known"] <= time].drop_duplicates("line", keep="last")
    return rows[rows["at"] <= time]


def test_a_profile(store):
    store.add_events("lines", FIRST, unique="line", **ROLES)
    version = store.train("p", method="profile", events="lines", key="user", as_of=day(50))
    assert version.info["left_out"] == ["lines:line"]
    times = [day(number) for number in (55, 70, 90, 120, 150)]

    def vectors(times):
        labels = pd.DataFrame({"user": range(60)}).merge(pd.DataFrame({"time": times}), how="cross")
        return store.training_set(labels, time="time", features=["p"]).to_numpy().reshape(60, len(times), -1)

    uncorrected = [vectors([time]) for time in times]  # These leave checkpoints that the corrections outdate.
    store.add_events("lines", FIXES, mode="append")
    together = vectors(times)
    np.testing.assert_array_equal(together, np.hstack([vectors([time]) for time in times]))
    np.testing.assert_array_equal(together[:, :1], uncorrected[0])
    assert store.train("p", method="profile", events="lines", key="user", as_of=day(50)).ref == "p@1"
    for at, time in enumerate(times):
        store.add_events("lines", stood(time), unique=None, mode="replace")
        np.testing.assert_array_equal(together[:, at], vectors([time])[:, 0])


class Counter:
    """Counts each user's rows as a trainer that looks only at the new ones would."""

    rotate = False

    def fit(self, data, start):
        counts = data.memory.setdefault("counts", np.zeros(60))
        np.add.at(counts, data.rows["user"].to_numpy()[data.seen :], 1)
        return eb.Learned(range(60), counts[:, None])


@pytest.mark.parametrize("source", [{"method": Counter()}, {"method": "profile"}], ids=["trainer", "profile"])
def test_a_backfill_sees_each_cutoff_as_it_stood_and_keeps_its_earlier_versions(store, source):
    def train(*days):
        return store.train("v", events="lines", key="user", as_of=[day(number) for number in days], **source)

    store.add_events("lines", FIRST, unique="line", **ROLES)
    train(40, 55)
    store.add_events("lines", FIXES, mode="append")
    days = (40, 55, 80, 150)
    assert train(*days).ref == train(*days).ref == "v@4"
    for number, version in zip(days, store.embeddings()[0].versions, strict=True):
        rows = stood(day(number) - pd.Timedelta(1))
        assert version.info["rows"] == len(rows)
        if not version.is_encoder:
            assert version.lookup(range(60)).vectors[:, 0].tolist() == np.bincount(rows["user"], minlength=60).tolist()


def test_a_correction_written_today_leaves_the_months_to_come_their_versions(store):
    def month(number, rows):
        store.add_events("lines", rows, ids="user", time="at", unique="line", mode="append")
        store.train("v", method=Counter(), events="lines", key="user", every="month")
        assert [version.as_of.month for version in store.embeddings()[0].versions] == list(range(2, number + 2))

    january, february, march = (FIRST[FIRST["at"].dt.month == number] for number in (1, 2, 3))
    month(1, january)
    month(2, pd.concat([february, january[:5].assign(user=59)]))
    month(3, march)
