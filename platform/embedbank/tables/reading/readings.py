"""The ways in which a column of text might be read, best first."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from embedbank.tables import time_parsing
from embedbank.tables.reading import values
from embedbank.tables.reading.options import Request


@dataclass(frozen=True)
class Candidate:
    """`convention` is what a reading assumes that its rivals do not: a decimal mark, or an order such as "dmy"."""

    read: time_parsing.Reading
    kind: Literal["number", "time", "text", "id", "other"]
    convention: str | None = None


def candidates(name: str, request: Request, *, local_numbers: bool = True) -> list[Candidate]:
    """Without `local_numbers`, as in JSON, the decimal mark that was given for earlier input does not apply."""
    options = request.conventions.options
    certain = request.is_time(name)
    decimal = (options if local_numbers else request.options).get("decimal")
    readings = time_parsing.readings(request.timezone, options.get("time_format"), certain=certain)
    times = [Candidate(read, "time", time_parsing.order_of(read)) for read in readings]
    if certain:
        return times
    integers, floats = (
        [Candidate(partial(values.formatted, decimal=mark, kind=kind), "number", mark) for mark in decimal or ".,"]
        for kind in (pa.int64(), pa.float64())
    )
    plain_integers = Candidate(values.integers, "number")
    plain_floats = [] if decimal == "," else [Candidate(values.floats, "number", ".")]
    text = Candidate(values.unchanged, "text")
    match request.types.get(name):
        case "text":
            return [text]
        case "boolean":
            return [Candidate(partial(values.booleans, declared=True), "other")]
        case "integer":
            return [Candidate(values.padded_integers, "number"), *integers]
        case "float":
            return [*plain_floats, *floats, Candidate(partial(pc.cast, target_type=pa.float64()), "other")]
    if request.was_text(name):
        return [Candidate(values.text_ids, "text") if request.is_id(name) else text]
    if request.is_id(name):
        return [
            Candidate(values.integer_ids, "id"),
            Candidate(values.decimal_ids, "id"),
            Candidate(partial(values.grouped_ids, marks=r",\x{a0}\x{202f}"), "id"),
            Candidate(partial(values.grouped_ids, marks="."), "id", ","),
            Candidate(values.text_ids, "text"),
        ]
    lists = [Candidate(partial(values.number_lists, kind=kind), "other") for kind in (pa.int64(), pa.float64())]
    return [
        plain_integers,
        *plain_floats,
        *integers,
        *floats,
        Candidate(values.booleans, "other"),
        *times,
        *lists,
        text,
    ]
