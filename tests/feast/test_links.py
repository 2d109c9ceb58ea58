"""The folders that Feast's views read grow with the writes, and outlast the clients that read them."""

import os
import time
from pathlib import Path

import pytest

import embedbank as eb
from embedbank.feast_registry import database
from tests.feast.clients import asked, day, fill, history, materialized, stock, usage


def publish(store, number):
    """Each version drops one key of the one before."""
    store.publish("user", [0, number], [[number], [number]], key="user_id", as_of=day(number), space="same")


def append(store, number):
    store.add_features("usage", usage([number], [number], [1.0]), key="user_id", time="day", mode="append")


def entries(store):
    return len(list(store.root.rglob("*")))


def folder(client):
    return Path(client.get_feature_view("user").batch_source.path)


@pytest.mark.parametrize("write", [publish, append])
def test_later_writes_leave_no_more_entries_than_earlier_ones(store, write):
    counts = []
    for number in range(1, 25):
        write(store, number)
        if number % 8 == 0:
            counts.append(entries(store))
    assert counts[2] - counts[1] <= 1.2 * (counts[1] - counts[0])  # With the square, it would be about 1.5 times.
    assert counts[2] < 12 * 24


def test_a_version_that_is_rolled_back_or_replaced_is_gone_for_new_clients_and_stays_for_running_ones(store):
    for number in (1, 3, 5):
        publish(store, number)
    client = stock(store.root)
    rows = asked([0, 0, 0, 3], [2, 4, 6, 6])
    assert history(client, rows, ["user:user"]) == {"user": [[1], [3], [5], None]}
    read = folder(client)
    files = set(read.iterdir())

    store.rollback("user")
    assert history(client, rows, ["user:user"]) == {"user": [[1], [3], [3], [3]]}
    publish(store, 2)
    store.publish("user", [0], [[9]], as_of=day(3), space="same")
    assert history(client, rows, ["user:user"]) == {"user": [[2], [9], [9], None]}
    store.gc()
    assert set(read.iterdir()) == files


def test_gc_counts_a_folders_grace_from_when_its_view_left_it(store, monkeypatch):
    publish(store, 1), publish(store, 2)
    left = folder(stock(store.root))
    os.utime(left, (0, 0))
    store.rollback("user")
    store.gc()
    assert left.exists()
    monkeypatch.setattr("embedbank.lifecycle.gc.now", lambda: time.time_ns() + 2 * 3600 * 10**9)
    store.gc()
    assert not left.exists() and folder(stock(store.root)).exists()


def test_a_rollback_undoes_links_that_the_registry_never_heard_of(store, monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    publish(store, 1)
    with monkeypatch.context() as patch:
        patch.setattr(database, "put", full)
        publish(store, 2)
    store.rollback("user")
    assert history(stock(store.root), asked([0], [9]), ["user:user"]) == {"user": [[1]]}


def test_a_description_that_changes_back_reaches_feast(store):
    for text in ("one", "two", "one"):
        store.publish("user", [1], [[1]], key="user_id", as_of=day(1), space="same", description=text)
        assert stock(store.root).get_feature_view("user").description == text


def test_an_added_version_makes_feast_materialize_again_and_an_open_does_not(store):
    materialized(fill(store).root)
    eb.Store(store.root)
    assert stock(store.root).get_feature_view("user").materialization_intervals
    store.publish("user", [1], [[7, 7]], as_of=day(7), space="same")
    assert not stock(store.root).get_feature_view("user").materialization_intervals
