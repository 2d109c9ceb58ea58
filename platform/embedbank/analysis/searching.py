"""The searches of `Embedding`. Each is a function whose first parameter is the embedding."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from embedbank.aliases import Array, Bools, Data, Float32s, Json, Keys
from embedbank.analysis.features import EntityFeatures, Show, Where
from embedbank.analysis.neighbours.exact import NOBODY, Metric
from embedbank.analysis.neighbours.results import COLUMNS, Found, as_queries, query_kind, to_frame
from embedbank.analysis.ticket_index import TicketIndex
from embedbank.arguments import Count
from embedbank.embeddings.lookup import FOUND
from embedbank.errors import InputError, NotFoundError
from embedbank.tables.buffers import nullable, to_numbers
from embedbank.tables.keys import INTEGER, as_keys, cast_keys

if TYPE_CHECKING:
    import pandas as pd

    from embedbank.analysis.embedding import Embedding

MAX_RESULT_ROWS = 200_000_000
"""Of one search. They take about 10 GB while the result is put together."""


@dataclass(slots=True)
class Neighbours:
    """The result of a search: the rows of all queries in order, and a (queries, k) mask of the ranks filled."""

    columns: dict[str, Array | pa.Array]
    filled: Bools

    @property
    def rows(self) -> pa.Table:
        arrays = [nullable(one) if isinstance(one, np.ndarray) else one for one in self.columns.values()]
        return pa.Table.from_arrays(arrays, list(self.columns))


def neighbours(
    embedding: "Embedding",
    keys: Keys,
    k: Count = 10,
    *,
    metric: Metric = "cosine",
    where: Where | None = None,
    show: Show = (),
    exact: bool = False,
) -> "pd.DataFrame":
    """Find the entities nearest to each key, other than the key itself.

    Args:
        keys: One key, or a list, array or column of them.
        k: How many neighbours each query gets.
        metric: "cosine" or "dot", whose scores are similarities, or "l2", whose scores are distances.
        where: Conditions on the neighbours' features, such as `{"plan": "pro", "minutes": {">": 60}}`.
        show: Features to add as columns, such as `["plan", "tickets:category"]`, or an `eb.Window`.
        exact: Compare with every vector. By default, over 50,000 entities are searched approximately.

    Returns:
        A DataFrame of `query`, `rank` (from 1), `key`, `score` and the shown features.

    Raises:
        NotFoundError: The version lacks a key.
        InputError: A feature is unknown, or the result would be too large.
    """
    return to_frame(nearest(embedding, keys=keys, k=k, metric=metric, where=where, show=show, exact=exact).columns)


def search(
    embedding: "Embedding",
    vectors: Data | None = None,
    k: Count = 10,
    *,
    text: Data | None = None,
    rows: Data | None = None,
    metric: Metric = "cosine",
    where: Where | None = None,
    show: Show = (),
    exact: bool = False,
) -> "pd.DataFrame":
    """Find the entities nearest to each vector or, for a ticket embedding, to each text or row.

    Args:
        vectors: One vector, or a matrix with a row for each query. Text or rows may come in its place.
        k: How many neighbours each query gets.
        text: One text or a list.
        rows: Tickets that need not be stored: a dict, a list of dicts, a data frame or a file. Columns may be left out.
        metric: "cosine" or "dot", whose scores are similarities, or "l2", whose scores are distances.
        where: Conditions on the neighbours' features, as for `neighbours`.
        show: Features to add as columns, as for `neighbours`.
        exact: Compare with every vector. By default, over 50,000 entities are searched approximately.

    Returns:
        A DataFrame of `query` (the query's position), `rank` (from 1), `key`, `score` and the shown features.

    Raises:
        InputError: A query is blank, has the wrong dimension or is not finite, a feature is unknown, or the text
            model cannot be loaded.
        ConflictError: The text model's files have changed.
    """
    queries: Json = {"vectors": vectors, "text": text, "rows": rows}
    if text is None and rows is None:
        queries = {query_kind(vectors, embedding.encodes_rows): vectors}
    found = nearest(embedding, k=k, metric=metric, where=where, show=show, exact=exact, **queries)
    return to_frame(found.columns)


def nearest(
    embedding: "Embedding",
    *,
    keys: Keys | None = None,
    vectors: Data | None = None,
    text: Data | None = None,
    rows: Data | None = None,
    k: Count = 10,
    metric: Metric = "cosine",
    where: Where | None = None,
    show: Show = (),
    exact: bool = False,
    features: EntityFeatures | None = None,
) -> Neighbours:
    """Search as `neighbours` and `search` do, without pandas. The server and the command line use this.

    Args:
        keys: The entities to search from.
        vectors: The vectors to search from, in place of `keys`.
        text: The texts to search from, in place of `keys`.
        rows: The rows to search from, in place of `keys`.
        k: How many neighbours each query gets.
        metric: "cosine" or "dot", whose scores are similarities, or "l2", whose scores are distances.
        where: Conditions on the neighbours' features, as for `neighbours`.
        show: Features to add as columns, as for `neighbours`.
        exact: Compare with every vector. By default, over 50,000 entities are searched approximately.
        features: The tables that `where` and `show` may name. The default is all.

    Returns:
        `Neighbours`, whose `rows` is an Arrow table.
    """
    version = embedding.current_version()
    features = features or embedding.features
    if sum(given is not None for given in (keys, vectors, text, rows)) != 1:
        raise InputError("Give either keys or vectors to find the neighbours of, or for tickets either text or rows.")
    own = None if keys is None else as_keys(keys, embedding.key)
    if own is not None:  # An encoder's queries are current, and may be of entities that are newer than its snapshot.
        looked_up = embedding.lookup(own)
        check_known(embedding, own, looked_up.codes == FOUND)
        queries = looked_up.vectors
    elif vectors is not None:
        queries = as_queries(vectors, embedding.dim)
    else:
        queries = encode(embedding, text=text, rows=rows)

    if embedding.encodes_rows:
        tickets = TicketIndex(version, features)
        _check_size(len(queries), k, tickets.count())
        found = tickets.search(queries, own, k, metric, where, exact)
    else:
        stored = embedding.require_version()
        _check_size(len(queries), k, stored.rows)
        positions = NOBODY if own is None else stored.positions(own).astype(np.int64)
        allowed = features.allowed(where, stored) if where else None
        best = embedding.index(metric).search(queries, k, own=positions, allowed=allowed, exact=exact)
        filled = best.positions >= 0
        found = Found(best.scores, filled, stored.keys.take(nullable(best.positions[filled])))

    query, rank = map(np.ascontiguousarray, found.filled.nonzero())
    asked = query if own is None else _plain(cast_keys(own, found.keys.type).take(nullable(query)))
    columns = dict(zip(COLUMNS, (asked, rank + 1, _plain(found.keys), found.scores[found.filled]), strict=True))
    return Neighbours(columns | (features.values(show, found.keys) if show else {}), found.filled)


def encode(embedding: "Embedding", text: Data | None = None, *, rows: Data | None = None) -> Float32s:
    """Compute the vectors of tickets that need not be stored.

    Args:
        text: One text or a list.
        rows: In place of `text`, a dict, a list of dicts, a data frame or a file. Columns may be left out.

    Returns:
        A matrix with a row for each.

    Raises:
        InputError: This is no ticket embedding, or a ticket is blank or has an unknown column.
    """
    version = embedding.current_version()
    if not embedding.encodes_rows:
        raise InputError(
            f"{embedding.ref} cannot encode text or rows: only the methods 'ticket' and 'text' can. "
            "Search it with vectors or keys."
        )
    if (text is None) == (rows is None):
        raise InputError("Give either text or rows.")
    tickets = TicketIndex(version, embedding.features)
    return tickets.encode_text(text) if rows is None else tickets.encode_rows(rows)


def warm(embedding: "Embedding") -> None:
    """Do now what the first search would wait for: load the vectors and any text model, and build the index."""
    if embedding.encodes_rows:
        TicketIndex(embedding.current_version(), embedding.features).warm()
    else:
        embedding.recall()


def check_known(embedding: "Embedding", keys: pa.Array, known: Bools) -> None:
    if not known.all():
        key = keys[int(known.argmin())].as_py()
        raise NotFoundError(f"The key {key!r:.200} is unknown to {embedding.ref}, so it has no neighbours.")


def _check_size(queries: int, k: int, entities: int) -> None:
    rows = queries * min(k, entities)
    if rows > MAX_RESULT_ROWS:
        raise InputError(
            f"k={k:,} for {queries:,} queries would give {rows:,} rows, and the most is {MAX_RESULT_ROWS:,}. "
            "Give a smaller k, or ask in batches."
        )


def _plain(keys: pa.Array) -> Array | pa.Array:
    return to_numbers(keys, np.int64) if keys.type == INTEGER else keys
