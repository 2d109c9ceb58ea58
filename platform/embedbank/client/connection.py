"""Requests to a server: their bodies, batches, retries and errors."""

import re
import shutil
from collections.abc import Iterator, Sequence
from datetime import timedelta
from decimal import Decimal
from typing import cast
from urllib.parse import quote

import numpy as np
import orjson
import pyarrow as pa
import urllib3

from embedbank import errors
from embedbank.aliases import Array, Json, Time
from embedbank.tables.times import format_instant, instant_or_now

Items = Array | Sequence[object]
Body = bytes | memoryview
ARROW = "application/vnd.apache.arrow.stream"
_JSON = "application/json"
_RETRIED = (429, 502, 503, 504)
_CHUNK_BYTES = 1 << 20
"""A large reply is read this much at a time."""
_LOCAL_ERRORS = (errors.InputError, errors.NotFoundError, errors.LeakageError, errors.ConflictError)


class ServerError(errors.EmbedbankError):
    """The server cannot be reached, or refused the key or the request. `status` is None if it never answered."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Connection:
    """A pool of connections to one server, with a team's key. Threads may share it."""

    def __init__(self, url: str, key: str, timeout: float | None, retries: int) -> None:
        key = key.strip()
        if not re.fullmatch(r"[ -~]+", key):
            raise errors.InputError("key must be the text that `embedbank team add` printed.")
        if not re.match(r"https?://[^/]", url):
            raise errors.InputError(f"url must be one such as 'http://127.0.0.1:8000'; got {url!r}.")
        self.url = url.rstrip("/")
        self._arguments = (url, key, timeout, retries)
        self._headers = {"Authorization": f"Bearer {key}", "Accept": ARROW}
        self._retry = urllib3.Retry(
            retries, allowed_methods=None, status_forcelist=_RETRIED, backoff_factor=0.2, raise_on_status=False
        )
        try:
            self._prefix = urllib3.util.parse_url(self.url).path or ""
        except ValueError as error:
            raise errors.InputError(f"{url!r} is not a URL.") from error
        self._pool = urllib3.connection_from_url(self.url, timeout=timeout, maxsize=32)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """A copy opens connections of its own."""
        return type(self), self._arguments

    def close(self) -> None:
        self._pool.close()

    def get(self, path: str) -> Json:
        return orjson.loads(self.send(path))

    def post_for_json(self, path: str, body: Json) -> Json:
        return orjson.loads(self.send(path, _to_json(body)))

    def post_for_table(self, path: str, body: Json) -> pa.Table:
        return read_table(self.send(path, _to_json(body)))

    def post_batches(self, path: str, field: str, items: Items, size: int, options: Json) -> Iterator[pa.Table]:
        """Post the items under `field`, `size` at a time, and yield each reply. A batch that is too large is halved."""
        start = 0
        while True:
            batch = items[start : start + max(1, size)]
            try:
                reply = self.post_for_table(path, options | {field: batch})
            except ServerError as error:
                if error.status != 413 or len(batch) < 2:
                    raise
                size = len(batch) // 2
                continue
            yield reply
            start += len(batch)
            if start >= len(items):
                return

    def send(self, path: str, body: Body | None = None, content_type: str = _JSON) -> Body:
        """GET a path, or POST a body to it, and return the reply's bytes."""
        try:
            reply, data = self._exchange(self._prefix + path, body, self._headers | {"Content-Type": content_type})
        except urllib3.exceptions.HTTPError as error:
            cause = getattr(error, "reason", error)
            raise ServerError(f"No answer from {self.url} ({type(cause).__name__}: {cause}).") from error
        if reply.status != 200:
            raise _error(reply, data, self.url)
        return data

    def _exchange(self, path: str, body: Body | None, headers: Json) -> tuple[urllib3.BaseHTTPResponse, Body]:
        """urllib3 repeats a request until a reply begins. This also repeats one whose reply breaks off."""
        method = "GET" if body is None else "POST"
        sent = cast(bytes | None, body)  # urllib3 takes any buffer, although its annotation does not say so.
        retry = self._retry
        while True:
            reply = self._pool.urlopen(method, path, sent, headers, retry, redirect=False, preload_content=False)
            try:
                return reply, _read(reply)
            except urllib3.exceptions.HTTPError as error:
                retry = (reply.retries or retry).increment(method, path, error=error)
                retry.sleep()


def path_of(collection: str, ref: str) -> str:
    return f"/v1/{collection}/{quote(ref, safe='@:').replace('.', '%2E')}"


def at_field(at: Time | None, zone: str | None = None) -> Json:
    return {} if at is None else {"at": format_instant(instant_or_now(at, zone))}


def read_table(reply: Body) -> pa.Table:
    """Read an Arrow reply, without a copy."""
    return pa.ipc.open_stream(pa.py_buffer(reply)).read_all()


def fields_of(reply: pa.Table) -> Json:
    """The fields of an Arrow reply that are not columns."""
    return orjson.loads(reply.schema.metadata[b"embedbank"])


def matrix_of(column: pa.ChunkedArray) -> Array:
    """A column of vectors as a matrix. The server leaves NaN under a null vector."""
    return column.combine_chunks().values.to_numpy().reshape(-1, column.type.list_size)


def plain_value(value: object) -> object:
    """Convert what JSON writers do not take: times, NumPy's and pandas' values and gaps, decimals and sets."""
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, Decimal):
        return int(value) if value == value.to_integral_value() else float(value)
    if isinstance(value, np.generic):
        return str(value) if isinstance(value, np.datetime64) else value.item()
    return value.isoformat() if hasattr(value, "isoformat") else list(value)  # type: ignore[call-overload]


def unsendable(error: Exception) -> errors.InputError:
    return errors.InputError(f"{error}. Send numbers, text, booleans, times, lists of them, or None.")


def _to_json(body: Json) -> bytes:
    try:
        return orjson.dumps(body, plain_value, orjson.OPT_SERIALIZE_NUMPY)
    except orjson.JSONEncodeError as error:
        raise unsendable(error) from error


def _read(reply: urllib3.BaseHTTPResponse) -> Body:
    """Read a large reply into Arrow's memory. As `bytes`, most of its time would go to the first touch of each page."""
    size = reply.length_remaining or 0
    if size <= _CHUNK_BYTES or "Content-Encoding" in reply.headers:
        return reply.read()
    buffer = pa.allocate_buffer(size)
    reply.decode_content = False
    shutil.copyfileobj(reply, pa.FixedSizeBufferWriter(buffer), _CHUNK_BYTES)
    return memoryview(buffer)


def _error(reply: urllib3.BaseHTTPResponse, data: Body, url: str) -> errors.EmbedbankError:
    """The exception that a local store would have raised, if the reply names one."""
    known = {error.__name__: error for error in _LOCAL_ERRORS}
    try:
        problem = orjson.loads(data)
        kind = known.get(problem["error"])
        return kind(problem["detail"]) if kind else ServerError(problem["detail"], reply.status)
    except (ValueError, KeyError, TypeError):
        return ServerError(f"{url} answered {reply.status} {reply.reason}.", reply.status)
