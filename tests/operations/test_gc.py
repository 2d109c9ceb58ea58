import os
import threading
from time import time_ns

import numpy as np
import pytest

import embedbank as eb
from embedbank.lifecycle import gc
from tests.operations.examples import ROWS, add, publish, stored_files, values


def numbers(store):
    return [version.number for version in store.versions("user_vector")]


def test_a_replaced_revision_goes_with_its_file_cache_and_links(either_store):
    store, old = either_store, add(either_store, 1).segments[0].file
    add(store, 2), publish(store, 1)
    size = store.files.path(old).stat().st_size
    assert (store.files.cache / old).is_dir()

    planned = store.gc(older_than=0, dry_run=True)
    assert (planned.revisions, planned.files, store.table("usage@1").rows) == (["usage@1"], 1, 3000)
    assert store.gc(older_than=0) == planned and planned.freed_bytes > size

    assert not list(store.state.rglob(old))
    assert {path.stat().st_ino for path in store.state.glob("feast/views/*/*")} == {
        path.stat().st_ino for path in store.files.folder.iterdir()
    }
    with pytest.raises(eb.NotFoundError, match="removed by gc"):
        store.table("usage@1")
    assert values(store) == (2, 1) and store.verify()
    assert store.gc(older_than=0).freed_bytes == 0


def test_what_was_in_use_lately_waits(store, monkeypatch):
    add(store, 1), publish(store, 1), publish(store, 2)
    orphan = store.files.put_bytes(b"left by a crash", ".bin")
    later = gc.now() + 2 * 3600 * 10**9
    waiting = store.gc()
    assert (waiting.freed_bytes, waiting.waiting_bytes) == (0, len(b"left by a crash"))

    monkeypatch.setattr(gc, "now", lambda: later)
    monkeypatch.setattr("time.time_ns", lambda: later)
    add(store, 2), store.rollback("user_vector"), publish(store, 3)
    assert store.gc(keep_releases=0).files == 1 and orphan not in stored_files(store)
    assert (store.table("usage@1").rows, numbers(store)) == (3000, [1, 2, 3])


def save(store):
    store.training_set(ROWS, features=["usage:x", "user_vector"], at="2024-06-01", save="first")


@pytest.mark.parametrize(
    ("before", "ending"),
    [
        (lambda store: None, lambda store: store.delete("table", "usage")),
        (lambda store: None, lambda store: store.delete("embedding", "user_vector")),
        (lambda store: None, lambda store: add(store, 2)),
        (lambda store: (publish(store, 2), store.rollback("user_vector")), lambda store: publish(store, 3)),
        (lambda store: publish(store, 2), lambda store: publish(store, 3)),
        (
            lambda store: (save(store), add(store, 2), publish(store, 2), publish(store, 3)),
            lambda store: store.delete("training_set", "first"),
        ),
    ],
    ids=["table deleted", "embedding deleted", "replaced", "passed over", "past keep_releases", "pin deleted"],
)
def test_the_grace_starts_when_the_use_ends(store, monkeypatch, before, ending):
    def collect_an_hour_after(time):
        monkeypatch.setattr(gc, "now", lambda: time + 3600 * 10**9)
        return store.gc(keep_releases=1)

    add(store, 1), publish(store, 1), before(store)
    last_use = time_ns()
    held = [*store.files.folder.iterdir(), *store.files.cache.iterdir()]
    ending(store)
    for path in held:
        os.utime(path, (0, 0))

    waiting = collect_an_hour_after(last_use)
    assert waiting.freed_bytes == 0 < waiting.waiting_bytes and all(path.exists() for path in held)
    assert collect_an_hour_after(time_ns()).files > 0


def test_rollbacks_stay_possible_up_to_the_limit(either_store):
    store = either_store
    add(store, 1)
    for value in (1, 2, 3, 4):
        publish(store, value)
    assert store.gc(older_than=0).versions == []
    assert store.gc(older_than=0, keep_releases=1).versions == ["user_vector@1", "user_vector@2"]

    store.rollback("user_vector")
    assert values(store) == (1, 3)
    with pytest.raises(eb.ConflictError, match="no earlier release"):
        store.rollback("user_vector")
    assert store.gc(older_than=0).versions == []  # version 4 may yet be promoted again
    assert publish(store, 5).number == 5
    assert store.gc(older_than=0).versions == ["user_vector@4"]
    assert store.verify()


def test_saved_training_sets_and_models_keep_what_they_need(store):
    add(store, 1), publish(store, 1)
    saved = store.training_set(ROWS, features=["usage:x", "user_vector"], at="2024-06-01", save="first").to_arrow()
    add(store, 2), publish(store, 2)
    labels = {"user": np.arange(300), "y": np.arange(300) % 2}
    store.fit(
        "churn",
        labels,
        target="y",
        tables=["usage"],
        embeddings=["user_vector"],
        ids=["user"],
        models="linear",
        embedding_mode="off",
    )
    add(store, 3), publish(store, 3), publish(store, 4)
    predicted = store.model("churn").predict(ROWS)

    removed = store.gc(older_than=0, keep_releases=0)
    assert (removed.revisions, removed.versions) == (["usage@2"], ["user_vector@3"])
    reopened = eb.Store(store.root)
    assert reopened.saved_training_set("first", rebuild=True).to_arrow() == saved
    assert reopened.model("churn").predict(ROWS).tolist() == predicted.tolist()
    assert reopened.verify()

    store.delete("model", "churn")
    assert store.gc(older_than=0, keep_releases=0).versions == ["user_vector@2"]


def test_a_file_that_two_revisions_share_stays(store):
    add(store, 1), add(store, 2), add(store, 1), publish(store, 1)
    assert store.gc(older_than=0).files == 1
    assert values(eb.Store(store.root)) == (1, 1)


def test_a_batch_is_still_known_after_its_revision_went(store):
    def click(user):
        return store.add_events("clicks", {"user": [user], "at": ["2024-01-01"]}, ids="user", time="at", mode="append")

    click(1), click(2), click(3)
    assert store.gc(older_than=0).revisions == ["clicks@1", "clicks@2"]
    assert click(2).ref == "clicks@3"


def test_gc_waits_for_a_write_in_flight(store):
    collector = threading.Thread(target=lambda: eb.Store(store.root).gc(older_than=0))
    with store.writing():
        name = store.files.put_bytes(b"not committed yet", ".bin")
        collector.start()
        collector.join(0.3)
        assert collector.is_alive() and name in stored_files(store)
    collector.join()
    assert name not in stored_files(store)


def test_nothing_can_pin_what_gc_has_removed(store):
    table = add(store, 1)
    table.scan()
    add(store, 2), store.gc(older_than=0)
    with pytest.raises(eb.ConflictError, match="usage@1 was removed"):
        store.training_set(ROWS, features=[eb.Columns(table, "x")], save="late")
    assert store.verify()
