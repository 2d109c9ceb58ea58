"""Random histories of writes, deletes, grants and gc, on a real store and on a naive one. They must agree.

For a longer search: STORE_HISTORIES=200 pytest tests/operations/test_against_naive_store.py
"""

import os
import tempfile
import time
from itertools import product
from unittest import mock

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

import embedbank as eb
from embedbank.lifecycle import gc
from embedbank.lifecycle.access import teams_by_key_hash
from tests.operations.naive_store import NaiveStore, Refused

pytestmark = pytest.mark.filterwarnings("ignore::embedbank.embeddings.versions.NotPromotedWarning")
HOUR = 3600 * 10**9
KEYS, DAYS = (1, 2), (1, 2, 3)
KINDS = {"plans": "table", "clicks": "table", "user": "embedding"}
ASKED = list(product(KEYS, DAYS))
# Few batches, over the same keys and days, so that retries and returns to an earlier value are common.
BATCHES = [[(1, 1, 10)], [(1, 1, 20)], [(1, 2, 30), (2, 1, 40)], [(1, 1, 20), (1, 1, 10), (2, 1, 50)]]

names = st.sampled_from(sorted(KINDS))
teams = st.sampled_from(["ads", "hr"])
forced = st.sampled_from([False, False, True])
writes = st.tuples(
    st.sampled_from(BATCHES),
    st.sampled_from(["append", "append", "append", "replace", None]),
    st.sampled_from([None, None, "ads", "hr"]),
)


def date(day):
    return np.datetime64("2024-01-01") + day


class Stores(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.store = eb.Store.create(f"{self.folder.name}/store")
        self.naive = NaiveStore()
        self.times = []  # of each moment in the naive history
        self.files = {}  # of each revision and version
        self.readable_files = []  # at each moment
        self.collected_until = 0

    def teardown(self):
        try:
            assert self.store.verify().problems == []
        finally:
            self.folder.cleanup()

    def both(self, naive, real):
        """Both refuse, or neither does. Returns their results."""
        try:
            expected = naive()
        except Refused:
            try:
                real()
            except eb.EmbedbankError:
                expected = found = None
            else:
                raise AssertionError("The store should have refused.") from None
        else:
            found = real()
        self.note_moment()
        return expected, found

    def note_moment(self):
        for ref in self.naive.stored - self.files.keys():
            name, number = ref.split("@")
            if KINDS[name] == "table":
                self.files[ref] = {segment.file for segment in self.store.table(ref).segments}
            else:
                self.files[ref] = {one.file for one in self.store.versions(name) if one.number == int(number)}
        self.naive.note_moment()
        moment = self.naive.history[-1]
        released = {f"user@{version.number}" for release in moment.releases for version in release.versions}
        self.readable_files.append({file for ref in moment.refs | released for file in self.files[ref]})
        self.times.append(time.time_ns())

    def write_one(self, name, rows, mode, owner):
        keys, days, values = map(list, zip(*rows, strict=True))
        data = {"key": keys, "time": [date(day) for day in days], "value": values}
        add, role = (self.store.add_events, "ids") if name == "clicks" else (self.store.add_features, "key")
        self.both(
            lambda: self.naive.write(name, rows, mode, owner, events=name == "clicks"),
            lambda: add(name, data, time="time", mode=mode, owner=owner, **{role: "key"}),
        )

    @initialize()
    def fill(self):
        self.write_one("plans", BATCHES[0], None, "ads")
        self.write_one("clicks", BATCHES[0], None, "hr")
        self.publish(1, "new", force=False)
        self.add_team("ads")
        self.grant("user", "ads")

    @rule(name=st.sampled_from(["plans", "clicks"]), several=st.lists(writes, min_size=1, max_size=3))
    def write(self, name, several):
        for rows, mode, owner in several:
            self.write_one(name, rows, mode, owner)
            self.tables_agree()

    @rule(day=st.sampled_from(DAYS), space=st.sampled_from(["same", "new"]), force=forced)
    def publish(self, day, space, force):
        value = len(self.times)
        options = {"key": "key", "as_of": date(day), "space": space, "force": force}
        expected, found = self.both(
            lambda: self.naive.publish("user", day, value, space, force),
            lambda: self.store.publish("user", KEYS, [[value, key] for key in KEYS], **options),
        )
        assert found.promoted == expected

    @rule(force=forced)
    def rollback(self, force):
        self.both(lambda: self.naive.rollback("user", force), lambda: self.store.rollback("user", force=force))

    @rule(name=names)
    def save_or_delete_a_training_set(self, name):
        if name in self.naive.saved:
            self.both(lambda: self.naive.delete_saved(name), lambda: self.store.delete("training_set", name))
        else:
            options = {"features": [name], "at": date(9), "save": name}
            self.both(lambda: self.naive.save(name), lambda: self.store.training_set({"key": KEYS}, **options))

    @rule(name=names)
    def delete(self, name):
        self.both(lambda: self.naive.delete(name), lambda: self.store.delete(KINDS[name], name))

    @rule(team=teams)
    def add_team(self, team):
        self.both(lambda: self.naive.add_team(team), lambda: self.store.add_team(team))

    @rule(team=teams, again=st.booleans())
    def remove_team(self, team, again):
        self.both(lambda: self.naive.remove_team(team), lambda: self.store.remove_team(team))
        if again:
            self.add_team(team)

    @rule(name=names, team=teams)
    def grant(self, name, team):
        self.both(lambda: self.naive.grant(name, team), lambda: self.store.grant(name, team))

    @rule(verb=st.sampled_from(["revoke", "set_owner"]), name=names, team=teams)
    def revoke_or_set_owner(self, verb, name, team):
        self.both(lambda: getattr(self.naive, verb)(name, team), lambda: getattr(self.store, verb)(name, team))

    @rule(steps=st.integers(0, 6), keep_releases=st.sampled_from([None, 0, 1]))
    def collect(self, steps, keep_releases):
        """The hour of grace reaches back this many steps, but not past what an earlier gc has cleared."""
        since = self.collected_until = max(len(self.times) - 1 - steps, self.collected_until)
        with mock.patch.object(gc, "now", lambda: self.times[since] + HOUR):
            expected, found = self.both(
                lambda: self.naive.gc(since, keep_releases), lambda: self.store.gc(keep_releases=keep_releases)
            )
        assert {*found.revisions, *found.versions} == expected
        on_disk = {path.name for path in self.store.files.folder.glob("*")}
        assert on_disk >= set().union(*self.readable_files[since:])
        if not steps and not self.naive.saved:
            assert on_disk == {file for ref in self.naive.stored for file in self.files[ref]}

    def ask(self, feature):
        rows = {"key": [key for key, _ in ASKED], "asked": [date(day) for _, day in ASKED]}
        return self.store.training_set(rows, time="asked", features=[feature]).to_arrow()

    @invariant()
    def tables_agree(self):
        tables = self.naive.tables
        assert {table.name: table.revision for table in self.store.tables()} == {n: tables[n].revision for n in tables}
        if "plans" in tables:
            assert self.ask("plans")["value"].to_pylist() == [tables["plans"].value(*asked) for asked in ASKED]
        if "clicks" in tables:
            assert self.store.table("clicks").scan().rows["value"].to_pylist() == [r[2] for r in tables["clicks"].rows]

    @invariant()
    def embeddings_agree(self):
        assert [release.name for release in self.store.embeddings()] == list(self.naive.embeddings)
        if self.naive.embeddings:
            values = [(self.naive.vector("user", day), key) for key, day in ASKED]
            assert self.ask("user")["user"].to_pylist() == [None if one[0] is None else list(one) for one in values]
            stored = {ref for ref in self.naive.stored if ref.startswith("user@")}
            assert {version.ref for version in self.store.versions("user")} == stored

    @invariant()
    def rights_agree(self):
        found = {team.name: {name for _, name in team.readable} for team in teams_by_key_hash(self.store).values()}
        assert found == {team: self.naive.readable(team) for team in self.naive.teams}


TestStores = Stores.TestCase
TestStores.settings = settings(
    max_examples=int(os.environ.get("STORE_HISTORIES", 10)),
    stateful_step_count=40,
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],  # Shrinking a history would take minutes.
    suppress_health_check=list(HealthCheck),
)
