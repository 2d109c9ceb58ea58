"""Parsing the body of a POST, which is JSON whatever its Content-Type, so that `curl -d` works, unless it is Arrow."""

from pydantic import BaseModel
from starlette.exceptions import HTTPException

from embedbank.errors import InputError
from embedbank.serving.arrow_bodies import ArrowRequest, options_of
from embedbank.serving.limits import BODY_VALUES


def parse_body(body_type: type[BaseModel], body: bytes, *, is_arrow: bool) -> BaseModel:
    """Check a body against its route's request. The rows of an Arrow body are read later, in a thread."""
    if not is_arrow:
        _check_value_count(body)
        return body_type.model_validate_json(body)
    if not issubclass(body_type, ArrowRequest):
        raise InputError("This route takes JSON. For a reply in Arrow, set the header `Accept`.")
    options = options_of(body)
    _check_value_count(options)
    request = body_type.model_validate_json(options)
    request.attach(body)
    return request


def _check_value_count(body: bytes) -> None:
    """Refuse a body of too many JSON values without parsing it: each follows a comma, colon or bracket outside text."""
    if len(body) > BODY_VALUES and _count_marks(body) > BODY_VALUES:
        without_escapes = body.replace(b"\\\\", b"").replace(b'\\"', b"")
        pieces = without_escapes.split(b'"', 2 * BODY_VALUES)
        if len(pieces) > 2 * BODY_VALUES or _count_marks(b"".join(pieces[::2])) > BODY_VALUES:
            raise HTTPException(413, f"A body may hold {BODY_VALUES:,} values. Send it in several requests.")


def _count_marks(text: bytes) -> int:
    return len(text) - len(text.translate(None, b",:[{"))
