"""Read-only SQL over the store's tables and embeddings."""

from typing import TYPE_CHECKING

import pyarrow as pa

from embedbank.aliases import Time
from embedbank.analysis.embedding import open_embedding
from embedbank.embeddings.releases import list_embeddings
from embedbank.embeddings.versions import to_vector_column
from embedbank.errors import InputError, NotFoundError, suggest
from embedbank.storage.repository import Repository
from embedbank.tables.frames import to_frame
from embedbank.tables.reading.database import select
from embedbank.tables.revisions import list_tables, open_table
from embedbank.tables.sql_syntax import Syntax
from embedbank.tables.times import instant_or_now

if TYPE_CHECKING:
    import pandas as pd

MAX_QUERY_LENGTH = 1_000_000


def sql(store: Repository, query: str, *, at: Time | None = None) -> "pd.DataFrame":
    """Run one DuckDB SELECT over the store's tables and embeddings. It can reach nothing else.

    Args:
        query: The SQL. Tables and embeddings go by their names, and a revision or version in quotes: "orders@3".
            An embedding has its key column and `vector`.
        at: See the rows known at this time, and each embedding as it was then. By default, tables have all their rows.

    Returns:
        The result.

    Raises:
        NotFoundError: The query names something that the store lacks.
        InputError: The query is not one valid SELECT.
    """
    return to_frame(sql_rows(store, query, at))


def sql_rows(store: Repository, query: str, at: Time | None) -> pa.Table:
    """Return the result of `sql` in Arrow. DuckDB reads the store's mapped columns where they lie."""
    if len(query) > MAX_QUERY_LENGTH:
        raise InputError(f"The query has {len(query):,} characters, and the most is {MAX_QUERY_LENGTH:,}.")
    embeddings = [release.name for release in list_embeddings(store)]
    stored = [*embeddings, *(table.name for table in list_tables(store)), *store.foreign_names()]
    syntax = Syntax(query)
    sources = dict.fromkeys(stored, pa.table({"name": [""]})) if syntax.lists_tables else {}
    for written in sorted(syntax.tables):
        name, mark, number = written.partition("@")
        matches = [name] if name in stored else [one for one in stored if one.lower() == name.lower()]
        if matches:
            rows_of = _embedding_rows if matches[0] in embeddings else _table_rows
            sources[written] = rows_of(store, matches[0] + mark + number, at)
        elif written.lower() not in syntax.own_names:
            hint = suggest(name, stored) or f" The store has: {', '.join(stored[:30]) or 'none'}."
            raise NotFoundError(f"There is no table or embedding {written!r:.200}.{hint}")
    rows = select(query, sources)
    names = rows.column_names  # DuckDB repeats a name that two joined tables have.
    return rows.rename_columns(
        [f"{name}_{names[:at].count(name)}" if name in names[:at] else name for at, name in enumerate(names)]
    )


def _table_rows(store: Repository, ref: str, at: Time | None) -> pa.Table:
    return open_table(store, ref).to_arrow(None if at is None else instant_or_now(at))


def _embedding_rows(store: Repository, ref: str, at: Time | None) -> pa.Table:
    embedding = open_embedding(store, ref, at)
    version = embedding.require_version()
    return pa.table([version.keys, to_vector_column(version.vectors)], [embedding.key, "vector"])
