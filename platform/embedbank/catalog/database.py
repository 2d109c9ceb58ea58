"""Connections and transactions, on SQLite or PostgreSQL."""

import os
import threading
import uuid
import weakref
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import orjson
import sqlalchemy as sa

from embedbank.catalog.schema import FORMAT, SCHEMA_FORMAT, Row, meta
from embedbank.errors import CatalogError, InputError, require

WAIT_SECONDS = 120
"""How long a writer waits for its turn on SQLite."""

_MIGRATION_LOCK = 0x656D6264
_migrating = threading.Lock()  # Alembic keeps its context in module globals.
_engines: weakref.WeakSet[sa.Engine] = weakref.WeakSet()


def _leave_connections_to_the_parent() -> None:
    for engine in _engines:
        engine.dispose(close=False)


os.register_at_fork(after_in_child=_leave_connections_to_the_parent)


def _to_json(value: object) -> str:
    return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS).decode()


def _engine(url: sa.URL) -> sa.Engine:
    shared = {"json_serializer": _to_json, "json_deserializer": orjson.loads, "max_overflow": -1}
    if url.get_backend_name() == "postgresql":
        require("psycopg", "postgres")
        return sa.create_engine(url, pool_pre_ping=True, connect_args={"connect_timeout": 10}, **shared)
    # The rollback journal, unlike WAL, lets a store be copied with `cp` and read from a read-only folder.
    engine = sa.create_engine(url, connect_args={"timeout": WAIT_SECONDS, "isolation_level": None}, **shared)
    sa.event.listen(engine, "connect", lambda connection, _: connection.execute("PRAGMA synchronous = EXTRA"))
    return engine


def parse_url(text: str) -> sa.URL:
    """Parse a user's PostgreSQL URL, in which `${NAME}` reads the environment."""
    try:
        url = sa.make_url(os.path.expandvars(text))
    except (sa.exc.ArgumentError, ValueError):
        url = None
    if url is None or url.get_backend_name() not in ("postgresql", "postgres"):
        raise InputError("The catalog must be a URL such as postgresql://user@host/database, or left out for SQLite.")
    return url.set(drivername="postgresql+psycopg")


class Catalog:
    """The database that says what a store holds. Readers never wait long; writers take turns."""

    def __init__(self, url: sa.URL) -> None:
        self.url = url.render_as_string(hide_password=False)
        self.engine = _engine(url)
        self.embedded = self.engine.name == "sqlite"
        _engines.add(self.engine)
        weakref.finalize(self, self.engine.dispose)

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        """Yield a connection that sees what is committed."""
        try:
            with self.engine.connect() as db:
                yield db
        except sa.exc.DBAPIError as error:
            if isinstance(error, sa.exc.IntegrityError | sa.exc.ProgrammingError):
                raise
            raise self._unusable(error.orig) from error

    @contextmanager
    def consistent_read(self) -> Iterator[sa.Connection]:
        """Yield a connection whose queries all see the same state of the catalog."""
        with self.read() as db:
            db.exec_driver_sql("BEGIN" if self.embedded else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            yield db

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """Yield a transaction that has the catalog to itself, and commits whole or not at all.

        It raises the store's format to this code's, so that older code refuses the store and does not misread it.
        """
        newest = sa.case((meta.c.format < FORMAT, FORMAT), else_=meta.c.format)
        with self._transaction() as db:
            db.execute(meta.update().values(generation=meta.c.generation + 1, format=newest))
            yield db

    def generation(self) -> int:
        """Return a number that grows with every write, so that a reader can tell when to read again."""
        try:  # Every online read asks, and the driver's own connection answers in a third of the time.
            with closing(self.engine.raw_connection()) as db:
                cursor = db.cursor()
                cursor.execute("SELECT generation FROM meta")
                return cursor.fetchall()[0][0]
        except self.engine.dialect.loaded_dbapi.Error as error:
            raise self._unusable(error) from error

    def open(self, root: Path) -> Row:
        """Create or migrate the catalog if it needs that, and return its `meta` row."""
        with self.read() as db:
            row = db.execute(sa.select(meta)).first() if db.dialect.has_table(db, meta.name) else None
        if row is None or row.format < SCHEMA_FORMAT:
            row = self._migrate(root)
        if row.format > FORMAT:
            raise CatalogError(
                f"The store at {root} has format {row.format}, and this embedbank reads up to {FORMAT}. "
                "Upgrade embedbank to open it."
            )
        return row

    def _unusable(self, error: BaseException | None) -> CatalogError:
        cause = str(error).partition("\n")[0]
        return CatalogError(f"The catalog at {self.engine.url} cannot be used: {cause}")

    @contextmanager
    def _transaction(self) -> Iterator[sa.Connection]:
        with self.read() as db:
            if self.embedded:
                db.exec_driver_sql("BEGIN IMMEDIATE")
            yield db
            db.commit()

    def _migrate(self, root: Path) -> Row:
        from alembic import command
        from alembic.config import Config

        with self._transaction() as db:
            if not self.embedded:
                db.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            config = Config(attributes={"connection": db})
            config.set_main_option("script_location", "embedbank.catalog:migrations")
            with _migrating:
                command.upgrade(config, "head")
            if not db.execute(meta.update().values(format=FORMAT)).rowcount:
                db.execute(meta.insert().values(id=uuid.uuid4().hex, format=FORMAT, generation=0, root=str(root)))
            return db.execute(sa.select(meta)).one()
