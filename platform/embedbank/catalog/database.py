"""Connections and transactions, on SQLite or PostgreSQL."""

import os
import uuid
import weakref
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import orjson
import sqlalchemy as sa

from embedbank.catalog import migrating
from embedbank.catalog.schema import FORMAT, Row, meta
from embedbank.catalog.urls import printable
from embedbank.errors import CatalogError, require

WAIT_SECONDS = 120
"""How long a writer waits for its turn on SQLite."""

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
        # A writer waits for the row in `meta`, and must then see what was committed while it waited.
        options = {"isolation_level": "READ COMMITTED", "connect_args": {"connect_timeout": 10}}
        return sa.create_engine(url, pool_pre_ping=True, **options, **shared)
    # The rollback journal, unlike WAL, lets a store be copied with `cp` and read from a read-only folder.
    engine = sa.create_engine(url, connect_args={"timeout": WAIT_SECONDS, "isolation_level": None}, **shared)
    sa.event.listen(engine, "connect", lambda connection, _: connection.execute("PRAGMA synchronous = EXTRA"))
    return engine


class Catalog:
    """The database that says what a store holds. Readers never wait long; writers take turns."""

    def __init__(self, url: sa.URL) -> None:
        self.engine = _engine(url)
        self.embedded = self.engine.name == "sqlite"
        self._outdated = False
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
            if self._outdated:
                migrating.migrate(db)
            db.execute(meta.update().values(generation=meta.c.generation + 1, format=newest))
            yield db
        self._outdated = False

    def generation(self) -> int:
        """Return a number that grows with every write, so that a reader can tell when to read again."""
        try:  # Every online read asks, and the driver's own connection answers in a third of the time.
            with closing(self.engine.raw_connection()) as db:
                cursor = db.cursor()
                cursor.execute("SELECT generation FROM meta")
                return cursor.fetchall()[0][0]
        except self.engine.dialect.loaded_dbapi.Error as error:
            raise self._unusable(error) from error

    def vacuum(self, tables: Iterable[sa.Table]) -> None:
        """Rewrite these tables, or on SQLite all, so that no free page keeps the text of a changed or deleted row."""
        with self.read() as db:
            if self.embedded:
                db.exec_driver_sql("VACUUM")
            else:
                names = ", ".join(table.name for table in tables)
                db.execution_options(isolation_level="AUTOCOMMIT").exec_driver_sql(f"VACUUM FULL {names}")

    def open(self, root: Path) -> Row:
        """Create or migrate the catalog if it needs that, and return its `meta` row.

        SQLite is migrated only by the first write, since the store may be a backup or in a read-only folder.
        """
        with self.read() as db:
            row = self._meta(db)
            current = migrating.is_current(db)
        if row is not None and row.format > FORMAT:
            raise CatalogError(
                f"The store at {root} has format {row.format}, and this embedbank reads up to {FORMAT}. "
                "Upgrade embedbank to open it."
            )
        if row is None or not (current or self.embedded):
            return self._migrate(root)
        if not (current or self._outdated):
            self._outdated = True
            self.engine.dispose()
            sa.event.listen(self.engine, "connect", lambda connection, _: migrating.attach_empty_tables(connection))
        return row

    def _meta(self, db: sa.Connection) -> Row | None:
        if not db.dialect.has_table(db, meta.name):
            return None
        try:
            return db.execute(sa.select(meta)).first()
        except sa.exc.ProgrammingError as error:  # Another application's table has the name, or rights are lacking.
            raise self._unusable(error.orig) from error

    def _migrate(self, root: Path) -> Row:
        with self._transaction() as db:
            try:
                migrating.migrate(db)
            except sa.exc.ProgrammingError as error:
                raise self._unusable(error.orig) from error
            if self._meta(db) is None:
                db.execute(meta.insert().values(id=uuid.uuid4().hex, format=FORMAT, generation=0, root=str(root)))
            return db.execute(sa.select(meta)).one()

    def _unusable(self, error: BaseException | None) -> CatalogError:
        cause = str(error).partition("\n")[0]
        return CatalogError(f"The catalog at {printable(self.engine.url)} cannot be used: {cause}")

    @contextmanager
    def _transaction(self) -> Iterator[sa.Connection]:
        with self.read() as db:
            if self.embedded:
                db.exec_driver_sql("BEGIN IMMEDIATE")
            yield db
            db.commit()
