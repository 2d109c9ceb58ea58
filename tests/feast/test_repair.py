"""The registry follows the catalog through crashes, losses, moves and copies."""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from feast.data_source import PushMode

import embedbank as eb
from embedbank import feast_registry
from embedbank.feast_registry import database, mirror
from tests.feast.clients import asked, contents, day, feast, fill, history, minutes, plugged, stock, usage

VIEWS = {"usage", "user", "user__v1", "user__v2"}
LOSSES = {
    "registry deleted": lambda root: (root / ".embedbank/feast/registry.db").unlink(),
    "registry overwritten": lambda root: (root / ".embedbank/feast/registry.db").write_bytes(b"junk" * 999),
    "registry cut short": lambda root: (path := root / ".embedbank/feast/registry.db").write_bytes(
        path.read_bytes()[:9000]
    ),
    "links deleted": lambda root: shutil.rmtree(next((root / ".embedbank/feast/views").glob("usage-*"))),
    "everything deleted": lambda root: shutil.rmtree(root / ".embedbank/feast"),
    "settings deleted": lambda root: [path.unlink() for path in root.glob("feature_store*.yaml")],
    "view deleted": lambda root: stock(root).delete_feature_view("usage"),
    "torn down": lambda root: plugged(root).teardown(),
}


def names(client):
    return {view.name for view in client.list_feature_views()}


@pytest.mark.parametrize("loss", LOSSES)
def test_opening_repairs(store, loss):
    LOSSES[loss](fill(store).root)
    eb.Store(store.root)
    assert names(stock(store.root)) == VIEWS
    assert minutes(stock(store.root)) == minutes(plugged(store.root)) == 50


def test_a_crash_after_the_commit_is_repaired(tmp_path, catalog_url, monkeypatch):
    store = fill(eb.Store.create(tmp_path / "store", catalog=catalog_url))
    monkeypatch.setattr(store, "after_write", lambda: None)
    store.add_features("usage", usage([1], [7], [70.0]), mode="append")
    assert minutes(stock(store.root)) == 50
    eb.Store(store.root)
    assert minutes(stock(store.root)) == 70


def test_an_apply_that_raced_with_a_write_is_repaired(tmp_path, catalog_url):
    store = fill(eb.Store.create(tmp_path / "store", catalog=catalog_url))
    client = stock(store.root)
    stale = client.get_feature_view("usage")
    store.add_features("usage", usage([1], [7], [70.0]), mode="append")
    client.apply([stale])
    assert minutes(client) == 50
    eb.Store(store.root)
    assert minutes(client) == 70


def test_a_write_stands_though_the_registry_cannot_be_written(store, monkeypatch, caplog):
    def full(*_):
        raise OSError("No space left on device")

    fill(store)
    with monkeypatch.context() as patch:
        patch.setattr(database, "put", full)
        assert store.add_features("usage", usage([1], [7], [70.0]), mode="append").revision == 2
    assert "out of date" in caplog.text
    assert minutes(stock(eb.Store(store.root).root)) == 70


def test_a_write_touches_only_its_own_view_and_an_open_touches_nothing(store, monkeypatch):
    prepared, prepare = [], mirror._prepare
    fill(store)
    monkeypatch.setattr(
        mirror, "_prepare", lambda *given, **rest: prepared.append(given[1].name) or prepare(*given, **rest)
    )
    store.add_features("usage", usage([1], [7], [70.0]), mode="append")
    assert prepared == ["usage"]
    monkeypatch.setattr(mirror, "_mirror", None)
    eb.Store(store.root)


def test_writers_at_once_leave_every_view_current(tmp_path, catalog_url):
    root = fill(eb.Store.create(tmp_path / "store", catalog=catalog_url)).root

    def write(writer):
        store = eb.Store(root)
        for step in range(3):
            store.add_features("usage", usage([100 + 3 * writer + step], [1], [1.0]), mode="append")
            store.publish(f"e{writer}", [1], [[step]], key="user_id", as_of=day(step + 1), space="same")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(4)))
    assert len(names(stock(root))) == len(VIEWS) + 4 * 4
    assert history(stock(root), asked(range(100, 112), [2] * 12), ["usage:minutes"]) == {"minutes": [1] * 12}


def test_a_copy_never_writes_to_the_original(store, tmp_path):
    copy = shutil.copytree(fill(store).root, tmp_path / "copy $HOME é")
    before = contents(store.root)
    eb.Store(copy).add_features("usage", usage([1], [7], [70.0]), mode="append")
    eb.Store(copy).publish("user", [1], [[7, 7]], as_of=day(7), space="same")
    feast(copy, "apply")
    assert contents(store.root) == before
    assert (minutes(stock(store.root)), minutes(stock(copy))) == (50, 70)
    assert (names(stock(store.root)), names(stock(copy))) == (VIEWS, VIEWS | {"user__v3"})


def test_feast_in_a_copy_that_was_never_opened_spares_the_original(store, tmp_path):
    pushed, applied = (
        shutil.copytree(fill(store).root if name == "a" else store.root, tmp_path / name) for name in "ab"
    )
    before = contents(store.root)
    plugged(pushed).push("usage", usage([1], [7], [70.0]), to=PushMode.ONLINE_AND_OFFLINE)
    with pytest.raises(eb.EmbedbankError, match="run the command again"):
        feast(applied, "apply")
    feast(applied, "apply")
    assert contents(store.root) == before
    assert minutes(stock(pushed)) == 70


def test_a_moved_store_keeps_its_users_settings(tmp_path, catalog_url):
    root = fill(eb.Store.create(tmp_path / "store", catalog=catalog_url)).root
    with (root / "feature_store.yaml").open("a") as file:
        file.write("project_description: Ours  # and a comment\n")
    moved = eb.Store(root.rename(tmp_path / "moved")).root
    assert not root.exists()
    assert "Ours  # and a comment" in (moved / "feature_store.yaml").read_text()
    assert minutes(stock(moved)) == minutes(plugged(moved)) == 50


def test_a_password_in_a_variable_is_not_written_out(tmp_path, postgres_url, monkeypatch):
    monkeypatch.setenv("PASSWORD", "hunter2")
    store = fill(eb.Store.create(tmp_path / "store", catalog=postgres_url.replace("test@", "test:${PASSWORD}@")))
    assert not [path for path, data in contents(store.root).items() if b"hunter2" in data]
    assert not (store.root / ".embedbank/feast/registry.db").exists()
    assert minutes(stock(store.root)) == 50


def test_a_read_only_copy_opens_and_is_left_alone(store, tmp_path, monkeypatch):
    copy = shutil.copytree(fill(store).root, tmp_path / "copy")
    before = contents(copy)
    monkeypatch.setattr(mirror.os, "access", lambda *_: False)  # Permissions do not bind root, as whom CI runs.
    assert eb.Store(copy).embedding("user").lookup([1]).vectors.tolist() == [[1, 1]]
    assert contents(copy) == before


def test_only_folders_that_no_view_reads_are_unused(store):
    fill(store).add_features("usage", usage([1], [7], [70.0]), mode="append")
    store.rollback("user")
    with store.exclusive():
        unused = feast_registry.unused_folders(store)
        assert sorted(folder.name.partition("-")[0] for folder in unused) == ["usage", "user"]
        for folder in unused:
            shutil.rmtree(folder)
    assert history(stock(store.root), asked([1], [9]), ["usage:minutes", "user:user"]) == {
        "minutes": [70],
        "user": [np.float32([0.1, 1e-8]).tolist()],
    }


def test_the_checked_in_repository_works_anywhere_and_stays_clean(tmp_path):
    source, root = Path(__file__).parents[2] / "feature_repo", tmp_path / "clone" / "feature_repo"
    shutil.copytree(source, root, ignore=shutil.ignore_patterns(".embedbank", "*.stock.yaml", "__pycache__"))
    assert (root / "embedbank_views.py").read_text() == (
        eb.Store.create(tmp_path / "new").root / "embedbank_views.py"
    ).read_text()
    (root / "mine.py").write_text(
        "from feast import FeatureService\nfrom embedbank_views import usage\n"
        "service = FeatureService(name='calls', features=[usage])\n"
    )

    def git(*arguments):
        return subprocess.run(["git", *arguments], cwd=root.parent, check=True, capture_output=True, text=True).stdout

    git("init")
    git("add", ".")
    client = plugged(root)
    store = fill(eb.Store(root))
    feast(root, "apply")
    store.add_features("usage", usage([1], [7], [70.0]), mode="append")
    for reader in (client, stock(root)):
        assert history(reader, asked([1], [9]), reader.get_feature_service("calls")) == {"minutes": [70]}
    (root / "mine.py").rename(tmp_path / "mine.py")
    feast(root, "apply")
    assert not stock(root).list_feature_services()
    assert names(stock(root)) == VIEWS
    (tmp_path / "mine.py").rename(root / "mine.py")
    assert git("diff", "--name-only") + git("ls-files", "--others", "--exclude-standard") == ""


def test_deleting_a_name_drops_its_views(store):
    fill(store).add_features("users", {"user_id": [1], "age": [30]}, key="user_id")
    store.delete("embedding", "user")
    assert names(stock(store.root)) == {"usage", "users"}
    store.delete("table", "usage")
    assert {source.name for source in stock(store.root).list_data_sources()} == {"users", "users__files"}


def test_a_promotion_and_its_rollback_during_a_sync_are_not_missed(store, monkeypatch):
    other, mirrored = eb.Store(fill(store).root), mirror._mirror
    other.after_write = lambda: None

    def overtaken(*given, **options):
        other.promote("user@2")
        mirrored(*given, **options)
        other.rollback("user")

    with monkeypatch.context() as patch:
        patch.setattr(mirror, "_mirror", overtaken)
        store.rollback("user")
    feast_registry.sync(other)
    assert history(stock(store.root), asked([3], [9]), ["user:user"]) == {"user": [None]}
