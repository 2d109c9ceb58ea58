"""Creating the catalog's tables, and bringing those of an earlier format up to date."""

import sqlite3
import threading

import sqlalchemy as sa

from embedbank.catalog import schema

VERSION_TABLE = "embedbank_version"
"""Where Alembic records the last migration. Another application in the database may have Alembic's default table."""

_FIRST = "0001"
_DEFAULT_VERSION_TABLE = sa.table("alembic_version", sa.column("version_num"))
_ADVISORY_LOCK = 0x656D6264  # "embd" in ASCII
_migrating = threading.Lock()  # Alembic keeps its context in module globals.


def is_current(db: sa.Connection) -> bool:
    """Whether the last migration has run."""
    if not db.dialect.has_table(db, VERSION_TABLE):
        return False
    return str(db.scalar(sa.text(f"SELECT version_num FROM {VERSION_TABLE}"))) >= f"{schema.SCHEMA_FORMAT:04}"


def migrate(db: sa.Connection) -> None:
    """Run the migrations that the catalog lacks, in the caller's transaction."""
    from alembic import command
    from alembic.config import Config

    if db.dialect.name == "postgresql":
        db.execute(sa.select(sa.func.pg_advisory_xact_lock(_ADVISORY_LOCK)))
    config = Config(attributes={"connection": db})
    config.set_main_option("script_location", "embedbank.catalog:migrations")
    with _migrating:
        if db.dialect.has_table(db, schema.meta.name) and not db.dialect.has_table(db, VERSION_TABLE):
            _leave_default_version_table(db)
            command.stamp(config, _FIRST)
        command.upgrade(config, "head")


def _leave_default_version_table(db: sa.Connection) -> None:
    """Formats 1 and 2 recorded their one migration in Alembic's default table."""
    table = _DEFAULT_VERSION_TABLE
    db.execute(table.delete().where(table.c.version_num == _FIRST))
    if db.execute(table.select()).first() is None:
        db.exec_driver_sql(f"DROP TABLE {table.name}")


def attach_empty_tables(connection: sqlite3.Connection) -> None:
    """Let a SQLite catalog of an earlier format be read as it is: the tables that it lacks are empty ones in memory.

    SQLite looks in the main database first, so the real tables take over once any process has migrated it.
    """
    connection.execute("ATTACH ':memory:' AS empty")
    for table in (schema.erasures, schema.pins):
        connection.execute(f"CREATE TABLE empty.{table.name} ({', '.join(map(repr, table.columns.keys()))})")
