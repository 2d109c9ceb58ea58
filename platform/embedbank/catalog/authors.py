"""Records on whose behalf a write is made. The author is logged in the write's own transaction."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

_AUTHOR: ContextVar[Mapping[str, object] | None] = ContextVar("author", default=None)


@contextmanager
def written_by(author: Mapping[str, object]) -> Iterator[None]:
    """Add `author`, which must be JSON, to each line that this thread logs inside the block."""
    token = _AUTHOR.set(author)
    try:
        yield
    finally:
        _AUTHOR.reset(token)


def author_fields() -> dict[str, object]:
    """Return the fields that name the current author in a log line."""
    author = _AUTHOR.get()
    return {} if author is None else {"author": author}
