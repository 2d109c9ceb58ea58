"""Sources, exports and backups on a real S3 server on loopback."""

import http.client
import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

import embedbank as eb
from embedbank.cli import app
from embedbank.storage import objects
from embedbank.tables.exporting.files import write_table
from embedbank.tables.reading import data_files, read


@pytest.fixture
def put(s3_server, s3_url):
    def put(name, content):
        with s3_server.client().open_output_stream(f"{s3_url[5:]}/{name}", compression=None) as file:
            pq.write_table(content, file) if isinstance(content, pa.Table) else file.write(content.encode())
        return f"{s3_url}/{name}"

    return put


@contextmanager
def refusing(s3_server, monkeypatch, is_refused):
    """Send the requests through a proxy that refuses some uploads."""

    class Proxy(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def forward(self):
            if self.headers["Transfer-Encoding"]:
                body = b""
                while size := int(self.rfile.readline(), 16):
                    body += self.rfile.read(size + 2)[:-2]
                self.rfile.readline()
            else:
                body = self.rfile.read(int(self.headers["Content-Length"] or 0))
            status, headers, content = 403, [("Content-Length", "0")], b""
            if not (self.command == "PUT" and is_refused(self.path)):
                server = http.client.HTTPConnection("127.0.0.1", s3_server.port)
                chunked = bool(self.headers["Transfer-Encoding"])
                server.request(self.command, self.path, body, dict(self.headers), encode_chunked=chunked)
                reply = server.getresponse()
                status, content = reply.status, reply.read()
                headers = [pair for pair in reply.getheaders() if pair[0] != "Transfer-Encoding"]
                headers += [("Content-Length", str(len(content)))] if reply.chunked else []
                server.close()
            self.send_response_only(status)
            for pair in headers:
                self.send_header(*pair)
            self.end_headers()
            self.wfile.write(content)

        def handle(self):
            with suppress(ConnectionError):  # A client that was refused hangs up.
                super().handle()

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy, monkeypatch.context() as patch:
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{proxy.server_port}")
        try:
            yield
        finally:
            proxy.shutdown()


def test_folders_globs_and_single_objects(put, s3_url):
    put("out/dt=2024-01-02/part-00000.csv", "user,x\n1,2\n")
    put("out/dt=2024-01-03/part-00000.csv", "user,x\n1,2\n")
    put("out/_SUCCESS", "")
    put("out/_temporary/0/part-00001.csv", "user,x\n9,9\n")
    expected = {"user": [1, 1], "x": [2, 2], "dt": ["2024-01-02", "2024-01-03"]}
    for source in ("out", "out/", "out/*/*.csv", "out/**/part-*", "o?t/dt=*/*"):
        assert read(f"{s3_url}/{source}").to_pydict() == expected
    assert read(data_files(f"{s3_url}/out")[1:])["dt"].to_pylist() == ["2024-01-03"]
    assert read(put("a b+é/000000_0", pa.table({"x": [5]})).replace("s3:", "s3a:")).to_pydict() == {"x": [5]}
    with pytest.raises(eb.InputError, match="There is no file"):
        read(f"{s3_url}/out/*.csv")
    with pytest.raises(eb.InputError, match=f"{s3_url}/bad.csv, line 2"):
        read(put("bad.csv", "a,b\n1,2,3\n1,2\n1,2\n"))


def test_an_append_downloads_only_what_is_new_or_changed(store, put, s3_url, monkeypatch):
    downloaded = []
    download = objects.download
    monkeypatch.setattr(objects, "download", lambda url, path: (downloaded.append(url[-5:]), download(url, path)))
    for name, plan in [("1.csv", "a"), ("2.csv", "b"), ("2.csv", "c"), ("2.csv", "c")]:  # the same size and second
        put(f"plans/{name}", f"user,plan\n7,{plan}\n")
        store.add_features("plans", f"{s3_url}/plans", key="user", mode="append")
        assert store.online({"user": [7]}, ["plans:plan"]).to_arrow()["plan"].to_pylist() == [plan]
    assert downloaded == ["1.csv", "2.csv", "2.csv"]


def test_a_delta_table_and_its_files(s3_url, put):
    deltalake = pytest.importorskip("deltalake")
    options = {"allow_http": "true"}
    deltalake.write_deltalake(f"{s3_url}/t", pa.table({"user": [1, 2, 3]}), storage_options=options)
    deltalake.DeltaTable(f"{s3_url}/t", storage_options=options).delete("user = 2")
    assert read(f"{s3_url}/t").to_pydict() == {"user": [1, 3]}
    for source in (f"{s3_url}/t/*.parquet", s3_url):
        with pytest.raises(eb.InputError, match="/t is a Delta table"):
            read(source)
    put("ice/metadata/v1.metadata.json", "{}")
    put("ice/data/a.parquet", pa.table({"user": [1]}))
    with pytest.raises(eb.InputError, match="Iceberg"):
        read(f"{s3_url}/ice/data")


def test_exports_read_back(store, s3_url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store.add_features("plans", {"user": ["007", "7"], "fee": [1.5, 2.0]}, key="user")
    rows = store.training_set({"user": ["7"]}, features=["plans:fee"])
    for name in ("t.parquet", "t.csv", "t.jsonl"):
        rows.to_file(f"{s3_url}/{name}")
        assert read(f"{s3_url}/{name}").to_pydict() == {"user": ["7"], "fee": [2.0]}
    store.publish("user", ["a", "b"], [[0.5, 1], [2, 3]], key="user")
    for number, (name, format) in enumerate([("v.npy", None), ("v.vec", None), ("v.tsv", "projector")]):
        assert store.embedding("user").export(f"{s3_url}/{name}", format=format)[0] == f"{s3_url}/{name}"
        store.publish_file(f"copy{number}", f"{s3_url}/{name}", key="user")
        assert store.embedding(f"copy{number}").lookup(["b"]).vectors.tolist() == [[2, 3]]
    assert [path.name for path in tmp_path.iterdir()] == ["store"]


def test_the_command_line_keeps_urls_whole(store, put, s3_url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    commands = [
        f"add-features plans {put('p.csv', 'user,fee' + chr(10) + '7,2')} --key user",
        f"training-set {put('l.csv', 'user' + chr(10) + '7')} -f plans:fee --out {s3_url}/t.parquet",
        f"publish user {put('v.txt', '7 0.5 1.5')} --key user",
        f"export user {s3_url}/v.csv",
        f"backup {s3_url}/backup",
        f"verify --backup {s3_url}/backup",
    ]
    for command in [*(f"{one} --store {store.root}" for one in commands), f"restore {s3_url}/backup again"]:
        result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
        assert result.exit_code == 0, result.output
    assert read(f"{s3_url}/t.parquet")["fee"].to_pylist() == [2]
    assert read(f"{s3_url}/v.csv")["vector_1"].to_pylist() == [1.5]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["again", "store"]


def test_a_backup_restores_and_mends(store, s3_url, tmp_path):
    table = store.add_features("plans", {"user": [7], "fee": [2]}, key="user")
    assert store.backup(f"{s3_url}/monday").path == f"{s3_url}/monday"
    with pytest.raises(eb.ConflictError, match="not empty"):
        store.backup(f"{s3_url}/monday")
    with pytest.raises(eb.NotFoundError, match="not a backup"):
        eb.Store.restore(s3_url, tmp_path / "again")
    restored = eb.Store.restore(f"{s3_url}/monday", tmp_path / "again")
    assert restored.online({"user": [7]}, ["plans:fee"]).to_arrow()["fee"].to_pylist() == [2]
    store.files.path(table.segments[0].file).unlink()
    assert store.verify(backup=f"{s3_url}/monday").ok


def test_a_failed_transfer_leaves_nothing(store, s3_server, s3_url, monkeypatch):
    store.add_features("plans", {"user": [7], "fee": [2]}, key="user")
    with refusing(s3_server, monkeypatch, lambda path: "catalog.db" in path):
        with pytest.raises(eb.InputError, match="catalog.db cannot be written"):
            store.backup(f"{s3_url}/backup")
        assert objects.files_under(s3_url) == {}

    def broken():
        yield pa.table({"x": [2]})
        raise KeyboardInterrupt

    write_table(pa.table({"x": [1]}), f"{s3_url}/t.parquet")
    with pytest.raises(KeyboardInterrupt):
        write_table(broken(), f"{s3_url}/t.parquet")
    two_parts = pa.table({"x": np.random.default_rng(0).random(1_500_000)})
    with refusing(s3_server, monkeypatch, lambda path: "partNumber=2" in path), pytest.raises(eb.InputError):
        write_table(two_parts, f"{s3_url}/t.parquet")
    assert read(f"{s3_url}/t.parquet").to_pydict() == {"x": [1]}
    store.backup(f"{s3_url}/backup")


def test_credentials_are_neither_stored_nor_shown(store, s3_server, put, s3_url, monkeypatch):
    url = put("p.csv", "user,fee\n7,2\n")
    store.add_features("plans", url, key="user")
    secret = s3_server.secret
    assert not any(secret.encode() in file.read_bytes() for file in store.root.rglob("*") if file.is_file())
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", f"{secret}-wrong")
    for source in (
        url,
        f"s3://key:{secret}@bucket/p.csv",
        f"s3://key:a/{secret}@bucket/p",
        f"{url}?secret_key={secret}",
    ):
        with pytest.raises(eb.InputError, match="environment") as refusal:
            read(source)
        assert secret not in f"{refusal.value} {refusal.value.__cause__}"


def test_a_pipeline_from_delta_and_s3_is_backed_up_and_restored(store, put, s3_url, tmp_path):
    deltalake = pytest.importorskip("deltalake")
    deltalake.write_deltalake(tmp_path / "plans", pa.table({"user": [1, 2, 3], "fee": [10, 20, 30]}))
    deltalake.DeltaTable(tmp_path / "plans").delete("user = 2")
    put("visits/dt=2024-01-02/part-00000.csv", "user,page\n1,a\n3,b\n")
    tables = {
        "plans": {"file": "plans", "key": "user"},
        "visits": {"file": f"{s3_url}/visits", "ids": "user", "time": "dt"},
    }
    (tmp_path / "pipeline.yaml").write_text(json.dumps({"name": "shop", "tables": tables}))
    features = ["plans:fee", eb.Window("visits", by="user", agg="count", name="visits")]

    def joined(store):
        rows = store.training_set({"user": [1, 2, 3]}, at="2024-02-01", features=features).to_arrow()
        return rows["fee"].to_pylist(), rows["visits"].to_pylist()

    eb.run(tmp_path / "pipeline.yaml", store)
    assert joined(store) == ([10, None, 30], [1, 0, 1])
    store.backup(f"{s3_url}/backup")
    restored = eb.Store.restore(f"{s3_url}/backup", tmp_path / "again")
    assert joined(restored) == joined(store)
    deltalake.DeltaTable(tmp_path / "plans").delete("user = 3")
    put("visits/dt=2024-01-03/part-00000.csv", "user,page\n1,a\n")
    eb.run(tmp_path / "pipeline.yaml", restored)
    assert joined(restored) == ([10, None, None], [2, 0, 1])
