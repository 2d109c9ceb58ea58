"""The types that a column of text might have, each with its parser."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

import pyarrow as pa

from embedbank.tables import time_parsing
from embedbank.tables.reading import values
from embedbank.tables.reading.options import ReadRequest


@dataclass(frozen=True)
class Candidate:
    """One way to parse a column. `convention` is what it assumes: a decimal mark, or a date order such as "dmy"."""

    parse: time_parsing.Parser
    kind: Literal["number", "time", "text", "id", "other"]
    convention: str | None = None


def candidates(name: str, request: ReadRequest, *, local_numbers: bool = True) -> list[Candidate]:
    """The ways to parse a column, best first.

    Without `local_numbers`, as in JSON, the decimal mark that was given for earlier input does not apply.
    """
    options = request.conventions.options
    certain = request.is_time(name)
    decimal = (options if local_numbers else request.options).get("decimal")
    parsers = time_parsing.time_parsers(request.timezone, options.get("time_format"), certain=certain)
    times = [Candidate(parse, "time", time_parsing.order_of(parse)) for parse in parsers]
    if certain:
        return times
    integers, floats = (
        [Candidate(partial(values.formatted, decimal=mark, kind=kind), "number", mark) for mark in decimal or ".,"]
        for kind in (pa.int64(), pa.float64())
    )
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
            return [*plain_floats, *floats, Candidate(values.padded_floats, "other")]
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
    numbers = [Candidate(values.integers, "number"), *plain_floats, *integers, *floats]
    return [*numbers, Candidate(values.booleans, "other"), *times, *lists, text]
