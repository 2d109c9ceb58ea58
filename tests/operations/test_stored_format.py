import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import sqlalchemy as sa

import embedbank as eb
from embedbank.catalog import schema
from embedbank.catalog.schema import FORMAT
from embedbank.lifecycle.inventory import read_inventory
from tests.operations.stored_format import ARCHIVES, answers


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_a_store_of_every_format_reads_as_when_it_was_written(tmp_path, number):
    shutil.unpack_archive(ARCHIVES / f"format-{number}.zip", tmp_path)
    store, then = eb.Store(tmp_path / "store"), json.loads((tmp_path / "answers.json").read_text())
    assert store.verify().problems == []

    now = answers(store)
    assert now["exact"] == then["exact"]
    assert now["computed"] == pytest.approx(then["computed"], abs=1e-4)
    assert now["exact"]["saved"]["plan"] == ["pro", None, "big"]
    assert store.embedding("taste").lookup([1]).vectors.tobytes() == np.float32([0.1, 1e-8]).tobytes()
    assert store.model("churn").report

    assert store.catalog.open(store.root).format == number
    opened_before = eb.Store(store.root)
    assert store.promote("taste@2").promoted
    assert store.catalog.open(store.root).format == FORMAT
    assert store.add_features("plans", {"user": [2], "plan": ["new"]}, key="user", mode="append").ref == "plans@4"
    with store.catalog.write() as db:
        db.execute(schema.pins.insert().values(team="other", name="taste", release=1, created_at=0))
    assert "other" in {pin.team for pin in read_inventory(opened_before)[schema.pins]}
    erased = store.add_features("late", {"user": [22, 23], "x": [1, 2]}, key="user").rows == 1
    assert erased == (number >= 3)
    assert_is_migrated(store)


def test_an_older_store_is_read_without_a_change_to_its_catalog(tmp_path):
    shutil.unpack_archive(ARCHIVES / "format-2.zip", tmp_path)
    catalog = tmp_path / "store" / ".embedbank" / "catalog.db"
    before = catalog.read_bytes()
    assert eb.Store.restore(tmp_path / "store", tmp_path / "restored").verify()
    assert catalog.read_bytes() == before


@pytest.mark.parametrize("number", [1, 2])
def test_an_older_catalog_on_postgres_is_migrated(tmp_path, postgres_url, number):
    shutil.unpack_archive(ARCHIVES / f"format-{number}.zip", tmp_path)
    store = eb.Store.restore(tmp_path / "store", tmp_path / "on_postgres", catalog=postgres_url)
    with store.catalog.write() as db:
        db.exec_driver_sql("DROP TABLE erasures, pins; ALTER TABLE embedbank_version RENAME TO alembic_version")
        db.exec_driver_sql(f"UPDATE alembic_version SET version_num = '0001'; UPDATE meta SET format = {number}")

    with ThreadPoolExecutor() as pool:
        store, *_ = pool.map(eb.Store, [store.root] * 3)
    assert_is_migrated(store)
    assert answers(store)["exact"] == json.loads((tmp_path / "answers.json").read_text())["exact"]
    assert store.catalog.open(store.root).format == number  # Processes that are not upgraded yet can still read.


def assert_is_migrated(store):
    with store.catalog.read() as db:
        tables = set(sa.inspect(db).get_table_names())
    assert tables >= {*schema.metadata.tables, "embedbank_version"} and "alembic_version" not in tables
