"""Our parsers of times, numbers and durations against independent ones: a value that they agree on, or a refusal.

Inputs are ordinary spellings with random slips. For a long run: `python -m tests.files.test_fuzzed_parsers SECONDS`.
"""

import random
import re
import sys
import time
import warnings
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal, InvalidOperation
from itertools import count, product

import pandas as pd
import pyarrow as pa
import pytest
from dateutil import parser

from embedbank.errors import InputError
from embedbank.tables.reading.options import ReadRequest
from embedbank.tables.reading.text.candidates import candidates
from embedbank.tables.times import as_timestamps, duration

DATES = [
    *("%Y-%m-%d", "%Y/%m/%d", "%Y/%-m/%-d", "%Y.%m.%d", "%Y%m%d", "%y/%m/%d", "%y-%m-%d", "%y.%m.%d"),
    *("%d/%m/%Y", "%m/%d/%Y", "%-m/%-d/%y", "%d/%m/%y", "%d.%m.%Y", "%-d.%-m.%y", "%d-%m-%Y", "%m-%d-%y"),
    *("%d-%b-%y", "%d/%b/%y", "%-d %B %Y", "%B %-d, %Y", "%a, %d %b %Y", "%b %d %Y", "%Y年%-m月%-d日", "%y年%m月%d日"),
]
CLOCKS = [
    *("", "", " %H:%M", "T%H:%M:%S", " %H:%M:%S.%f", "T%H:%M:%SZ", " %H:%M:%S UTC", " %H:%M+00:00", " %H:%M:%S +0000"),
    *(" %-I:%M %p", " %I:%M:%S%p", " at %-I:%M %p", " %-H时%M分", " %-H点%-M分%-S秒", " %p %I:%M:%S"),
]
SLIPS = "0123456789" * 2 + "-/.,: +TZeExapm%()$年日"
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Pivot(parser.parserinfo):
    def convertyear(self, year, century_specified=False):
        return year if century_specified or year > 99 else datetime.strptime(f"{year:02}", "%y").year


def with_slips(rng, text):
    for _ in range(rng.choice([1, 1, 2, 3])):
        at = rng.randrange(len(text) + 1)
        text = text[:at] + rng.choice(["", rng.choice(SLIPS)]) + text[at + rng.randrange(2) :]
    return text


def dateutil_readings(text):
    """Every instant that dateutil can see in the text, in microseconds. It knows no Chinese, so that is translated."""
    text = re.sub(r"(?<=\d) ?[年月] ?", "/", text)
    text = re.sub(r"下午(?= *(1[3-9]|2\d):)", " ", text)
    text = re.sub(r"(上午|下午) *([\d:.]+)", lambda half: f" {half[2]} {'AM' if half[1] == '上午' else 'PM'}", text)
    text = text.translate(str.maketrans({"日": " ", "时": "h", "点": "h", "分": "m", "秒": "s"}))
    text = re.sub(r"(?i)(utc|gmt|z) ?(?=[+-])", "", text).upper()  # dateutil takes UTC+3 as POSIX does, for UTC-3.
    text = re.sub(r"^(\d+)([-/.]) ?(\d+)\2 ?(?=\d)", r"\1\2\3\2", text.strip())  # It needs 1.11.14 for 1. 11. 14,
    text = re.sub(r"(?<=[A-Z] \d),|(?<=[A-Z] \d\d),|(?<=[AP]M)", " ", text)  # and spaces in May 1,2024 and PMZ.
    named = r"(?:\d+\w*[-/. ]+[A-Z]{3,}|[A-Z]{3,}[-/. ]+\d\d?[A-Z]*)[-/., ]+(?=\d)"  # and one mark in Feb- 2.2005.
    text = re.sub(named, lambda date: re.sub("[-/., ]+", " ", date[0]), text, count=1)
    found = set()
    for day_first, year_first in product([False, True], repeat=2):
        with suppress(ValueError, OverflowError), warnings.catch_warnings(action="ignore"):
            moment = parser.parse(text, Pivot(day_first, year_first), default=datetime(1, 1, 1))
            found.add((moment.replace(tzinfo=moment.tzinfo or UTC) - EPOCH) // timedelta(microseconds=1))
    return found


def check_a_time(rng):
    moment = datetime(1970, 1, 1) + timedelta(microseconds=rng.randrange(98 * 365 * 86_400 * 10**6))
    spelling = rng.choice(DATES) + rng.choice(CLOCKS)
    text = moment.strftime(spelling)
    if " %p %I" in spelling:
        text = text.replace("AM", "上午").replace("PM", "下午")
    slipped = rng.random() < 0.7
    text = with_slips(rng, text) if slipped else text
    try:
        nanoseconds = as_timestamps([text], column="at")[0].value
    except InputError as error:
        assert "column 'at', row 1" in str(error), text
        return "refused"
    assert nanoseconds // 1000 in dateutil_readings(text), f"{text!r} was read as {pd.Timestamp(nanoseconds)}"
    assert slipped or pd.Timestamp(nanoseconds).strftime(spelling) == moment.strftime(spelling), text
    return "agreed"


def decimal_reading(text, mark):
    """The number that Python's `Decimal` sees, once what a spreadsheet adds is taken off. None if there is none."""
    text = re.sub(r"\s?[$€]\s?|\s(?=%)", "", text)
    if text.startswith("(") and text.endswith(")"):
        text = f"-{text[1:-1]}"
    elif text.endswith("-"):
        text = f"-{text[:-1]}"
    whole, point, rest = text.removesuffix("%").partition(mark)
    digits, exponent = re.match("([^eE]*)(.*)", whole).groups()
    first, *groups = re.split("[., ']", digits)
    if [len(group) for group in groups] not in ([3] * len(groups), [2] * (len(groups) - 1) + [3]):
        return None
    with suppress(InvalidOperation):
        number = Decimal("".join([first, *groups, exponent, point and ".", rest]))
        return number.scaleb(-2) if text.endswith("%") else number
    return None


def check_a_number(rng):
    value = Decimal(rng.randrange(-(10 ** rng.randrange(1, 22)), 10 ** rng.randrange(1, 22))).scaleb(-rng.randrange(6))
    spelling = rng.choice(["{:f}", "{:f}", "{:,f}", "{:,f}", "{:e}", "{:.3E}", "${:,f}", "{:,f} €", "({:,f})", "{:f}%"])
    marks = rng.choice([",.", ",.", ".,", " ,", "'."])
    text = spelling.format(value).translate(str.maketrans(",.", marks))
    text = (with_slips(rng, text) if rng.random() < 0.7 else text).strip() or "0"
    types = {"x": rng.choice(["integer", "float"])} if rng.random() < 0.3 else None
    outcome = "refused"
    for candidate in candidates("x", ReadRequest(options={"types": types})):
        with suppress(ValueError):
            if candidate.kind == "number" or types:
                found = candidate.parse(pa.array([text]))[0].as_py()
                expected = decimal_reading(text, candidate.convention or ".")
                assert expected is not None, f"{text!r} was read as {found}"
                assert found == (expected if isinstance(found, int) else float(expected)), f"{text!r} is not {found}"
                assert abs(found) < float("inf"), f"{text!r} overflowed"
                outcome = "agreed"
    return outcome


def check_a_count(rng):
    unit, size = rng.choice([("s", 10**9), ("ms", 10**6), ("us", 10**3), ("ns", 1)])
    text = (
        f"{Decimal(rng.randrange(-(10 ** rng.randrange(20)), 10 ** rng.randrange(20))).scaleb(-rng.choice([0, 3])):f}"
    )
    text = with_slips(rng, text) if rng.random() < 0.3 else text
    try:
        nanoseconds = as_timestamps([text or "0"], column="at", time_format=unit)[0].value
    except InputError as error:
        assert "column 'at', row 1" in str(error), text
        return "refused"
    if re.fullmatch(r"[-+]?[\d.]*([eE][-+]?\d+)?", text) and text.count(".") < 2:
        slack = 2000 if "." in text else 0  # Fractions pass through a double, which holds about a microsecond.
        assert abs(nanoseconds - Decimal(text or 0) * size) <= slack, f"{text!r} {unit} was read as {nanoseconds}"
    else:
        assert nanoseconds // 1000 in dateutil_readings(text), f"{text!r} {unit} was read as {nanoseconds}"
    return "agreed"


def check_a_duration(rng):
    units = ["w", "d", "h", "m", "s", "ms", "us", "ns", "min", " days", " hours", "H", "D"]
    terms = [f"{rng.choice([rng.randrange(1000), rng.randrange(1000) / 8])}{rng.choice(units)}" for _ in range(2)]
    text = rng.choice([terms[0], "".join(terms), " ".join(terms)])
    text = with_slips(rng, text) if rng.random() < 0.5 else text
    try:
        nanoseconds = duration(text)
    except InputError as error:
        assert "such as '30d'" in str(error)
        return "refused"
    with warnings.catch_warnings(action="ignore"):
        assert abs(nanoseconds - pd.Timedelta(text).value) <= 2 + nanoseconds // 10**15, text  # pandas uses floats.
    return "agreed"


CHECKS = [check_a_time, check_a_number, check_a_count, check_a_duration]


@pytest.mark.parametrize("check", CHECKS)
def test_a_value_is_agreed_on_or_refused(check):
    outcomes = Counter(check(random.Random(seed)) for seed in range(200))
    assert min(outcomes["agreed"], outcomes["refused"]) > 30


if __name__ == "__main__":
    totals = Counter()
    for seed in count(int(sys.argv[2]) if len(sys.argv) > 2 else 0):
        if time.process_time() > float(sys.argv[1]):
            break
        for check in CHECKS:
            try:
                totals[check.__name__, check(random.Random(seed))] += 1
            except Exception as error:
                totals[check.__name__, "FAILED"] += 1
                print(check.__name__, seed, repr(error), flush=True)  # noqa: T201
    print(*sorted(totals.items()), sep="\n")  # noqa: T201
