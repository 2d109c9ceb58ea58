"""Real PostgreSQL, Redis and S3 servers on loopback, as fixtures."""

import itertools
import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

_PORTS = itertools.count(10_000 + secrets.randbelow(20_000))


def free_port():
    """Below the kernel's own range, from which any outgoing connection could take it before a server binds it."""
    while True:
        with socket.socket() as listener, suppress(OSError):
            listener.bind(("127.0.0.1", next(_PORTS)))
            return listener.getsockname()[1]


def wait_until(ready, what, seconds=60):
    """Counts its own naps rather than the clock, so a machine that was busy or asleep does not time out."""
    for _ in range(seconds * 20):
        if ready():
            return
        time.sleep(0.05)
    raise TimeoutError(f"{what} did not come up")


class Server:
    """A process that can be stopped and started again on the same port, with the same data."""

    user = None

    def __init__(self, folder):
        self.folder, self.port, self.process = Path(folder), free_port(), None

    def start(self):
        if self.process is None:
            with (self.folder / "log").open("ab") as log:
                self.process = subprocess.Popen(self.command(), stdout=log, stderr=log, cwd=self.folder, user=self.user)
            wait_until(self._up, type(self).__name__)

    def ready(self):
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", self.port)) == 0

    def _up(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        return self.ready()

    def stop(self):
        if self.process is not None:
            self.process.send_signal(signal.SIGINT)
            self.process.wait()
            self.process = None

    @contextmanager
    def stopped(self):
        self.stop()
        try:
            yield
        finally:
            self.start()


class Postgres(Server):
    user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root

    def __init__(self, folder, programs):
        super().__init__(folder)
        self.programs = programs
        if self.user:
            shutil.chown(folder, self.user)
        options = ["--username=test", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"]
        subprocess.run(
            [programs / "initdb", *options, "data"], cwd=folder, user=self.user, check=True, capture_output=True
        )

    def command(self):
        return [self.programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", "", "-F"]

    def ready(self):
        return (
            subprocess.run([self.programs / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(self.port)]).returncode
            == 0
        )

    def new_database(self):
        """The SQLAlchemy URL of an empty database."""
        import psycopg

        name = f"test_{secrets.token_hex(6)}"
        with psycopg.connect(f"postgresql://test@127.0.0.1:{self.port}/postgres", autocommit=True) as db:
            db.execute(f"CREATE DATABASE {name}")
        return f"postgresql+psycopg://test@127.0.0.1:{self.port}/{name}"


class Redis(Server):
    @property
    def address(self):
        """As Feast's `connection_string` wants it."""
        return f"127.0.0.1:{self.port}"

    def command(self):
        return ["redis-server", "--bind", "127.0.0.1", "--port", str(self.port), "--save", "3600 1"]

    def client(self):
        import redis

        return redis.Redis("127.0.0.1", self.port, retry=None)

    def ready(self):
        import redis

        try:
            return self.client().ping()
        except redis.ConnectionError:
            return False


class S3(Server):
    """SeaweedFS. All its parts listen on loopback, and its telemetry is off."""

    key, secret = "test-key", "test-secret-never-shown"

    def __init__(self, folder):
        super().__init__(folder)
        user = {
            "name": "test",
            "credentials": [{"accessKey": self.key, "secretKey": self.secret}],
            "actions": ["Admin"],
        }
        (self.folder / "users.json").write_text(json.dumps({"identities": [user]}))

    def command(self):
        ports = ["master.port", "volume.port", "filer.port"]
        self.grpc = {part: free_port() for part in ("master", "volume", "filer", "s3")}
        settings = {
            **{name: free_port() for name in ports},
            **{f"{part}.port.grpc": port for part, port in self.grpc.items()},
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "dir": self.folder,
            "master.telemetry": "false",
            "master.raftHashicorp": "true",  # which elects its one master at once
            "master.electionTimeout": "200ms",
            "master.heartbeatInterval": "100ms",
            "master.volumeSizeLimitMB": 64,
            "volume.max": 100,
            "volume.minFreeSpace": 0,
            "filer.localSocket": self.folder / "filer.sock",
            "s3.localSocket": self.folder / "s3.sock",
            "s3.ip.bind": "127.0.0.1",
            "s3.port": self.port,
            "s3.port.iceberg": 0,
            "s3.config": self.folder / "users.json",
        }
        return ["weed", "server", "-s3", *(f"-{name}={value}" for name, value in settings.items())]

    def stop(self):
        if self.process is not None:
            self.process.kill()  # Its own shutdown takes many seconds.
            for part, port in self.grpc.items():
                Path(f"/tmp/seaweedfs-{part}-grpc-{port}.sock").unlink(missing_ok=True)
        super().stop()

    def client(self):
        from pyarrow.fs import S3FileSystem

        address = {"endpoint_override": f"127.0.0.1:{self.port}", "scheme": "http", "region": "us-east-1"}
        return S3FileSystem(access_key=self.key, secret_key=self.secret, allow_bucket_creation=True, **address)


@contextmanager
def running(kind, *arguments):
    with tempfile.TemporaryDirectory(prefix="embedbank-test-") as folder:
        server = kind(folder, *arguments)
        try:
            server.start()
            yield server
        finally:
            server.stop()


def postgres_programs():
    on_path = [Path(found).resolve()] if (found := shutil.which("initdb")) else []
    return next((path.parent for path in [*on_path, *Path("/usr/lib/postgresql").glob("*/bin/initdb")]), None)


@pytest.fixture(scope="session")
def postgres_server():
    pytest.importorskip("psycopg", reason="needs embedbank[postgres]")
    if (programs := postgres_programs()) is None:
        pytest.skip("needs PostgreSQL (apt-get install postgresql)")
    with running(Postgres, programs) as server:
        yield server


@pytest.fixture
def postgres_url(postgres_server):
    return postgres_server.new_database()


@pytest.fixture(params=["sqlite", "postgres"])
def catalog_url(request):
    """Runs a test on both databases. None stands for the embedded catalog."""
    return request.getfixturevalue("postgres_url") if request.param == "postgres" else None


@pytest.fixture(scope="session")
def redis_process():
    pytest.importorskip("redis", reason="needs embedbank[redis]")
    if shutil.which("redis-server") is None:
        pytest.skip("needs Redis (apt-get install redis-server)")
    with running(Redis) as server:
        yield server


@pytest.fixture
def redis_server(redis_process):
    """An empty Redis."""
    redis_process.client().flushall()
    return redis_process


@pytest.fixture(scope="session")
def s3_server():
    if shutil.which("weed") is None:
        pytest.skip("needs SeaweedFS (seaweedfs on conda-forge)")
    with running(S3) as server:
        yield server


@pytest.fixture
def s3_url(s3_server, monkeypatch):
    """The URL of an empty folder. The environment names the test's server, and lets no client look for another."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    settings = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{s3_server.port}",
        "AWS_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": s3_server.key,
        "AWS_SECRET_ACCESS_KEY": s3_server.secret,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    s3_server.client().create_dir("bucket")
    return f"s3://bucket/{secrets.token_hex(6)}"
