"""A store's embeddings and models over HTTP, with the calls of a local store."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, Self, Unpack
from urllib.parse import quote, urlencode

import numpy as np
import orjson
import pyarrow as pa
import urllib3
from numpy.typing import NDArray

from embedbank import errors
from embedbank.arguments import Between, Count, checked, checked_methods
from embedbank.embeddings.lookup import Lookup
from embedbank.learning.predictions import (
    MOST_UNKNOWN,
    Predictions,
    RowOptions,
    StaleTable,
    refuse_stale,
    warn_of_categories,
)
from embedbank.neighbours.exact import Metric
from embedbank.neighbours.results import as_queries, to_frame
from embedbank.tables.keys import as_keys
from embedbank.tables.times import format_instant, instant_or_now

if TYPE_CHECKING:
    import pandas as pd

    from embedbank.learning.signature import Signature

_ARROW = "application/vnd.apache.arrow.stream"
_RETRIED = (429, 502, 503, 504)
# A batch stays inside these, which are inside a server's limits.
_KEYS, _QUERIES, _ROWS, _NEIGHBOURS, _VALUES = 10_000, 1_000, 2_000, 100_000, 4_000_000


class ServerError(errors.EmbedbankError):
    """The server cannot be reached, or refused the key or the request. `status` is None if it never answered."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


@checked
@checked_methods
class Client:
    """Reads from `embedbank serve` with a team's key. Threads may share one.

    A request that times out after `timeout` seconds, loses its connection or finds the server busy is tried again,
    up to `retries` times. Large calls go in batches.
    """

    def __init__(
        self,
        url: str,
        key: str,
        *,
        timeout: Annotated[float, Between(0.001, 86_400)] | None = 30.0,
        retries: Annotated[int, Between(0, 100)] = 3,
    ) -> None:
        if not (key := key.strip()).isascii() or not key.isprintable() or not key:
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

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._pool.close()

    def embeddings(self) -> list[dict[str, Any]]:
        """What this team may read."""
        return self._get("/v1/embeddings")["embeddings"]

    def embedding(self, ref: str, at: Any = None) -> "RemoteEmbedding":
        """As `Store.embedding`. The handle keeps its version, so the batches of one call never mix versions."""
        when = {} if at is None else {"at": format_instant(instant_or_now(at))}
        return RemoteEmbedding(self, self._get(f"{_path('embeddings', ref)}?{urlencode(when)}"), when)

    def model(self, ref: str) -> "RemoteModel":
        return RemoteModel(self, self._get(_path("models", ref)))

    def _batches(self, path: str, field: str, items: Any, size: int, rest: dict[str, Any]) -> Iterator[pa.Table]:
        """The reply to each batch of items. One that the server finds too large is halved."""
        start, size = 0, max(1, size)
        while True:
            body = _to_json(rest | {field: items[start : start + size]})
            try:
                reply = self._send(path, body)
            except ServerError as error:
                if error.status != 413 or (size := min(size, len(items) - start) // 2) == 0:
                    raise
                continue
            yield pa.ipc.open_stream(reply).read_all()
            if (start := start + size) >= len(items):
                return

    def _get(self, path: str) -> Any:
        return orjson.loads(self._send(path))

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
    """One version of an embedding on a server. Its calls are those of `Embedding`."""

    def __init__(self, client: Client, about: dict[str, Any], when: dict[str, str]) -> None:
        self.name: str = about["name"]
        self.key: str = about["key"]
        self.dim: int = about["dim"]
        self.version: int | None = about["version"]
        self.as_of = datetime.fromisoformat(about["as_of"]) if about["as_of"] else None
        self.ref = self.name if self.version is None else f"{self.name}@{self.version}"
        self._client, self._when, self._count = client, when, about["count"]
        self._path = _path("embeddings", self.ref)

    def __repr__(self) -> str:
        return f"<RemoteEmbedding {self.ref}: {len(self):,} keys of {self.key}, {self.dim} dimensions>"

    def __len__(self) -> int:
        return self._count

    def lookup(self, keys: Any) -> Lookup:
        size = min(_KEYS, _VALUES // self.dim)
        parts = list(self._client._batches(f"{self._path}/lookup", "keys", self._keys(keys), size, self._when))
        vectors = np.concatenate([_matrix(part["vector"]) for part in parts])
        codes = np.concatenate([part["status"].combine_chunks().indices.to_numpy() for part in parts])
        return Lookup(vectors, codes.view(np.uint8), self.version)

    def neighbours(
        self,
        keys: Any,
        k: Count = 10,
        *,
        metric: Metric = "cosine",
        where: Mapping[str, Any] | None = None,
        show: Sequence[str] = (),
        exact: bool = False,
    ) -> "pd.DataFrame":
        return self._nearest("keys", self._keys(keys), k, show, {"metric": metric, "where": where, "exact": exact})

    def search(
        self,
        vectors: Any,
        k: Count = 10,
        *,
        metric: Metric = "cosine",
        where: Mapping[str, Any] | None = None,
        show: Sequence[str] = (),
        exact: bool = False,
    ) -> "pd.DataFrame":
        queries = as_queries(vectors, self.dim)
        return self._nearest("vectors", queries, k, show, {"metric": metric, "where": where, "exact": exact})

    def _keys(self, keys: Any) -> Any:
        array = as_keys(keys, self.key)
        return array.to_numpy() if array.type == pa.int64() and not array.null_count else array.to_pylist()

    def _nearest(
        self, field: str, queries: Any, k: int, show: Sequence[str], options: dict[str, Any]
    ) -> "pd.DataFrame":
        k = min(k, max(1, len(self)))
        options |= self._when | {"k": k, "show": list(show)}
        size = min(_QUERIES, _NEIGHBOURS // k)
        parts, done = [], 0
        for part in self._client._batches(f"{self._path}/neighbours", field, queries, size, options):
            sent = orjson.loads(part.schema.metadata[b"embedbank"])["queries"]
            parts.append(part if field == "keys" else part.set_column(0, "query", [part["query"].to_numpy() + done]))
            done += sent
        rows = pa.concat_tables(parts)
        return to_frame(dict(zip(rows.column_names, rows.columns, strict=True)))


@checked_methods
class RemoteModel:
    """One version of a model on a server. Its calls are those of `Model`."""

    def __init__(self, client: Client, about: dict[str, Any]) -> None:
        self.name: str = about["name"]
        self.ref = f"{self.name}@{about['version']}"
        self.kind: str = about["kind"]
        self.classes: list[Any] | None = about["classes"]
        self.inputs: list[str] = about["inputs"]
        self._client = client
        self._about = about

    @cached_property
    def signature(self) -> "Signature":
        from embedbank.learning.signature import Signature

        return Signature.from_json(self._about)

    def predict(
        self, rows: Any, *, at: Any = None, allow_stale: bool = False, **reading: Unpack[RowOptions]
    ) -> NDArray[np.floating[Any]]:
        found = self.predictions(rows, at=at, allow_stale=allow_stale, **reading)
        warn_of_categories(found.unknown, self.signature)
        return found.values

    def predictions(
        self, rows: Any, *, at: Any = None, allow_stale: bool = False, **reading: Unpack[RowOptions]
    ) -> Predictions:
        from embedbank.learning.signature import is_records

        if is_records(rows):
            self.signature.check_fields(rows)
        if reading or not is_records(rows):
            rows = self.signature.table(rows, **reading).to_pylist()
        zone = reading.get("timezone") or self.signature.timezone
        when = {} if at is None else {"at": format_instant(instant_or_now(at, zone))}
        parts = list(self._client._batches(f"{_path('models', self.ref)}/predict", "rows", rows, _ROWS, when))
        replies = [orjson.loads(part.schema.metadata[b"embedbank"]) for part in parts]
        stale = list(dict.fromkeys(table for reply in replies for table in _stale_tables(reply)))
        if not allow_stale:
            refuse_stale(stale)
        column = pa.concat_tables(parts)["prediction"]
        values = np.array(_matrix(column) if pa.types.is_nested(column.type) else column)
        return Predictions(values, _merged(reply["unknown"] for reply in replies), stale)


def _stale_tables(reply: dict[str, Any]) -> list[StaleTable]:
    return [StaleTable(**table) for table in reply["stale_tables"]] or [StaleTable()] * reply["stale"]


def _merged(batches: Iterable[dict[str, list[Any]]]) -> dict[str, list[Any]]:
    unknown: dict[str, list[Any]] = {}
    for batch in batches:
        for column, values in batch.items():
            unknown[column] = list(dict.fromkeys([*unknown.get(column, ()), *values]))[:MOST_UNKNOWN]
    return unknown


def _path(collection: str, ref: str) -> str:
    return f"/v1/{collection}/{quote(ref, safe='@:').replace('.', '%2E')}"


def _matrix(column: pa.ChunkedArray) -> NDArray[Any]:
    """The server leaves NaN under a null vector."""
    return column.combine_chunks().values.to_numpy().reshape(-1, column.type.list_size)


def _to_json(body: dict[str, Any]) -> bytes:
    try:
        return orjson.dumps(body, _plain, orjson.OPT_SERIALIZE_NUMPY)
    except orjson.JSONEncodeError as error:
        raise errors.InputError(f"{error}. Send numbers, text, booleans, times, lists of them, or None.") from error


def _plain(value: Any) -> Any:
    """What orjson does not write by itself: pandas' times, series and gaps, decimals, sets and arrays of objects."""
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, Decimal):
        return int(value) if value == value.to_integral_value() else float(value)
    return value.isoformat() if hasattr(value, "isoformat") else list(value)


def _error(reply: urllib3.BaseHTTPResponse, url: str) -> errors.EmbedbankError:
    """The exception that a local store would have raised, if the reply names one."""
    try:
        problem = reply.json()
        kind, detail = problem["error"], problem["detail"]
    except (ValueError, KeyError, TypeError):
        return ServerError(f"{url} answered {reply.status} {reply.reason}.", reply.status)
    known = {error.__name__: error for error in (errors.InputError, errors.NotFoundError, errors.LeakageError)}
    return known[kind](detail) if kind in known else ServerError(detail, reply.status)
