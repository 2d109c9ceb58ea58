"""The one way to open DuckDB."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


@contextmanager
def connect() -> Iterator["DuckDBPyConnection"]:
    """A private database in memory that works in UTC, spills to a temporary folder and never fetches an extension."""
    import duckdb

    with tempfile.TemporaryDirectory(prefix="embedbank-") as spill:
        config: dict[str, str | bool | int | float | list[str]] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "temp_directory": spill,
        }
        with duckdb.connect(config=config) as db:
            db.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            yield db


def quoted(name: str) -> str:
    """A column's or a table's name for SQL."""
    return '"' + name.replace('"', '""') + '"'
