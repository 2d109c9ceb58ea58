"""The one way to open DuckDB."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from embedbank.storage.disk import TemporaryFolder

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


@contextmanager
def connect() -> Iterator["DuckDBPyConnection"]:
    """A private database in memory that works in UTC, spills to a temporary folder and never fetches an extension."""
    with TemporaryFolder() as spill, _open(temp_directory=spill) as db:
        yield db


@functools.cache
def calculator() -> "DuckDBPyConnection":
    """A lasting database for scalar functions, which take less time than opening one. Use it through a `cursor`.

    It has no threads of its own, so a forked process can use it too.
    """
    return _open(threads="1")


def _open(**config: str) -> "DuckDBPyConnection":
    import duckdb

    off = ("autoinstall_known_extensions", "autoload_known_extensions", "python_enable_replacements")
    db = duckdb.connect(config={**dict.fromkeys(off, False), **config})
    return db.execute("SET GLOBAL TimeZone = 'UTC'; SET enable_progress_bar = false")
