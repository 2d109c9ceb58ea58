"""Instants and durations, between the forms that users give and int64 nanoseconds."""

import math
import numbers
import re
import time
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa

from embedbank.aliases import Int64s
from embedbank.errors import InputError, shown
from embedbank.tables.buffers import to_numbers
from embedbank.tables.keys import contiguous
from embedbank.tables.time_parsing import parse_one, parse_times
from embedbank.tables.time_units import DAY, SECOND, TIMESTAMP

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_UNITS = {"d": DAY, "h": 3600 * SECOND, "m": 60 * SECOND, "s": SECOND, "ms": 10**6, "us": 10**3, "ns": 1}
_WORDS = {"week": 7 * DAY, "day": DAY, "hour": _UNITS["h"], "minute": _UNITS["m"], "second": SECOND}
_SPELLINGS = (
    _UNITS
    | _WORDS
    | {f"{word}s": size for word, size in _WORDS.items()}
    | {"w": 7 * DAY, "W": 7 * DAY, "D": DAY, "H": _UNITS["h"], "min": _UNITS["m"], "sec": SECOND}
)
_MAX_LENGTH = 100  # of a time or a duration as text
_TERM = r"(\d+(?:\.\d+)?) ?([a-zA-Z]+) ?"
_PLAIN_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?(Z|[+-]\d\d:\d\d)?)?")


def now() -> int:
    """The present instant."""
    return time.time_ns()


def instant(value: object, timezone: str | None = None) -> int:
    """One time, given as text, a date, a datetime, or a NumPy or pandas time.

    >>> format_instant(instant("2024-01-01T20:00+09:00"))
    '2024-01-01T11:00:00Z'
    """
    if isinstance(value, date):
        value = value.isoformat()
    elif isinstance(value, np.datetime64):
        value = str(np.datetime_as_string(value, unit="auto"))
    if not isinstance(value, str) or len(value) > _MAX_LENGTH or not value.strip().isprintable():
        raise InputError(f"A time must be a date, a datetime or text such as '2025-03-01T12:00Z'; got {shown(value)}.")
    # The usual spelling skips the general parsers, which would import pandas and slow each request.
    if timezone is None and _PLAIN_ISO.fullmatch(value) and "1678" <= value < "2262":
        with suppress(ValueError):
            moment = datetime.fromisoformat(value)
            return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // _MICROSECOND * 1000
    return parse_one(value, timezone)


def instant_or_now(value: object, timezone: str | None = None) -> int:
    """The time at which something is asked or published. None and "now" are the present."""
    return now() if value is None or (isinstance(value, str) and value == "now") else instant(value, timezone)


def duration(value: object) -> int:
    """A length of time, given as text such as "30d", "500ms" or "1h30m", as a timedelta, or as 0.

    >>> duration("1h30m") == duration(timedelta(minutes=90))
    True
    """
    length: float = math.nan
    if isinstance(value, timedelta):
        length = value // _MICROSECOND * 1000 + getattr(value, "nanoseconds", 0)
    elif isinstance(value, np.timedelta64):
        unit, step = np.datetime_data(value.dtype)  # NumPy's own cast would wrap, and give a month its mean length.
        length = int(value.astype(np.int64)) * step * _SPELLINGS.get(unit, math.nan)
    elif isinstance(value, numbers.Number | str) and value in (0, "0"):
        length = 0
    elif isinstance(value, str) and len(value) <= _MAX_LENGTH and re.fullmatch(f"(?:{_TERM})+", value.strip()):
        terms = re.findall(_TERM, value)
        if all(unit in _SPELLINGS for _, unit in terms):
            length = sum(int(Decimal(amount) * _SPELLINGS[unit]) for amount, unit in terms)
    if not 0 <= length <= 36_525 * DAY:
        raise InputError(
            "A duration must be from 0 to 100 years, with a unit (w, d, h, m, s, ms, us or ns), "
            f"such as '30d' or '1h30m'; got {shown(value)}. Months and years have no fixed length: give their days."
        )
    return int(length)


def to_datetime(ns: int) -> datetime:
    """The instant as a datetime in UTC, which holds whole microseconds."""
    return _EPOCH + timedelta(microseconds=int(ns) // 1000)


def format_instant(ns: int) -> str:
    """ISO text that `instant` reads back exactly."""
    fraction = f".{int(ns) % SECOND:09d}".rstrip("0").rstrip(".")
    return f"{to_datetime(ns):%Y-%m-%dT%H:%M:%S}{fraction}Z"


def format_duration(ns: int) -> str:
    """Text that `duration` reads back exactly.

    >>> format_duration(duration("90m"))
    '1h30m'
    """
    text = ""
    for unit, size in _UNITS.items():
        count, ns = divmod(int(ns), size)
        text += f"{count}{unit}" if count else ""
    return text or "0s"


def as_timestamps(
    values: object, *, column: str, timezone: str | None = None, time_format: str | None = None
) -> pa.Array:
    """Any column of times as timestamp[ns, UTC]. Nulls stay null.

    Times without a zone are read in `timezone`, else in UTC. A clock time that daylight saving repeats is taken as
    the later of its two instants, and one that it skips as the instant of the jump, so that a row is never seen
    before it can have happened. `time_format` is a strptime format, or the unit of numbers: s, ms, us, ns or excel.
    """
    values = contiguous(values)
    if isinstance(values, pa.Array) and values.type == TIMESTAMP:
        return values
    return parse_times(values, f"column {column!r}", timezone, time_format)[0]


def nanoseconds(values: object, *, column: str) -> Int64s:
    """Any column of times as integers, without a copy where it is timestamp[ns, UTC] already."""
    times = as_timestamps(values, column=column)
    if times.null_count:
        first = times.is_null().index(True).as_py() + 1
        raise InputError(
            f"Column {column!r} has no time in {times.null_count:,} of {len(times):,} rows, first in row {first}. "
            "Fill those times in or drop the rows."
        )
    return to_numbers(times, np.int64)
