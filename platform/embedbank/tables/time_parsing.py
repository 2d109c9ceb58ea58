"""Parsing times as people write them.

A parser is one way to understand a column: a function that returns timestamps, or raises ValueError if any value does
not fit. A column that two parsers understand differently is ambiguous, and is refused.
"""
# ruff: noqa: RUF001

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from embedbank.aliases import Bools, Int64s
from embedbank.errors import InputError
from embedbank.tables.arrays import as_array, first_refused, is_text, plain
from embedbank.tables.buffers import to_flags
from embedbank.tables.duck import calculator
from embedbank.tables.keys import contiguous
from embedbank.tables.time_units import DAY, SECOND, TIMESTAMP

Parser = Callable[[pa.Array], pa.Array]

UNITS = {"s": SECOND, "ms": 10**6, "us": 10**3, "ns": 1, "excel": DAY}
_EXCEL_DAYS_TO_1970 = 25_569
_FIRST = {"dmy": "day", "mdy": "month", "ymd": "year"}
_NAIVE = pa.timestamp("ns")
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {"sept": 9} | {
    spelling: number for number, name in enumerate(_MONTHS.split(), 1) for spelling in (name, name[:3])
}
_WEEKDAYS = "mon|tues?|wed|thur?s?|fri|sat|sun|(?:mon|tues|wednes|thurs|fri|satur|sun)day"
_SPELLED = (
    rf"^(?:(?:{_WEEKDAYS})\.?,? +)?"
    r"(?P<a>\d{4}|\d\d?|[a-z]{3,9})(?:st|nd|rd|th)?(?P<mark>[-/. 年]) ?"
    r"(?P<b>\d\d?|[a-z]{3,9})(?:st|nd|rd|th)?(?P<next_mark>[-/., 月]) ?(?P<c>\d{4}|\d\d?)"
    r"(?:(?:t|,? +|,? at )(?P<hour>\d{1,2})(?::(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,9}))?)?)?"
    r"\pZ?(?P<half>[ap]\.?m\.?)? ?(?P<utc>z|utc|gmt)? ?(?:(?P<sign>[+-])(?P<hours>\d\d?)(?::(?P<minutes>\d\d))?)?)?$"
)
# Chinese dates and times of day, rewritten step by step in the form above.
_CHINESE = [
    (r" ?[(（]?(?:星期|周|週)[一二三四五六日天][)）]? ?", " "),
    (r" ?([年月]) ?", r"\1"),
    (r"^(\d+年\d+月\d+) ?[日号號] *", r"\1 "),
    (r"[时時点點](\d)分", r":0\1"),
    (r"[时時点點](\d\d)分", r":\1"),
    (r"[时時点點]整?$", ":00"),
    (r"(:\d\d)(\d)秒", r"\1:0\2"),
    (r"(:\d\d)(\d\d)秒", r"\1:\2"),
    ("：", ":"),
    (r" *(?:下午|傍晚|晚上|中午) *((?:1[3-9]|2[0-3]):)| *中午 *(1[12]:)", r" \1\2"),
    (r" *(?:上午|早上|凌晨) *([\d:.]+)", r" \1 am"),
    # 晚上12点 is left to be refused, since it may be either end of its day.
    (r" *下午 *([\d:.]+)| *(?:傍晚|晚上) *((?:0?[5-9]|1[01]):[\d:.]+)| *中午 *(0?1:[\d:.]+)", r" \1\2\3 pm"),
    (" +$", ""),
]


def parse_times(
    values: object, where: str, timezone: str | None, time_format: str | None, order: str | None = None
) -> tuple[pa.Array, str | None]:
    """Parse a column of any type as timestamps in UTC, keeping to the `order` of day and month of earlier input.

    Returns the timestamps, and the order if it is known by now.
    """
    column = contiguous(plain(as_array(values, where, times=True)))
    if is_text(column.type) and pc.min(pc.binary_length(column)).as_py() == 0:
        column = pc.if_else(pc.equal(column, ""), None, column)
    if column.null_count == len(column):
        return pa.nulls(len(column), TIMESTAMP), order
    if pa.types.is_temporal(column.type):
        candidates: list[Parser] = [partial(_typed, timezone=timezone)]
    elif time_format in UNITS and (pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
        candidates = [partial(_counted, unit=time_format, timezone=timezone)]
    elif is_text(column.type) or (pa.types.is_integer(column.type) and time_format):
        column = column if is_text(column.type) else column.cast(pa.string())
        candidates = [
            one for one in time_parsers(timezone, time_format) if order is None or order_of(one) in (None, order)
        ]
    else:
        raise InputError(f"In {where}: {not_a_time(column.drop_null()[0].as_py(), time_format)}")
    results: dict[str | None, pa.Array] = {}  # by the order that was assumed
    for parser in candidates:
        with suppress(ValueError):
            results[order_of(parser)] = parser(column)
        if None in results:
            break
    if not results:
        row = max(first_refused(parser, column) for parser in candidates)
        is_time = pa.types.is_temporal(column.type)  # Python cannot hold every time that Arrow can.
        value = column[row : row + 1].to_string(skip_new_lines=True) if is_time else column[row].as_py()
        raise InputError(f"In {where}, row {row + 1}: {not_a_time(value, time_format, order)}")
    times, *others = results.values()
    for other in others:
        if (row := pc.not_equal(times, other).index(True).as_py()) >= 0:
            problem = ambiguous(column[row].as_py(), times[row], other[row], timezone)
            raise InputError(f"In {where}, row {row + 1}: {problem}")
    return times, order or (None if others else next(iter(results)))


def parse_one(text: str, timezone: str | None) -> int:
    """Parse one time that was given as an argument, and so has no `time_format`."""
    found = set()
    for parser in time_parsers(timezone, None):
        with suppress(ValueError):
            found.add(parser(pa.array([text]))[0].value)
    if len(found) != 1 or None in found:
        problem = "could be more than one date" if len(found) > 1 else "is not a time from 1678 to 2261"
        raise InputError(f"{text!r} {problem}. Write it like '2025-03-01' or '2025-03-01T12:00:00Z'.")
    return found.pop()


def time_parsers(timezone: str | None, time_format: str | None, *, certain: bool = True) -> list[Parser]:
    """The parsers to try on text. Unless it is `certain` that they are times, codes such as 1.2.10 are none."""
    spelled = partial(_spelled, timezone=timezone, certain=certain)
    usual: list[Parser] = [partial(_iso, timezone=timezone), *(partial(spelled, order=order) for order in _FIRST)]
    if time_format is None:
        return usual
    if time_format in UNITS:
        return [partial(_counted, unit=time_format, timezone=timezone), *usual] if certain else usual
    order = "".join(re.findall("%-?([dmyYbB])", time_format)).lower().replace("b", "m")
    exact = partial(_formatted, time_format=time_format, timezone=timezone)
    # One format serves a whole file, whose other columns may be in ISO form or lack the clock time.
    alike = partial(spelled, order=order or "ymd", time_format=time_format)
    return [exact] if order == "ydm" else [exact, usual[0], alike]


def order_of(parser: Parser) -> str | None:
    """The order of day, month and year that a parser assumes. None if it assumes no order."""
    return getattr(parser, "keywords", {}).get("order")


def not_a_time(value: object, time_format: str | None, order: str | None = None) -> str:
    """The message for a value that no parser reads."""
    is_number = type(value) in (int, float) or re.fullmatch(r"-?\d*\.?\d+", str(value))
    if is_number and time_format in UNITS:
        return (
            f"{value!r:.80} is not a time from 1678 to 2261 under time_format={time_format!r}. Today's times have "
            "5 digits in 'excel', 10 in 's', 13 in 'ms', 16 in 'us' and 19 in 'ns'."
        )
    if is_number and not time_format:
        return (
            f"{value!r} is a number, not a time. Give time_format: 's', 'ms', 'us' or 'ns' for a count since 1970, "
            "'excel' for a spreadsheet's day number, or a format such as '%Y%m%d'."
        )
    written = f"with the {_FIRST[order]} first, as in earlier input" if order else "like the rest"
    expected = f"in the format {time_format!r}" if time_format else f"from 1678 to 2261, written {written}"
    return f"{value!r:.80} is not a time {expected}. Correct it, list it in null_values, or give another time_format."


def ambiguous(text: str, one: pa.Scalar, other: pa.Scalar, timezone: str | None) -> str:
    """The message for a date that two parsers read differently."""
    local = [pc.local_timestamp(time.cast(pa.timestamp("ns", timezone or "UTC"))) for time in (one, other)]
    first, second = (pc.strftime(time, "%d %B %Y").as_py().lstrip("0") for time in local)
    mark = re.sub(r".*?(\W|$).*", r"\1", text.strip(), count=1)
    orders = ("dmY", "mdY") if re.search(r"^\s*\d+\W+\d+\W+\d{4}", text) else ("dmy", "mdy", "ymd")
    formats = " or ".join(repr(mark.join(f"%{part}" for part in order)) for order in orders)
    return f"{text!r} could be {first} or {second}. Give time_format, such as {formats}."


def _typed(values: pa.Array, timezone: str | None) -> pa.Array:
    """Arrow dates or timestamps in UTC. Those without a zone are in `timezone`."""
    if pa.types.is_timestamp(values.type) and values.type.tz is not None:
        return values.cast(TIMESTAMP)
    if not (pa.types.is_timestamp(values.type) or pa.types.is_date(values.type)):
        raise ValueError
    naive = values.cast(_NAIVE)
    if timezone is None:
        return naive.view(TIMESTAMP)
    try:
        return pc.assume_timezone(naive, timezone, ambiguous="latest", nonexistent="latest").view(TIMESTAMP)
    except (pa.ArrowInvalid, TypeError) as error:
        raise InputError(f"{timezone!r} is not a time zone. Give a name such as 'Europe/Paris' or 'UTC'.") from error


def _iso(text: pa.Array, timezone: str | None) -> pa.Array:
    # A cast that fails is far slower than one that works, so a few values go first.
    try:
        text[:8].cast(_NAIVE)
    except ValueError:
        text[:8].cast(TIMESTAMP)
        return text.cast(TIMESTAMP)
    return _typed(text.cast(_NAIVE), timezone)


def _counted(values: pa.Array, unit: str, timezone: str | None) -> pa.Array:
    """Numbers that count a unit since 1970, or a spreadsheet's days."""
    if is_text(values.type):
        if pc.match_substring(values, "x", ignore_case=True).true_count:  # Arrow would read 0x1F.
            raise ValueError
        values = values.cast(pa.float64() if pc.any(pc.match_substring(values, ".")).as_py() else pa.int64())
    if unit == "excel":
        days = pc.subtract(values.cast(pa.float64()), _EXCEL_DAYS_TO_1970)
        milliseconds = pc.round(pc.multiply(days, DAY // 10**6)).cast(pa.int64())
        return _typed(milliseconds.view(pa.timestamp("ms")), timezone)
    if pa.types.is_floating(values.type) and UNITS[unit] > 1000:
        # A double holds today's time to about a microsecond: its further digits are noise.
        values = pc.round(pc.multiply(values.cast(pa.float64()), UNITS[unit] // 1000))
        unit = "us"
    return values.cast(pa.int64()).view(pa.timestamp(unit, "UTC")).cast(TIMESTAMP)


def _formatted(text: pa.Array, time_format: str, timezone: str | None) -> pa.Array:
    """Text in a strptime format. Arrow's own strptime has no fractions of a second."""
    import duckdb

    encoded = text.dictionary_encode()
    with calculator().cursor() as db:
        db.register("texts", pa.table({"text": encoded.dictionary}))
        try:
            query = "SELECT try(epoch_ns(try_strptime(trim(text), ?))) FROM texts"
            counts = db.execute(query, [time_format]).to_arrow_table()[0].combine_chunks()
        except duckdb.Error as error:
            raise InputError(
                f"time_format {time_format!r} is neither a unit ({', '.join(UNITS)}) nor a strptime format: {error}"
            ) from error
    if counts.null_count:
        raise ValueError
    zoned = "%z" in time_format.lower()
    return _typed(counts.view(TIMESTAMP if zoned else _NAIVE), timezone).take(encoded.indices)


def _spelled(text: pa.Array, order: str, timezone: str | None, certain: bool, time_format: str = "") -> pa.Array:
    """Dates in any usual spelling. `order` decides only what the text itself leaves open."""
    encoded = text.dictionary_encode()
    distinct = pc.utf8_lower(pc.utf8_trim_whitespace(encoded.dictionary))
    if pc.string_is_ascii(distinct).false_count:
        for pattern, replacement in _CHINESE:
            distinct = pc.replace_substring_regex(distinct, pattern, replacement)
    if certain:
        compact = r"^((?:19|20)\d\d)(\d\d)(\d\d)"
        distinct = pc.replace_substring_regex(distinct, compact + r"t(\d\d)(\d\d)(\d\d)", r"\1-\2-\3t\4:\5:\6")
        distinct = pc.replace_substring_regex(distinct, compact + "$", r"\1-\2-\3")
    distinct = pc.replace_substring_regex(distinct, r"(:.*[+-]\d\d)(\d\d)$", r"\1:\2")  # +0530
    parts = pc.extract_regex(distinct, _SPELLED)
    if parts.null_count:
        raise ValueError
    days = _days(parts, order, certain, time_format)
    hour, minute, second = (_integers(parts.field(name)) for name in ("hour", "minute", "second"))
    hours, minutes = (_integers(parts.field(name)) for name in ("hours", "minutes"))  # of the offset from UTC
    twelve_hour = _has(parts, "half", "[ap]")
    afternoon = _has(parts, "half", "p")
    if ((hour > np.where(twelve_hour, 12, 23)) | (minute > 59) | (second > 59) | (hours > 23) | (minutes > 59)).any():
        raise ValueError
    if (_has(parts, "hour", ".") & ~_has(parts, "minute", ".") & ~twelve_hour).any():  # 15-05 is not 15:00 at -05.
        raise ValueError
    hour = np.where(twelve_hour, hour % 12 + 12 * afternoon, hour)
    offset = (hours * 60 + minutes) * np.where(_has(parts, "sign", "-"), -1, 1)
    seconds = ((days * 24 + hour) * 60 + minute - offset) * 60 + second
    clock = pa.array(seconds * SECOND + _integers(pc.utf8_rpad(parts.field("fraction"), 9, "0")), _NAIVE)
    zoned = _has(parts, "utc", ".") | _has(parts, "sign", ".")
    return pc.if_else(zoned, clock.view(TIMESTAMP), _typed(clock, timezone)).take(encoded.indices)


def _days(parts: pa.StructArray, order: str, certain: bool, time_format: str) -> Int64s:
    """Days since 1970 of the three parts of each date."""
    a, b, c = (_integers(parts.field(name)) for name in "abc")
    name_first = _has(parts, "a", "[a-z]")
    name_second = _has(parts, "b", "[a-z]")
    year_first = _has(parts, "a", r"\d{4}") | _has(parts, "mark", "年")
    if order == "ymd":
        # 24/01/02 may have its year first as well as last, unless a format says that years have four digits.
        may_be_first = ~name_second & ~_has(parts, "c", r"\d{4}") & ("%Y" not in time_format)
        if not (year_first | may_be_first).all():
            raise ValueError
        year_first = np.ones_like(year_first)
    long_year = np.where(year_first, _has(parts, "a", r"\d{4}"), _has(parts, "c", r"\d{4}"))
    short_year = np.where(year_first, _has(parts, "a", r"^\d\d$"), _has(parts, "c", r"^\d\d$"))
    if not certain:
        padded = _has(parts, "a", r"\d\d") & _has(parts, "b", r"\d\d") & _has(parts, "c", r"\d\d")
        short_year &= padded | name_first | name_second | _has(parts, "mark", "[/年]") | _has(parts, "hour", ".")
    same_marks = pc.equal(pc.replace_substring(parts.field("mark"), "年", "月"), parts.field("next_mark"))
    well_formed = np.where(name_first | name_second, name_first != name_second, to_flags(same_marks))
    if not ((long_year | short_year) & well_formed).all():
        raise ValueError
    month_first = name_first
    if order == "mdy":
        dotted = _has(parts, "mark", r"\.") & ("." not in time_format[:4])  # 2.1.2024 has its day first everywhere.
        month_first = name_first | ~(year_first | name_second | dotted)
    year = np.where(year_first, a, c)
    month = np.where(month_first, a, b)
    day = np.where(year_first, c, np.where(month_first, b, a))
    year = np.where(long_year, year, year + np.where(year < 69, 2000, 1900))
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    dates = months.astype("datetime64[D]") + (day - 1)
    if ((year < 1678) | (year > 2261) | (month < 1) | (month > 12) | (dates.astype("datetime64[M]") != months)).any():
        raise ValueError
    return dates.astype(np.int64)


def _has(parts: pa.StructArray, name: str, pattern: str) -> Bools:
    encoded = parts.field(name).dictionary_encode()
    return pc.match_substring_regex(encoded.dictionary, pattern).take(encoded.indices).to_numpy(zero_copy_only=False)


def _integers(text: pa.Array) -> Int64s:
    """Digits or a month's name as a number; nothing as 0."""
    named = pc.index_in(text, pa.array(list(_MONTH_NUMBERS)))
    if named.null_count < len(text):
        text = pc.coalesce(pa.array(map(str, _MONTH_NUMBERS.values()), text.type).take(named), text)
    return pc.utf8_lpad(text, 1, "0").cast(pa.int64()).to_numpy()
