"""Replies in JSON and Arrow, and the reply to each error."""

import logging
from collections.abc import Mapping
from typing import Any

import orjson
import pyarrow as pa
import pydantic
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import Response

from embedbank.errors import CatalogError, DamagedError, EmbedbankError, NotFoundError

ARROW = "application/vnd.apache.arrow.stream"
EXPECTED = (EmbedbankError, HTTPException, RequestValidationError, pydantic.ValidationError)

_MAX_FAULTS = 20_000  # pydantic gives all of them or none, at half a kilobyte each
_log = logging.getLogger("uvicorn.error")


def json_reply(content: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    """NumPy's float32 is written with the fewest digits that read back to the same bits, and NaN as null."""
    body = orjson.dumps(content, default=_unusual, option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_UTC_Z)
    return Response(body, status, headers, "application/json")


def arrow_reply(table: pa.Table, about: dict[str, Any]) -> Response:
    """`about` is what the JSON reply holds beside the rows. It goes in the schema's metadata, as JSON."""
    table = table.replace_schema_metadata({"embedbank": orjson.dumps(about)})
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return Response(sink.getvalue().to_pybytes(), media_type=ARROW)


def error_reply(error: Exception) -> Response:
    """`detail` says what is wrong, and `error` names the exception that the same call raises in Python."""
    kind, detail, status, headers = type(error).__name__, str(error), 422, None
    if isinstance(error, HTTPException):
        kind, detail, status, headers = "EmbedbankError", error.detail, error.status_code, error.headers
    elif isinstance(error, pydantic.ValidationError) and error.error_count() > _MAX_FAULTS:
        kind = "InputError"
        detail = f"The body has {error.error_count():,} wrong fields or values. /docs says what it takes."
    elif isinstance(error, RequestValidationError | pydantic.ValidationError):
        first = error.errors()[0]
        place = ".".join(str(part) for part in first["loc"] if part != "body") or "The body"
        kind, detail = "InputError", f"{place}: {first['msg']}."
        if first["type"] == "json_invalid":
            detail = f"The body is not JSON: {first['ctx']['error']}."
    elif isinstance(error, CatalogError | DamagedError):
        _log.error("%s", error)  # Paths and addresses are for the operator.
        what = "A stored file is damaged" if isinstance(error, DamagedError) else "The store's catalog cannot be used"
        detail, status, headers = f"{what}. The server's log has the cause.", 503, {"Retry-After": "1"}
    elif isinstance(error, NotFoundError):
        status = 404
    return json_reply({"error": kind, "detail": detail[:2000]}, status, headers)


def _unusual(value: Any) -> Any:
    return value.isoformat().replace("+00:00", "Z") if hasattr(value, "isoformat") else str(value)
