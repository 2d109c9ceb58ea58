"""The reply to each error, and keeping the names of what a team was not granted out of it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.responses import Response

from embedbank import errors
from embedbank.embeddings.pins import NoSuchRelease
from embedbank.errors import CatalogError, DamagedError, EmbedbankError, NotFoundError
from embedbank.serving.replies import json_reply
from embedbank.serving.schemas.common import ErrorReply

EXPECTED = (EmbedbankError, HTTPException, RequestValidationError, ValidationError)
"""The errors that `error_reply` answers. Any other is a bug, and a 500."""
REFUSALS = {
    401: ("No key, or one that is unknown or revoked.", "EmbedbankError", "This key is unknown or revoked."),
    404: (
        "It does not exist, or this team may not read it. The reply is the same.",
        "NotFoundError",
        "There is no embedding 'usr' that the team 'ads' may read. Did you mean 'user'?",
    ),
    413: ("The body is too large.", "EmbedbankError", "A body may hold 1,000,000 values. Send it in several requests."),
    422: (
        "Bad input or input past a limit (`InputError`), a row that would see its future (`LeakageError`), or "
        "something that it reads has changed (`ConflictError`).",
        "InputError",
        "att: Extra inputs are not permitted.",
    ),
    429: (
        "Too many requests. Wait for the seconds in `Retry-After`.",
        "EmbedbankError",
        "This team has 256 searches or predictions waiting. Send fewer at a time.",
    ),
    503: (
        "The store cannot be read for now. Try again.",
        "CatalogError",
        "The store's catalog cannot be used. The server's log has the cause.",
    ),
}
"""For /docs: what each status means, and the `error` and `detail` of an example."""
_NAMELESS: dict[type[EmbedbankError], str] = {
    NotFoundError: "{ref!r}, or something that it reads, does not exist or was removed.",
    errors.LeakageError: "Some rows are from before a version that {ref!r} reads was made.",
    errors.ConflictError: "Something that {ref!r} reads has changed.",
    errors.InputError: "{ref!r} cannot answer this request from what it reads.",
    EmbedbankError: "{ref!r} cannot answer this request.",
}
_MAX_FAULTS = 20_000  # pydantic lists all of a body's faults or none, at half a kilobyte each.
log = logging.getLogger("uvicorn.error")


def error_reply(error: Exception) -> Response:
    """`detail` says what is wrong, and `error` names the exception that the same call raises in Python."""

    def reply(status: int, name: str, detail: str) -> Response:
        headers = {"Retry-After": "1"} if status == 503 else getattr(error, "headers", None)
        return json_reply(ErrorReply(error=name, detail=detail[:2000]), status, headers)

    if isinstance(error, HTTPException):
        return reply(error.status_code, "EmbedbankError", error.detail)
    if isinstance(error, RequestValidationError | ValidationError):
        return reply(422, "InputError", _first_fault(error))
    if isinstance(error, CatalogError | DamagedError):
        log.error("%s", error)  # Paths and addresses are for the operator.
        what = "A stored file is damaged" if isinstance(error, DamagedError) else "The store's catalog cannot be used"
        return reply(503, type(error).__name__, f"{what}. The server's log has the cause.")
    public = next(kind for kind in type(error).__mro__ if kind.__module__ == errors.__name__)
    return reply(404 if isinstance(error, NotFoundError) else 422, public.__name__, str(error))


@contextmanager
def hiding_names(ref: str, kinds: tuple[type[EmbedbankError], ...] = (EmbedbankError,)) -> Iterator[None]:
    """Log the errors of these `kinds` that a block raises, and replace them with errors that name only `ref`.

    Use it around work that reads, or may list, things other than `ref`. Check the caller's own input before the
    block, so that those errors keep their words.
    """
    try:
        yield
    except (CatalogError, DamagedError):
        raise  # `error_reply` never shows their messages.
    except NoSuchRelease:
        raise
    except kinds as error:
        log.warning("%s: %s", ref, error)
        base = next(base for base in _NAMELESS if isinstance(error, base))
        raise base(f"{_NAMELESS[base].format(ref=ref)} The server's log has the cause.") from error


def _first_fault(error: RequestValidationError | ValidationError) -> str:
    if isinstance(error, ValidationError) and error.error_count() > _MAX_FAULTS:
        return f"The body has {error.error_count():,} wrong fields or values. /docs says what it takes."
    fault = error.errors()[0]
    if fault["type"] == "json_invalid":
        return f"The body is not JSON: {fault['ctx']['error']}."
    place = ".".join(str(part) for part in fault["loc"] if part != "body") or "The body"
    return f"{place}: {fault['msg']}."
