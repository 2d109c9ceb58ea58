from datetime import UTC, date, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from embedbank.errors import InputError
from embedbank.tables.times import as_timestamps, duration, format_duration, format_instant, instant, nanoseconds

D2 = pd.Timestamp("2024-01-02", tz="UTC").value


def parsed(values, **options):
    return as_timestamps(values, column="at", **options).cast(pa.int64()).to_pylist()


@pytest.mark.parametrize(
    "value",
    [
        date(2024, 1, 2),
        datetime(2024, 1, 2),
        datetime(2024, 1, 2, 9, tzinfo=timezone(timedelta(hours=9))),
        pd.Timestamp("2024-01-02"),
        np.datetime64("2024-01-02"),
        np.datetime64("2024-01-02T00:00:00.000000000"),
        "2024-01-02",
        "2024-01-02T00:00:00Z",
        "2024-01-01 19:00:00-0500",
        "2024-01-02 00:00:00 UTC",
        "20240102T000000Z",
        "2024/1/2",
        "2024年1月2日",
        "2.1.2024",
        "2-Jan-24",
        "January 2nd, 2024 12:00 AM",
        "Tue, 02 Jan 2024 05:30:00 +05:30",
    ],
)
def test_every_spelling_is_the_same_instant(value):
    assert instant(value) == D2
    assert parsed([value, None]) == [D2, None]


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_typed_times_and_counts_in_any_unit(unit):
    typed = pa.array([datetime(2024, 1, 2)], pa.timestamp(unit))
    counts = typed.cast(pa.int64())
    assert parsed(typed) == parsed(counts, time_format=unit) == parsed(counts.cast("str"), time_format=unit) == [D2]
    with pytest.raises(InputError, match="'at'.*is a number, not a time. Give time_format"):
        parsed(counts)


@pytest.mark.parametrize("unit", ["Y", "M", "D", "h", "m", "ms"])
def test_numpy_times_in_any_unit(unit):
    assert parsed(np.array(["2024-01-01", "NaT"], f"datetime64[{unit}]")) == [instant("2024-01-01"), None]


def test_other_numbers_as_times():
    assert parsed([45293.5], time_format="excel") == [D2 + 12 * 3600 * 10**9]
    assert parsed([D2 // 10**9 + 0.25], time_format="s") == [D2 + 250_000_000]
    assert parsed([20240102], time_format="%Y%m%d") == [D2]
    with pytest.raises(InputError, match="row 1"):
        parsed([D2 // 10**6], time_format="s")


def test_nanoseconds_survive():
    late = pd.Timestamp(D2 + 900)
    assert instant(late) == instant(format_instant(D2 + 900)) == D2 + 900
    assert parsed(["02/01/2024 .000000900", ""], time_format="%d/%m/%Y .%n") == [D2 + 900, None]
    assert parsed([late, pd.NaT, date(2024, 1, 2)]) == [D2 + 900, None, D2]


def test_spelled_times_agree_with_the_standard_library():
    rng = np.random.default_rng(0)
    moments = [datetime(1980, 1, 1, tzinfo=UTC) + timedelta(seconds=int(s)) for s in rng.integers(0, 2 * 10**9, 500)]
    expected = [int(moment.timestamp()) * 10**9 for moment in moments]
    for spelling in ["%d/%m/%Y %H:%M:%S", "%m/%d/%y %I:%M:%S %p", "%d %B %Y, %H:%M:%S", "%a %b %d %Y %H:%M:%S %z"]:
        text = [moment.strftime(spelling) for moment in moments]
        assert parsed(text) == parsed(text, time_format=spelling) == expected


@pytest.mark.parametrize("value", ["yesterday", "2024-02-30", "31/04/2024", "2024-01-02 25:00", "9999-12-31"])
def test_what_is_no_time_is_named(value):
    with pytest.raises(InputError, match=f"column 'at', row 3: '{value}'"):
        parsed(["2024-01-01", None, value])
    with pytest.raises(InputError, match=value):
        instant(value)


def test_an_ambiguous_date_is_refused_until_something_settles_it():
    with pytest.raises(InputError, match="'03/04/2016' could be 3 April 2016 or 4 March 2016. Give time_format"):
        parsed(["01/01/2016", "03/04/2016"])
    assert parsed(["02/01/2024", "13/01/2024"])[0] == parsed(["01/02/2024"], time_format="%m/%d/%Y")[0] == D2
    with pytest.raises(InputError, match="row 2: '01/13/2024'"):
        parsed(["13/01/2024", "01/13/2024"])


def test_a_zone_applies_only_to_times_without_one():
    assert parsed(["2024-01-02 09:00", "2024-01-02T00:00Z"], timezone="Asia/Tokyo") == [D2, D2]
    assert instant(date(2024, 1, 2), "Asia/Tokyo") == D2 - 9 * 3600 * 10**9
    with pytest.raises(InputError, match="'Mars/Base' is not a time zone"):
        parsed(["2024-01-02"], timezone="Mars/Base")


def test_daylight_saving_never_makes_a_row_early():
    repeated = datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris"))
    found = parsed(["2024-10-27 02:30", "2024-03-31 02:30"], timezone="Europe/Paris")
    assert found == [int(repeated.timestamp()) * 10**9, instant("2024-03-31T03:00+02:00")]


def test_missing_times_are_counted():
    with pytest.raises(InputError, match="no time in 2 of 3 rows, first in row 2"):
        nanoseconds(["2024-01-02", None, None], column="at")
    sliced = pa.array([0, D2], pa.timestamp("ns", "UTC"))[1:]
    assert nanoseconds(sliced, column="at").tolist() == [D2]


@pytest.mark.parametrize("text", ["30d", "500ms", "1h30m", "1.5h", "2 days", "900ns", "1w", "15min"])
def test_durations_agree_with_pandas(text):
    expected = pd.Timedelta(text.replace("w", "W"))
    assert duration(text) == duration(expected) == duration(format_duration(expected.value)) == expected.value


@pytest.mark.parametrize("value", [30, "30", "1M", "1y", "-1d", timedelta(-1), "", None, "999999d"])
def test_a_duration_needs_a_fixed_unit(value):
    with pytest.raises(InputError, match="such as '30d'"):
        duration(value)


@pytest.mark.parametrize(
    ("text", "clock"),
    [
        ("2024年01月02日15:05", "15:05"),
        ("2024年1月2日 15时05分", "15:05"),
        ("2024 年 1 月 2 日 星期二 9点5分7秒", "09:05:07"),
        ("24年1月2号 下午3点", "15:00"),
        ("2024/1/2 下午 03:05:00", "15:05"),
        ("2024/1/2 上午12：05", "00:05"),
        ("2024-01-02 中午12:05", "12:05"),
        ("2024-01-02 晚上8:05", "20:05"),
        ("2024-01-02 下午15:05", "15:05"),
    ],
)
def test_chinese_times_of_day(text, clock):
    assert parsed([text]) == [instant(f"2024-01-02T{clock}")]


@pytest.mark.parametrize("text", ["2024年1月2日 晚上12点", "2024/1/2 15-05", "10-11-029", "1/2/3", "Mar Apr 2024"])
def test_doubtful_spellings_are_refused(text):
    with pytest.raises(InputError, match="is not a time"):
        parsed([text])


def test_a_wrong_unit_is_named():
    with pytest.raises(InputError, match="1710255900123 is not a time .* under time_format='s'.* 13 in 'ms'"):
        parsed([1710255900123], time_format="s")
