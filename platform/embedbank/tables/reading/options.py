"""What a caller can say about how to read its data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Literal, TypedDict, Unpack

import pyarrow as pa

from embedbank.arguments import Between, checked, checked_value
from embedbank.errors import InputError, check_choice, check_columns
from embedbank.tables.arrays import is_text
from embedbank.tables.reading.conventions import Conventions

ColumnType = Literal["text", "integer", "float", "boolean", "time"]
NullValue = str | int | float


class ReadOptions(TypedDict, total=False):
    """Options of everything that reads data. None means the default."""

    null_values: NullValue | Sequence[NullValue] | None  # text that means "no value", such as "?"
    time_format: str | None  # a strptime format, or the unit of numbers: s, ms, us, ns or excel
    encoding: str | None  # any of Python's codecs; UTF-8 by default
    separator: str | None
    decimal: Literal[".", ","] | None
    skip_rows: Annotated[int, Between(0, 2**31 - 1)] | None  # rows above the header
    sheet: str | None  # of a workbook
    member: str | None  # of a zip archive
    query: str | None  # SQL, when the data is a SQLAlchemy URL
    types: Mapping[str, ColumnType] | None


@checked
def checked_reading(**options: Unpack[ReadOptions]) -> ReadOptions:
    """For options that reach a reader among others, as those of `train` do."""
    return options


@dataclass(slots=True)
class Request:
    """One call's wishes, checked."""

    ids: Sequence[str]
    maybe_ids: Sequence[str]
    times: Sequence[str]
    timezone: str | None
    options: ReadOptions
    like: pa.Schema | None = None
    types_optional: bool = False  # `types` serves several sources, so a source may lack its columns
    conventions: Conventions = field(default_factory=Conventions)  # how earlier input was read

    def __post_init__(self) -> None:
        if self.timezone is not None:
            self.timezone = checked_value("timezone", self.timezone, str)
        if not self.options:
            return
        self.options = checked_reading(**self.options)
        time_format = self.options.get("time_format")
        if time_format is not None and "%" not in time_format:
            check_choice("A time_format without %", time_format, ("s", "ms", "us", "ns", "excel"))
        if encoding := self.options.get("encoding"):
            try:
                "a".encode(encoding)  # This also refuses the codecs that are not for text, such as hex.
            except (LookupError, UnicodeError) as error:
                raise InputError(f"{encoding!r} is not an encoding. Give one such as 'gbk' or 'cp1252'.") from error
        self.conventions.update(self.options)

    @property
    def types(self) -> Mapping[str, str]:
        return self.conventions.options.get("types") or {}

    @property
    def null_values(self) -> list[str]:
        return self.conventions.options.get("null_values") or []

    def is_time(self, column: str) -> bool:
        return column in self.times or self.types.get(column) == "time"

    def is_id(self, column: str) -> bool:
        return column in self.ids or column in self.maybe_ids

    def was_text(self, column: str) -> bool:
        return self.like is not None and column in self.like.names and is_text(self.like.field(column).type)

    def is_header(self, cells: Sequence[str]) -> bool:
        wanted = {_folded(name) for name in (*self.ids, *self.times)}
        return bool(wanted) and wanted <= set(map(_folded, cells))

    def names(self, found: list[str], holder: str) -> list[str]:
        """The columns' names, with wanted ones that differ only in letter case, spaces or `_` spelled as wanted."""
        if len(set(found)) < len(found):
            twice = next(name for name in found if found.count(name) > 1)
            raise InputError(f"There are two columns named {twice!r} in {holder}. Rename or drop one.")
        required = [*self.ids, *self.times, *(() if self.types_optional else self.options.get("types") or ())]
        wanted = [*required, *self.maybe_ids, *(self.like.names if self.like else ())]
        if absent := {_folded(name): name for name in wanted if name not in found}:
            found = [name if name in wanted else absent.pop(_folded(name), name) for name in found]
            check_columns(required, found, holder)
        return found


def _folded(name: str) -> str:
    return "".join(str(name).casefold().replace("_", " ").split())
