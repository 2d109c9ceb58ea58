"""Real PostgreSQL and Redis servers on loopback, as fixtures."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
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
