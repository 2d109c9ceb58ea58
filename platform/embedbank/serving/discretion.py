"""Keeping the names of what a team was not granted out of the errors that it gets."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from embedbank.errors import (
    CatalogError,
    ConflictError,
    DamagedError,
    EmbedbankError,
    InputError,
    LeakageError,
    NotFoundError,
)

_CAUSES: dict[type[EmbedbankError], str] = {
    NotFoundError: "{ref!r}, or something that it reads, does not exist or was removed.",
    LeakageError: "Some rows are from before a version that {ref!r} reads was made.",
    ConflictError: "Something that {ref!r} reads has changed.",
    InputError: "{ref!r} cannot answer this request from what it reads.",
    EmbedbankError: "{ref!r} cannot answer this request.",
}
_log = logging.getLogger("uvicorn.error")


@contextmanager
def discreet(ref: str, kind: type[EmbedbankError] = EmbedbankError) -> Iterator[None]:
    """Surround work for `ref` that reads other things, or may list them. Its errors of `kind` then name only `ref`.

    Check the caller's own input before, outside, so that those errors keep their words.
    """
    try:
        yield
    except (CatalogError, DamagedError):
        raise  # Their replies never hold the message.
    except kind as error:
        _log.warning("%s: %s", ref, error)
        plain = next(plain for plain in _CAUSES if isinstance(error, plain))
        raise plain(f"{_CAUSES[plain].format(ref=ref)} The server's log has the cause.") from error
