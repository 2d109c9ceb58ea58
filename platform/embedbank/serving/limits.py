"""What one request and one team may ask of a server. These are choices, and docs/http.md states them."""

import time
from dataclasses import dataclass

from embedbank.errors import InputError

BODY_BYTES = 8 << 20
BODY_VALUES = 1_000_000
"""JSON values in one body. Parsed, a value takes a hundred times the two bytes that can spell it."""
REQUESTS_PER_SECOND = 50_000
LOOKUP_KEYS = 10_000
QUERIES = 1_000
K = 1_000
NEIGHBOURS = 100_000
"""Queries times k."""
ROWS = 10_000
"""Of a request or a reply in JSON."""
PREDICTED_ROWS = 100_000
"""Of one prediction, in Arrow."""
ARROW_COLUMNS = 10_000
FEATURES = 500
VALUES = 4_000_000
"""Numbers in one reply."""
WAITING_JOBS = 256
"""Searches and predictions that one team may have unanswered in one worker."""
TRAINING_ROWS = 1_000_000
TRAINING_VALUES = 32_000_000
"""In one piece of a training set: 128 MB of vectors."""
TEXT_VALUES = 64
"""What a text or a list counts as, in a piece of a training set."""
BULK_REPLIES = 2
"""Training sets and exports that one worker holds for one team: one is made while the other is sent."""
WAITING_BULK = 16
STALLED_SECONDS = 60
"""A reader that takes no part of a large reply for this long is cut off."""
SEARCH_BYTES = 100_000
"""Of the texts or rows of one search. Encoding them takes about a second."""


@dataclass(frozen=True)
class Limits:
    """The limits that an operator sets. `rate` is requests a second, for each team in each worker."""

    body_bytes: int = BODY_BYTES
    rate: float = REQUESTS_PER_SECOND


def check_reply_size(values: int) -> None:
    """Raise `InputError` if a reply would hold too many values."""
    if values > VALUES:
        raise InputError(f"A reply may hold {VALUES:,} values, and this one would hold {values:,}. Ask for less.")


def check_rows(count: int, most: int, *, in_arrow: bool) -> None:
    """Raise `InputError` if a request has too many rows for its reply."""
    if count > most:
        remedy = "Send them in pieces" if in_arrow else "Send them in pieces, or ask for Arrow with the header `Accept`"
        raise InputError(f"This request may have {most:,} rows; got {count:,}. {remedy}.")


class RateLimiter:
    """A token bucket for each team, which holds one second's worth of requests."""

    def __init__(self, rate: float) -> None:
        self._interval = 1 / rate
        self._burst = max(0.0, 1 - self._interval)
        self._free_at: dict[str, float] = {}

    def wait(self, team: str) -> float:
        """Take a token and return 0, or else return the seconds until the team has a token."""
        now = time.monotonic()
        free_at = max(now, self._free_at.get(team, now))
        early = free_at - now - self._burst
        if early > 0:
            return early
        self._free_at[team] = free_at + self._interval
        return 0
