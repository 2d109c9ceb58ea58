"""The catalog's promises, on SQLite and on PostgreSQL."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

import embedbank as eb
from embedbank.catalog import schema
from embedbank.catalog.records import log_event
from tests.operations.examples import add, publish, values


def test_the_migrations_give_the_declared_tables(either_store):
    def ours(name, kind, _):
        return kind != "table" or name in schema.metadata.tables

    with either_store.catalog.read() as db:
        assert compare_metadata(MigrationContext.configure(db, opts={"include_name": ours}), schema.metadata) == []


def test_a_failed_write_leaves_nothing(either_store):
    catalog, generation = either_store.catalog, either_store.catalog.generation()
    with pytest.raises(ZeroDivisionError), catalog.write() as db:
        log_event(db, "test", "nothing")
        with catalog.read() as other:
            assert other.execute(sa.select(schema.log)).all() == []
        raise ZeroDivisionError
    with catalog.read() as db:
        assert (db.execute(sa.select(schema.log)).all(), catalog.generation()) == ([], generation)


def test_a_bad_last_row_writes_nothing(either_store, tmp_path):
    (tmp_path / "a.csv").write_text("user,x\n" + "".join(f"{n},{n}.5\n" for n in range(200_000)) + "7,oops\n")
    with pytest.raises(eb.InputError, match="a.csv, column 'x', row 200001: 'oops'"):
        either_store.add_features("usage", tmp_path / "a.csv", key="user")
    assert either_store.tables() == list(either_store.files.folder.glob("*")) == []


def test_of_two_names_that_differ_in_case_one_wins(either_store):
    def create(name):
        try:
            return eb.Store(either_store.root).add_features(name, {"user": [1], "x": [1]}, key="user").name
        except eb.ConflictError:
            return None

    with ThreadPoolExecutor() as pool:
        created = [name for name in pool.map(create, ["größe", "GRÖßE", "Größe"]) if name]
    assert [table.name for table in either_store.tables()] == created and len(created) == 1


def test_text_and_large_numbers_come_back_exactly(either_store):
    note, as_of = "流量 '; -- 100% \\ \U0001f600", "2024-01-01T00:00:00.000000901Z"
    either_store.publish("流量", [2**53 + 1], [[0.1, 1e-8]], key='a"b', as_of=as_of, description=note)
    (release,) = eb.Store(either_store.root).embeddings()
    assert (release.key, release.newest.as_of_ns % 1000) == ('a"b', 901)
    assert release.newest.fallback.tobytes() == release.newest.vectors.tobytes()
    with either_store.catalog.read() as db:
        assert db.scalar(sa.select(schema.embeddings.c.description)) == note


def test_a_moved_store_goes_on_and_a_copy_never_touches_the_original(either_store, tmp_path):
    add(either_store, 1), publish(either_store, 1)
    moved = eb.Store(either_store.root.rename(tmp_path / "moved"))
    add(moved, 2)
    shutil.copytree(moved.root, tmp_path / "copy")
    if moved.catalog.embedded:
        add(eb.Store(tmp_path / "copy"), 3)
    else:
        with pytest.raises(eb.ConflictError, match="belongs to the store at .*moved"):
            eb.Store(tmp_path / "copy")
    assert values(eb.Store(moved.root)) == (2, 1) and moved.verify()


def test_a_newer_format_is_refused(either_store):
    with either_store.catalog.write() as db:
        db.execute(schema.meta.update().values(format=schema.FORMAT + 1))
    with pytest.raises(eb.CatalogError, match="Upgrade embedbank"):
        eb.Store(either_store.root)
