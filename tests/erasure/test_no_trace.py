"""After an erasure, no byte and no decoded row of the store has the key, and all else works as before."""

import shutil

import numpy as np
import pyarrow.compute as pc
import pytest

import embedbank as eb
from tests.erasure import scan, shop

TEXT = "planted.7f3a@example.org"
NUMBER = 918_273_645_501


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    store = eb.Store.create(tmp_path_factory.mktemp("shop") / "store")
    return store.root, scan.forms(TEXT, shop.build(store, TEXT))


@pytest.fixture
def store(built, tmp_path):
    return eb.Store(shutil.copytree(built[0], tmp_path / "store"))


def numbered(store):
    versions = [version.ref for release in store.embeddings() for version in store.versions(release.name)]
    return [table.ref for table in store.tables()], versions, store.models(), len(store.saved_training_sets())


def test_no_file_holds_the_key(store, built, redis_server):
    wanted = built[1]
    store.materialize(redis=redis_server.address)
    assert scan.kinds(scan.in_files(store.root, wanted)) == {"files", "cache", "feast", "catalog.db"}
    assert len(scan.in_redis(redis_server, wanted, TEXT)) > 3
    before = numbered(store)
    others = store.table("purchases@1").scan().rows.filter(pc.field("customer") != TEXT)
    taste = store.embedding("taste").lookup(["c1", "c2"]).vectors

    receipt = store.erase("customer", [TEXT])

    assert scan.in_files(store.root, wanted) == scan.in_redis(redis_server, wanted, TEXT) == []
    assert TEXT not in repr(receipt) + repr(vars(receipt)) and receipt.notes == []
    assert {place.kind for place in receipt.places} == {"table", "embedding", "training_set", "model"}
    assert numbered(store) == before
    assert store.table("purchases@1").scan().rows == others
    assert store.table("fans").scan().rows["customer"].to_pylist() == [["c1", "c2"], ["c1", "c2"]]
    found = store.embedding("taste").lookup(["c1", "c2", TEXT])
    assert np.array_equal(found.vectors[:2], taste) and found.status[2] == "fallback"
    assert store.embedding("habits").lookup([TEXT, "c1"]).status.tolist() == ["fallback", "found"]
    saved = store.saved_training_set("renamed")
    assert len(saved) == saved.manifest["rows"] == (shop.labels(TEXT).customer != TEXT).sum()
    assert saved.coverage == store.saved_training_set("renamed", rebuild=True).coverage
    assert store.verify().problems == []
    assert scan.in_files(store.root, wanted) == []


def test_old_inputs_do_not_bring_the_key_back(store, built):
    store.erase("customer", TEXT)
    again = eb.Store(store.root)
    for kind, name in [("model", "churn"), ("model", "route"), ("training_set", "asked"), ("training_set", "renamed")]:
        again.delete(kind, name)
    for release in again.embeddings():
        again.delete("embedding", release.name)
    for table in again.tables():
        again.delete("table", table.name)
    shop.build(again, TEXT)
    assert again.table("purchases").rows > 5000
    assert scan.in_files(store.root, scan.forms(TEXT)) == []


def test_a_dry_run_says_the_same_and_changes_nothing(store):
    def contents():
        return {path: path.read_bytes() for path in [*store.files.folder.iterdir(), store.state / "catalog.db"]}

    before = contents()
    found = store.erase("customer", [TEXT], dry_run=True)
    assert contents() == before and found.id is None and store.erasures() == []
    rows = {place.ref: place.rows for place in found.places}
    assert rows["purchases@1"] == (shop.rows(TEXT, 3000, 0, 0, 45).customer == TEXT).sum() + 1
    assert (rows["plans@1"], rows["outside@1"], "outside@2" in rows) == (1, 1, False)
    assert store.erase("customer", [TEXT]).places == found.places
    assert store.erase("customer", [TEXT], dry_run=True).places == []


def test_an_erasure_is_replayed_on_a_restored_backup(store, built, tmp_path):
    store.backup(tmp_path / "backup")
    receipt = store.erase("customer", [TEXT])
    restored = eb.Store.restore(tmp_path / "backup", tmp_path / "restored")
    assert scan.in_files(restored.root, built[1])

    replayed = restored.replay_erasures(store.root)
    assert (replayed.id, replayed.places) == (receipt.id, receipt.places)
    assert scan.in_files(restored.root, built[1]) == [] and restored.verify()
    assert restored.erasures() == store.erasures()
    assert restored.replay_erasures(store.root) is None


def test_no_row_of_postgres_or_redis_holds_an_integer_key(tmp_path, postgres_url, redis_server):
    store = eb.Store.create(tmp_path / "store", catalog=postgres_url)
    wanted = scan.forms(NUMBER, shop.build(store, NUMBER))
    store.materialize(redis=redis_server.address)
    store.delete("table", "fans")
    assert scan.in_postgres(store, wanted) and scan.in_redis(redis_server, wanted, NUMBER)
    held = redis_server.client().dbsize()

    receipt = store.erase("customer", [str(NUMBER)])

    assert scan.in_files(store.root, wanted) == scan.in_postgres(store, wanted) == []
    assert scan.in_redis(redis_server, wanted, NUMBER) == []
    assert redis_server.client().dbsize() == held - 2 - len(receipt.linked["ticket"])  # A customer, and a rating.
    assert store.verify() and np.isfinite(store.model("churn").predict(shop.labels(NUMBER))).all()
