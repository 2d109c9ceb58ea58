"""Features of the label's own time."""

from functools import cache
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from embedbank.aliases import Int32s, Int64s
from embedbank.errors import InputError
from embedbank.joins.request import Output, Request
from embedbank.joins.resolved import CalendarJoin
from embedbank.kernels import in_parallel, slices
from embedbank.tables.buffers import nullable, to_numbers
from embedbank.tables.time_units import SECOND

if TYPE_CHECKING:
    from holidays import HolidayBase

_HOUR = 3600 * SECOND
_ARROW_PARTS = {"hour": pc.hour, "weekday": pc.day_of_week, "day": pc.day, "month": pc.month}


def local_hours(times: Int64s, timezone: str) -> Int32s:
    """Return what the clocks of a zone showed at these instants, in whole hours since 1970."""
    hours = np.empty(len(times), np.int32)

    def convert(rows: slice) -> None:
        clocks = times[rows]
        if timezone != "UTC":
            clocks = to_numbers(pc.local_timestamp(nullable(clocks).view(pa.timestamp("ns", timezone))), np.int64)
        np.floor_divide(clocks, _HOUR, out=hours[rows], casting="unsafe")

    try:
        in_parallel(convert, slices(len(times)))
    except pa.ArrowInvalid as error:
        raise InputError(f"{timezone!r} is not a time zone. Give a name such as 'Europe/Paris'.") from error
    return hours


@cache
def holidays_of(country: str) -> "HolidayBase":
    """Return the public holidays and weekend of a country, or of a region such as "DE-BY"."""
    import holidays

    code, _, region = country.upper().partition("-")
    try:
        return holidays.country_holidays(code, subdiv=region or None)
    except NotImplementedError as error:
        raise InputError(f"No holidays are known for {country!r}. Give an ISO code such as 'US' or 'DE-BY'.") from error


def join_calendar(join: CalendarJoin, request: Request, output: Output) -> None:
    """Compute each part once for each distinct hour, and spread the results over the rows."""
    hours = nullable(local_hours(request.times, join.timezone)).dictionary_encode()
    clocks = nullable(to_numbers(hours.dictionary, np.int32) * np.int64(3600)).view(pa.timestamp("s"))
    parts = in_parallel(lambda part: _part(part, clocks, join.country).take(hours.indices), join.parts, rows=len(hours))
    for name, values in zip(join.outputs, parts, strict=True):
        output.add(name, values, found=len(values))


def _part(part: str, clocks: pa.Array, country: str | None) -> pa.Array:
    if part in _ARROW_PARTS:
        return _ARROW_PARTS[part](clocks)
    if part == "weekend":
        weekend = holidays_of(country).weekend if country else (5, 6)
        return pc.is_in(pc.day_of_week(clocks), nullable(np.array(list(weekend))))
    days = clocks.cast(pa.date32())
    days_off = [day for day in pc.unique(days).to_pylist() if day in holidays_of(country)]
    return pc.is_in(days, pa.array(days_off, pa.date32()))
