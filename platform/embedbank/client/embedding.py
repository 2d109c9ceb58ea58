"""An embedding on a server."""

import warnings
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pyarrow as pa

from embedbank.aliases import Array, Data, Float32s, Json, Keys, PathLike
from embedbank.analysis.neighbours.exact import Metric
from embedbank.analysis.neighbours.results import as_queries, query_kind, to_frame
from embedbank.arguments import Count, as_tuple, checked_methods
from embedbank.client.connection import Connection, Items, fields_of, matrix_of, path_of
from embedbank.embeddings.lookup import Lookup
from embedbank.errors import InputError
from embedbank.tables import frames
from embedbank.tables.keys import as_keys
from embedbank.tables.reading import read

if TYPE_CHECKING:
    import pandas as pd

    from embedbank.analysis.describing.segments import Segmentation
    from embedbank.serving.schemas.browsing import EmbeddingDescription

_Where = Mapping[Any, object]
_Show = Sequence[Any]
"""Features are text or `Window` objects, whose module is too slow to import here."""
_MAX_KEYS = 10_000  # These bound a batch, at the limits in serving/limits.py.
_MAX_QUERIES = 1_000
_MAX_K = 1_000
_MAX_NEIGHBOURS = 100_000
_MAX_VALUES = 4_000_000


@checked_methods
class RemoteEmbedding:
    """One version of an embedding on a server, from `Client.embedding`. Its calls are those of `Embedding`.

    Attributes:
        name, key: The names of the embedding and of its key column. `ref` adds the version, as in "user@3".
        dim: The length of a vector. `len()` gives the number of keys.
        version: The version's number. None for a table's column, and before the first version.
        space: Vectors are comparable only if their `name` and `space` are equal. None for a table's column.
        release: The number of the release that the version is from, or None if it was asked for by number.
        as_of: The time of the version's data, or None if it is static.
    """

    def __init__(self, connection: Connection, ref: str, about: "EmbeddingDescription", when: Json) -> None:
        self.name = about["name"]
        self.key = about["key"]
        self.dim = about["dim"]
        self.version = about["version"]
        self.space = about["space"]
        self.release = about["release"]
        self.as_of = datetime.fromisoformat(about["as_of"]) if about["as_of"] else None
        self.ref = self.name if self.version is None else f"{self.name}@{self.version}"
        self._connection = connection
        self._path = path_of("embeddings", ref if self.version is None else self.ref)
        self._when = when
        self._encodes_rows = about["encodes_rows"]
        self._count = about["count"] or 0

    def __repr__(self) -> str:
        return f"<RemoteEmbedding {self.ref}: {len(self):,} keys of {self.key}, {self.dim} dimensions>"

    def __len__(self) -> int:
        return self._count

    @cached_property
    def keys(self) -> Array:
        """The keys, in the order of `vectors`. They are fetched on first use."""
        listed = self._connection.post_for_table(f"{self._path}/keys", self._when)
        return listed["key"].to_numpy()

    @property
    def vectors(self) -> Float32s:
        """A matrix with a row for each of `keys`. Each use fetches it."""
        return self.lookup(self.keys).vectors

    def lookup(self, keys: Keys) -> Lookup:
        """Look up the vectors of keys.

        Args:
            keys: One key, or a list, array or column of them.

        Returns:
            A `Lookup` with `vectors` and a `status` for each key: "found", "fallback" or "missing".

        Raises:
            InputError: The keys are not integers or text.
        """
        size = min(_MAX_KEYS, _MAX_VALUES // self.dim)
        parts = list(self._connection.post_batches(f"{self._path}/lookup", "keys", self._keys(keys), size, self._when))
        vectors = np.concatenate([matrix_of(part["vector"]) for part in parts])
        codes = np.concatenate([part["status"].combine_chunks().indices.to_numpy() for part in parts])
        return Lookup(vectors, codes.view(np.uint8), self.version)

    def neighbours(
        self,
        keys: Keys,
        k: Count = 10,
        *,
        metric: Metric = "cosine",
        where: _Where | None = None,
        show: _Show = (),
        exact: bool = False,
    ) -> "pd.DataFrame":
        """Find the entities nearest to each key, other than the key itself.

        Args:
            keys: One key, or a list, array or column of them.
            k: How many neighbours each query gets.
            metric: "cosine" or "dot", whose scores are similarities, or "l2", whose scores are distances.
            where: Conditions on the neighbours' features, such as `{"plan": "pro"}`. Needs a grant of their table.
            show: Features to add as columns. Needs a grant of their table.
            exact: Compare with every vector, however many there are.

        Returns:
            A DataFrame of `query`, `rank` (from 1), `key`, `score` and the shown features.

        Raises:
            NotFoundError: The version lacks a key.
            InputError: A feature is unknown, or `k` is over the server's limit.
        """
        return self._nearest("keys", self._keys(keys), k, {"metric": metric, "exact": exact} | _features(where, show))

    def search(
        self,
        vectors: Data | None = None,
        k: Count = 10,
        *,
        text: Data | None = None,
        rows: Data | None = None,
        metric: Metric = "cosine",
        where: _Where | None = None,
        show: _Show = (),
        exact: bool = False,
    ) -> "pd.DataFrame":
        """Find the entities nearest to each vector or, for a ticket embedding, to each text or row.

        Args:
            vectors: One vector, or a matrix with a row for each query. Text or rows may come in its place.
            text: One text or a list.
            rows: Tickets that need not be stored: a dict, a list of dicts, a data frame or a file.
            k, metric, where, show, exact: As for `neighbours`.

        Returns:
            A DataFrame of `query` (the query's position), `rank` (from 1), `key`, `score` and the shown features.

        Raises:
            InputError: A query is blank, has the wrong dimension or is not finite, or a feature is unknown.
        """
        given = {"vectors": vectors, "text": text, "rows": rows}
        kinds = [kind for kind, queries in given.items() if queries is not None]
        if len(kinds) != 1:
            raise InputError("Give either vectors to search from, or for tickets either text or rows.")
        queries = given[kinds[0]]
        options = {"metric": metric, "exact": exact} | _features(where, show)
        match query_kind(vectors, self._encodes_rows) if vectors is not None else kinds[0]:
            case "text":
                return self._nearest("texts", as_tuple(queries), k, options)
            case "rows":
                return self._nearest("rows", _records(queries), k, options)
        return self._nearest("vectors", as_queries(queries, self.dim), k, options)

    def lookalikes(
        self, seeds: Keys, k: Count = 100, *, where: _Where | None = None, show: _Show = ()
    ) -> "pd.DataFrame":
        """Find the entities that are most like a set of seeds.

        Args:
            seeds: Up to 10,000 keys. Those that the version lacks are left out, with a warning.
            k: How many entities to find, up to 10,000.
            where, show: As for `neighbours`.

        Returns:
            A DataFrame of `rank` (from 1), `key`, `score` and the shown features. It never holds a seed.

        Raises:
            NotFoundError: The version has none of the seeds.
            InputError: There are no seeds or too many, or a feature is unknown.
        """
        distinct = as_keys(seeds, self.key).drop_null().unique().to_pylist()
        body = self._when | {"seeds": distinct, "k": k} | _features(where, show)
        rows = self._connection.post_for_table(f"{self._path}/lookalikes", body)
        if unknown := fields_of(rows)["unknown_seeds"]:
            warnings.warn(f"{unknown:,} of the seeds are unknown to {self.ref}, and were left out.", stacklevel=3)
        return frames.to_frame(rows)

    def segments(self, count: Count = 8) -> "Segmentation":
        """Cluster the entities, and say from the tables that this team may read what sets each cluster apart.

        Args:
            count: The number of segments, from 2 to 100.

        Returns:
            The segments, with `to_pandas()` for each entity's segment, and `summary()`.

        Raises:
            InputError: There are fewer entities than segments.
        """
        from embedbank.analysis.describing.segments import Difference, Segment, Segmentation

        members = self._connection.post_for_table(f"{self._path}/segments", self._when | {"count": count})
        segments = [
            Segment(one["segment"], one["size"], [Difference(**difference) for difference in one["differences"]])
            for one in fields_of(members)["segments"]
        ]
        keys = as_keys(members["key"], self.key)
        return Segmentation(self.ref, self.key, keys, members["segment"].to_numpy(), segments)

    def why(self, first: Keys, second: Keys, k: Count = 10) -> "pd.DataFrame":
        """Say what two entities have in common, in the tables that this team may read.

        Args:
            first, second: The two keys.
            k: The most things to list, up to 100.

        Returns:
            A DataFrame of `feature`, what both have `in_common`, and the `share` of all entities that do. The rarest
            comes first.

        Raises:
            NotFoundError: The version lacks a key.
        """
        import pandas as pd

        pair = [*as_keys(first, self.key).to_pylist(), *as_keys(second, self.key).to_pylist()]
        if len(pair) != 2:
            raise InputError("why compares two different entities, so give one key for each.")
        body = self._when | {"first": pair[0], "second": pair[1], "k": k}
        shared = self._connection.post_for_json(f"{self._path}/why", body)["shared"]
        return pd.DataFrame(shared, columns=["feature", "in_common", "share"])

    def head(self, n: Count = 5) -> "pd.DataFrame":
        """Show the first entities.

        Args:
            n: How many.

        Returns:
            The first rows of `to_pandas`.
        """
        return self._to_pandas(self._export(n))

    def to_pandas(self) -> "pd.DataFrame":
        """Fetch every entity.

        Returns:
            A row for each: its key, then the vector of "user" as the columns "user_0", "user_1" and so on.
        """
        return self._to_pandas(self._export())

    def export(
        self, path: PathLike, format: Literal["word2vec", "glove", "projector"] | None = None
    ) -> list[Path | str]:
        """Fetch the keys and vectors, and write them to a file.

        Args:
            path, format: As for `Embedding.export`.

        Returns:
            The files written.

        Raises:
            InputError: The suffix is unknown, or the file cannot be written.
        """
        from embedbank.analysis.vector_files import write_vectors
        from embedbank.embeddings.versions import draft

        rows = self._export()
        return write_vectors(draft(rows["key"], matrix_of(rows["vector"]), as_of=0, copy=False), self.key, path, format)

    def _export(self, limit: int | None = None) -> pa.Table:
        return self._connection.post_for_table(f"{self._path}/export", self._when | {"limit": limit})

    def _to_pandas(self, rows: pa.Table) -> "pd.DataFrame":
        from embedbank.joins.training_sets.result import TrainingSet

        vectors = {self.name: rows["vector"].combine_chunks()}
        return TrainingSet(pa.table({self.key: rows["key"]}), vectors, {}).to_pandas()

    def _keys(self, keys: Keys) -> Items:
        array = as_keys(keys, self.key)
        return array.to_numpy() if array.type == pa.int64() and not array.null_count else array.to_pylist()

    def _nearest(self, field: str, queries: Items, k: int, options: Json) -> "pd.DataFrame":
        k = k if k <= _MAX_K else min(k, max(_MAX_K, len(self)))  # More than there are entities is no error.
        options |= self._when | {"k": k}
        path = f"{self._path}/{'neighbours' if field in ('keys', 'vectors') else 'search'}"
        parts = []
        done = 0  # Each reply numbers its query vectors from 0.
        for part in self._connection.post_batches(
            path, field, queries, min(_MAX_QUERIES, _MAX_NEIGHBOURS // k), options
        ):
            parts.append(part if field == "keys" else part.set_column(0, "query", [part["query"].to_numpy() + done]))
            done += fields_of(part)["queries"]
        rows = pa.concat_tables(parts)
        return to_frame(dict(zip(rows.column_names, rows.columns, strict=True)))


def _features(where: _Where | None, show: _Show) -> Json:
    """The fields `where` and `show` of a request."""
    return {
        "where": where and {_name(feature): test for feature, test in where.items()},
        "show": list(map(_name, show)),
    }


def _name(feature: object) -> str:
    if isinstance(feature, str):
        return feature
    from embedbank.client.features import features_json, spell

    return features_json(spell(feature))


def _records(rows: Any) -> Items:
    """Rows as a list of dicts. Those that are dicts already are left for the server to read as its table was read."""
    if isinstance(rows, Mapping) and not any(isinstance(value, list | np.ndarray) for value in rows.values()):
        return [rows]
    return rows if isinstance(rows, list | tuple) and query_kind(rows) == "rows" else read(rows).to_pylist()
