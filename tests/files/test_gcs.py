"""`gs://` URLs against a mock on loopback, with anonymous access. S3's tests run the same code on a real server."""

import sys
from pathlib import Path

import pyarrow as pa

import embedbank as eb
from embedbank.tables.exporting.files import write_table
from embedbank.tables.reading import read
from tests.servers import Server, running


class Mock(Server):
    """It needs a process of its own, because Arrow holds the GIL during some requests."""

    def command(self):
        return [sys.executable, Path(__file__).with_name("gcs_mock.py"), str(self.port)]


def test_a_source_an_export_and_a_backup(store, tmp_path, monkeypatch):
    with running(Mock) as server:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{server.port}")
        for fee in (1, 2):
            write_table(pa.table({"user": [7], "fee": [fee]}), "gs://bucket/plans/shop=007/a.csv")
            store.add_features("plans", "gs://bucket/plans", key="user", mode="append")
        assert read("gs://bucket/plans/*/*.csv")["fee"].to_pylist() == [2]
        store.backup("gs://bucket/backup")
        restored = eb.Store.restore("gs://bucket/backup", tmp_path / "again")
    found = restored.online({"user": [7]}, ["plans:*"]).to_arrow()
    assert found.select(["fee", "shop"]).to_pydict() == {"fee": [2], "shop": ["007"]}
