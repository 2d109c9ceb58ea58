"""Features of the label's own time."""

from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from embedbank.errors import InputError
from embedbank.joins.features import Calendar
from embedbank.joins.request import Answer, Request
from embedbank.tables.buffers import nullable
from embedbank.tables.times import DAY


def local_clocks(times: Any, timezone: str) -> pa.Array:
    """What the clocks of a zone showed at these instants."""
    if timezone == "UTC":
        return nullable(times).view(pa.timestamp("ns"))
    try:
        return pc.local_timestamp(nullable(times).view(pa.timestamp("ns", timezone)))
    except pa.ArrowInvalid as error:
        raise InputError(f"{timezone!r} is not a time zone. Give a name such as 'Europe/Paris'.") from error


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
    clocks = local_clocks(request.times, feature.timezone)
    simple = {"hour": pc.hour, "weekday": pc.day_of_week, "day": pc.day, "month": pc.month}
    for part in feature.parts or ():
        if part in simple:
            values = simple[part](clocks)
        elif part == "weekend":
            weekend = holidays_of(feature.country).weekend if feature.country else (5, 6)
            values = pc.is_in(pc.day_of_week(clocks), pa.array(weekend, pa.int64()))
        else:
            days = nullable((clocks.view(pa.int64()).to_numpy() // DAY).astype(np.int32)).view(pa.date32())
            free = [day for day in pc.unique(days).to_pylist() if day in holidays_of(feature.country)]
            values = pc.is_in(days, pa.array(free, pa.date32()))
        answer.add(feature.prefix + part, values, found=len(values))
