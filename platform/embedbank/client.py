"""A store's embeddings and models over HTTP, with the calls of a local store."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from datetime import datetime, timedelta
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated, Unpack
from urllib.parse import quote, urlencode

import numpy as np
import orjson
import pyarrow as pa
import urllib3

from embedbank import errors
from embedbank.aliases import Array, Data, Json, Keys, Time
from embedbank.analysis.neighbours.exact import Metric
from embedbank.analysis.neighbours.results import as_queries, to_frame
from embedbank.arguments import Between, Count, checked, checked_methods
from embedbank.embeddings.lookup import Lookup
from embedbank.learning import predictions
from embedbank.learning.predictions import Predictions, RowOptions, StaleTable
from embedbank.tables.keys import as_keys
from embedbank.tables.times import format_instant, instant_or_now

if TYPE_CHECKING:
    import pandas as pd

    from embedbank.serving.schemas import EmbeddingDescription, EmbeddingSummary, ModelDescription

_Items = Array | Sequence[object]
_Seconds = Annotated[float, Between(0.001, 86_400)]
_Retries = Annotated[int, Between(0, 100)]
_ARROW = "application/vnd.apache.arrow.stream"
_RETRIED = (429, 502, 503, 504)
_MAX_KEYS = 10_000  # These bound a batch, at or under the limits in serving/limits.py.
_MAX_QUERIES = 1_000
_MAX_ROWS = 2_000
_MAX_NEIGHBOURS = 100_000
_MAX_VALUES = 4_000_000


class ServerError(errors.EmbedbankError):
    """The server cannot be reached, or refused the key or the request. `status` is None if it never answered."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


@checked
@checked_methods
class Client(AbstractContextManager["Client"]):
    """Reads from `embedbank serve` with a team's key. Threads may share a client, and `with` closes it.

    Large calls go in batches. Any call raises `ServerError` if the server does not answer, or refuses the key.

    Args:
        url: The server's address, such as "http://127.0.0.1:8000".
        key: The team's key, which `embedbank team add` printed.
        timeout: Seconds to wait for the server, or None to wait for ever.
        retries: How often to repeat a request that times out, loses its connection or finds the server busy.

    Raises:
        InputError: The URL or the key is malformed.
    """

    def __init__(self, url: str, key: str, *, timeout: _Seconds | None = 30.0, retries: _Retries = 3) -> None:
        key = key.strip()
        if not re.fullmatch(r"[ -~]+", key):
            raise errors.InputError("key must be the text that `embedbank team add` printed.")
        if not re.match(r"https?://[^/]", url):
            raise errors.InputError(f"url must be one such as 'http://127.0.0.1:8000'; got {url!r}.")
        self.url = url.rstrip("/")
        headers = {"Authorization": f"Bearer {key}", "Accept": _ARROW, "Content-Type": "application/json"}
        retry = urllib3.Retry(
            retries, allowed_methods=None, status_forcelist=_RETRIED, backoff_factor=0.2, raise_on_status=False
        )
        try:
            self._prefix = urllib3.util.parse_url(self.url).path or ""
        except ValueError as error:
            raise errors.InputError(f"{url!r} is not a URL.") from error
        self._pool = urllib3.connection_from_url(self.url, headers=headers, timeout=timeout, retries=retry, maxsize=32)

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connections to the server."""
        self._pool.close()

    def embeddings(self) -> list["EmbeddingSummary"]:
        """List the embeddings, and the vector columns of tables, that this team may read.

        Returns:
            A dict for each, with `name`, `version`, `key`, `dim`, `count`, `as_of`, `owner` and `description`.
        """
        return orjson.loads(self._send("/v1/embeddings"))["embeddings"]

    def embedding(self, ref: str, at: Time | None = None) -> "RemoteEmbedding":
        """Open an embedding, as `Store.embedding` does.

        Args:
            ref: The current version ("user"), one version ("user@3"), or a table's vector column ("tickets:text").
            at: Use the version, and the features, that a row at this time may see. The default is now.

        Returns:
            A handle that keeps its version. Open it again to see a promotion.

        Raises:
            NotFoundError: The embedding does not exist, or this team may not read it.
            LeakageError: `ref` names a version from after `at`.
        """
        when = _at_field(at)
        return RemoteEmbedding(self, orjson.loads(self._send(f"{_path('embeddings', ref)}?{urlencode(when)}")), when)

    def model(self, ref: str) -> "RemoteModel":
        """Open a model, as `Store.model` does.

        Args:
            ref: The newest version ("churn"), or an earlier one ("churn@2").

        Returns:
            A handle that keeps its version.

        Raises:
            NotFoundError: The model does not exist, or this team may not use it.
        """
        return RemoteModel(self, orjson.loads(self._send(_path("models", ref))))

    def _post_batches(self, path: str, field: str, items: _Items, size: int, options: Json) -> Iterator[pa.Table]:
        """Post the items under `field`, `size` at a time, and yield each reply. A batch that is too large is halved."""
        start = 0
        while True:
            batch = items[start : start + max(1, size)]
            try:
                reply = self._send(path, _to_json(options | {field: batch}))
            except ServerError as error:
                if error.status != 413 or len(batch) < 2:
                    raise
                size = len(batch) // 2
                continue
            yield pa.ipc.open_stream(reply).read_all()
            start += len(batch)
            if start >= len(items):
                return

    def _send(self, path: str, body: bytes | None = None) -> bytes:
        try:
            reply = self._pool.urlopen("GET" if body is None else "POST", self._prefix + path, body, redirect=False)
        except urllib3.exceptions.HTTPError as error:
            cause = getattr(error, "reason", error)
            raise ServerError(f"No answer from {self.url} ({type(cause).__name__}: {cause}).") from error
        if reply.status != 200:
            raise _error(reply, self.url)
        return reply.data


@checked_methods
class RemoteEmbedding:
    """One version of an embedding on a server, from `Client.embedding`. Its calls are those of `Embedding`.

    Attributes:
        name, key: The names of the embedding and of its key column. `ref` adds the version, as in "user@3".
        dim: The length of a vector. `len()` gives the number of keys.
        version: The version's number. None for a table's column, and before the first version.
        as_of: The time of the version's data, or None if it is static.
    """

    def __init__(self, client: Client, about: "EmbeddingDescription", when: Json) -> None:
        self.name = about["name"]
        self.key = about["key"]
        self.dim = about["dim"]
        self.version = about["version"]
        self.as_of = datetime.fromisoformat(about["as_of"]) if about["as_of"] else None
        self.ref = self.name if self.version is None else f"{self.name}@{self.version}"
        self._client = client
        self._when = when
        self._count = about["count"] or 0

    def __repr__(self) -> str:
        return f"<RemoteEmbedding {self.ref}: {len(self):,} keys of {self.key}, {self.dim} dimensions>"

    def __len__(self) -> int:
        return self._count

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
        path = f"{_path('embeddings', self.ref)}/lookup"
        parts = list(self._client._post_batches(path, "keys", self._keys(keys), size, self._when))
        vectors = np.concatenate([_matrix(part["vector"]) for part in parts])
        codes = np.concatenate([part["status"].combine_chunks().indices.to_numpy() for part in parts])
        return Lookup(vectors, codes.view(np.uint8), self.version)

    def neighbours(
        self,
        keys: Keys,
        k: Count = 10,
        *,
        metric: Metric = "cosine",
        where: Mapping[str, object] | None = None,
        show: Sequence[str] = (),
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
        return self._nearest("keys", self._keys(keys), k, show, {"metric": metric, "where": where, "exact": exact})

    def search(
        self,
        vectors: Data,
        k: Count = 10,
        *,
        metric: Metric = "cosine",
        where: Mapping[str, object] | None = None,
        show: Sequence[str] = (),
        exact: bool = False,
    ) -> "pd.DataFrame":
        """Find the entities nearest to each vector.

        Args:
            vectors: One vector, or a matrix with a row for each query.
            k, metric, where, show, exact: As for `neighbours`.

        Returns:
            A DataFrame of `query` (the vector's position), `rank` (from 1), `key`, `score` and the shown features.

        Raises:
            InputError: A vector has the wrong dimension or is not finite, or a feature is unknown.
        """
        queries = as_queries(vectors, self.dim)
        return self._nearest("vectors", queries, k, show, {"metric": metric, "where": where, "exact": exact})

    def _keys(self, keys: Keys) -> _Items:
        array = as_keys(keys, self.key)
        return array.to_numpy() if array.type == pa.int64() and not array.null_count else array.to_pylist()

    def _nearest(self, field: str, queries: _Items, k: int, show: Sequence[str], options: Json) -> "pd.DataFrame":
        k = min(k, max(1, len(self)))
        options |= self._when | {"k": k, "show": list(show)}
        path = f"{_path('embeddings', self.ref)}/neighbours"
        parts = []
        done = 0  # Each reply numbers its query vectors from 0.
        for part in self._client._post_batches(path, field, queries, min(_MAX_QUERIES, _MAX_NEIGHBOURS // k), options):
            parts.append(part if field == "keys" else part.set_column(0, "query", [part["query"].to_numpy() + done]))
            done += _metadata(part)["queries"]
        rows = pa.concat_tables(parts)
        return to_frame(dict(zip(rows.column_names, rows.columns, strict=True)))


@checked_methods
class RemoteModel:
    """One version of a model on a server, from `Client.model`. Its calls are those of `Model`.

    Attributes:
        name: The model's name. `ref` adds the version, as in "churn@2".
        kind: "binary", "multiclass" or "regression".
        classes: The classes, in the order of their probabilities.
        inputs: The columns that a row needs. `signature` has their types and categories.
    """

    def __init__(self, client: Client, about: "ModelDescription") -> None:
        from embedbank.learning.signature import Signature  # Only models need the file readers that it loads.

        self.name = about["name"]
        self.ref = f"{self.name}@{about['version']}"
        self.kind = about["kind"]
        self.classes = about["classes"]
        self.inputs = about["inputs"]
        self._client = client
        self.signature = Signature.from_json(dict(about))

    def predict(
        self, rows: Data, *, at: Time | None = None, allow_stale: bool = False, **reading: Unpack[RowOptions]
    ) -> Array:
        """Predict each row from the store as it was at the row's time. An unknown category gives a warning.

        Args:
            rows: A file, a table or a list of dicts, with the columns in `inputs`.
            at: When to ask rows that have no time column. The default is now.
            allow_stale: Whether to accept rows from long after an event table's last event.
            **reading: `timezone` and the options for reading a file, where they differ from the labels'.

        Returns:
            The probability of `classes[1]` or the value, (n,). For a multiclass model, (n, k) probabilities.

        Raises:
            InputError: An input is absent or has a value of the wrong type, or an event table is stale.
        """
        found = self.predictions(rows, at=at, allow_stale=allow_stale, **reading)
        predictions.warn_of_categories(found.unknown, self.signature)
        return found.values

    def predictions(
        self, rows: Data, *, at: Time | None = None, allow_stale: bool = False, **reading: Unpack[RowOptions]
    ) -> Predictions:
        """Predict, and list what the model did not know instead of warning of it.

        Args:
            rows, at, allow_stale, **reading: As for `predict`.

        Returns:
            What `predict` returns, with the unknown categories and IDs, and the stale tables.

        Raises:
            InputError: As for `predict`.
        """
        from embedbank.learning.signature import is_records

        if is_records(rows):
            self.signature.check_fields(rows)
        if reading or not is_records(rows):
            rows = self.signature.table(rows, **reading).to_pylist()
        when = _at_field(at, reading.get("timezone") or self.signature.timezone)
        parts = list(self._client._post_batches(f"{_path('models', self.ref)}/predict", "rows", rows, _MAX_ROWS, when))
        stale: list[StaleTable] = []
        unknown: Json = {}
        for notes in map(_metadata, parts):
            if notes["stale"]:  # The server names only the tables that this team may read.
                stale = list(dict.fromkeys([*stale, *(StaleTable(**table) for table in notes["stale_tables"] or [{}])]))
            for name, new in notes["unknown"].items():
                unknown[name] = list(dict.fromkeys([*unknown.get(name, ()), *new]))[: predictions.MOST_UNKNOWN]
        if not allow_stale:
            predictions.refuse_stale(stale)
        column = pa.concat_tables(parts)["prediction"]
        return Predictions(np.array(_matrix(column) if pa.types.is_nested(column.type) else column), unknown, stale)


def _at_field(at: Time | None, zone: str | None = None) -> Json:
    return {} if at is None else {"at": format_instant(instant_or_now(at, zone))}


def _metadata(reply: pa.Table) -> Json:
    """The fields of an Arrow reply that are not columns."""
    return orjson.loads(reply.schema.metadata[b"embedbank"])


def _path(collection: str, ref: str) -> str:
    return f"/v1/{collection}/{quote(ref, safe='@:').replace('.', '%2E')}"


def _matrix(column: pa.ChunkedArray) -> Array:
    """A column of vectors as a matrix. The server leaves NaN under a null vector."""
    return column.combine_chunks().values.to_numpy().reshape(-1, column.type.list_size)


def _to_json(body: Json) -> bytes:
    try:
        return orjson.dumps(body, _plain, orjson.OPT_SERIALIZE_NUMPY)
    except orjson.JSONEncodeError as error:
        raise errors.InputError(f"{error}. Send numbers, text, booleans, times, lists of them, or None.") from error


def _plain(value: object) -> object:
    """What orjson does not write by itself: pandas' times, series and gaps, decimals, sets and arrays of objects."""
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, Decimal):
        return int(value) if value == value.to_integral_value() else float(value)
    return value.isoformat() if hasattr(value, "isoformat") else list(value)  # type: ignore[call-overload]


def _error(reply: urllib3.BaseHTTPResponse, url: str) -> errors.EmbedbankError:
    """The exception that a local store would have raised, if the reply names one."""
    known = {error.__name__: error for error in (errors.InputError, errors.NotFoundError, errors.LeakageError)}
    try:
        problem = reply.json()
        kind = known.get(problem["error"])
        return kind(problem["detail"]) if kind else ServerError(problem["detail"], reply.status)
    except (ValueError, KeyError, TypeError):
        return ServerError(f"{url} answered {reply.status} {reply.reason}.", reply.status)
