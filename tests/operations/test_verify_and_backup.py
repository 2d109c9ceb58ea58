import json
import os
import shutil

import pytest

import embedbank as eb
from embedbank.catalog import schema
from embedbank.cli import main
from embedbank.lifecycle import backup
from tests.operations.examples import ROWS, add, publish, stored_files, values


def flip_a_bit(path):
    """As a failing disk does it, without a change of size or time."""
    before, content = path.stat(), bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_damage_is_found_never_served_and_mended_from_a_backup(store, tmp_path):
    table, version = store.files.path(add(store, 1).segments[0].file), store.files.path(publish(store, 2).file)
    store.backup(tmp_path / "backup")
    flip_a_bit(table), version.unlink()
    assert values(eb.Store(store.root)) == (1, 2)  # from the caches, which are whole
    shutil.rmtree(store.files.cache)

    assert store.verify().problems == [
        f"{table} is damaged. It is needed by table usage@1.",
        f"{version} is missing. It is needed by embedding user_vector@1.",
    ]
    for feature in ("usage:x", "user_vector"):
        with pytest.raises(eb.DamagedError):
            eb.Store(store.root).online(ROWS, [feature])
    with pytest.raises(eb.DamagedError, match="nothing was copied"):
        store.backup(tmp_path / "second")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["backup", "store"]

    mended = store.verify(backup=tmp_path / "backup")
    assert mended.ok and len(mended.repairs) == 2
    assert values(eb.Store(store.root)) == (1, 2)
    assert {path.read_bytes() for path in store.state.glob("feast/views/*/*")} == {
        table.read_bytes(),
        version.read_bytes(),
    }


def test_a_damaged_cache_is_rebuilt(store):
    add(store, 1), publish(store, 2)
    (matrix,) = store.files.cache.glob("*/*/matrix.npy")
    whole = matrix.read_bytes()
    flip_a_bit(matrix)
    found = store.verify()
    assert found.ok and found.repairs == [f"The cache {matrix.parent} was damaged, and is built anew."]
    assert matrix.read_bytes() == whole


def test_a_catalog_that_points_to_nothing_is_reported(either_store):
    publish(either_store, 1), publish(either_store, 2)
    with either_store.catalog.write() as db:
        db.execute(schema.versions.delete().where(schema.versions.c.number == 1))
    assert either_store.verify().problems == [
        "The catalog lacks embedding user_vector@1. It is needed by release 1 of user_vector."
    ]


def test_a_backup_restores_everything_into_either_database(either_store, tmp_path, request):
    store = either_store
    add(store, 1), publish(store, 1), publish(store, 2), store.add_team("growth"), store.grant("usage", "growth")
    saved = store.training_set(ROWS, features=["usage:x"], save="labels").to_arrow()
    (store.root / "mine.py").write_text("# my own views\n")
    store.backup(tmp_path / "backup")
    teams = store.teams()
    assert not any("postgres" in path.read_text() for path in (tmp_path / "backup").glob("*.yaml"))
    shutil.rmtree(store.root)

    other = request.getfixturevalue("postgres_server").new_database() if store.catalog.embedded else None
    restored = eb.Store.restore(tmp_path / "backup", store.root, catalog=other)
    assert restored.catalog.embedded != store.catalog.embedded
    assert (values(restored), restored.teams(), (restored.root / "mine.py").exists()) == ((1, 2), teams, True)
    assert restored.saved_training_set("labels", rebuild=True).to_arrow() == saved
    assert publish(restored, 3).number == 3
    restored.rollback("user_vector"), restored.rollback("user_vector")
    assert values(restored) == (1, 1) and restored.verify()
    assert values(eb.Store(tmp_path / "backup")) == (1, 2)


def test_writers_and_gc_go_on_during_a_backup(store, tmp_path, monkeypatch):
    add(store, 1), publish(store, 1)
    in_parallel = backup.in_parallel

    def after_other_work(function, items):
        other = eb.Store(store.root)
        add(other, 2), publish(other, 2)
        assert other.gc(older_than=0, keep_releases=0).files == 2
        return in_parallel(function, items)

    monkeypatch.setattr(backup, "in_parallel", after_other_work)
    copy = eb.Store(store.backup(tmp_path / "backup").path)
    assert (values(copy), values(store), copy.verify().ok) == ((1, 1), (2, 2), True)


def test_a_later_backup_shares_only_whole_files(store, tmp_path):
    table, version = add(store, 1).segments[0].file, publish(store, 1).file
    first = eb.Store(store.backup(tmp_path / "first").path)
    flip_a_bit(first.files.path(version))
    second = eb.Store(store.backup(tmp_path / "second", link_from=first.root).path)
    assert [name for name in stored_files(second) if second.files.path(name).samefile(first.files.path(name))] == [
        table
    ]
    assert not second.files.path(table).samefile(store.files.path(table))
    assert second.verify()


def test_nothing_is_overwritten(store, tmp_path, postgres_url):
    add(store, 1), store.backup(tmp_path / "backup")
    eb.Store.restore(tmp_path / "backup", tmp_path / "restored", catalog=postgres_url)
    for attempt, message in [
        (lambda: store.backup(tmp_path / "backup"), "not empty"),
        (lambda: store.backup(store.root / "backup"), "inside the store"),
        (lambda: eb.Store.restore(tmp_path / "backup", store.root), "not empty"),
        (lambda: eb.Store.restore(tmp_path, tmp_path / "new"), "not a backup"),
        (lambda: eb.Store.restore(tmp_path / "backup", tmp_path / "new", catalog=postgres_url), "holds a store"),
    ]:
        with pytest.raises(eb.EmbedbankError, match=message):
            attempt()


def test_the_commands(store, tmp_path, capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main([*map(str, arguments), "--json"])
        return stopped.value.code, json.loads(capsys.readouterr().out)

    add(store, 1)
    file = add(store, 2).segments[0].file
    assert run("gc", "--older-than", 0, "--store", store.root)[1]["revisions"] == ["usage@1"]
    assert run("backup", tmp_path / "backup", "--store", store.root)[1]["files"] == 1
    new = tmp_path / "new"
    assert run("restore", tmp_path / "backup", new) == (0, {"store": str(new)})
    eb.Store(new).files.path(file).unlink()
    code, found = run("verify", "--store", new)
    assert (code, found["ok"], len(found["problems"])) == (1, False, 1)
    assert run("verify", "--store", new, "--backup", tmp_path / "backup")[0] == 0
