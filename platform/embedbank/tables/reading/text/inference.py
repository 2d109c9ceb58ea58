"""Inferring the one type that all the values of a text column fit."""

import math
import re
from collections import Counter
from typing import NamedTuple, NoReturn

import pyarrow as pa
import pyarrow.compute as pc

from embedbank.errors import InputError
from embedbank.tables import time_parsing
from embedbank.tables.arrays import first_refused
from embedbank.tables.buffers import text_array
from embedbank.tables.reading import values
from embedbank.tables.reading.options import ReadRequest
from embedbank.tables.reading.text.candidates import Candidate, candidates
from embedbank.tables.reading.text.source import TextSource

# These mean "no value" among numbers and times. In a column of text they stay: NA is also Namibia.
_MARKERS = text_array(
    ["NA", "N/A", "n/a", "na", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "Null", "None", "\\N", "-", "?"]
)
_EMPTY = text_array([""])
_SAMPLE = 64  # values of a batch that are tried first, so that most candidates fail cheaply
_MOST_STRAYS = 3  # More different misfits than this make a column text, and fewer are refused as mistakes.
_CODE = re.compile(r"[0-9]+$|9999-")  # no mistake: 007, or the date that stands for "no end"
# What a number, a boolean, a list or a time may start like. A column of other text needs no closer look.
_TYPED = re.compile(
    r"(?i)[^\w]*\d+(?!\d| - [a-z])|[^\w]*inf|\[|(true|false)$"
    r"|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|mon|tue|wed|thu|fri|sat|sun)[a-z]*\W.*\d"
)


class Place(NamedTuple):
    """Where a batch of rows comes from. Row 1 is the first below the header."""

    source: TextSource
    first_row: int


class TypeInference:
    """Infers one column's type from its batches, and converts them.

    `candidates` are the parsers that fit every value so far, best first. Each batch goes through `convert`, which drops
    those that fail. If the best changes after a batch was converted, `settled` turns False, and the caller makes
    another pass from `restart`. After a pass come `adopt`, and then, if all is settled, `finish`.
    """

    def __init__(self, name: str, request: ReadRequest, local_numbers: bool, if_text: list[Candidate] | None) -> None:
        """`if_text` is given if the source marks this column as text, and lists the other types that it may have."""
        self.name = name
        self.request = request
        self._local_numbers = local_numbers
        self._earlier = {  # the convention that earlier input had, for each kind of candidate
            "time": request.conventions.date_orders.get(name),
            "number": request.conventions.decimal_marks.get(name) if local_numbers else None,
        }
        self._possible = candidates(name, request, local_numbers=local_numbers)
        self._contrary = [c for c in self._possible if self._contradicts_earlier_input(c)]
        self.candidates = [c for c in self._possible if c not in self._contrary]
        self.declared = request.is_time(name) or request.is_id(name) or name in request.types or request.was_text(name)
        self._exact = if_text is not None and not request.is_time(name) and request.types.get(name, "text") == "text"
        if self._exact:
            self.candidates = [*([] if self.declared else if_text or []), Candidate(values.unchanged, "text")]
            self.declared = True
        self.restart()

    def restart(self) -> None:
        """Begin a pass, keeping the candidates that are left."""
        self.settled = True  # every batch so far was converted by the present candidate
        self._rows = 0
        self._values = 0
        self._markers = 0
        self.total = 0.0  # of the numbers so far, to recognise a closing "Total" row
        self._doubts: dict[Candidate, str | None] = {}  # rivals that read a value differently, with the refusal
        self._strays: Counter[str] | None = None if self.declared else Counter()
        self._first_stray = ""
        self._varied = False  # too many different values for a category such as 1, 2, 3+
        self._majority: Candidate | None = None

    def convert(self, cells: pa.Array, place: Place) -> pa.Array:
        """Parse one batch with the best candidate that fits it."""
        if cells.type != pa.string():  # Lists and objects come with their type, and an absent column has none.
            self._values += 0 if cells.type == pa.null() else len(cells)
            return cells
        text = self._cleaned(cells, place)
        bare = _without(text, _MARKERS) if not self._exact and values.has_non_digit_ending(text) else text
        first_values = self._values == 0
        self._values += len(bare) - bare.null_count
        self._markers += bare.null_count - text.null_count
        sample = bare[:4096].drop_null()[:_SAMPLE] if bare[:4096].null_count < 4096 else bare.drop_null()[:_SAMPLE]
        if first_values and not self.declared and _is_mostly_words(sample):
            self.settled &= self._rows == 0 or len(self.candidates) == 1
            del self.candidates[:-1]
            self._strays = None
        refused: list[Candidate] = []
        result = None
        while result is None:
            if not self.candidates:
                self._refuse(refused, bare, place)
            result = _attempt(self.candidates[0], text if self.candidates[0].kind == "text" else bare, sample)
            if result is None:
                refused.append(self.candidates.pop(0))
                self.settled = self._rows == 0
                self._check_earlier_convention(refused, bare, place)
        best = self.candidates[0]
        self._rows += len(cells)
        if best.kind == "text":
            self._count_strays(bare, sample, place)
        elif best.convention and best.kind != "id":
            self._compare_rivals(result, bare, sample, place)
        if best.kind == "number":
            self.total += pc.sum(result).as_py() or 0
        return result

    def adds_up_to(self, cell: pa.Array) -> bool:
        """Whether the one value in `cell` is the total of the numbers so far."""
        best = self.candidates[0]
        number = _attempt(best, cell) if best.kind == "number" and cell.type == pa.string() else None
        return number is not None and self.total != 0 and math.isclose(number[0].as_py() or 0, self.total, rel_tol=1e-4)

    @property
    def convention(self) -> str | None:
        """The decimal mark or the order of dates that this column proves, if any."""
        best = self.candidates[0]
        left = {candidate.convention for candidate in self.candidates if candidate.kind == best.kind}
        return best.convention if len(left) == 1 and best.kind != "id" else None

    def adopt(self, proven: set[str | None]) -> None:
        """Where this column is ambiguous, follow the conventions that other columns or earlier input have `proven`."""
        best = self.candidates[0]
        earlier = self.request.earlier_type(self.name)
        rivals = [rival for rival in self.candidates[1:] if rival in self._doubts]
        agreed = {candidate.convention for candidate in (best, *rivals)} & proven
        if rivals and len(agreed) == 1:
            self.candidates = [c for c in self.candidates if c.kind != best.kind or c.convention in agreed]
        elif best.kind == "id" and best.convention and not agreed:
            self.candidates.pop(0)
        elif self._markers and not self._values and self.candidates[-1].kind == "text" and earlier == pa.null():
            del self.candidates[:-1]  # With no number beside it, NA may well be Namibia.
        self.settled &= self.candidates[0] is best

    def finish(self) -> None:
        """Refuse a column that is ambiguous or has a few stray values, and note its convention for later input."""
        for rival in self.candidates[1:]:
            if refusal := self._doubts.get(rival):
                raise InputError(refusal)
        if self._strays and self._values > 2 and (self._varied or self._strays.total() <= max(1, self._values // 100)):
            raise InputError(self._first_stray)
        best = self.candidates[0]
        convention = self.convention or (best.convention if any(c in self._doubts for c in self.candidates) else None)
        if convention and self._values and best.kind == "time":
            self.request.conventions.date_orders[self.name] = convention
        elif convention and self._values and best.kind == "number" and self._local_numbers:
            self.request.conventions.decimal_marks[self.name] = convention

    @property
    def empty(self) -> bool:
        return self._values + self._markers == 0

    def _contradicts_earlier_input(self, candidate: Candidate) -> bool:
        return bool(candidate.convention) and self._earlier.get(candidate.kind) not in (None, candidate.convention)

    def _check_earlier_convention(self, refused: list[Candidate], text: pa.Array, place: Place) -> None:
        """Once no candidate of a kind is left, refuse values that only the opposite of the earlier convention reads."""
        kind = refused[-1].kind
        if any(candidate.kind == kind for candidate in self.candidates):
            return
        if all(_attempt(rival, text) is None for rival in self._contrary if rival.kind == kind):
            return
        position = max(first_refused(candidate.parse, text) for candidate in refused if candidate.kind == kind)
        value = text[position].as_py()
        earlier = self._earlier[kind]
        if kind == "time":
            raise InputError(f"{self._at(place, position)}: {time_parsing.not_a_time(value, None, earlier)}")
        raise InputError(
            f"{self._at(place, position)}: {value!r:.80} is not a number with the decimal mark {earlier!r}, as in "
            "earlier input. Correct it, or give decimal."
        )

    def _cleaned(self, cells: pa.Array, place: Place) -> pa.Array:
        padded = not (self._exact and place.source.exported) and values.might_be_padded(cells)
        text = _without(pc.utf8_trim_whitespace(cells), _EMPTY) if padded else cells
        return _without(text, text_array(self.request.null_values)) if self.request.null_values else text

    def _at(self, place: Place, position: int) -> str:
        return f"{place.source.where}, column {self.name!r}, row {place.first_row + position}"

    def _refuse(self, refused: list[Candidate], text: pa.Array, place: Place) -> NoReturn:
        position = max(first_refused(candidate.parse, text) for candidate in refused)
        value = text[position].as_py()
        if self.request.is_time(self.name):
            problem = time_parsing.not_a_time(value, self.request.conventions.options.get("time_format"))
        elif self.name in self.request.types:
            wanted = self.request.types[self.name]
            problem = f"{value!r:.80} is not of type {wanted}. Correct it or list it in null_values."
        else:
            problem = f"the ID {value!r} has lost digits in a spreadsheet. Export it again with the column as text."
        raise InputError(f"{self._at(place, position)}: {problem}")

    def _compare_rivals(self, result: pa.Array, text: pa.Array, sample: pa.Array, place: Place) -> None:
        """Drop the candidates that could have competed and do not fit; note where the others disagree."""
        best = self.candidates[0]
        for rival in [c for c in self.candidates if c.kind == best.kind and c.convention != best.convention]:
            other = _attempt(rival, text, sample)
            if other is None:
                self.candidates.remove(rival)
                continue
            differs = pc.not_equal(result, other.cast(result.type, safe=False))
            if differs.true_count and rival not in self._doubts:
                position = differs.index(True).as_py()
                value = text[position].as_py()
                one = result[position]
                two = other[position]
                problem = f"{value!r} could be {one} or {two}. Give decimal='.' or decimal=','."
                if best.kind == "time":
                    problem = time_parsing.ambiguous(value, one, two, self.request.timezone)
                # In a plain CSV, 1.234 is taken as a decimal unless something says otherwise.
                usual = best.kind == "number" and "," not in value and not place.source.decimal_comma
                self._doubts[rival] = None if usual else f"{self._at(place, position)}: {problem}"

    def _count_strays(self, text: pa.Array, sample: pa.Array, place: Place) -> None:
        """Count the values that keep a text column from being numbers or times. A few are mistakes; many are codes."""
        if self._strays is None or len(sample) == 0:
            return
        if self._majority is None:
            self._varied = len(pc.unique(sample)) > _SAMPLE // 4
            typed = [c for c in self._possible if c.kind in ("number", "time")]
            misfits = {c: _misfits(c, sample) for c in typed}
            self._majority = min(typed, key=lambda c: len(misfits[c]))
            if len(misfits[self._majority]) > min(_MOST_STRAYS, (len(pc.unique(sample)) - 1) // 2):
                self._strays = None
                return
        for position in _misfits(self._majority, text):
            value = text[position].as_py()
            self._strays[value] += pc.sum(pc.equal(text, value)).as_py()
            self._first_stray = self._first_stray or (
                f"{self._at(place, position)}: {value!r:.80} is not a {self._majority.kind} like the other values. "
                f"Correct it, list it in null_values, or give types={{{self.name!r}: 'text'}}."
            )
        if len(self._strays) > _MOST_STRAYS or any(_CODE.match(value) for value in self._strays):
            self._strays = None


def _is_mostly_words(sample: pa.Array) -> bool:
    return 2 * sum(not _TYPED.match(value) for value in sample.to_pylist()) > len(sample)


def _misfits(candidate: Candidate, text: pa.Array) -> list[int]:
    """The positions of the first few different values that a candidate refuses."""
    distinct = pc.unique(text)
    found: list[int] = []
    while len(found) <= _MOST_STRAYS and _attempt(candidate, distinct, distinct[:_SAMPLE]) is None:
        position = first_refused(candidate.parse, distinct)
        found.append(text.index(distinct[position]).as_py())
        distinct = distinct[position + 1 :]
    return found


def _attempt(candidate: Candidate, text: pa.Array, sample: pa.Array | None = None) -> pa.Array | None:
    """The parsed text, or None if the candidate does not fit."""
    try:
        if sample is not None:
            candidate.parse(sample)  # most candidates fail here, and cheaply
        return candidate.parse(text)
    except ValueError:
        return None


def _without(text: pa.Array, markers: pa.Array) -> pa.Array:
    marked = pc.is_in(text, markers)
    return pc.if_else(marked, pa.NA, text) if marked.true_count else text
