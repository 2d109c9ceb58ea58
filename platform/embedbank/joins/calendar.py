"""Features of the label's own time."""

from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from embedbank.errors import InputError
from embedbank.joins.features import Calendar
from embedbank.joins.request import Answer, Request
from embedbank.kernels import in_parallel, slices
from embedbank.tables.buffers import nullable, to_numbers
from embedbank.tables.sorting import Indices
from embedbank.tables.times import SECOND

_HOUR = 3600 * SECOND
_SIMPLE = {"hour": pc.hour, "weekday": pc.day_of_week, "day": pc.day, "month": pc.month}


def local_hours(times: Indices, timezone: str) -> NDArray[np.int32]:
    """What the clocks of a zone showed at these instants, in whole hours since 1970."""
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
def holidays_of(country: str) -> Any:
    """The public holidays and weekend of a country, or of a part of one such as "DE-BY"."""
    import holidays

    code, _, part = country.upper().partition("-")
    try:
        return holidays.country_holidays(code, subdiv=part or None)
    except NotImplementedError as error:
        raise InputError(f"No holidays are known for {country!r}. Give an ISO code such as 'US' or 'DE-BY'.") from error


def join_calendar(feature: Calendar, request: Request, answer: Answer) -> None:
    """Each part is worked out once for each hour that occurs."""
    hours = nullable(local_hours(request.times, feature.timezone)).dictionary_encode()
    clocks = nullable(to_numbers(hours.dictionary, np.int32) * np.int64(3600)).view(pa.timestamp("s"))
    parts = list(feature.parts or ())
    columns = in_parallel(lambda part: _part(part, clocks, feature.country).take(hours.indices), parts, rows=len(hours))
    for part, values in zip(parts, columns, strict=True):
        answer.add(feature.prefix + part, values, found=len(values))


def _part(part: str, clocks: pa.Array, country: str | None) -> pa.Array:
    if part in _SIMPLE:
        return _SIMPLE[part](clocks)
    if part == "weekend":
        weekend = holidays_of(country).weekend if country else (5, 6)
        return pc.is_in(pc.day_of_week(clocks), nullable(np.array(list(weekend))))
    days = clocks.cast(pa.date32())
    free = [day for day in pc.unique(days).to_pylist() if day in holidays_of(country)]
    return pc.is_in(days, pa.array(free, pa.date32()))
